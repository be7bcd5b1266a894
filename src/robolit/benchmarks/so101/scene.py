"""The task, the protocol's constants, and where things and the arm start. Lengths are in metres."""

from dataclasses import replace

import numpy as np

from robolit.benchmarks.tabletop import tasks
from robolit.data.goals.so101 import JOINTS
from robolit.evaluation.contract import Robot

NAME = "so101"
# Any change to what an episode looks like, or to how it plays, raises this.
VERSION = 1
FPS = 30
MAX_STEPS = 15 * FPS
IMAGE_WIDTH = 128
CHANNELS = tuple(f"{name}.pos" for name in JOINTS)
ROBOT = Robot("the SO-101", FPS, ("top", "wrist"), CHANNELS, CHANNELS, "so_follower", aspect=4 / 3)

TASK = tasks.Task("red block", "white plate")
BYSTANDERS = ("green can", "blue brick", "yellow plate")
# The tabletop's things, at a size for this gripper.
THINGS = {name: replace(thing, size=tuple(0.7 * x for x in thing.size)) for name, thing in tasks.THINGS.items()}
PLATE_RADIUS, FINGER_ROOM = THINGS[TASK.plate].size[0], 0.035

BASE = np.array([-0.17, 0, 0])
PAN_AXIS = BASE[:2] + JOINTS["shoulder_pan"].place[:2]
# Things lie at this distance from the pan axis, and within this bearing of straight ahead, in radians.
REACH, BEARING = (0.14, 0.22), 0.8
MAX_YAW = 0.5  # of a thing, from facing the arm
LIMITS = np.array([joint.limits for joint in JOINTS.values()]).T
# Folded up, as its owner leaves it between episodes.
REST, REST_SPREAD = np.radians([0, -92, 88, 55, -88, -8]), np.radians([6, 4, 4, 8, 6, 1])

type Layout = dict[str, np.ndarray]  # x, y and yaw, by name


def _radius(name: str) -> float:
    return PLATE_RADIUS + 0.003 if name in tasks.PLATES else FINGER_ROOM


def draw_layout(random: np.random.Generator, metres: float = 0, distractors: int = 0) -> Layout:
    """With `metres`, the block lies that far to one side of the usual region. Bystanders may be out of reach."""
    others = [*BYSTANDERS, *map(str, random.permutation(list(tasks.DISTRACTORS))[:distractors])]
    layout: Layout = {}
    for name in (TASK.item, TASK.plate, *others):
        spare = name in others
        while name not in layout:
            reach = random.uniform(REACH[0], REACH[1] + 0.12 * spare)
            bearing = random.uniform(-1, 1) * (BEARING + 0.2 * spare)
            if name == TASK.item and metres:
                bearing = np.sign(bearing) * (BEARING + metres / reach)
            place = PAN_AXIS + reach * np.array([np.cos(bearing), np.sin(bearing)])
            if all(np.linalg.norm(place - pose[:2]) > _radius(name) + _radius(x) for x, pose in layout.items()):
                layout[name] = np.append(place, bearing + random.uniform(-MAX_YAW, MAX_YAW))
    return layout


def draw_start(random: np.random.Generator, radians: float = 0) -> np.ndarray:
    """The six joints' angles. With `radians`, the arm starts about that far from its usual rest, and no lower."""
    start, direction = REST + random.uniform(-REST_SPREAD, REST_SPREAD), random.normal(size=5)
    direction[1:4] = np.abs(direction[1:4]) * [0.5, -1, -1]
    start[:5] += radians * direction / np.linalg.norm(direction)
    return start.clip(*LIMITS)
