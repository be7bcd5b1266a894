"""Whatever form a pose is stored in, the goal is the same, and never jumps."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from robolit import RobolitError
from robolit.data.config import DataOptions
from robolit.data.findings import Findings
from robolit.data.goals import rotations
from robolit.data.goals.finding import find_goal
from robolit.data.goals.kinematics import Arm, poses_from_joints
from robolit.data.lerobot.dataset import Channels, open_dataset

FORMS = {
    "axis-angle": (["wx", "wy", "wz"], Rotation.as_rotvec),
    "quat-xyzw": (["qx", "qy", "qz", "qw"], Rotation.as_quat),
    "quat-wxyz": (["qw", "qx", "qy", "qz"], lambda turn: turn.as_quat(canonical=True, scalar_first=True)),
    "euler-xyz": (["roll", "pitch", "yaw"], lambda turn: turn.as_euler("xyz")),
    "euler-ZYX": (None, lambda turn: turn.as_euler("ZYX")),
    "6d": ([f"rot6d_{i}" for i in range(6)], lambda turn: np.hstack([turn.apply([1, 0, 0]), turn.apply([0, 1, 0])])),
}
SO101 = ["shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll"]
YAM = [f"joint{number}" for number in range(1, 7)]
FRAMES = 69  # as in the toy dataset


@pytest.fixture(scope="module")
def holding(toy):
    """The toy dataset, with other features. The first is its state."""
    dataset = open_dataset(toy)

    def make(names, values, **others):
        features = {"observation.state": Channels(names, values)}
        for key, x in others.items():
            features[f"observation.{key}"] = Channels([f"{key}[{i}]" for i in range(x.shape[1])], x)
        return replace(dataset, features=features, state_names=names, states=values, robot="so101_follower")

    return make


def goal_of(dataset, **options):
    return find_goal(dataset, DataOptions(**options), Findings())


def path(seed, reach):
    """A smooth turn that starts with the gripper down, where every three-number form wraps around."""
    random, along = np.random.default_rng(seed), np.linspace(-1, 1, FRAMES)[:, None]
    axis, sway = Rotation.random(rng=random).apply([1, 0, 0]), 0.2 * np.sin(3 * along + random.normal(size=3))
    return along * random.normal(size=3), Rotation.from_rotvec([np.pi, 0, 0]) * Rotation.from_rotvec(
        reach * along * axis + sway
    )


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("reach", [1.0, 4.0])
def test_every_form_gives_one_goal_without_a_jump(holding, seed, reach):
    (position, turn), goals = path(seed, reach), []
    for form, (_, encode) in FORMS.items():
        dataset = holding(["gripper"], np.ones((FRAMES, 1)), p=position, r=encode(turn))
        goals.append(goal_of(dataset, pose=("observation.p+observation.r",), rotation=form).channels.values)
        np.testing.assert_allclose(goals[-1], goals[0], atol=1e-6)
    assert goals[0].shape[1] == (7 if reach < np.pi else 10)
    true_steps = (turn[:-1].inv() * turn[1:]).magnitude()
    steps = np.linalg.norm(np.diff(goals[0][:, 3:], axis=0), axis=1)
    assert (0.9 * true_steps < steps).all() and (steps < 1.5 * true_steps).all()
    # Cut into episodes and shuffled, every frame keeps its goal.
    order = np.random.default_rng(seed).permutation(FRAMES)
    np.testing.assert_allclose(rotations.continuous(turn[order])[1], goals[0][order, 3:-1], atol=1e-6)


@pytest.mark.parametrize("form", [form for form, (names, _) in FORMS.items() if names])
def test_names_settle_the_form_for_two_arms(holding, form):
    names, encode = FORMS[form]
    arms = {"left": path(0, 4.0), "right": path(1, 4.0)}
    columns = [np.hstack([position, encode(turn), position[:, :1]]) for position, turn in arms.values()]
    labels = [f"{arm}_ee.{name}" for arm in arms for name in (*"xyz", *names, "gripper")]
    goal = goal_of(holding([*labels, "elbow"], np.hstack([*columns, np.ones((FRAMES, 1))])))
    wanted = [x for position, turn in arms.values() for x in (position, rotations.continuous(turn)[1])]
    np.testing.assert_allclose(goal.channels.values, np.hstack([*wanted, *(x[:, -1:] for x in columns)]), atol=1e-6)


@pytest.mark.parametrize(
    ("names", "scale", "asked"),
    [
        (["x", "y", "z", "rx", "ry", "rz"], 1, "--rotation axis-angle or euler"),
        (["x", "y", "z", "roll", "pitch", "yaw"], 180 / np.pi, "--units degrees"),
        ([f"main_{name}" for name in (*SO101, "gripper")], 1, r"(?s)main_shoulder_pan.*--urdf.*--goal joints"),
    ],
)
def test_what_names_leave_open_is_asked_for(holding, names, scale, asked):
    position, turn = path(0, 1.0)
    with pytest.raises(RobolitError, match=asked):
        goal_of(holding(names, np.hstack([position, scale * turn.as_euler("xyz")])))


def in_mujoco(urdf, joints, angles, tip):
    robot = ElementTree.parse(urdf).getroot()
    for link in robot.iter("link"):
        link[:] = []  # Its meshes are not here, and no mass changes a pose.
    robot.append(
        ElementTree.fromstring('<mujoco><compiler fusestatic="false" boundmass="1" boundinertia="1"/></mujoco>')
    )
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(ElementTree.tostring(robot, "unicode")))
    for row in angles:
        data.qpos[[model.joint(name).qposadr[0] for name in joints]] = row
        mujoco.mj_kinematics(model, data)
        yield np.concatenate([data.body(tip).xpos, data.body(tip).xmat])


def as_numbers(pose):
    return np.hstack([pose.position, pose.rotation.as_matrix().reshape(-1, 9)])


@pytest.mark.parametrize("units", ["radians", "degrees"])
@pytest.mark.parametrize(
    ("urdf", "joints", "channels", "tip"),
    [
        ("so101_new_calib", SO101, [[f"{name}.pos" for name in SO101]], "gripper_frame_link"),
        ("yam", YAM, [[f"{arm}_joint_{n}.pos" for n in range(1, 7)] for arm in ("left", "right")], "gripper"),
    ],
)
def test_kinematics_agree_with_mujoco(holding, test_data, urdf, joints, channels, tip, units):
    urdf = test_data / "robots" / f"{urdf}.urdf"
    angles = np.random.default_rng(0).uniform(-2, 2, (len(channels), FRAMES, len(joints)))
    stored = np.hstack(np.degrees(angles) if units == "degrees" else angles).astype("float32")
    dataset = holding([name for arm in channels for name in arm], stored)
    poses, _ = poses_from_joints(dataset, Arm.read(urdf), DataOptions(units=units), Findings())
    for pose, own in zip(poses, angles, strict=True):
        np.testing.assert_allclose(as_numbers(pose), list(in_mujoco(urdf, joints, own, tip)), atol=1e-5)


def test_normalized_joints_are_read_as_lerobots_bus_writes_them(holding, test_data, tmp_path):
    from types import SimpleNamespace

    from lerobot.motors import Motor, MotorCalibration, MotorNormMode
    from lerobot.motors.motors_bus import SerialMotorsBus

    ranges = {name: MotorCalibration(i, 0, 7, 900 + 50 * i, 3100 + 90 * i) for i, name in enumerate(SO101)}
    (tmp_path / "arm.json").write_text(json.dumps({name: vars(x) for name, x in ranges.items()}), "utf-8-sig")
    ticks = np.random.default_rng(0).integers(1200, 3000, (FRAMES, 5))

    def recorded(mode):
        bus = SimpleNamespace(
            calibration=ranges,
            motors={name: Motor(i, "sts3215", mode) for i, name in enumerate(SO101)},
            _inverts_in_software=lambda _: True,
            resolution=lambda _: 4096,
            _id_to_name=SO101.__getitem__,
            _id_to_model=lambda _: "sts3215",
        )
        rows = [list(SerialMotorsBus._normalize(bus, dict(enumerate(row))).values()) for row in ticks]
        return holding([f"{name}.pos" for name in SO101], np.array(rows))

    urdf, normalized = test_data / "robots" / "so101_new_calib.urdf", recorded(MotorNormMode.RANGE_M100_100)
    ours = goal_of(normalized, urdf=urdf, calibration=(tmp_path / "arm.json",))
    wanted = goal_of(recorded(MotorNormMode.DEGREES), urdf=urdf, units="degrees")
    np.testing.assert_allclose(ours.channels.values, wanted.channels.values, atol=1e-6)
    with pytest.raises(RobolitError, match=r"normalized.*--calibration"):
        goal_of(normalized, urdf=urdf)
