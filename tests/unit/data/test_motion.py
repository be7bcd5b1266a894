"""Units, limits and constant channels, from numbers as robots really record them."""

import json
from dataclasses import replace

import numpy as np
import pytest

from robolit import RobolitError
from robolit.data.config import DataOptions
from robolit.data.findings import Findings
from robolit.data.goals.finding import find_goal
from robolit.data.lerobot.dataset import Channels, Episode, open_dataset
from robolit.data.limits import Limits
from robolit.data.motion_checks import check_motion
from robolit.data.normalization import QuantileNormalizer

JOINTS = ["pan", "lift", "elbow"]
NAMES = [f"{name}.pos" for name in (*JOINTS, "gripper")]
SPANS = np.array([2600, 2275, 2190, 1500])  # In 2275 ticks, -100 to 100 has the steps of degrees.
FRAMES, TICK = 200, 360 / 4095


def degrees():
    """Two episodes, in which no step reaches 4.1 degrees."""
    return (np.round(40 * np.sin(np.arange(FRAMES)[:, None] / 10 + np.arange(4)) / TICK) + SPANS % 2 / 2) * TICK


IN_UNITS = {"degrees": degrees(), "radians": np.radians(degrees()), "normalized": degrees() / TICK / SPANS * 200}


@pytest.fixture(scope="module")
def recorded(toy):
    dataset, episodes = open_dataset(toy), [Episode(x, range(100 * x, 100 * x + 100), {}) for x in range(2)]

    def make(states, actions=None, names=NAMES):
        states, actions = np.float32(states), np.float32(states if actions is None else actions)
        named = {
            "state_names": names,
            "action_names": names,
            "features": {"observation.state": Channels(names, states)},
        }
        return replace(dataset, episodes=episodes, states=states, actions=actions, robot="so101_follower", **named)

    return make


@pytest.fixture
def arm(tmp_path):
    """Writes a URDF with these joints, and a calibration, and returns both as options."""

    def write(joints=JOINTS, axis="0 1 0", **motor):
        chain = "".join(
            f'<link name="l{x + 1}"/><joint name="{name}" type="continuous"><parent link="l{x}"/>'
            f'<child link="l{x + 1}"/><origin xyz="0.1 0 0"/><axis xyz="{axis}"/></joint>'
            for x, name in enumerate(joints)
        )
        (tmp_path / "arm.urdf").write_text(f'<robot name="arm"><link name="l0"/>{chain}</robot>')
        ranges = zip(JOINTS, SPANS.tolist(), strict=False)
        motors = {name: {"drive_mode": 0, "range_min": 700, "range_max": 700 + x} | motor for name, x in ranges}
        (tmp_path / "arm.json").write_text(json.dumps(motors))
        return {"urdf": tmp_path / "arm.urdf", "calibration": (tmp_path / "arm.json",)}

    return write


def goal_of(dataset, **options):
    return find_goal(dataset, DataOptions(**options), Findings())


def checked(*datasets):
    check_motion(list(datasets), datasets[0], findings := Findings())
    return findings


@pytest.mark.parametrize("true", IN_UNITS)
def test_the_numbers_show_their_units_and_others_are_refused(recorded, arm, true):
    dataset, urdf = recorded(IN_UNITS[true]), arm()["urdf"]
    assert Limits.of(dataset).units == goal_of(dataset, goal="joints").units == [true]
    goal = goal_of(dataset, **arm() if true == "normalized" else {"urdf": urdf})
    wanted = goal_of(recorded(degrees()), urdf=urdf, units="degrees")
    np.testing.assert_allclose(goal.channels.values[:, :-1], wanted.channels.values[:, :-1], atol=1e-5)
    for other in IN_UNITS.keys() - {true}:
        for options in ({"urdf": urdf}, {"goal": "joints"}):
            with pytest.raises(RobolitError, match=f"not {other}, but {true}"):
                goal_of(dataset, units=other, **options)
        assert "different units" in checked(dataset, recorded(IN_UNITS[other])).errors[0]
    assert checked(dataset, recorded(IN_UNITS[true][::-1])) == Findings()


def test_units_that_nothing_shows_are_asked_for_and_kept(recorded, arm):
    dataset = recorded(degrees().round(1))
    with pytest.raises(RobolitError, match="--units degrees"):
        goal_of(dataset, urdf=arm()["urdf"])
    assert Limits.of(dataset).units == ["degrees", "normalized"]
    assert Limits.of(dataset, goal_of(dataset, goal="joints", units="degrees").units).units == ["degrees"]
    assert Limits.of(recorded((3.1 * degrees()).clip(-100, 100))).units == ["normalized"]


def test_poses_in_other_units_are_refused(recorded):
    metres, names = degrees() / 100, ["x", "y", "z", "yaw"]
    assert "different units" in checked(*(recorded(x, names=names) for x in (metres, 1000 * metres))).errors[0]
    with pytest.raises(RobolitError, match="not degrees"):
        goal_of(recorded(metres, names=names), units="degrees")


def test_a_calibration_is_read_as_it_is_meant_or_refused(recorded, arm):
    dataset = recorded(IN_UNITS["normalized"])
    wanted = goal_of(dataset, **arm()).channels.values
    for same in ({"drive_mode": "0"}, {"range_min": "700"}, {"range_min": 100}):  # The last is another arm's.
        assert np.array_equal(goal_of(dataset, **arm(**same)).channels.values, wanted)
    assert not np.allclose(goal_of(dataset, **arm(drive_mode="1")).channels.values, wanted)
    for change, message in (
        ({"range_min": -110, "range_max": 110}, "not a range in ticks"),
        ({"range_min": -270, "range_max": 270}, "not a range in ticks"),
        ({"drive_mode": 2}, "0 or 1"),
        ({"axis": "0 0 0"}, "axis of pan"),
    ):
        with pytest.raises(RobolitError, match=message):
            goal_of(dataset, **arm(**change))


def test_an_unrecorded_joint_is_held(recorded, arm):
    dataset = recorded(degrees())
    plain = goal_of(dataset, urdf=arm()["urdf"]).channels.values
    urdf = arm(["waist", *JOINTS])["urdf"]
    np.testing.assert_allclose(goal_of(dataset, urdf=urdf).channels.values[:, 0], plain[:, 0] + 0.1)
    turned = goal_of(dataset, urdf=urdf, locked=(f"waist={np.pi}",)).channels.values
    np.testing.assert_allclose(turned[:, 0], 0.1 - plain[:, 0], atol=1e-9)
    with pytest.raises(RobolitError, match="--locked waist"):  # The channel that matches no joint may be the waist.
        goal_of(recorded(degrees(), names=[*NAMES[:3], "torso.pos"]), urdf=urdf)


@pytest.mark.parametrize(("at", "tick"), [(152.5, 0.022), (0, TICK), (0.02, 2 * np.pi / 4096), (2048, 1)])
def test_a_parked_joint_that_flickers_is_constant(recorded, at, tick):
    states = degrees()
    states[:, 1] = at + tick * np.random.default_rng(0).integers(-1, 2, FRAMES)
    states[:, 3] = 0.08 * (np.arange(FRAMES) % 100 > 50)  # A gripper, in metres, moves as little, and counts.
    assert checked(recorded(states)).warnings == [
        f"These channels of the {x} are constant: lift.pos." for x in ("state", "action")
    ]
    assert QuantileNormalizer.of(states).normalize(np.array([0, at + 1, 0, 0.08]))[1::2] == pytest.approx(
        [1, 1], abs=0.6
    )


@pytest.mark.parametrize("frames", [[0], [40], [40, 41], [99], [10, 30, 50, 150]])
@pytest.mark.parametrize("column", [1, 3])
def test_a_glitch_is_named_and_widens_no_limit(recorded, frames, column):
    clean = Limits.of(recorded(degrees(), degrees() + 2))
    (glitched := degrees())[frames, column] = 210
    for dataset in (recorded(glitched, degrees() + 2), recorded(degrees(), glitched + 2)):
        for name in ("low", "high", "step", "lead"):
            assert getattr(Limits.of(dataset), name) == pytest.approx(getattr(clean, name), rel=0.02)
        (warning,) = checked(dataset).warnings
        assert f"{NAMES[column]} jumps" in warning and "episode 0" in warning and "glitch" in warning


def test_a_wrap_is_named_and_widens_no_step(recorded):
    states = degrees()
    states[:, 2] = (np.arange(FRAMES) % 100 * 3 + 211) % 360 - 180  # in every episode
    dataset = recorded(states, np.roll(states.reshape(2, 100, 4), -1, axis=1).reshape(-1, 4))
    assert Limits.of(dataset).step[2] == Limits.of(dataset).lead[2] == 3
    assert "elbow.pos jumps from 178 to -179 in episode 0, frame 50" in checked(dataset).warnings[0]


def test_relative_moves_and_a_binary_gripper_keep_their_freedom(recorded):
    moves = np.zeros((FRAMES, 4))
    moves[20:22, 0], moves[60, 0], moves[30:60, 1:3], moves[:, 3] = 1, -1, 0.5, np.where(np.arange(FRAMES) > 150, 1, -1)
    dataset = recorded(1 + np.cumsum(moves, axis=0) / 100, moves, ["x", "y", "z", "gripper"])
    limits = Limits.of(dataset)
    assert (limits.follows, limits.step, limits.high) == ([None] * 4, [1, 0.5, 0.5, 2], [1, 0.5, 0.5, 1])
    assert checked(dataset) == Findings()
    absolute = np.column_stack([degrees()[:, :3], moves[:, 3] > 0])
    assert Limits.of(recorded(absolute, names=[f"joint{x}" for x in range(4)])).step[3] == 1
