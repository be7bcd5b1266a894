"""`tabletop`, as the episode runner takes it."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, ClassVar

import numpy as np

from robolit.benchmarks.shifts import LEVELS, level_of
from robolit.benchmarks.tabletop import tasks
from robolit.benchmarks.tabletop.shifts import make_episode
from robolit.errors import RobolitError, unknown
from robolit.evaluation.contract import AXES, CLEAN, Episode, Robot, Selection, Simulation
from robolit.seeds import seed_for

MAX_EPISODES = 10_000


def _suite_tasks(suite: str) -> list[tasks.Task]:
    if suite != tasks.NAME:
        raise unknown("suite", suite, [tasks.NAME])
    return list(tasks.TASKS.values())


@dataclass(frozen=True)
class Tabletop:
    size: int

    name: ClassVar[str] = tasks.NAME
    robot: ClassVar[Robot] = tasks.ROBOT
    render: ClassVar[str] = tasks.RENDER
    renderings: ClassVar[tuple[str, ...]] = (tasks.RENDER,)
    usual_size: ClassVar[int] = tasks.IMAGE_SIZE

    def usual_suites(self, trained_instructions: list[str]) -> list[str]:
        return [tasks.NAME]

    def protocol(self) -> dict[str, Any]:
        return {
            "benchmark": self.name,
            "simulator": {"mujoco": version("mujoco"), "tabletop": tasks.VERSION},
            "render": self.render,
            "image_size": self.size,
            "fps": tasks.FPS,
            "reset": "hard",
            "prompts": "clean",
        }

    def episodes(self, selection: Selection, seed: int) -> list[Episode]:
        if (count := selection.episodes or LEVELS) > MAX_EPISODES:
            raise RobolitError(f"--episodes, for each task on each axis, may be at most {MAX_EPISODES:,}, not {count}.")

        def episode(task_id: int, task: tasks.Task, axis: str, index: int) -> Episode:
            random = np.random.default_rng(seed_for(seed, "shift", task.name, axis, index))
            return make_episode(task, axis, index, level_of(task_id, index), random)

        return [
            episode(task_id, task, axis, index)
            for task_id, task in selection.tasks(_suite_tasks)
            for axis in selection.chosen_axes((CLEAN, *AXES))
            for index in range(count)
        ]

    def with_goal_of(self, episode: Episode, other: Episode) -> Episode | None:
        """An unshifted scene depends on its seed alone."""
        return other

    def open(self, episode: Episode) -> Simulation:
        from robolit.benchmarks.tabletop.simulation import TabletopSimulation

        return TabletopSimulation(self.size)
