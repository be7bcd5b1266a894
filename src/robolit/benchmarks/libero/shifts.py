"""`libero-shifts`: seven kinds of shift, generated on stock LIBERO. It is not LIBERO-Plus, and its scores are not.

Kinds and magnitudes follow LIBERO-Plus. They are fixed: any change to what an episode looks like raises VERSION.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from robolit.benchmarks.libero import tasks
from robolit.benchmarks.libero.stock import Libero
from robolit.benchmarks.libero.wording import WORDING
from robolit.benchmarks.shifts import COMMON_DRAWS, LEVELS, Shift, draw_shift, level_of
from robolit.evaluation.contract import AXES, CLEAN, Episode, Simulation
from robolit.seeds import seed_for

VERSION = 1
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


_DRAW = COMMON_DRAWS | {"background": _background, "robot": _robot, "layout": _layout}


@dataclass(frozen=True)
class LiberoShifts(Libero):
    """The stock tasks, clean and under seven shifts of five levels each."""

    name = "libero-shifts"
    axes = (CLEAN, *AXES)
    default_episodes = LEVELS

    def notes(self, axes: Sequence[str]) -> list[str]:
        """Keeps readers from taking these for LIBERO-Plus's scores."""
        return ["These are robolit's own shifts, not LIBERO-Plus."]

    def protocol(self) -> dict[str, Any]:
        """Also names the shifts' version."""
        return super().protocol() | {"shifts_version": VERSION}

    def episode(self, task_id: int, task: tasks.Task, axis: str, index: int, seed: int) -> Episode:
        """With a shift that depends on the seed and the episode's key alone."""
        episode = super().episode(task_id, task, axis, index, seed)
        if axis == CLEAN:
            return episode
        level = level_of(task_id, index)
        # So that axes share few start states.
        start = (index + 6 * self.axes.index(axis)) % tasks.START_STATES_PER_TASK
        details: dict[str, Any] = {"start_state": start, "difficulty": level}
        random = np.random.default_rng(seed_for(seed, "shift", *episode.key))
        if axis == "language":
            return replace(episode, instruction=WORDING.reword(task.instruction, level, random), details=details)
        details["shift"] = draw_shift(_DRAW[axis], level, random)
        return replace(episode, details=details, scene=task.name + " with distractors" * (axis == "layout"))

    def open(self, episode: Episode) -> Simulation:
        """Only the layout axis needs a scene of its own."""
        from robolit.benchmarks.libero.layout_scene import LayoutScene
        from robolit.benchmarks.libero.shifted_scene import ShiftedScene

        assert self.assets
        scene = LayoutScene if episode.axis == "layout" else ShiftedScene
        return scene(tasks.Task(episode.suite, episode.task), self.assets, self.size, self.render == "draft")
