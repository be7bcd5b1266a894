"""What the goal is made of, in every frame of a dataset."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from robolit.data.config import DataOptions
from robolit.data.findings import Findings
from robolit.data.goals import rotations
from robolit.data.goals.kinematics import Arm, poses_from_joints
from robolit.data.goals.poses import Pose, StoredPose, select, stored_poses
from robolit.data.lerobot.dataset import Channels, Dataset
from robolit.data.units import GRIPPER, is_rate, joint_columns, joint_units
from robolit.errors import RobolitError


@dataclass(frozen=True)
class Goal:
    """What a policy is taught to foresee."""

    description: str
    """In words, for a report."""
    channels: Channels | None = None
    """Its names, and its values of shape (frames, channels). None: the state, as it is."""
    units: list[str] | None = None
    """Those that the state's joints can be in, if the goal has settled them. `Limits.of` takes them."""
    poses: Callable[[], list[Pose]] = list
    """Gives each arm's pose, where the goal is made of poses."""
    grippers: Channels | None = None
    """The channels that join those poses."""


def _grippers(dataset: Dataset, options: DataOptions, taken: set[str]) -> Channels:
    if options.gripper:
        return select(dataset, "+".join(options.gripper))
    observed = [key for key in dataset.features if key.startswith("observation.") and not is_rate(key)]
    for keys in (dataset.state_keys, observed):
        found = [
            f"{key}[{column}:{column + 1}]"
            for key in keys
            for column, name in enumerate(dataset.features[key].names)
            if GRIPPER.search(f"{key} {name}") and not is_rate(f"{key} {name}") and name not in taken
        ]
        if found:
            return select(dataset, "+".join(found))
    return Channels([], dataset.states[:, :0])


def _is_the_state(dataset: Dataset, stored: list[StoredPose], grippers: Channels) -> bool:
    """A state that is only a pose and a gripper, and never jumps, needs no converting."""
    names = [name for pose in stored for name in pose.channels.names] + grippers.names
    smooth = all(rotations.never_jumps(pose.channels.values[:, 3:]) for pose in stored)
    return smooth and sorted(names) == sorted(dataset.state_names)


def _the_state(dataset: Dataset, options: DataOptions) -> Goal:
    def poses() -> list[Pose]:
        return [pose.decode(options) for pose in stored_poses(dataset, options)]

    return Goal("the state, which is the end effector's pose", poses=poses, grippers=_grippers(dataset, options, set()))


def _channels(pose: Pose) -> Channels:
    names, turn = rotations.continuous(pose.rotation) if pose.rotation is not None else ([], pose.position[:, :0])
    return Channels([f"{pose.arm}_{name}".lstrip("_") for name in (*"xyz", *names)], np.hstack([pose.position, turn]))


def find_goal(dataset: Dataset, options: DataOptions, findings: Findings) -> Goal:
    """The goal that `options` ask for. Raises where they leave it open, and notes doubts in `findings`."""
    of_a_urdf = options.calibration or options.joints or options.tip or options.locked
    told = bool(options.pose or options.rotation or options.gripper or options.urdf or of_a_urdf)
    if options.goal == "joints":
        if told:
            raise RobolitError("--goal joints takes the state as it is. Drop it, or the options that describe a pose.")
        units = joint_units(dataset, joint_columns(dataset.state_names), options.units)
        ask = " (say which with --units, so that a robot in the other is refused)" * (len(units) > 1)
        return Goal("the whole state" + f"; its joints' units are {' or '.join(units)}{ask}" * bool(units), units=units)
    arm = None if options.urdf or options.pose or options.rotation else Arm.built_in(dataset)
    if arm and not of_a_urdf and stored_poses(dataset, options):
        arm = None
    if (options.urdf and (options.pose or options.rotation)) or (of_a_urdf and not (options.urdf or arm)):
        raise RobolitError(
            "--calibration, --joints, --locked and --tip go with --urdf; --pose and --rotation go without it."
        )
    told, units = told or bool(options.units), []
    if dataset.origin and not (told or arm):
        return _the_state(dataset, options)

    if arm := Arm.read(options.urdf) if options.urdf else arm:
        poses, units = poses_from_joints(dataset, arm, options, findings)
        grippers = _grippers(dataset, options, set())
    else:
        if not (stored := stored_poses(dataset, options)):
            raise RobolitError(
                f"No end-effector pose in {dataset.root}: its state holds {', '.join(dataset.state_names)}.\n"
                "Pass --urdf FILE to compute the pose, --pose to say where it is, or --goal joints to use the state."
            )
        for pose in stored:
            dataset.require_finite("The pose", pose.channels.values)
        grippers = _grippers(dataset, options, {name for pose in stored for name in pose.channels.names})
        if not told and _is_the_state(dataset, stored, grippers):
            return _the_state(dataset, options)
        poses = [pose.decode(options) for pose in stored]
    dataset.require_finite("The gripper", grippers.values)
    parts = [*map(_channels, poses), grippers]
    joined = Channels([name for part in parts for name in part.names], np.hstack([part.values for part in parts]))
    gripper = ", ".join(grippers.names) or "no gripper (name one with --gripper)"
    return Goal(
        f"the pose of {' and of '.join(pose.source for pose in poses)}; and {gripper}",
        joined,
        units,
        poses.copy,
        grippers,
    )
