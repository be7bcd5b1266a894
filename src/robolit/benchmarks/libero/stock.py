"""`libero`: the official tasks, from the official start states."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from robolit.benchmarks.libero import tasks
from robolit.errors import RobolitError
from robolit.evaluation.contract import CLEAN, RENDERINGS, Episode, Robot, Selection, Simulation


@dataclass(frozen=True)
class Libero:
    assets: Path
    size: int
    render: str

    name: ClassVar[str] = "libero"
    axes: ClassVar[tuple[str, ...]] = (CLEAN,)
    default_episodes: ClassVar[int] = tasks.START_STATES_PER_TASK
    robot: ClassVar[Robot] = tasks.ROBOT
    renderings: ClassVar[tuple[str, ...]] = RENDERINGS
    usual_size: ClassVar[int] = 256

    def usual_suites(self, trained_instructions: list[str]) -> list[str]:
        trained = [
            suite
            for suite in tasks.OFFICIAL_SUITES
            if any(task.instruction in trained_instructions for task in tasks.suite_tasks(suite))
        ]
        return trained or list(tasks.OFFICIAL_SUITES)

    def protocol(self) -> dict[str, Any]:
        return {
            "benchmark": self.name,
            "simulator": {name: version(name) for name in ("mujoco", "robosuite", "hf-libero")},
            "render": self.render,
            "image_size": self.size,
            "fps": tasks.FPS,
            "reset": "soft",
            "settling_steps": tasks.SETTLING_STEPS,
            "prompts": "clean",
        }

    def episodes(self, selection: Selection, seed: int) -> list[Episode]:
        count = selection.episodes or self.default_episodes
        if count > tasks.START_STATES_PER_TASK:
            raise RobolitError(
                f"A task has {tasks.START_STATES_PER_TASK} start states, so --episodes cannot be {count}."
            )
        return [
            self._episode(task_id, task, axis, index, seed)
            for task_id, task in selection.tasks(tasks.suite_tasks)
            for axis in selection.chosen_axes(self.axes)
            for index in range(count)
        ]

    def _episode(self, task_id: int, task: tasks.Task, axis: str, index: int, seed: int) -> Episode:
        limit = tasks.MAX_STEPS[task.suite]
        return Episode(task.suite, task.name, axis, index, task.instruction, limit, task.name, {"start_state": index})

    def with_goal_of(self, episode: Episode, other: Episode) -> Episode | None:
        """The same scene with another task's goal. Only LIBERO-Goal's tasks share their objects."""
        renamed = replace(episode, instruction=other.instruction, details=episode.details | {"goal_of": other.task})
        return renamed if episode.suite == "libero_goal" else None

    def open(self, episode: Episode) -> Simulation:
        from robolit.benchmarks.libero.stock_scene import StockScene

        return StockScene(tasks.Task(episode.suite, episode.task), self.assets, self.size, self.render == "draft")
