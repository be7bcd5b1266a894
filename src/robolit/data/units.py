"""The units of a robot's joints. A dataset does not record them, but its numbers often show them."""

import re
from collections.abc import Sequence

import numpy as np

from robolit.data.lerobot.dataset import Dataset
from robolit.errors import RobolitError

GRIPPER = re.compile(r"grip|finger|jaw|opening", re.IGNORECASE)
TICKS_PER_TURN = 4095  # as LeRobot counts them, on the 12-bit motors that it calibrates
ONE_TURN = 2.05 * np.pi
# The furthest from zero that a joint goes. `normalized` is LeRobot's -100 to 100.
REACH = {"radians": 4 * np.pi, "normalized": 100.01, "degrees": 720}
_JOINT = re.compile(r"\.pos$|joint|motor|shoulder|elbow|wrist|waist|forearm", re.IGNORECASE)
_OF_A_POSE = re.compile(r"(^|[._])([rqw]?[xyz]|qw|ee|eef|tcp)([._]|$)", re.IGNORECASE)
_RATES = re.compile(r"(^|_)(vel|velocity|speed|torque|effort|force|current|accel\w*)(_|$)")
_EPISODES_READ, _LEVELS_READ, _LEVELS_NEEDED = 12, 24, 8


def words(name: str) -> str:
    """`name` in lower case, with `_` between its words."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")


def is_rate(name: str) -> bool:
    """Whether a channel is named as a speed or a force."""
    return bool(_RATES.search(words(name)))


def is_joint(name: str) -> bool:
    """Whether a channel is named as the position of an arm's joint. A gripper has units of its own."""
    return bool(_JOINT.search(name)) and not (GRIPPER.search(name) or _OF_A_POSE.search(name) or is_rate(name))


def joint_columns(names: Sequence[str]) -> list[int]:
    """The places in `names` of an arm's joints."""
    return [column for column, name in enumerate(names) if is_joint(name)]


def _whole(ticks: np.ndarray) -> np.ndarray:
    return (np.abs(ticks - np.round(ticks)) < 0.02).all(axis=-1)


def _levels(dataset: Dataset, column: int) -> list[np.ndarray]:
    """Some of a joint's readings, by episode: an arm may be calibrated anew between two."""
    found = []
    for episode in dataset.episodes[:: -(-len(dataset.episodes) // _EPISODES_READ)]:
        levels = np.unique(dataset.states[episode.rows.start : episode.rows.stop, column]).astype(float)
        levels = levels[:: -(-len(levels) // _LEVELS_READ)]
        # Readings that were rounded lie on a grid that says nothing of the motor.
        if len(levels) >= _LEVELS_NEEDED and not _whole(20 * levels):
            found.append(levels)
    return found


def in_degree_ticks(levels: np.ndarray) -> bool:
    """Whether readings lie whole ticks of a 12-bit motor apart, if they are degrees."""
    return any(_whole((levels - levels[0]) * ticks / 360) for ticks in (TICKS_PER_TURN, TICKS_PER_TURN + 1))


def calibrated_spans(dataset: Dataset, column: int) -> set[int]:
    """If a joint of the state moves in steps of 200 / N from -100, each such N: its motor's range in ticks."""
    spans = np.arange(361, TICKS_PER_TURN + 1)
    fitting = (spans[_whole(spans[:, None] * (levels + 100) / 200)] for levels in _levels(dataset, column))
    return {int(found[0]) for found in fitting if len(found)}


def possible_units(dataset: Dataset, columns: Sequence[int]) -> tuple[list[str], str]:
    """The units that the joints in these columns of the state can be in, and the evidence in words.

    The units are among `radians`, `degrees`, `normalized` and `ticks`. There are none if there are no joints.
    """
    if not columns:
        return [], ""
    joints = np.abs(dataset.states[:, columns])
    largest = np.sort(joints, axis=0)[-1 - min(len(joints) // 20, max(2, len(joints) // 200))].max()  # not a glitch
    reach = f"they reach {largest:.3g}"
    in_degrees = [x for x in columns if any(map(in_degree_ticks, _levels(dataset, x)))]
    others = [spans for x in columns if x not in in_degrees and (spans := calibrated_spans(dataset, x))]
    # One range in about 2,000 has the steps of degrees, and a grid that all joints share may be any encoder's.
    normalized = len(others) > 1 and len(set.union(*others)) > 1
    if 2 * len(in_degrees) > len(columns):
        return ["degrees"], "they move in steps of 360 / 4095"
    if largest > REACH["normalized"]:
        return ["degrees" if largest <= REACH["degrees"] else "ticks"], reach
    if normalized:
        return ["normalized"], "each moves in steps of 200 / its motor's range, as LeRobot's -100 to 100 does"
    names = {dataset.state_names[column] for column in columns}
    commands = dataset.actions[:, [name in names for name in dataset.action_names]]
    if (
        any((np.abs(values) == 100).sum() > 2 for values in (joints, commands))
        and np.abs(commands).max(initial=0) <= 100
    ):
        return ["normalized"], "they stop at exactly 100, as LeRobot's -100 to 100 does"
    if largest < ONE_TURN:
        return ["radians"], reach
    return ["degrees", "normalized"] + ["radians"] * bool(largest < REACH["radians"]), reach


def joint_units(dataset: Dataset, columns: Sequence[int], stated: str | None) -> list[str]:
    """`possible_units`, narrowed to the units that the user `stated`. Raises if the numbers rule those out."""
    possible, evidence = possible_units(dataset, columns)
    if stated and possible and stated not in possible:
        fixes = {
            "radians": "Pass --units radians, and no --calibration.",
            "degrees": "Pass --units degrees, and no --calibration.",
            "normalized": "Leave --units out and, with --urdf, pass the arm's --calibration FILE.",
            "ticks": "Convert them to degrees, or pass --goal joints and no --units.",
        }
        raise RobolitError(
            f"The joints are not {stated}, but {' or '.join(possible)}: {evidence}. {fixes[possible[0]]}"
        )
    return [stated] if stated else possible
