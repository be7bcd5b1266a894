"""Records the tabletop's scripted demonstrations as a LeRobot dataset."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from robolit.benchmarks.tabletop import tasks
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.benchmarks.tabletop.demonstrator import Demonstrator
from robolit.benchmarks.tabletop.shifts import clean_episode
from robolit.benchmarks.tabletop.simulation import TabletopSimulation
from robolit.errors import require_at_least
from robolit.evaluation.config import TABLETOP_DEMONSTRATIONS
from robolit.evaluation.contract import check_rendering
from robolit.evaluation.worker import default_workers
from robolit.seeds import seed_for
from robolit.workflows.recording import Part, Recording, already_recorded, record

RETREAT_STEPS = 4  # after the task is done


class _Collector:
    def __init__(self, task: tasks.Task, size: int) -> None:
        self.episode, self.simulation = clean_episode(task), TabletopSimulation(size)

    def play(self, name: str, seed: int) -> Recording | None:
        self.simulation.reset(self.episode, seed)
        demonstrator = Demonstrator(np.random.default_rng([seed, 1]))
        images, states, actions, steps_done = [], [], [], 0
        for _ in range(self.episode.max_steps):
            images.append(self.simulation.images(tasks.CAMERAS))
            states.append(self.simulation.state())
            actions.append(demonstrator.act(self.simulation.world))
            steps_done += self.simulation.step(actions[-1])
            if steps_done > RETREAT_STEPS:
                return Recording(self.episode.instruction, images, np.stack(states), np.stack(actions))
        return None

    def close(self) -> None:
        pass


def collect(
    out: str | Path,
    *,
    episodes: int = TABLETOP_DEMONSTRATIONS,
    seed: int = 0,
    size: int = tasks.IMAGE_SIZE,
    workers: int | None = None,
) -> dict[str, Any]:
    """Records `episodes` demonstrations, shared among the tasks, and drops the few that fail."""
    require_at_least(1, episodes=episodes, workers=workers)
    require_at_least(0, seed=seed)
    check_rendering(tasks.RENDER, size, [tasks.RENDER])
    out = Path(out).expanduser()
    source = {"simulator": tasks.NAME, "render": tasks.RENDER, "version": tasks.VERSION, "size": size}
    source |= {"episodes": episodes, "seed": seed}
    if done := already_recorded(out, source):
        return done
    parts = []
    for first, task in enumerate(list(tasks.TASKS.values())[:episodes]):
        # Evaluation's seeds come from other words, so it never meets a scene that was demonstrated.
        takes = {str(take): seed_for(seed, "demonstration", take) for take in range(first, episodes, len(tasks.TASKS))}
        parts.append(Part(task.name, partial(_Collector, task, size), takes))
    return record(out, source, tasks.ROBOT, parts, workers or default_workers(Tabletop.worker_bytes))
