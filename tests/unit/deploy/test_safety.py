import math
from dataclasses import replace

import numpy as np
import pytest

from robolit import RobolitError
from robolit.data.limits import Limits
from robolit.deploy.safety import Guard

NAMES = [*(f"joint{number}.pos" for number in range(4)), "x.vel"]
LIMITS = Limits(
    NAMES, [20] * 4 + [-1], [90] * 4 + [1], [3] * 4 + [2], [5] * 4 + [None], [50] * 4 + [None], [0, 1, 2, 3, None]
)
STATE = np.array([30.0, 41, 52, 63, 0])


def guard(units=None, scale=1.0):
    return Guard(replace(LIMITS, units=units and [units]), NAMES, 30, scale)


def test_a_chunk_starts_near_the_state_and_goes_on_by_steps():
    wanted = np.full((3, 5), 500.0)
    assert guard().chunk(wanted, STATE)[:, [0, 4]].tolist() == [[35, 1], [38, 1], [41, 1]]
    assert guard(scale=2).chunk(wanted, STATE)[:, 0].tolist() == [40, 46, 52]
    assert guard().chunk(wanted, STATE, under_way=STATE[None] - 4)[:, 0].tolist() == [26, 29, 32]
    assert np.array_equal(guard(scale=math.inf).chunk(wanted, STATE), wanted)


def test_a_robot_whose_commands_were_its_states_can_move():
    tight = replace(guard(), limits=replace(LIMITS, lead=[0] * 4 + [None]))
    assert tight.action(np.full(5, 500.0), STATE, None)[0] == 33


@pytest.mark.parametrize(
    ("units", "state", "message"),
    [
        ("radians", STATE, "reach 63"),
        ("normalized", 2 * STATE, "reach 126"),
        ("degrees", np.radians(STATE), "look like radians"),
        ("normalized", (11 * STATE + 0.5) * 360 / 4095, "ticks of degrees"),
    ],
)
def test_a_reading_in_other_units_is_refused(units, state, message):
    with pytest.raises(RobolitError, match=message):
        guard(units).require_state(state)
    guard(units).require_state(np.radians(STATE) if units == "radians" else STATE)


def test_lerobots_robots_are_refused_by_their_configuration():
    from lerobot.robots.bi_so_follower import BiSOFollowerConfig
    from lerobot.robots.so_follower import SO101FollowerConfig, SOFollowerConfig
    from lerobot.robots.yam_follower import YamFollowerConfig

    arms = {f"{side}_arm_config": SOFollowerConfig(port=side, use_degrees=False) for side in ("left", "right")}
    robots = {
        "degrees": SO101FollowerConfig(port="a"),
        "normalized": BiSOFollowerConfig(**arms),
        "radians": YamFollowerConfig(port="a", use_degrees=False),
    }
    for units, robot in robots.items():
        guard(units).require_robot(robot)
        for other in robots.keys() - {units}:
            with pytest.raises(RobolitError, match=f"in {other}, but .* are in {units}"):
                guard(other).require_robot(robot)
