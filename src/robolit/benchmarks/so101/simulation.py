"""An episode of the SO-101, with its shift applied."""

from collections.abc import Callable
from typing import Any

import numpy as np

from robolit.benchmarks.so101 import scene
from robolit.benchmarks.so101.demonstrator import Demonstrator
from robolit.benchmarks.so101.world import World
from robolit.benchmarks.tabletop.simulation import TabletopSimulation
from robolit.evaluation.contract import Episode


class So101Simulation(TabletopSimulation):
    """The SO-101's `Simulation`, drawn `size` pixels wide at 4:3."""

    robot = scene.ROBOT

    def _world(self, episode: Episode, shifts: dict[str, Any], random: np.random.Generator) -> World:
        start = scene.draw_start(random, **shifts["robot"])
        return World(scene.draw_layout(random, **shifts["layout"]), start)

    def demonstrator(self, random: np.random.Generator) -> Callable[[], np.ndarray]:
        return Demonstrator(self.world, random)
