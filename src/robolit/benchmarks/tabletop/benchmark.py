"""`tabletop`, as the episode runner takes it."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from robolit.benchmarks.shifts import LEVELS, level_of
from robolit.benchmarks.tabletop import tasks
from robolit.benchmarks.tabletop.shifts import make_episode
from robolit.evaluation.config import TABLETOP_DEMONSTRATIONS
from robolit.evaluation.contract import AXES, CLEAN, Benchmark, Episode, Simulation
from robolit.seeds import seed_for


@dataclass(frozen=True)
class Tabletop(Benchmark):
    """Nine tasks of putting an object on a plate, clean and under seven shifts. It needs no OpenGL."""

    size: int = tasks.IMAGE_SIZE

    name = tasks.NAME
    robot = tasks.ROBOT
    instructions = {name: task.instruction for name, task in tasks.TASKS.items()}
    axes = (CLEAN, *AXES)
    default_episodes = LEVELS
    render = tasks.RENDER
    renderings = (tasks.RENDER,)
    worker_bytes = 10**9
    version = tasks.VERSION
    demonstrations = TABLETOP_DEMONSTRATIONS  # that `collect` records by default

    def protocol(self) -> dict[str, Any]:
        """Also says that each episode builds its scene anew."""
        return super().protocol() | {"reset": "hard"}

    def simulator(self) -> dict[str, Any]:
        """MuJoCo's version and the tabletop's."""
        return {"mujoco": version("mujoco"), "tabletop": self.version}

    def episode(self, task_id: int, task: str, axis: str, index: int, seed: int) -> Episode:
        """With a shift that depends on the seed and the episode's key alone."""
        random = np.random.default_rng(seed_for(seed, "shift", task, axis, index))
        return make_episode(tasks.TASKS[task], axis, index, level_of(task_id, index), random)

    def with_goal_of(self, episode: Episode, other: Episode) -> Episode | None:
        """An unshifted scene depends on its seed alone."""
        return other

    def open(self, episode: Episode) -> Simulation:
        """One simulation serves every task."""
        from robolit.benchmarks.tabletop.simulation import TabletopSimulation

        return TabletopSimulation(self.size)
