"""A scripted teleoperator. Like a person, it has a pace and habits of its own, wavers, slips and corrects itself."""

import numpy as np

from robolit.benchmarks.tabletop.tasks import THINGS
from robolit.benchmarks.tabletop.world import FULL_STEP, World

SLIP_CHANCE = 0.04  # at each step
HASTY_CHANCE = 0.12  # in an episode, of closing too early once
GRASP_HEIGHT = 0.02
CLEARANCE = 0.065  # at which the fingers, or what they hold, pass over any object


class Demonstrator:
    """The operator of one episode, whose habits are drawn from `random`."""

    def __init__(self, random: np.random.Generator) -> None:
        self._random = random
        self._pace, self._gain = random.uniform(0.6, 0.95), random.uniform(0.4, 0.55)
        self._hover, self._curve = random.uniform(0.11, 0.15), random.normal(0, 0.2)
        self._aim = random.normal(0, 0.002, 2)
        self._hasty = random.uniform() < HASTY_CHANCE
        self._waver, self._last = np.zeros(4), np.zeros(4)
        self._closed_for, self._finished = 0, False

    def _grip(self, world: World, error: np.ndarray, holding: bool) -> None:
        """Decides on the fingers, given how far they are from where they should be."""
        across, above = np.hypot(*error[:2]), -error[2]
        if holding:
            self._closed_for = 0 if across < 0.02 and above < 0.015 else self._closed_for + 1
        elif self._closed_for:
            self._closed_for = (self._closed_for + 1) % 4  # It has missed, and lets go to try again.
        elif across < 0.012 and above < 0.012:
            self._closed_for = 1
        elif self._hasty and across < 0.04 and above < 0.06:
            self._closed_for, self._hasty = 1, False

    def _yaw(self, world: World, now: float) -> float:
        if THINGS[world.task.item].shape != "box":
            return now
        rotation = world.data.body(world.task.item).xmat
        return (np.arctan2(rotation[3], rotation[0]) + np.pi / 2) % np.pi - np.pi / 2

    def _move(self, world: World) -> np.ndarray:
        """Where it means to go, as an action."""
        pose, task = world.data.ctrl[:4].copy(), world.task
        holding = self._closed_for > 0 and {"left", "right"} <= world.touching()
        spot = world.position(task.plate if holding else task.item)[:2] + self._aim
        low = GRASP_HEIGHT + 0.008 * holding
        error = np.array([*spot, low, pose[3] if holding else self._yaw(world, pose[3])]) - pose
        self._grip(world, error, holding)

        # Down a funnel, and never sideways below the clearance unless it is almost there.
        across = np.hypot(*error[:2])
        error[2] += min(self._hover - low, 2.2 * max(0, across - (0.02 if holding else 0.012)))
        sideways = 1.0 if across < 0.025 else np.clip((pose[2] - GRASP_HEIGHT) / (CLEARANCE - GRASP_HEIGHT), 0.1, 1)
        error[:2] = sideways * (error[:2] + self._curve * min(1, across / 0.15) * np.array([-error[1], error[0]]))
        move = self._gain * error / FULL_STEP * [1, 1, 1.3, 1]
        move[:3] /= max(1, np.linalg.norm(move[:3]) / self._pace)
        waiting_for_the_fingers = self._closed_for and not holding
        return 0.3 * move if waiting_for_the_fingers else move

    def act(self, world: World) -> np.ndarray:
        """The next action, of shape (5,), each number from -1 to 1."""
        self._finished = self._finished or world.succeeded()
        move = np.array([0, 0, self._pace / 2, 0]) if self._finished else self._move(world)
        self._waver = 0.6 * self._waver + self._random.normal(0, 0.02 + 0.05 * np.linalg.norm(move[:3]), 4)
        if self._random.uniform() < SLIP_CHANCE:
            self._waver += self._random.normal(0, 0.4, 4)
        self._last = (0.25 * self._last + 0.75 * move + self._waver).clip(-1, 1)
        return np.append(self._last, 1 if self._closed_for and not self._finished else -1).astype(np.float32)
