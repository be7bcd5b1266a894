"""Where things and the gripper start. Any thing can be anywhere, so only a camera can tell where it is."""

import numpy as np

from robolit.benchmarks.tabletop.tasks import DISTRACTORS, OBJECTS, PLATE_RADIUS, PLATES, Task

REGION = np.array([0.13, 0.18])  # half the depth and width that things' centres lie in
MAX_YAW = 0.5
FINGER_ROOM = 0.042  # around an object
HOME, HOME_SPREAD = np.array([0, 0, 0.2, 0]), np.array([0.05, 0.05, 0.03, 0.2])  # x, y, z and yaw
DRAWS = 100

type Layout = dict[str, np.ndarray]  # x, y and yaw, by name


def _radius(name: str) -> float:
    return PLATE_RADIUS + 0.003 if name in PLATES else FINGER_ROOM


def _free_place(name: str, layout: Layout, half: np.ndarray, outside: bool, random: np.random.Generator) -> Layout:
    """Empty if none was found. A place `outside` is on the edge of the region."""
    places = random.uniform(-half, half, (DRAWS, 2))
    if outside:
        places /= np.abs(places / half).max(axis=1, keepdims=True)
    for other, pose in layout.items():
        places = places[np.linalg.norm(places - pose[:2], axis=1) > _radius(name) + _radius(other)]
    return {name: np.append(places[0], random.uniform(-MAX_YAW, MAX_YAW))} if len(places) else {}


def draw_layout(task: Task, random: np.random.Generator, metres: float = 0, distractors: int = 0) -> Layout:
    """With `metres`, the task's object lies that far outside the usual region."""
    names = [*PLATES, *OBJECTS, *map(str, random.permutation(list(DISTRACTORS))[:distractors])]
    while True:
        layout: Layout = {}
        for name in names:
            moved = metres > 0 and name == task.item
            margin = metres if moved else FINGER_ROOM * (name in DISTRACTORS)
            layout |= _free_place(name, layout, REGION + margin, moved, random)
        if len(layout) == len(names):
            return layout


def draw_start(random: np.random.Generator, metres: float = 0, radians: float = 0) -> np.ndarray:
    """With `metres` and `radians`, the gripper starts that far outside its usual range."""
    offset = random.uniform(-HOME_SPREAD, HOME_SPREAD)
    if metres:
        offset[:2] *= (HOME_SPREAD[0] + metres) / np.abs(offset[:2]).max()
        offset[2:] = np.sign(offset[2:]) * (HOME_SPREAD[2:] + np.array([metres / 3, radians]))
    return HOME + offset
