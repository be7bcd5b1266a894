"""An arm whose state is its joints, and whose actions are their targets."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from robolit.data.goals.poses import Chain
from robolit.data.lerobot.dataset import Dataset
from robolit.data.motion import followers

NUDGE = 1e-4  # radians or metres, for the Jacobian
TURN_METRES = 0.05  # what a radian of the hand counts for, where the arm cannot make both a move and a turn
DAMPING = 0.01  # metres a radian: a direction in which the hand moves less is given up
MAX_CHANGE = 0.7  # radians or metres, of any joint. Past that, the Jacobian says little.


@dataclass(frozen=True)
class JointCommands:
    """How the joints of one arm place its hand, and which actions command them.

    Attributes:
        chain: The joints in the state, and their kinematics.
        commands: For each of them, the channel of the action that it follows.
        bounds: (2, joints): the least and the most that each reached, in the state's units.
    """

    chain: Chain
    commands: tuple[int, ...]
    bounds: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, chain: Chain) -> "JointCommands | None":
        """None unless every joint on the way to the hand has an action that is its target."""
        follows = followers(dataset)
        if not set(chain.columns) <= set(follows):
            return None
        joints = dataset.states[:, chain.columns]
        return cls(chain, tuple(map(follows.index, chain.columns)), np.array([joints.min(axis=0), joints.max(axis=0)]))

    def read(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hand's positions (n, 3) and rotation matrices (n, 3, 3), from (n, state size) in the robot's units."""
        position, rotation = self.chain.pose(states[:, self.chain.columns].astype(float))
        return position, rotation.as_matrix()

    def jacobian(self, states: np.ndarray) -> np.ndarray:
        """(n, 6, joints): the hand's move and turn in the world, for a radian or a metre of each joint."""
        count = len(self.commands)
        nudges = np.vstack([np.zeros(count), np.diag(NUDGE / np.array(self.chain.scales))])
        position, rotation = self.chain.pose((states[:, None, self.chain.columns] + nudges).reshape(-1, count))
        position, matrices = position.reshape(len(states), -1, 3), rotation.as_matrix().reshape(len(states), -1, 3, 3)
        turns = Rotation.from_matrix((matrices[:, 1:] @ matrices[:, :1].mT).reshape(-1, 3, 3), assume_valid=True)
        moves = position[:, 1:] - position[:, :1]
        return np.concatenate([moves, turns.as_rotvec().reshape(moves.shape)], axis=-1).mT / NUDGE

    def moved(self, states: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """The states with the hand as near as the arm can put it to (n, 6) offsets: a move, and a turn in radians.

        No joint goes further than the demonstrations took it, unless it only turns the whole arm.
        """
        weights = np.repeat([1, TURN_METRES], 3)
        slopes = weights[:, None] * self.jacobian(states)
        damped = slopes.mT @ slopes + DAMPING**2 * np.eye(len(self.commands))
        change = np.linalg.solve(damped, slopes.mT @ (weights * offset)[..., None])[..., 0]
        change /= (np.abs(change).max(axis=1, keepdims=True) / MAX_CHANGE).clip(min=1)
        joints = states[:, self.chain.columns] + change / self.chain.scales
        states = states.astype(float)
        states[:, self.chain.columns] = np.where(self._turns_all(slopes), joints, joints.clip(*self.bounds))
        return states

    def base_turns(self, states: np.ndarray) -> tuple[int, ...]:
        """The state's column for the first joint, if that turns the whole arm about the vertical."""
        return tuple(np.array(self.chain.columns)[self._turns_all(self.jacobian(states))].tolist())

    @staticmethod
    def _turns_all(slopes: np.ndarray) -> np.ndarray:
        axis = np.abs(slopes[0, 3:, 0])
        return (np.arange(slopes.shape[2]) == 0) & (axis[:2].sum() < 0.01 * axis[2])
