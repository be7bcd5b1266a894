"""`libero-shifts`: seven kinds of shift, generated on stock LIBERO. It is not LIBERO-Plus, and its scores are not.

Kinds and magnitudes follow LIBERO-Plus. They are fixed: any change to what an episode looks like raises VERSION.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from robolit.benchmarks.contract import AXES, CLEAN, Episode, Simulation
from robolit.benchmarks.corruptions import CORRUPTIONS
from robolit.benchmarks.libero import tasks
from robolit.benchmarks.libero.rewording import reword
from robolit.benchmarks.libero.stock import Libero
from robolit.seeds import seed_for

VERSION = 1
LEVELS = 5
TEXTURES = (
    "brown_ceramic_tile",
    "capriccio_sky",
    "dapper_gray_floor",
    "dark_blue_wall",
    "dark_floor_texture",
    "dark_green_plaster_wall",
    "gray_ceramic_tile",
    "kona_gotham",
    "marble_floor",
    "rustic_floor",
    "white_marble_floor",
    "yellow_linen_wall_texture",
)

type Shift = dict[str, Any]


def _camera(strength: float, random: np.random.Generator) -> Shift:
    shift = {"orbit_degrees": 0.0, "raise_degrees": 0.0, "distance": 1.0, "pan_degrees": 0.0, "tilt_degrees": 0.0}
    left_or_right, up_or_down = random.choice([-1, 1], size=2)
    match random.choice(["orbit", "distance", "aim"], p=[0.6, 0.2, 0.2]):
        case "orbit":
            return shift | {"orbit_degrees": left_or_right * 75 * strength, "raise_degrees": random.choice([0, 15])}
        case "distance":
            return shift | {"distance": 1.15 + 0.85 * strength}
        case _:
            degrees = 2 + 8 * strength
            return shift | {"pan_degrees": left_or_right * degrees, "tilt_degrees": up_or_down * degrees}


def _noise(strength: float, random: np.random.Generator) -> Shift:
    return {"kind": random.choice(list(CORRUPTIONS)), "strength": strength}


def _light(strength: float, random: np.random.Generator) -> Shift:
    colour = random.uniform(size=3)
    brightness = 2 ** (strength * random.choice([-1.5, 0.75]))
    return {
        "diffuse_scale": brightness * (1 - 0.8 * strength * (1 - colour / colour.max())),
        "specular_scale": 1 + 4 * strength * random.uniform(),
        "slant_degrees": 60 * strength,
        "azimuth_degrees": random.uniform(0, 360),
        "shadows": random.uniform() < 0.5,
    }


def _background(strength: float, random: np.random.Generator) -> Shift:
    parts = ["surface", "room"] if strength > 0.4 else [str(random.choice(["surface", "room"]))]
    return {
        part: {"texture": random.choice(TEXTURES), "tint": 1 + strength * random.uniform(-0.6, 0.6, 3)}
        for part in parts
    }


def _robot(strength: float, random: np.random.Generator) -> Shift:
    return {"radians": 0.1 * np.ceil(LEVELS * strength)}


def _layout(strength: float, random: np.random.Generator) -> Shift:
    return {"metres": 0.02 + 0.12 * strength, "distractors": int(np.ceil(LEVELS * strength))}


_DRAW = {
    "camera": _camera,
    "noise": _noise,
    "light": _light,
    "background": _background,
    "robot": _robot,
    "layout": _layout,
}


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    array = np.asarray(value)
    return (array.round(4) if array.dtype.kind == "f" else array).tolist()


@dataclass(frozen=True)
class LiberoShifts(Libero):
    name: ClassVar[str] = "libero-shifts"
    axes: ClassVar[tuple[str, ...]] = (CLEAN, *AXES)
    default_episodes: ClassVar[int] = LEVELS

    def protocol(self) -> dict[str, Any]:
        return super().protocol() | {"shifts_version": VERSION}

    def _episode(self, task_id: int, task: tasks.Task, axis: str, index: int, seed: int) -> Episode:
        episode = super()._episode(task_id, task, axis, index, seed)
        if axis == CLEAN:
            return episode
        # Staggered, so that a few episodes of each task still cover every level, and axes share few start states.
        level = 1 + (index + task_id) % LEVELS
        start = (index + 6 * self.axes.index(axis)) % tasks.START_STATES_PER_TASK
        details: dict[str, Any] = {"start_state": start, "difficulty": level}
        random = np.random.default_rng(seed_for(seed, "shift", *episode.key))
        if axis == "language":
            return replace(episode, instruction=reword(task.instruction, level, random), details=details)
        details["shift"] = _plain(_DRAW[axis]((level - random.uniform()) / LEVELS, random))
        return replace(episode, details=details, scene=task.name + " with distractors" * (axis == "layout"))

    def open(self, episode: Episode) -> Simulation:
        from robolit.benchmarks.libero.layout_scene import LayoutScene
        from robolit.benchmarks.libero.shifted_scene import ShiftedScene

        scene = LayoutScene if episode.axis == "layout" else ShiftedScene
        return scene(tasks.Task(episode.suite, episode.task), self.assets, self.size, self.render == "draft")
