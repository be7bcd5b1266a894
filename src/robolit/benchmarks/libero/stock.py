"""`libero`: the official tasks, from the official start states."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from robolit.benchmarks.libero import tasks
from robolit.benchmarks.libero.assets import find_assets
from robolit.errors import require_extra
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.contract import RENDERINGS, Benchmark, Episode, Simulation
from robolit.policy.protocol import EvalPolicy


@dataclass(frozen=True)
class Libero(Benchmark):
    """LIBERO (Liu et al., 2023) under LeRobot's protocol. Without `assets`, `configured` finds them."""

    assets: Path | None = None
    size: int = 256
    render: str = "stock"

    name = "libero"
    robot = tasks.ROBOT
    default_episodes = max_episodes = tasks.START_STATES_PER_TASK
    renderings = RENDERINGS
    shifted = "libero-shifts"

    def require_ready(self, config: EvalConfig) -> None:
        require_extra("libero", "libero")

    def configured(self, config: EvalConfig, policy: EvalPolicy) -> Self:
        """Also finds the assets, which may download them."""
        settled = super().configured(config, policy)
        return replace(settled, assets=self.assets or find_assets())

    def usual_suites(self, trained_instructions: list[str]) -> list[str]:
        """The official suites with a task that was trained on, or else all four."""
        trained = [
            suite
            for suite in tasks.OFFICIAL_SUITES
            if any(task.instruction in trained_instructions for task in tasks.suite_tasks(suite))
        ]
        return trained or list(tasks.OFFICIAL_SUITES)

    def protocol(self) -> dict[str, Any]:
        """Also says how episodes start."""
        return super().protocol() | {"reset": "soft", "settling_steps": tasks.SETTLING_STEPS}

    def simulator(self) -> dict[str, Any]:
        """The versions of the packages that simulate it."""
        return {name: version(name) for name in ("mujoco", "robosuite", "hf-libero")}

    def suite_tasks(self, suite: str) -> tuple[tasks.Task, ...]:
        """In LIBERO's own order."""
        return tasks.suite_tasks(suite)

    def episode(self, task_id: int, task: tasks.Task, axis: str, index: int, seed: int) -> Episode:
        """From the official start state number `index`."""
        limit = tasks.MAX_STEPS[task.suite]
        return Episode(task.suite, task.name, axis, index, task.instruction, limit, task.name, {"start_state": index})

    def with_goal_of(self, episode: Episode, other: Episode) -> Episode | None:
        """The same scene with another task's goal. Only LIBERO-Goal's tasks share their objects."""
        renamed = replace(episode, instruction=other.instruction, details=episode.details | {"goal_of": other.task})
        return renamed if episode.suite == "libero_goal" else None

    def open(self, episode: Episode) -> Simulation:
        """The task's stock scene."""
        from robolit.benchmarks.libero.stock_scene import StockScene

        assert self.assets
        return StockScene(tasks.Task(episode.suite, episode.task), self.assets, self.size, self.render == "draft")
