"""`so101`, as the episode runner takes it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robolit.benchmarks.shifts import Shift, level_of
from robolit.benchmarks.so101 import scene
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.benchmarks.tabletop.shifts import DRAWS, make_episode
from robolit.data.goals.so101 import JOINTS
from robolit.evaluation.contract import Episode, Simulation
from robolit.seeds import seed_for


def _robot(strength: float, random: np.random.Generator) -> Shift:
    return {"radians": 0.1 + 0.4 * strength}  # as in LIBERO-Plus


@dataclass(frozen=True)
class So101(Tabletop):
    """One pick-and-place among other things, by absolute joint commands, clean and under the tabletop's shifts."""

    size: int = scene.IMAGE_WIDTH

    name = scene.NAME
    robot = scene.ROBOT
    instructions = {scene.TASK.name: scene.TASK.instruction}
    max_steps = scene.MAX_STEPS
    version = scene.VERSION
    default_episodes = 30
    demonstrations = 50

    def simulator(self) -> dict[str, Any]:
        """Also the version of this scene."""
        return Tabletop().simulator() | {self.name: self.version}

    def episode(self, task_id: int, task: str, axis: str, index: int, seed: int) -> Episode:
        random = np.random.default_rng(seed_for(seed, "shift", self.name, axis, index))
        episode = make_episode(scene.TASK, axis, index, level_of(task_id, index), random, DRAWS | {"robot": _robot})
        return replace(episode, suite=self.name, scene=self.name, max_steps=self.max_steps)

    def hand_positions(self, states: np.ndarray) -> np.ndarray:
        from robolit.data.goals.kinematics import Arm

        return Arm.so101().pose("fingertip", dict(zip(JOINTS, np.radians(states.T), strict=True)))[0] + scene.BASE

    def open(self, episode: Episode) -> Simulation:
        from robolit.benchmarks.so101.simulation import So101Simulation

        return So101Simulation(self.size)
