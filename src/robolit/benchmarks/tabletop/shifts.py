"""The tabletop's seven shifts. No demonstration shows any of them."""

from dataclasses import replace
from typing import Any

import numpy as np

from robolit.benchmarks.shifts import COMMON_DRAWS, LEVELS, Draw, Shift, draw_shift
from robolit.benchmarks.tabletop import tasks
from robolit.benchmarks.tabletop.textures import PATTERNS, USUAL_PAINT
from robolit.evaluation.contract import CLEAN, Episode


def _background(strength: float, random: np.random.Generator) -> Shift:
    def paint(part: str) -> dict[str, Any]:
        usual = USUAL_PAINT[part]
        # Muted, so that the plates' colours still name them.
        tone = random.uniform(0.3, 0.7, 3)
        colours = tone + 0.15 * np.array([[-1], [1]])
        return {
            "pattern": random.choice([name for name in PATTERNS if name != usual.pattern]),
            "metres": usual.metres * random.uniform(0.5, 1.2),
            "colours": usual.colours + (0.25 + 0.75 * strength) * (colours - usual.colours),
        }

    return {part: paint(part) for part in (["surface", "room"] if strength > 0.4 else ["surface"])}


def _robot(strength: float, random: np.random.Generator) -> Shift:
    return {"metres": 0.02 + 0.13 * strength, "radians": 0.5 * strength}


def _layout(strength: float, random: np.random.Generator) -> Shift:
    return {"metres": 0.01 + 0.05 * strength, "distractors": int(np.ceil(LEVELS * strength))}


DRAWS = COMMON_DRAWS | {"background": _background, "robot": _robot, "layout": _layout}


def clean_episode(task: tasks.Task, index: int = 0) -> Episode:
    """An episode with no shift."""
    return Episode(tasks.NAME, task.name, CLEAN, index, task.instruction, tasks.MAX_STEPS, scene=tasks.NAME)


def make_episode(
    task: tasks.Task, axis: str, index: int, level: int, random: np.random.Generator, draws: dict[str, Draw] = DRAWS
) -> Episode:
    """An episode whose shift, of a level from 1 to 5, is drawn from `random`."""
    episode = replace(clean_episode(task, index), axis=axis)
    if axis == CLEAN:
        return episode
    if axis == "language":
        instruction = tasks.WORDING.reword(task.instruction, level, random)
        return replace(episode, instruction=instruction, details={"difficulty": level})
    return replace(episode, details={"difficulty": level, "shift": draw_shift(draws[axis], level, random)})
