"""Finds each arm's end-effector pose among a dataset's features. What their names leave open is asked for."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from robolit.data.config import DataOptions
from robolit.data.goals import rotations
from robolit.data.lerobot.dataset import Channels, Dataset
from robolit.data.units import ONE_TURN, REACH, is_rate, words
from robolit.errors import RobolitError, unknown

# By form, the endings of its channels' names. None: they are a rotation, but do not say which.
_SPELLINGS: list[tuple[str | None, list[str]]] = [
    ("quat-xyzw", [rf"(q|quat|quaternion|orientation|rotation|rot|r)_?{axis}" for axis in "xyzw"]),
    ("axis-angle", [rf"(axis_angle|rotvec|w)_?{axis}" for axis in "xyz"]),
    *(("axis-angle", [rf"(axis_angle|rotvec)_?{first + i}" for i in range(3)]) for first in (0, 1)),
    *(("6d", [rf"(rot|rotation|r)_?6d_?{first + i}" for i in range(6)]) for first in (0, 1)),
    ("euler-xyz", [rf"(euler_)?{angle}" for angle in ("roll", "pitch", "yaw")]),
    (None, [rf"(r|rot|rotation|euler|orientation)_?{axis}" for axis in "xyz"]),
    *((None, [rf"(q|quat|quaternion)_?{first + i}" for i in range(4)]) for first in (0, 1)),
    ("euler-z", ["yaw|theta"]),
]
_FILLERS = {
    "observation",
    "state",
    "ee",
    "eef",
    "tcp",
    "end",
    "effector",
    "endeffector",
    "cartesian",
    "pose",
    "pos",
    "position",
}
_POSE_FEATURE = re.compile(r"cartesian|pose|(^|[._])(ee|eef|tcp|end_?effector)([._]|$)")


@dataclass(frozen=True)
class Chain:
    """The recorded joints on the way to a hand, from the base up.

    Attributes:
        columns: Where the state holds each.
        scales: Radians or metres in one of its units.
        pose: From (frames, joints) in those units to the hand's positions (frames, 3), and its rotations.
    """

    columns: tuple[int, ...]
    scales: tuple[float, ...]
    pose: Callable[[np.ndarray], tuple[np.ndarray, Rotation]]


@dataclass(frozen=True)
class Pose:
    """One arm's in every frame: `position` is (frames, 3), in the dataset's or the URDF's unit of length."""

    arm: str
    position: np.ndarray
    rotation: Rotation | None
    source: str  # in words
    # Unless it was computed: the dataset's numbers for it, (frames, channels), and how they give the rotation.
    stored: np.ndarray | None = None
    form: str = ""
    degrees: bool = False
    chain: Chain | None = None  # if it was computed


@dataclass(frozen=True)
class StoredPose:
    """One arm's pose as the dataset holds it."""

    arm: str
    channels: Channels  # three of position, and then the rotation
    form: str | None  # as far as their names say
    selector: str = ""  # for --pose, if they have no names

    def decode(self, options: DataOptions) -> Pose:
        """Reads the rotation in the form and the units that the names or `options` give, or asks for them."""
        names, (position, turn) = ", ".join(self.channels.names), np.hsplit(self.channels.values, [3])
        if not turn.shape[1]:
            return Pose(self.arm, position, None, f"the position {names}", position)
        form = options.rotation or self.form or ("6d" if turn.shape[1] == 6 else None)
        if form is None:
            forms = "quat-xyzw or quat-wxyz" if turn.shape[1] == 4 else "axis-angle or euler-xyz (or other axes)"
            raise RobolitError(
                f"Nothing says what form the rotation in {self.selector or names} has. Pass --rotation {forms}."
            )
        if rotations.size_of(form) != turn.shape[1]:
            raise RobolitError(
                f"{form} is {rotations.size_of(form)} numbers, but {names} has {turn.shape[1]} after the position."
            )
        beyond_radians = np.abs(turn).max() > ONE_TURN
        if rotations.has_angles(form) and (options.units == "normalized" or (beyond_radians and not options.units)):
            raise RobolitError(
                f"The angles in {names} reach {np.abs(turn).max():.0f}. Pass --units degrees or radians."
            )
        # Radians that were unwrapped may go on for a second turn.
        wrong = {"degrees": not beyond_radians, "radians": np.abs(turn).max() > REACH["radians"]}
        if rotations.has_angles(form) and wrong.get(options.units or ""):
            raise RobolitError(
                f"The angles in {names} reach {np.abs(turn).max():.3g}, so they are not {options.units}. "
                "Correct --units or, if the arm barely turns, give --pose its position alone."
            )
        units = f" in {options.units or 'radians'}" * rotations.has_angles(form)
        rotation = rotations.decode(turn, form, degrees=options.units == "degrees")
        source = f"{self.selector or names}, with the rotation as {form}{units}"
        return Pose(self.arm, position, rotation, source, self.channels.values, form, options.units == "degrees")


def select(dataset: Dataset, selector: str) -> Channels:
    """FEATURE or FEATURE[first:end], or several of those joined by +."""
    parts = []
    for part in selector.split("+"):
        sliced = re.fullmatch(r"(.+)\[(\d*):(\d*)\]", part.strip())
        key, first, end = sliced.groups() if sliced else (part.strip(), "", "")
        if key not in dataset.features:
            raise unknown("feature", key, dataset.features)
        names, values = dataset.features[key]
        if not int(first or 0) < int(end or len(names)) <= len(names):
            raise RobolitError(f"{key} has the channels 0:{len(names)}, so {part} selects none, or too many.")
        chosen = slice(int(first or 0), int(end or len(names)))
        parts.append(Channels(names[chosen], values[:, chosen]))
    return Channels([name for part in parts for name in part.names], np.hstack([part.values for part in parts]))


def _by_arm(channels: list[tuple[str, str, np.ndarray]], endings: list[str]) -> dict[str, Channels]:
    """For each prefix that has all of these endings, its channels in that order."""
    found: dict[str, dict[int, tuple[str, np.ndarray]]] = defaultdict(dict)
    for spelled, name, values in channels:
        for place, ending in enumerate(endings):
            if match := re.fullmatch(rf"(.*?)(?:^|_)(?:{ending})(?:_pos)?", spelled):
                arm = "_".join(dict.fromkeys(word for word in match[1].split("_") if word and word not in _FILLERS))
                found[arm].setdefault(place, (name, values))
    whole = {
        arm: [own[place] for place in range(len(endings))] for arm, own in found.items() if len(own) == len(endings)
    }
    return {
        arm: Channels([name for name, _ in own], np.column_stack([x for _, x in own])) for arm, own in whole.items()
    }


def _named(channels: list[tuple[str, str, np.ndarray]]) -> list[StoredPose]:
    positions = _by_arm(channels, list("xyz"))
    turns: dict[str, tuple[str | None, Channels]] = {}
    for form, endings in _SPELLINGS:
        for arm, own in _by_arm(channels, endings).items():
            turns.setdefault(arm, (form, own))
    turned = {name for _, own in turns.values() for name in own.names}
    poses = []
    for arm, position in positions.items():
        if arm in turns:
            form, turn = turns[arm]
            joined = Channels(position.names + turn.names, np.hstack([position.values, turn.values]))
            poses.append(StoredPose(arm, joined, form))
        elif not turned & set(position.names):  # Else it is the x, y and z of a rotation.
            poses.append(StoredPose(arm, position, None))
    return [pose for pose in poses if pose.arm in turns] or poses


def stored_poses(dataset: Dataset, options: DataOptions) -> list[StoredPose]:
    """Each arm's pose: those in `options.pose`, or else those that the names show. There may be none."""
    if options.pose:
        poses = []
        for number, selector in enumerate(options.pose, start=1):
            if len((channels := select(dataset, selector)).names) < 3:
                raise RobolitError(f"--pose {selector} has fewer channels than a position's three.")
            named = _named([(words(name), name, x) for name, x in zip(channels.names, channels.values.T, strict=True)])
            agrees = (
                len(named) == 1 and sorted(named[0].channels.names) == sorted(channels.names) and not options.rotation
            )
            arm = f"arm{number}" * (len(options.pose) > 1)
            poses.append(
                StoredPose(arm, *((named[0].channels, named[0].form) if agrees else (channels, None)), selector)
            )
        return poses
    observed = [key for key in dataset.features if key in dataset.state_keys or key.startswith("observation.")]
    observed = [key for key in observed if not is_rate(key) and not re.search("environment|object|cam|imu|base", key)]
    for keys in ([key for key in dataset.state_keys if key in observed], observed):
        spelled = [
            (words(f"{key} {name}"), name, values)
            for key in keys
            for name, values in zip(dataset.features[key].names, dataset.features[key].values.T, strict=True)
            if not is_rate(name)
        ]
        if poses := _named(spelled):
            if len(poses) > 1 and not all(re.search("left|right|arm|robot", pose.arm) for pose in poses):
                listed = "; ".join(", ".join(pose.channels.names) for pose in poses)
                raise RobolitError(f"Which of these is the end effector's pose: {listed}? Name it with --pose.")
            return poses
    likely = [key for key in observed if _POSE_FEATURE.search(key)]
    if len(likely) == 1 and len(dataset.features[likely[0]].names) == 6:  # Seven may end in a gripper.
        return [StoredPose("", dataset.features[likely[0]], None, likely[0])]
    if likely:
        sizes = ", ".join(f"{key} ({len(dataset.features[key].names)} numbers)" for key in likely)
        raise RobolitError(
            f"A pose may be in {sizes}, but the names do not say how. Pass --pose FEATURE, FEATURE[0:6] or "
            "POSITION+ROTATION for each arm, and --rotation."
        )
    return []
