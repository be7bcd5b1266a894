"""Where the hand is in every frame, when it grasps and lets go, and how the actions move it."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.spatial.transform import Rotation

from robolit.data.goals import rotations
from robolit.data.hand.joints import JointCommands

FUMBLE_SHARE = 0.25  # of how far a grasp usually carries, or of how far it usually keeps the fingers apart
WINDOW_SECONDS = 0.4  # Over this, a controller's lag no longer hides what an action does.
# Of a motion's variance, by the action that is taken to cause it. A hand also turns a little as it moves.
MIN_EXPLAINED = (0.8, 0.8, 0.8, 0.5, 0.5, 0.5)
MOVABLE = "actions that are the targets of joints, or moves of a pose that the state holds"


@dataclass(frozen=True)
class PoseChannels:
    """Where a state holds the hand's pose.

    Attributes:
        position: The channels of x, y and z. z must point up.
        rotation: The channels of the rotation, if it has one.
        form: The rotation's form, as `--rotation` names it.
        degrees: Whether its angles are in degrees.
    """

    position: tuple[int, ...]
    rotation: tuple[int, ...] = ()
    form: str = ""
    degrees: bool = False

    def read(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Positions (n, 3) and rotation matrices (n, 3, 3), from (n, state size) states in the robot's units."""
        matrices = np.tile(np.eye(3), (len(states), 1, 1))
        if self.rotation:
            matrices = rotations.decode(states[:, self.rotation], self.form, self.degrees).as_matrix()
        return states[:, self.position].astype(float), matrices

    def write(self, states: np.ndarray, position: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """The states with another pose. Of the numbers that stand for a rotation, it takes those nearest the old."""
        states = states.copy()
        states[:, self.position] = position
        if self.rotation:
            states[:, self.rotation] = self._encode(Rotation.from_matrix(rotation), states[:, self.rotation])
        return states

    def _encode(self, rotation: Rotation, near: np.ndarray) -> np.ndarray:
        full_turn = 360 if self.degrees else 2 * np.pi
        if self.form == "6d":
            return rotation.as_matrix()[:, :, :2].swapaxes(1, 2).reshape(-1, 6)
        if self.form.startswith("euler"):
            axes = self.form.removeprefix("euler-")
            others = "".join(axis for axis in ("xyz" if axes.islower() else "XYZ") if axis not in axes)
            angles = rotation.as_euler((axes + others)[:3], self.degrees)[:, : len(axes)]
            return angles + full_turn * np.round((near - angles) / full_turn)
        if self.form == "axis-angle":
            one = rotation.as_rotvec(self.degrees)
            other = one * (1 - full_turn / np.linalg.norm(one, axis=1, keepdims=True).clip(1e-9))
        else:
            one = rotation.as_quat(scalar_first=self.form == "quat-wxyz")
            other = -one
        nearer = np.linalg.norm(other - near, axis=1) < np.linalg.norm(one - near, axis=1)
        return np.where(nearer[:, None], other, one)


@dataclass(frozen=True)
class Moves:
    """Which channels of an action move the hand along the world's x, y and z, and turn it about them.

    Attributes:
        channels: One for each of those six, or None where no channel does that.
        gains: How far an action of 1 takes the hand: in the pose's units, and then in radians.
    """

    channels: tuple[int | None, ...]
    gains: tuple[float, ...]


@dataclass(frozen=True)
class Hand:
    """One arm's hand in every frame of a dataset.

    Attributes:
        position: (frames, 3).
        rotation: (frames, 3, 3).
        opening: (frames, channels): the gripper as it is observed. It may have no channel.
        closed: (frames,): whether the gripper is closed on something. Never, without a gripper.
        last_rows: (frames,): the last row of each frame's episode.
        channels: Where the state holds the pose. None if it is computed from joints, or stored beside the state.
        moves: None unless the actions are moves of the hand.
        joints: None unless they are the targets of its joints.
    """

    position: np.ndarray
    rotation: np.ndarray
    opening: np.ndarray
    closed: np.ndarray
    last_rows: np.ndarray
    channels: PoseChannels | None
    moves: Moves | None
    joints: JointCommands | None = None

    @property
    def movable(self) -> bool:
        """Whether it is known what the state and the actions would be, were the hand elsewhere."""
        return bool(self.joints or (self.channels and self.moves))

    def _next(self, to_closed: bool) -> np.ndarray:
        changes = np.flatnonzero((self.closed[1:] == to_closed) & (self.closed[:-1] != to_closed)) + 1
        following = np.append(changes, len(self.closed))[np.searchsorted(changes, np.arange(len(self.closed)), "right")]
        return np.minimum(following, self.last_rows)

    @cached_property
    def next_grasps(self) -> np.ndarray:
        """For each frame, the later row at which the gripper next closes, or else its episode's last."""
        return self._next(to_closed=True)

    @cached_property
    def next_releases(self) -> np.ndarray:
        """The same for opening."""
        return self._next(to_closed=False)

    @cached_property
    def next_changes(self) -> np.ndarray:
        """The sooner of those two."""
        return np.minimum(self.next_grasps, self.next_releases)

    @cached_property
    def reaching(self) -> np.ndarray:
        """(frames,): whether the hand is empty, and on its way to a grasp."""
        return ~self.closed & self.closed[self.next_grasps]


def turn_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The axis-angle, in the world's frame, that takes each of (n, 3, 3) rotations to the second."""
    return Rotation.from_matrix(second @ first.swapaxes(1, 2), assume_valid=True).as_rotvec()


def _stretches(chosen: np.ndarray, last_rows: np.ndarray) -> list[tuple[int, int]]:
    """The first row of each run of chosen rows in an episode, and the row after its last."""
    starts = np.union1d(np.append(0, np.unique(last_rows)[:-1] + 1), np.flatnonzero(chosen[1:] != chosen[:-1]) + 1)
    return [(start, end) for start, end in pairwise([*starts, len(chosen)]) if chosen[start]]


def holding_in(command: np.ndarray, opening: np.ndarray, last_rows: np.ndarray) -> np.ndarray:
    """Whether a gripper that follows a target holds something, which keeps it from getting there.

    Such a gripper may begin and end an episode shut, with nothing in it.
    """
    above, short = command > np.percentile(command, [2, 98]).mean(), opening - command
    if above.all() or not above.any():
        return np.zeros_like(above)
    closes_upwards = np.percentile(-short[above], 75) > np.percentile(short[~above], 75)
    closed, short = (above, -short) if closes_upwards else (~above, short)
    grasps = _stretches(closed, last_rows)
    gaps = [np.median(short[start:end]) for start, end in grasps]
    for (start, end), gap in zip(grasps, gaps, strict=True):
        if gap < FUMBLE_SHARE * np.percentile(gaps, 90) or start == 0 or last_rows[start - 1] < start:
            closed[start:end] = False
    return closed


def closed_in(gripper: np.ndarray, position: np.ndarray, last_rows: np.ndarray) -> np.ndarray:
    """Whether a gripper's channel is past half-way from how episodes begin.

    A grasp that carries nothing anywhere, and is followed by another, was a fumble. It is left out.
    """
    firsts = np.append(0, np.unique(last_rows)[:-1] + 1)
    above = gripper > np.percentile(gripper, [2, 98]).mean()
    closed = above != (above[firsts].mean() > 0.5)
    grasps = _stretches(closed, last_rows)
    carried = [np.linalg.norm(position[end - 1] - position[start]) for start, end in grasps]
    least = FUMBLE_SHARE * np.percentile(carried or [0], 75)
    for ((start, end), (following, _)), distance in zip(pairwise(grasps), carried, strict=False):
        if distance < least and following <= last_rows[start]:
            closed[start:end] = False
    return closed


def find_moves(
    position: np.ndarray, rotation: np.ndarray, actions: np.ndarray, last_rows: np.ndarray, fps: float
) -> Moves | None:
    """By least squares of the hand's motion on the actions' sum. None unless x, y and z are each explained."""
    window = max(1, round(WINDOW_SECONDS * fps))
    rows = np.flatnonzero(np.arange(len(actions)) + window <= last_rows)
    if len(rows) < 10:
        return None
    motion = np.hstack(
        [position[rows + window] - position[rows], turn_between(rotation[rows], rotation[rows + window])]
    )
    sums = np.sum([actions[rows + step] for step in range(window)], axis=0, dtype=float)
    products, squares = motion.T @ sums, np.square(sums).sum(axis=0).clip(1e-12)
    explained = products**2 / squares / np.square(motion).sum(axis=0).clip(1e-12)[:, None]
    best = explained.argmax(axis=1)
    channels = tuple(int(x) if explained[axis, x] > MIN_EXPLAINED[axis] else None for axis, x in enumerate(best))
    found = [channel for channel in channels if channel is not None]
    if None in channels[:3] or len(set(found)) < len(found):
        return None
    effects = np.linalg.lstsq(sums[:, found], motion)[0]
    gains = (0 if x is None else effects[found.index(x), axis] for axis, x in enumerate(channels))
    return Moves(channels, tuple(float(f"{gain:.4g}") for gain in gains))
