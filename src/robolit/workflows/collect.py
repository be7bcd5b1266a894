"""Records a built-in benchmark's scripted demonstrations as a LeRobot dataset."""

from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np

from robolit.benchmarks import find_benchmark
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.errors import RobolitError, require_at_least
from robolit.evaluation.contract import CLEAN, check_rendering
from robolit.evaluation.worker import default_workers
from robolit.seeds import seed_for
from robolit.workflows.recording import Part, Recording, already_recorded, record

RETREAT_SECONDS = 0.4  # after the task is done
TAKES_IN_A_PART = 10  # where there is one task; parts are recorded side by side, and resume


class _Collector:
    def __init__(self, benchmark: Tabletop, task: str) -> None:
        self.robot, self.episode = benchmark.robot, benchmark.episode(0, task, CLEAN, 0, 0)
        self.simulation: Any = benchmark.open(self.episode)

    def play(self, name: str, seed: int) -> Recording | None:
        self.simulation.reset(self.episode, seed)
        demonstrator = self.simulation.demonstrator(np.random.default_rng([seed, 1]))
        images, states, actions, steps_done = [], [], [], 0
        for _ in range(self.episode.max_steps):
            images.append(self.simulation.images(self.robot.cameras))
            states.append(self.simulation.state())
            actions.append(demonstrator())
            steps_done += self.simulation.step(actions[-1])
            if steps_done > round(RETREAT_SECONDS * self.robot.fps):
                return Recording(self.episode.instruction, images, np.stack(states), np.stack(actions))
        return None

    def close(self) -> None:
        pass


def collect(
    out: str | Path,
    *,
    benchmark: str = "tabletop",
    episodes: int | None = None,
    seed: int = 0,
    size: int | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Records scripted demonstrations, and drops the few that fail. Returns what meta/robolit.json then holds.

    Args:
        out: The new dataset's folder. The same call again resumes.
        benchmark: "tabletop" or "so101".
        episodes: Over all of its tasks. Default: 360 on the tabletop, and 50 on so101.
        seed: Seeds the scenes and the demonstrator.
        size: The images' width, in pixels. Default: the benchmark's.
        workers: Simulator processes. Default: as cores and memory allow.
    """
    require_at_least(1, episodes=episodes, workers=workers)
    require_at_least(0, seed=seed)
    if not isinstance(scene := find_benchmark(benchmark), Tabletop):
        raise RobolitError(f"{benchmark} has no scripted demonstrator. Choose tabletop or so101.")
    scene, episodes = replace(scene, size=scene.size if size is None else size), episodes or scene.demonstrations
    check_rendering(scene.render, scene.size, scene.renderings)
    out = Path(out).expanduser()
    source = {"simulator": scene.name, "render": scene.render, "version": scene.version, "size": scene.size}
    source |= {"episodes": episodes, "seed": seed}
    if done := already_recorded(out, source):
        return done
    parts, tasks = [], list(scene.instructions)
    for first, task in enumerate(tasks[:episodes]):
        numbers = range(first, episodes, len(tasks))
        for batch in batched(numbers, len(numbers) if tasks[1:] else TAKES_IN_A_PART):
            # Evaluation's seeds come from other words, so it never meets a scene that was demonstrated.
            takes = {str(take): seed_for(seed, "demonstration", take) for take in batch}
            parts.append(Part(task, partial(_Collector, scene, task), takes))
    return record(out, source, scene.robot, parts, workers or default_workers(scene.worker_bytes))
