"""End-effector poses from joints, by a URDF or by kinematics that are built in."""

import io
import re
from collections import defaultdict
from itertools import takewhile
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import numpy as np
from pydantic import BaseModel, ValidationError
from scipy.spatial.transform import Rotation

from robolit.data.config import DataOptions
from robolit.data.findings import Findings
from robolit.data.goals import so101
from robolit.data.goals.poses import Chain, Pose
from robolit.data.lerobot.dataset import Dataset
from robolit.data.motion import parked
from robolit.data.units import GRIPPER, ONE_TURN, TICKS_PER_TURN, calibrated_spans, is_rate, joint_units, words
from robolit.errors import RobolitError, require_extra, unknown
from robolit.storage import read_json

PAST_A_LIMIT = np.radians(30)
SO_ARM = re.compile(r"so_?(10|follower)")  # in a dataset's robot type


class Arm:
    """A robot's joints, as yourdfpy describes them, by the link that each one carries. Messages call it `path`."""

    def __init__(self, path: str | Path, joints: list[Any]) -> None:
        self.path, self.carrier = path, {joint.child: joint for joint in joints}
        self.moving = {joint.name: joint for joint in joints if joint.type != "fixed"}

    @classmethod
    def read(cls, path: Path) -> "Arm":
        """From a URDF file. Its meshes are not needed."""
        require_extra("urdf", "yourdfpy")
        from yourdfpy import URDF

        text = Path(path).expanduser().read_bytes()
        try:
            ElementTree.fromstring(text)  # yourdfpy would make what it could of a file that is cut short.
            return cls(path, URDF.load(io.BytesIO(text), load_meshes=False, build_scene_graph=False).robot.joints)
        except (ElementTree.ParseError, KeyError, ValueError, AttributeError, TypeError) as error:
            raise RobolitError(f"{path} is not a whole URDF file: {error}.") from None

    @classmethod
    def built_in(cls, dataset: Dataset) -> "Arm | None":
        """The SO-101, if the dataset is of one or two of those, or of SO-100s, under LeRobot's present calibration."""
        # Channels from before that calibration do not end in .pos, and have their zeros elsewhere.
        named = all(any(channel.endswith(f"{name}.pos") for channel in dataset.state_names) for name in so101.JOINTS)
        return cls.so101() if named and SO_ARM.search(dataset.robot) else None

    @classmethod
    def so101(cls) -> "Arm":
        """Its tip is the link `fingertip`."""
        joints, before = [], "base"
        for name, (place, angles, (lower, upper)) in (so101.JOINTS | {"fingertip": so101.TIP}).items():
            origin = np.eye(4)
            origin[:3] = np.column_stack([Rotation.from_euler("xyz", angles).as_matrix(), place])
            kind, limit = "revolute" if lower < upper else "fixed", SimpleNamespace(lower=lower, upper=upper)
            links = {"parent": before, "child": name}
            joints.append(SimpleNamespace(name=name, type=kind, origin=origin, axis=np.eye(3)[2], limit=limit, **links))
            before = before if name == "gripper" else name
        return cls("the SO-101", joints)

    def chain(self, tip: str) -> list[Any]:
        """From the base to the link `tip`."""
        if tip not in self.carrier:
            raise unknown("link", tip, self.carrier)
        joints = [self.carrier[tip]]
        while joints[0].parent in self.carrier:
            joints.insert(0, self.carrier[joints[0].parent])
            if len(joints) > len(self.carrier):
                raise RobolitError(f"The links of {self.path} form a loop.")
        return joints

    def tips(self, driven: list[str]) -> list[str]:
        """After each arm's last joint, as far as the links go on in one rigid line."""
        links = [self.moving[name].child for name in driven if not GRIPPER.search(name)]
        inner = {joint.parent for link in links for joint in self.chain(link)}
        tips = []
        for link in (link for link in links if link not in inner):
            while len(rigid := [x.child for x in self.carrier.values() if x.parent == link and x.type == "fixed"]) == 1:
                (link,) = rigid
            tips.append(link)
        return tips

    def pose(self, tip: str, positions: dict[str, np.ndarray]) -> tuple[np.ndarray, Rotation]:
        """The place (frames, 3) of `tip` in metres, and its rotation, from each joint's (frames,) radians or metres.

        yourdfpy's own takes one frame at a time.
        """
        count = len(next(iter(positions.values())))
        place, turn = np.zeros((count, 3)), Rotation.identity(count)
        for joint in self.chain(tip):
            origin = np.eye(4) if joint.origin is None else joint.origin
            if not np.isfinite(origin).all():
                raise RobolitError(f"In {self.path}, the origin of {joint.name} is not finite.")
            place, turn = place + turn.apply(origin[:3, 3]), turn * Rotation.from_matrix(origin[:3, :3])
            if joint.type == "fixed":
                continue
            if joint.name not in positions:
                raise RobolitError(
                    f"No channel of the state gives {joint.name}, a {joint.type} joint on the way to {tip}. "
                    f"If it stood still, pass --locked {joint.name}. Else name its channel with --joints."
                )
            if joint.type not in ("revolute", "continuous", "prismatic"):
                if positions[joint.name].any():
                    raise RobolitError(f"{joint.name} is a {joint.type} joint, which can only be --locked at zero.")
                continue
            if np.shape(joint.axis) != (3,) or not 0 < np.linalg.norm(joint.axis) < np.inf:
                raise RobolitError(f"In {self.path}, the axis of {joint.name} is {joint.axis}, which is no direction.")
            motion = positions[joint.name][:, None] * joint.axis / np.linalg.norm(joint.axis)
            if joint.type == "prismatic":
                place = place + turn.apply(motion)
            else:
                turn = turn * Rotation.from_rotvec(motion)
        return place, turn


def _match(dataset: Dataset, arm: Arm, given: dict[str, str]) -> dict[str, dict[str, int]]:
    """By each arm's prefix, such as left, the state's column for each joint. joint_1.pos is the URDF's joint1."""
    for name in given.keys() - set(dataset.state_names):
        raise unknown("channel", name, dataset.state_names)
    squashed, found = {words(name).replace("_", ""): name for name in arm.moving}, defaultdict[str, dict](dict)
    for column, name in enumerate(dataset.state_names):
        parts = words(str(given.get(name, name.removesuffix(".pos")))).split("_")
        start = next((start for start in range(len(parts)) if "".join(parts[start:]) in squashed), None)
        if start is None and name in given:
            raise unknown("joint", given[name], arm.moving)
        if start is not None and not is_rate(name):
            prefix, joint = "_".join(parts[:start]), squashed["".join(parts[start:])]
            if found[prefix].setdefault(joint, column) != column:
                raise RobolitError(f"Two channels give {joint}. In --joints, write left_{joint} and right_{joint}.")
    if not (arms := {prefix: joints for prefix, joints in found.items() if arm.tips(list(joints))}):
        raise RobolitError(
            f"The state's channels ({', '.join(dataset.state_names)}) are not named as the joints of {arm.path} "
            f"""({", ".join(arm.moving)}). Pass --joints '{{"CHANNEL": "JOINT", ...}}'."""
        )
    return arms


def _units(dataset: Dataset, columns: list[int], options: DataOptions) -> str:
    if options.calibration and options.units not in (None, "normalized"):
        raise RobolitError(f"--calibration is for normalized joints, and --units says {options.units}.")
    units = joint_units(dataset, columns, "normalized" if options.calibration else options.units)
    if len(units) > 1:
        raise RobolitError(
            f"The joints may be in {' or '.join(units)} (LeRobot's -100 to 100 is normalized), and nothing says which. "
            "If the robot had use_degrees, pass --units degrees; if not, its --calibration FILE, or --units radians."
        )
    if units == ["ticks"]:
        raise RobolitError("The joints go past two turns of degrees, as a motor's ticks do. Pass --goal joints.")
    return units[0] if units else "radians"


class _Motor(BaseModel):
    range_min: float
    range_max: float
    drive_mode: bool


def _radians_per_unit(path: Path, joint: str, dataset: Dataset, column: int, findings: Findings) -> float:
    """LeRobot maps a motor's range to -100 to 100, and puts 0 degrees at its middle."""
    motors, channel = read_json(Path(path).expanduser()), dataset.state_names[column]
    named = [name for name in motors if name == joint or f"_{words(channel.removesuffix('.pos'))}".endswith(f"_{name}")]
    try:
        motor = _Motor.model_validate(motors[max(named, key=len)] if named else {})
    except ValidationError:
        raise RobolitError(f"{path} gives no range_min, range_max and drive_mode (0 or 1) for {joint}.") from None
    if not (span := motor.range_max - motor.range_min) > 0:
        raise RobolitError(f"In {path}, range_max of {joint} is not above its range_min.")
    if not 360 < span <= TICKS_PER_TURN + 1 or span % 1 or max(-motor.range_min, motor.range_max) <= 360:
        raise RobolitError(
            f"In {path}, {joint} goes from {motor.range_min:g} to {motor.range_max:g}, which is not a range in ticks, "
            f"of {TICKS_PER_TURN + 1} a turn. If those are degrees, the robot records angles: leave --calibration out."
        )
    # The steps show the range that the arm really had, or in some episodes a whole fraction of it.
    seen = calibrated_spans(dataset, column)
    if seen and all(abs(span / x / max(1, round(span / x)) - 1) > 0.02 for x in seen):
        other = f"{path} gives {joint} a range of {span:g} ticks, but it was recorded with {(span := max(seen))}"
        if any(span % x for x in seen):
            raise RobolitError(f"{other}, and others. Pass the calibration that this arm had then.")
        findings.warnings.append(f"{other}, which is used instead. Is that this arm's calibration?")
    if motor.drive_mode and not SO_ARM.search(dataset.robot):
        raise RobolitError(f"{path} reverses {joint}, and what that means depends on its motor. Record in degrees.")
    return (-1 if motor.drive_mode else 1) * span / 200 * 2 * np.pi / TICKS_PER_TURN


def _locked(arm: Arm, given: tuple[str, ...], recorded: set[str]) -> dict[str, float]:
    locked = {}
    for entry in given:
        name, _, value = entry.partition("=")
        if name not in arm.moving.keys() - recorded:
            raise unknown("unrecorded joint", name, [name for name in arm.moving if name not in recorded])
        try:
            locked[name] = float(value or 0)
        except ValueError:
            locked[name] = np.nan
        if not abs(locked[name]) < ONE_TURN:
            raise RobolitError(f"--locked takes JOINT or JOINT=VALUE, in radians or metres, not {entry}.")
    return locked


def _chain(arm: Arm, tip: str, columns: dict[str, int], scales: dict[str, float], still: dict[str, float]) -> Chain:
    names = [joint.name for joint in arm.chain(tip) if joint.name in columns]
    if not names:
        raise RobolitError(f"No recorded joint of {arm.path} moves {tip}. Name another link with --tip.")

    def pose(joints: np.ndarray) -> tuple[np.ndarray, Rotation]:
        moving = {name: values * scales[name] for name, values in zip(names, joints.T, strict=True)}
        return arm.pose(tip, moving | {name: np.full(len(joints), value) for name, value in still.items()})

    return Chain(tuple(columns[name] for name in names), tuple(scales[name] for name in names), pose)


def poses_from_joints(
    dataset: Dataset, arm: Arm, options: DataOptions, findings: Findings
) -> tuple[list[Pose], list[str]]:
    """The pose of each arm's tip in the frame of the URDF's root, and the units that its joints were read in."""
    urdf, poses = arm.path, []
    matched = _match(dataset, arm, options.joints)
    tips = {prefix: options.tip or arm.tips(list(joints)) for prefix, joints in matched.items()}
    turning = {
        prefix: {
            x.name: joints[x.name]
            for tip in tips[prefix]
            for x in arm.chain(tip)
            if x.name in joints and x.type != "prismatic"
        }
        for prefix, joints in matched.items()
    }
    columns = [column for joints in turning.values() for column in joints.values()]
    units = _units(dataset, columns, options)
    if units == "normalized" and len(options.calibration) != len(matched):
        arms = " and ".join(filter(None, matched)) or "the arm"
        raise RobolitError(
            f"The joints are normalized to -100 to 100, so they need LeRobot's --calibration FILE for {arms}."
        )
    locked = _locked(arm, options.locked, {name for joints in matched.values() for name in joints})
    used = {column for joints in matched.values() for column in joints.values()}
    spare = [x for own, x in enumerate(dataset.state_names) if not (own in used or GRIPPER.search(x) or is_rate(x))]
    # A parked arm's flicker would become a pose that normalising blows up.
    states = np.where(parked(dataset.states), np.median(dataset.states, axis=0), dataset.states).astype(float)
    for number, (prefix, joints) in enumerate(matched.items()):
        scales, still = dict.fromkeys(joints, 1.0), dict(locked)
        for name, column in turning[prefix].items():
            if units == "normalized":
                scales[name] = _radians_per_unit(options.calibration[number], name, dataset, column, findings)
            elif units == "degrees":
                scales[name] = np.pi / 180
            limit = arm.moving[name].limit
            if arm.moving[name].type == "revolute" and limit and None not in (limit.lower, limit.upper):
                angles = states[:, column] * scales[name]
                beyond = np.abs(angles - angles.clip(limit.lower, limit.upper))
                if np.median(beyond) > PAST_A_LIMIT / 10 or beyond.max() > PAST_A_LIMIT:
                    findings.warnings.append(
                        f"{dataset.state_names[column]} goes {np.degrees(beyond.max()):.0f} degrees past its limit in "
                        f"{urdf}. Is that the right robot, with the same zero and units?"
                    )
        for tip in tips[prefix]:
            # Joints below the arm only place its base. But a channel that matched no joint may be one of them.
            for joint in takewhile(lambda joint: joint.name not in joints, [] if spare else arm.chain(tip)):  # noqa: B023
                if joint.type != "fixed" and joint.name not in still:
                    still[joint.name] = 0.0
                    findings.warnings.append(
                        f"{joint.name}, below the arm in {urdf}, was not recorded, and is held at zero. "
                        f"--locked {joint.name}=RADIANS sets another position."
                    )
            source = f"{tip} of {Path(urdf).name}, from {f'the {prefix} ' * bool(prefix)}joints ({units})"
            chain = _chain(arm, tip, joints, scales, still)
            name = "_".join(filter(None, [prefix, tip * (len(tips[prefix]) > 1)]))
            poses.append(Pose(name, *chain.pose(states[:, chain.columns]), source, chain=chain))
    return poses, [units] if columns else []
