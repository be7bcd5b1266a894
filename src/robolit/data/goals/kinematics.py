"""End-effector poses from joints and a URDF."""

import io
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from scipy.spatial.transform import Rotation

from robolit.data.config import DataOptions
from robolit.data.findings import Findings
from robolit.data.goals.poses import Pose, is_rate, words
from robolit.data.lerobot.dataset import Dataset
from robolit.errors import RobolitError, require_extra, unknown
from robolit.storage import read_json

GRIPPER = re.compile(r"grip|finger|jaw|opening", re.IGNORECASE)
TICKS_PER_TURN = 4095  # as LeRobot counts them, on the 12-bit motors that it calibrates
PAST_A_LIMIT = np.radians(30)


class Arm:
    """A URDF's joints, by the link that each one carries."""

    def __init__(self, path: Path) -> None:
        require_extra("urdf", "yourdfpy")
        from yourdfpy import URDF

        self.path, text = path, Path(path).expanduser().read_bytes()
        try:
            ElementTree.fromstring(text)  # yourdfpy would make what it could of a file that is cut short.
            robot = URDF.load(io.BytesIO(text), load_meshes=False, build_scene_graph=False).robot
        except (ElementTree.ParseError, KeyError, ValueError, AttributeError, TypeError) as error:
            raise RobolitError(f"{path} is not a whole URDF file: {error}.") from None
        self.carrier: dict[str, Any] = {joint.child: joint for joint in robot.joints}
        self.moving: dict[str, Any] = {joint.name: joint for joint in robot.joints if joint.type != "fixed"}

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
        """For all frames at once, from joints in radians or metres. yourdfpy's own takes one frame at a time."""
        count = len(next(iter(positions.values())))
        place, turn = np.zeros((count, 3)), Rotation.identity(count)
        for joint in self.chain(tip):
            origin = np.eye(4) if joint.origin is None else joint.origin
            place, turn = place + turn.apply(origin[:3, 3]), turn * Rotation.from_matrix(origin[:3, :3])
            if joint.type == "fixed":
                continue
            if joint.name not in positions or joint.type not in ("revolute", "continuous", "prismatic"):
                raise RobolitError(
                    f"No channel of the state gives {joint.name}, a {joint.type} joint on the way to {tip}. "
                    "Name it with --joints, or choose another --tip."
                )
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


def _units(angles: np.ndarray, options: DataOptions) -> str:
    largest = np.abs(angles).max()
    if options.calibration and options.units not in (None, "normalized"):
        raise RobolitError(f"--calibration is for normalized joints, and --units says {options.units}.")
    units = options.units or ("normalized" if options.calibration else "radians" if largest < 2.05 * np.pi else None)
    if units is None:
        raise RobolitError(
            f"The joints reach {largest:.0f}, and a dataset does not record its units. If the robot had use_degrees, "
            "pass --units degrees; if not, --units normalized and its --calibration FILE."
        )
    if largest > {"normalized": 100.01, "degrees": 720, "radians": 4 * np.pi}[units]:
        raise RobolitError(f"The joints reach {largest:.0f}, so they are not {units}.")
    return units


def _radians_per_unit(path: Path, joint: str, channel: str, robot: str) -> float:
    """LeRobot maps a motor's range to -100 to 100, and puts 0 degrees at its middle."""
    motors = read_json(Path(path).expanduser())
    named = [name for name in motors if name == joint or f"_{words(channel.removesuffix('.pos'))}".endswith(f"_{name}")]
    try:
        motor = motors[max(named, key=len)]
        span, reversed_ = motor["range_max"] - motor["range_min"], motor["drive_mode"]
    except (ValueError, KeyError, TypeError):
        raise RobolitError(f"{path} gives no range_min, range_max and drive_mode for {joint}.") from None
    if not span > 0:
        raise RobolitError(f"In {path}, range_max of {joint} is not above its range_min.")
    if reversed_ and not re.search(r"so_?(10|follower)", robot):
        raise RobolitError(f"{path} reverses {joint}, and what that means depends on its motor. Record in degrees.")
    return (-1 if reversed_ else 1) * span / 200 * 2 * np.pi / TICKS_PER_TURN


def poses_from_joints(dataset: Dataset, urdf: Path, options: DataOptions, findings: Findings) -> list[Pose]:
    arm, poses = Arm(urdf), []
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
    units = _units(dataset.states[:, columns], options) if columns else "radians"
    if units == "normalized" and len(options.calibration) != len(matched):
        arms = " and ".join(filter(None, matched)) or "the arm"
        raise RobolitError(f"Normalized joints need LeRobot's --calibration FILE for {arms}.")
    for number, (prefix, joints) in enumerate(matched.items()):
        positions = {name: dataset.states[:, column].astype(float) for name, column in joints.items()}
        for name, column in turning[prefix].items():
            if units == "normalized":
                channel = dataset.state_names[column]
                positions[name] *= _radians_per_unit(options.calibration[number], name, channel, dataset.robot)
            elif units == "degrees":
                positions[name] = np.radians(positions[name])
            limit = arm.moving[name].limit
            if arm.moving[name].type == "revolute" and limit and None not in (limit.lower, limit.upper):
                beyond = np.abs(positions[name] - positions[name].clip(limit.lower, limit.upper))
                if np.median(beyond) > PAST_A_LIMIT / 10 or beyond.max() > PAST_A_LIMIT:
                    findings.warnings.append(
                        f"{dataset.state_names[column]} goes {np.degrees(beyond.max()):.0f} degrees past its limit in "
                        f"{urdf}. Is that the right robot, with the same zero and units?"
                    )
        for tip in tips[prefix]:
            source = f"{tip} of {Path(urdf).name}, from {f'the {prefix} ' * bool(prefix)}joints ({units})"
            poses.append(
                Pose("_".join(filter(None, [prefix, tip * (len(tips[prefix]) > 1)])), *arm.pose(tip, positions), source)
            )
    return poses
