"""`libero`: the official tasks, from the official start states."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

from robolit.benchmarks.contract import CLEAN, Episode, Simulation
from robolit.benchmarks.libero import tasks
from robolit.errors import RobolitError, unknown


@dataclass(frozen=True)
class Selection:
    """Which of a benchmark's episodes to run."""

    suites: Sequence[str]
    task_ids: Sequence[int] | None = None
    axes: Sequence[str] | None = None
    episodes: int | None = None  # of each task, on each axis
    sample: int | None = None

    def tasks(self) -> Iterator[tuple[int, tasks.Task]]:
        for suite in dict.fromkeys(self.suites):
            listed = tasks.suite_tasks(suite)
            for task_id in dict.fromkeys(self.task_ids or range(len(listed))):
                if not 0 <= task_id < len(listed):
                    raise RobolitError(f"{suite} has the task ids 0 to {len(listed) - 1}, not {task_id}.")
                yield task_id, listed[task_id]

    def chosen_axes(self, offered: Sequence[str]) -> list[str]:
        for axis in self.axes or ():
            if axis not in offered:
                raise unknown("axis", axis, offered)
        return [axis for axis in offered if not self.axes or axis in self.axes]


@dataclass(frozen=True)
class Libero:
    assets: Path
    size: int
    render: str

    name: ClassVar[str] = "libero"
    axes: ClassVar[tuple[str, ...]] = (CLEAN,)
    default_episodes: ClassVar[int] = tasks.START_STATES_PER_TASK
    action_size: ClassVar[int] = len(tasks.ACTION_NAMES)
    fps: ClassVar[int] = tasks.FPS
    video_camera: ClassVar[str] = "image"

    def protocol(self) -> dict[str, Any]:
        return {
            "benchmark": self.name,
            "simulator": {name: version(name) for name in ("mujoco", "robosuite", "hf-libero")},
            "render": self.render,
            "image_size": self.size,
            "fps": self.fps,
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
        if selection.sample:
            raise RobolitError(f"--sample is for libero-plus. Shrink {self.name} with --episodes.")
        return [
            self._episode(task_id, task, axis, index, seed)
            for task_id, task in selection.tasks()
            for axis in selection.chosen_axes(self.axes)
            for index in range(count)
        ]

    def _episode(self, task_id: int, task: tasks.Task, axis: str, index: int, seed: int) -> Episode:
        limit = tasks.MAX_STEPS[task.suite]
        return Episode(task.suite, task.name, axis, index, task.instruction, limit, task.name, {"start_state": index})

    def open(self, episode: Episode) -> Simulation:
        from robolit.benchmarks.libero.stock_scene import StockScene

        return StockScene(tasks.Task(episode.suite, episode.task), self.assets, self.size, self.render == "draft")
