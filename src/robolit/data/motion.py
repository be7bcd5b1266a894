"""Tells a robot's real motion from what its sensors add: flicker, glitches, and jumps at an encoder's seam."""

import re
from dataclasses import dataclass

import numpy as np

from robolit.data.lerobot.dataset import Dataset
from robolit.data.units import GRIPPER, is_joint, is_rate

JUMP = 4  # times the fastest steady motion. Real teleoperation reaches about 3.
GLITCH_SECONDS = 0.25
_ORIENTATION = re.compile(r"roll|pitch|yaw|rot|angle|quat|(^|[._])[rqw][xyzw]([._]|$)", re.IGNORECASE)


def parked(values: np.ndarray) -> np.ndarray:
    """For each channel of (frames, channels), whether it is constant but for rounding or an encoder's flicker."""
    levels = [np.unique(channel) for channel in values.T.astype(float)]
    widest = max((np.ptp(own) for own in levels if len(own) > 3), default=0)

    def is_parked(channel: np.ndarray, own: np.ndarray) -> bool:
        if np.ptp(own) < 1e-6 * max(1, abs(own[-1])):
            return True
        if len(own) > 3:
            return False
        if (tick := np.diff(own).max()) < 0.005 * np.abs(own).min():
            return True
        # Near zero, a gripper that opens by 0.08 m looks alike. But it stays open, and by a round number.
        changes = np.flatnonzero(np.diff(channel))
        restless = len(changes) > 1 and np.median(np.diff(changes)) <= 3
        return tick < min(0.25, widest / 100) and (restless or abs(tick - round(tick, 3)) > 1e-5)

    return np.array([is_parked(*pair) for pair in zip(values.T, levels, strict=True)], dtype=bool)


def followers(dataset: Dataset) -> list[int | None]:
    """For each channel of the action that is a target position, the column of the state that follows it.

    It is None for a speed or a relative move, also where that is named like a channel of the state.
    """
    states, actions = dataset.state_names, dataset.action_names
    unnamed = len(states) == len(actions) and not set(states) & set(actions)
    pairs = {
        own: own if unnamed else states.index(name)
        for own, name in enumerate(actions)
        if (unnamed or name in states) and not is_rate(name)
    }
    follows = {}
    for own, column in pairs.items():
        state, command = dataset.states[:, column], dataset.actions[:, own]
        if span := np.ptp(np.percentile(state, [2, 98])):
            follows[own] = np.percentile(np.abs(command - state), 75) < 0.2 * span
    # A joint that barely moves shows nothing, and a gripper stops at what it holds. They are as the others.
    of_joints = any(follows.values()) or not follows
    return [
        pairs[own] if own in pairs and (follows.get(own) or (of_joints and _is_motor(name))) else None
        for own, name in enumerate(actions)
    ]


def _is_motor(name: str) -> bool:
    return is_joint(name) or name.endswith(".pos")


@dataclass(frozen=True)
class Motion:
    """One channel over a whole dataset."""

    values: np.ndarray
    """(frames,), in the dataset's units."""
    glitches: np.ndarray
    """(frames,): True where the value is a moment's false reading."""
    jumps: np.ndarray
    """(frames,): True where the value came from the frame before faster than the robot can move."""
    step: float
    """The largest real change from one frame to the next."""


def _steady_speed(changes: np.ndarray) -> float:
    """The most that three changes in a row, all one way, each reach. Glitches and wraps go back and forth."""
    moves = changes[changes != 0]
    runs = np.stack([moves[:-2], moves[1:-1], moves[2:]])
    steady = np.maximum(runs.min(axis=0), -runs.max(axis=0)).max(initial=0)
    return max(steady, np.percentile(np.abs(changes), 80))


def _motion(dataset: Dataset, name: str, values: np.ndarray, is_position: bool, floor: float) -> Motion:
    firsts = np.zeros(len(values), bool)
    firsts[[episode.rows.start for episode in dataset.episodes]] = True
    changes = np.where(firsts, 0, np.diff(values, prepend=values[0]))
    jumps = np.abs(changes) > (JUMP * _steady_speed(changes) or floor)
    # A glitch is a short stretch that a jump cuts off from the rest of its episode.
    stretch = np.cumsum(jumps | firsts)
    beside = np.isin(stretch, [*stretch[jumps], *(stretch[jumps] - 1)])
    glitches = beside & (np.bincount(stretch)[stretch] <= max(3, GLITCH_SECONDS * dataset.fps))
    glitches &= not glitches.all()

    levels = np.unique(values[~glitches])
    switch = len(levels) == 2 and (not is_joint(name) or set(np.abs(levels)) <= {0, 1, 100})
    if switch or not is_position:  # These may really change at once, so only a rare value far outside is false.
        low, high = levels[0], levels[-1]
        glitches &= (high > low) & (np.abs(values - values.clip(low, high)) > JUMP * (high - low))
        glitches &= glitches.sum() <= max(3, len(values) / 200)
    real = ~(glitches | np.roll(glitches, 1))
    if switch or not is_position or (not is_joint(name) and (GRIPPER.search(name) or _ORIENTATION.search(name))):
        jumps &= ~real  # A gripper snaps shut, and an orientation of pi is also one of -pi.
    return Motion(values, glitches, jumps, float(np.abs(changes[real & ~jumps]).max(initial=0)))


def motions(dataset: Dataset) -> tuple[list[Motion], list[Motion]]:
    """Each channel of the state, and each of the action."""
    follows = followers(dataset)
    # What counts as a jump in a channel that never moves steadily.
    floor = 0.05 * np.percentile(np.ptp(np.percentile(dataset.states, [5, 95], axis=0), axis=0), 75)
    states = zip(dataset.state_names, dataset.states.T.astype(float), strict=True)
    actions = zip(dataset.action_names, dataset.actions.T.astype(float), follows, strict=True)
    return (
        [_motion(dataset, name, x, own in follows or is_joint(name), floor) for own, (name, x) in enumerate(states)],
        [_motion(dataset, name, x, column is not None, floor) for name, x, column in actions],
    )
