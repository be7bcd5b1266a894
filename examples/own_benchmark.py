"""A benchmark of your own: a white dot must reach the disc that the instruction names.

python examples/own_benchmark.py results/reach
PYTHONPATH=examples robolit eval RUN --benchmark own_benchmark:Reach --out results/run
"""

import sys

import numpy as np

import robolit
from robolit.evaluation.contract import Benchmark, Robot, Simulation

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}


class ReachSimulation(Simulation):
    """Lives in a worker process. Positions run from 0 to 1 across the image."""

    def __init__(self, size, radius):
        self.size, self.radius = size, radius

    def reset(self, episode, seed):
        random = np.random.default_rng(seed)  # All chance comes from the seed, so policies meet the same scenes.
        self.discs = {"red": random.uniform(0.1, 0.4, 2), "blue": random.uniform(0.6, 0.9, 2)}
        self.goal, self.position = self.discs[episode.task], np.array([0.1, 0.9])
        self.brightness = 0.3 if episode.axis == "light" else 1.0

    def step(self, action):
        self.position = self.position + 0.05 * action.clip(-1, 1)
        return np.linalg.norm(self.position - self.goal) < self.radius

    def state(self):
        return self.position

    def images(self, cameras):
        pixels = np.moveaxis(np.indices((self.size, self.size)), 0, -1) / self.size
        image = np.zeros((self.size, self.size, 3))
        for name, centre in self.discs.items():
            image[np.linalg.norm(pixels - centre, axis=-1) < self.radius] = COLOURS[name]
        image[np.linalg.norm(pixels - self.position, axis=-1) < 0.02] = 255
        return {camera: (self.brightness * image).astype(np.uint8) for camera in cameras}


class Reach(Benchmark):
    name = "reach"
    robot = Robot("the plane", fps=10, cameras=("top",), state_names=("x", "y"), action_names=("dx", "dy"))
    axes = ("clean", "light")
    max_steps = 40
    size = 64

    def __init__(self, radius=0.08):
        # Attributes are stored with the results, so two radii are never compared by mistake.
        self.radius = radius
        self.instructions = {name: f"go to the {name} disc" for name in COLOURS}

    def open(self, episode):
        return ReachSimulation(self.size, self.radius)


def follow_colour(images, state, instruction):
    """A policy that looks for the exact colour, and so is lost in dim light."""
    found = np.argwhere((images["top"] == COLOURS[instruction.split()[-2]]).all(axis=-1))
    return 20 * (found.mean(axis=0) / len(images["top"]) - state) if len(found) else np.zeros(2)


if __name__ == "__main__":
    result = robolit.evaluate(follow_colour, sys.argv[1], benchmark=Reach(), episodes=5, name="follow-colour")
    print(robolit.compare(result.out))
