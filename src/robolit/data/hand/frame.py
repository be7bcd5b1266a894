"""Shows a policy its task from the hand: goals relative to it, and no clue to where in the room it is."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from robolit.data.hand.action_map import ActionMap
from robolit.data.hand.relative_joints import RelativeJoints
from robolit.data.hand.track import MOVABLE, Hand, PoseChannels, turn_between
from robolit.data.normalization import QuantileNormalizer
from robolit.data.samples import Samples
from robolit.data.transforms import BatchSource, Transform
from robolit.errors import RobolitError
from robolit.method import Batch, Observation
from robolit.progress import note

STATE_LIMIT = 3.0  # standard deviations
FITTED_FRAMES = 20_000


@dataclass(frozen=True)
class Standardizer:
    """Maps each channel to a mean of 0 and a standard deviation of 1, and one that never changes to 0."""

    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()

    @classmethod
    def of(cls, values: np.ndarray) -> "Standardizer":
        spread = values.std(axis=0)
        scale = np.where(spread > 1e-6, 1 / spread.clip(1e-6), 0)
        return cls(*(tuple(float(f"{x:.6g}") for x in part) for part in (values.mean(axis=0), scale)))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) * self.scale).astype(np.float32)


def _about_vertical(angles: np.ndarray) -> np.ndarray:
    cosine, sine, zero = np.cos(angles), np.sin(angles), np.zeros_like(angles)
    return np.array([[cosine, -sine, zero], [sine, cosine, zero], [zero, zero, zero + 1]]).transpose(2, 0, 1)


@dataclass(frozen=True, kw_only=True)
class HandFrame(Transform):
    """The goal becomes two poses relative to the present one: a horizon ahead, and at the gripper's next change.

    Where a wrist camera shows the way and the actions are moves, the state also loses its x, y and heading, and goals
    and actions are turned by that heading. A policy can then only find its way by looking.

    Where the actions are joints' targets, they become offsets from the present joints. Goals are turned by the heading,
    and with a wrist camera the state loses the joint that turns the whole arm. `fit` sets every field.

    Attributes:
        channels: Where the state holds the pose, if the actions are its moves.
        upright: The hand's mean rotation, as axis-angle. Headings count from it.
        pairs: The channels of an action that are a horizontal vector's x and y, each with what a unit of it does.
        joints: The offsets, if the actions are joints' targets.
    """

    channels: PoseChannels | None = None
    upright: tuple[float, ...] = (0.0, 0.0, 0.0)
    pairs: tuple[tuple[int, int, float, float], ...] = ()
    joints: RelativeJoints | None = None
    state_range: QuantileNormalizer | None = None
    action_range: QuantileNormalizer | None = None
    states: Standardizer = Standardizer()
    goals: Standardizer = Standardizer()

    @property
    def goal_size(self) -> int:
        """Numbers in a goal."""
        return len(self.goals.mean)

    def fit(self, samples: Samples) -> "HandFrame | None":
        if (hand := samples.hand) is None:
            note("Left out: the hand's frame, which needs the pose of one arm.")
            return None
        rows = np.arange(len(hand.position))[:: len(hand.position) // FITTED_FRAMES + 1]
        fitted = replace(self, state_range=samples.state_range, action_range=samples.action_range)
        states = samples.dataset.states[rows].astype(float)
        upright = tuple(Rotation.from_matrix(hand.rotation[rows]).mean().as_rotvec().round(6).tolist())
        if not (hand.movable and samples.wrist_cameras):
            note(f"Left out: hiding the hand's position, which needs a wrist camera, and {MOVABLE}.")
        if hand.joints:
            states[:, hand.joints.base_turns(states[:1]) if samples.wrist_cameras else []] = 0
            joints = RelativeJoints.of(samples, hand.joints, rows)
            fitted = replace(fitted, upright=upright, joints=joints, states=Standardizer.of(states))
        elif hand.channels and hand.moves and samples.wrist_cameras:
            found, gains = hand.moves.channels, hand.moves.gains
            vectors = ((found[first], found[first + 1], gains[first], gains[first + 1]) for first in (0, 3))
            pairs = tuple((x, y, a, b) for x, y, a, b in vectors if x is not None and y is not None)
            fitted = replace(fitted, channels=hand.channels, upright=upright, pairs=pairs)
            fitted = replace(fitted, states=Standardizer.of(fitted._unplaced(states, hand.rotation[rows])))
        goals = fitted._goals(hand, rows, samples.horizon, hand.position[rows], hand.rotation[rows])
        return replace(fitted, goals=Standardizer.of(goals))

    @cached_property
    def _from_upright(self) -> np.ndarray:
        return Rotation.from_rotvec(self.upright).as_matrix().T

    def _headings(self, rotation: np.ndarray) -> np.ndarray:
        """(n, 3, 3): the part of each rotation that is about the vertical."""
        turn = rotation @ self._from_upright
        angles = np.arctan2(turn[:, 1, 0] - turn[:, 0, 1], turn[:, 0, 0] + turn[:, 1, 1])
        return _about_vertical(angles * bool(self.channels or self.joints))

    def _unplaced(self, states: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """Without x and y. Two of the rotation's channels give the tilt, and the others nothing."""
        assert self.channels
        states = states.astype(float)
        states[:, [*self.channels.position[:2], *self.channels.rotation]] = 0
        if len(self.channels.rotation) > 1:
            states[:, self.channels.rotation[:2]] = (rotation @ self._from_upright)[:, 2, :2]
        return states

    def _goals(
        self, hand: Hand, rows: np.ndarray, horizon: int, position: np.ndarray, rotation: np.ndarray
    ) -> np.ndarray:
        headings, parts = self._headings(rotation), []
        for later in (np.minimum(rows + horizon, hand.last_rows[rows]), hand.next_changes[rows]):
            offsets = np.stack([hand.position[later] - position, turn_between(rotation, hand.rotation[later])], axis=1)
            parts += [(offsets @ headings).reshape(-1, 6), hand.opening[later]]
        return np.hstack(parts)

    def _states(self, observation: Observation) -> np.ndarray:
        assert self.state_range
        return self.state_range.restore(observation.state.detach().float().cpu().numpy())

    def _turn(self, headings: np.ndarray) -> ActionMap:
        """Turns the horizontal vectors of normalised actions by (n, 3, 3)."""
        assert self.action_range
        units = np.subtract(self.action_range.high, self.action_range.low)
        zero = self.action_range.normalize(np.zeros(len(units)))
        matrices = np.tile(np.eye(len(zero)), (len(headings), 1, 1))
        for x, y, *gains in self.pairs:
            lengths = units[[x, y]] * gains
            matrices[:, [[x], [y]], [x, y]] = headings[:, :2, :2] * lengths / lengths[:, None]
        return ActionMap(matrices, zero - matrices @ zero)

    def observe(self, observation: Observation) -> tuple[Observation, ActionMap | None]:
        """The observation as the policy is to see it, and the map from its actions to the robot's, if they differ."""
        if self.joints:
            assert self.action_range
            states = self._states(observation)
            to_robot = self.joints.to_targets(states, self.action_range.low, self.action_range.high)
        elif self.channels:
            _, rotation = self.channels.read(states := self._states(observation))
            states, to_robot = self._unplaced(states, rotation), self._turn(self._headings(rotation))
        else:
            return observation, None
        seen = self.states(states).clip(-STATE_LIMIT, STATE_LIMIT)
        return replace(observation, state=torch.from_numpy(seen).to(observation.state)), to_robot

    def positions(self, goals: Tensor, hand: Hand, rows: np.ndarray) -> np.ndarray:
        """(rows, 3): where goals at these rows of the dataset put the hand one horizon later."""
        mean, scale = np.array([self.goals.mean[:3], self.goals.scale[:3]])
        offsets = mean + np.divide(goals[:, :3].cpu().numpy(), scale, out=np.zeros((len(rows), 3)), where=scale > 0)
        return hand.position[rows] + (self._headings(hand.rotation[rows]) @ offsets[..., None])[..., 0]

    def __call__(self, batch: Batch, source: BatchSource) -> Batch:
        hand, rows, actions = source.samples.hand, source.rows, batch.actions
        if hand is None:
            raise RobolitError(
                "This policy's goals are relative to the hand, and the dataset gives no pose of one arm."
            )
        position, rotation = hand.position[rows], hand.rotation[rows]
        seen, to_robot = self.observe(batch.observation)
        if to_robot:
            actions = to_robot.inverse()(actions)
        if reader := self.channels or (self.joints and hand.joints):  # An earlier transform may have moved the hand.
            position, rotation = reader.read(self._states(batch.observation))
        ahead = self._goals(hand, rows, source.samples.horizon, position, rotation)
        here = np.tile(np.hstack([np.zeros((len(rows), 6)), hand.opening[rows]]), 2)
        goal, staying = (torch.from_numpy(self.goals(x)).to(batch.goal) for x in (ahead, here))
        valid = torch.ones_like(batch.goal_valid)
        return replace(batch, observation=seen, actions=actions, goal=goal, goal_valid=valid, pose=staying)
