"""Checks that a dataset's state can serve as the goal."""

import re

import numpy as np

from robolit.data.dataset import Dataset
from robolit.errors import RobolitError, unknown

GOALS = ("pose", "joints")
_ROTATION = re.compile(r"roll|pitch|yaw|quat|angle|rot|(?<![a-z])[qrw][xyzw]?(?![a-z])")


def check_goal(dataset: Dataset, goal: str) -> None:
    if goal not in GOALS:
        raise unknown("goal", goal, GOALS)
    if goal == "joints" or dataset.origin:
        return
    names = [name.lower() for name in dataset.state_names]
    if not {"x", "y", "z"} <= {word for name in names for word in re.split(r"[^a-z]+", name)}:
        raise RobolitError(
            f"No end-effector pose in {dataset.root}: its state holds {', '.join(dataset.state_names)}. "
            "Pass --goal joints to use the state as it is."
        )
    rotations = [channel for channel, name in enumerate(names) if _ROTATION.search(name)]
    spans = np.ptp(dataset.states[:, rotations], axis=0)
    for episode in dataset.episodes:
        steps = np.abs(np.diff(dataset.states[episode.rows][:, rotations], axis=0))
        # Across most of its range in one frame: an angle has wrapped, or a quaternion has changed sign.
        for frame, column in np.argwhere(steps > np.maximum(0.8 * spans, 1.0))[:1]:
            raise RobolitError(
                f"{dataset.state_names[rotations[column]]} in {dataset.root} jumps by {steps[frame, column]:.3g} at "
                f"frame {frame + 1} of episode {episode.index}, and a goal that wraps around cannot be learned. "
                "Store the rotation in a continuous form."
            )
