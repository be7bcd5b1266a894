"""A one-dimensional benchmark for testing the runner: walk from a seeded start to 10."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robolit.evaluation.contract import Episode, Robot


def episodes(tasks=3, each=4, max_steps=20):
    return [
        Episode("suite", f"task{task}", "clean", index, f"walk {task}", max_steps, scene=f"task{task}")
        for task in range(tasks)
        for index in range(each)
    ]


@dataclass
class Corridor:
    log: Path
    # By episode index: how many times it crashes, and whether the whole process dies.
    crashes: dict
    fatal: bool = False

    robot = Robot("the corridor", 10, ("front", "wrist"), ("place",), ("stride",))

    def note(self, event):
        with self.log.open("a") as file:
            print(event, file=file)

    def count(self, event):
        return self.log.read_text().splitlines().count(event)

    def open(self, episode):
        self.note("open")
        return self

    def reset(self, episode, seed):
        self.place, self.index = np.random.default_rng(seed).uniform(), episode.index

    def step(self, action):
        if self.count(f"crash {self.index}") < self.crashes.get(self.index, 0):
            self.note(f"crash {self.index}")
            if self.fatal:
                os._exit(9)
            raise RuntimeError("the floor gave way")
        self.place += action[0]
        return self.place >= 10

    def state(self):
        return np.array([self.place])

    def images(self, cameras):
        for _ in cameras:
            self.note("draw")
        return {name: np.full((32, 32, 3), 20 * self.place % 256, "uint8") for name in cameras}

    def video_frame(self):
        return self.images(["front"])["front"]

    def close(self):
        pass
