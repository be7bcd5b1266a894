"""A scripted teleoperator with a leader arm: it has its own pace and aim, wavers, and makes up for the servos' sag."""

import mujoco
import numpy as np
from scipy.interpolate import PchipInterpolator

from robolit.benchmarks.so101.scene import FPS, LIMITS, PAN_AXIS, TASK
from robolit.benchmarks.so101.world import World, in_lerobots_units

GRASP_HEIGHT = 0.016
REACHING = np.radians([0, 0, 0, 85, -88])  # where the search for a pose begins
ITERATIONS, DAMPING, TURN_WEIGHT = 40, 1e-4, 0.03


def reach(model: mujoco.MjModel, place: np.ndarray, yaw: float) -> np.ndarray:
    """The arm's five angles that put the grasp at `place`, pointing down if they can, with the hand at `yaw`."""
    data, site, jacobian = mujoco.MjData(model), model.site("grasp").id, np.zeros((6, model.nv))
    data.qpos[:5] = REACHING
    # The camera, on the hand's y, faces away from the base.
    wanted = np.array([[np.sin(yaw), np.cos(yaw), 0], [-np.cos(yaw), np.sin(yaw), 0], [0, 0, 1]])
    weights = np.repeat([1, TURN_WEIGHT], 3)
    for _ in range(ITERATIONS):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], site)
        turn = np.cross(data.site_xmat[site].reshape(3, 3).T, wanted.T).sum(axis=0) / 2
        error, slopes = weights * np.append(place - data.site_xpos[site], turn), weights[:, None] * jacobian[:, :5]
        change = np.linalg.solve(slopes.T @ slopes + DAMPING * np.eye(5), slopes.T @ error)
        data.qpos[:5] = (data.qpos[:5] + change.clip(-0.3, 0.3)).clip(*LIMITS[:, :5])
    return data.qpos[:5].copy()


class Demonstrator:
    """The operator of one episode in `world`, whose habits are drawn from `random`."""

    def __init__(self, world: World, random: np.random.Generator) -> None:
        self._world, self._random, self._steps = world, random, 0
        self._waver, self._drift, self._correction = np.zeros((3, 5))
        block, plate = (world.data.body(name) for name in (TASK.item, TASK.plate))
        grasp, drop = block.xpos[:2] + random.normal(0, 0.0015, 2), plate.xpos[:2] + random.normal(0, 0.005, 2)
        yaw, facing = np.arctan2(block.xmat[3], block.xmat[0]), np.arctan2(*(drop - PAN_AXIS)[::-1])
        hover, wide, shut = random.uniform(0.07, 0.095), np.radians(random.uniform(30, 45)), LIMITS[0, 5] + 0.03
        above, aside = grasp + random.normal(0, 0.006, 2), drop + random.normal(0, 0.006, 2)
        # The seconds that each move takes, and where it ends.
        moves = [
            (1.9, above, hover, yaw, wide),
            (0.6, grasp, GRASP_HEIGHT + 0.03, yaw, wide),
            (0.6, grasp, GRASP_HEIGHT, yaw, wide),
            (0.6, grasp, GRASP_HEIGHT, yaw, shut),
            (0.7, above, hover, yaw, shut),
            (1.2, aside, hover, facing, shut),
            (0.8, drop, GRASP_HEIGHT + 0.007, facing, shut),
            (0.5, drop, GRASP_HEIGHT + 0.007, facing, wide),
            (0.7, aside, hover, facing, wide),
        ]
        start = world.data.qpos[:6].copy()
        poses = [np.append(reach(world.model, np.append(xy, z), turn), jaw) for _, xy, z, turn, jaw in moves]
        seconds = (
            np.array([move[0] for move in moves]) * random.uniform(0.8, 1.2) * random.uniform(0.85, 1.15, len(moves))
        )
        # It is still before it begins, and after it ends.
        self._times = np.cumsum([-1, 1 + 1 / FPS, *seconds, 1])
        self._path = PchipInterpolator(self._times, [start, start, *poses, poses[-1]])

    def __call__(self) -> np.ndarray:
        """The next command, of shape (6,), in the state's units."""
        self._steps += 1
        now = min(self._steps / FPS, self._times[-1])
        wanted, speed = self._path(now), np.linalg.norm(self._path(now, 1)[:5])
        # It watches the follower, which is a little behind, and wavers more the faster it moves.
        self._correction += 0.08 * (self._path(now - 0.07)[:5] - self._world.data.qpos[:5] + self._waver)
        self._drift = 0.85 * self._drift + self._random.normal(0, 0.001 + 0.006 * speed, 5)
        self._waver += 0.2 * (self._drift - self._waver)
        wanted[:5] += self._waver + self._correction.clip(-0.06, 0.06)
        return in_lerobots_units(wanted.clip(*LIMITS))
