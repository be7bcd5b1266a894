from collections import Counter

import numpy as np
import pytest

from robolit.benchmarks.corruptions import CORRUPTIONS, corrupt
from robolit.benchmarks.libero.shifts import LiberoShifts
from robolit.benchmarks.libero.tasks import OFFICIAL_SUITES
from robolit.evaluation.contract import AXES, Selection
from robolit.storage import digest

EVERYTHING = LiberoShifts(None, 64, "draft").episodes(Selection(OFFICIAL_SUITES), seed=0)


def test_the_shifts_are_fixed():
    """If this fails on purpose, raise shifts.VERSION: old results no longer compare."""
    assert digest([(episode.key, episode.instruction, episode.details) for episode in EVERYTHING]) == "4190119fed9e6aa1"


def test_every_axis_covers_every_level_evenly_whatever_is_selected():
    levels = Counter((episode.axis, episode.details.get("difficulty")) for episode in EVERYTHING)
    assert levels == {("clean", None): 200} | {(axis, level): 40 for axis in AXES for level in range(1, 6)}
    few = LiberoShifts(None, 64, "draft").episodes(Selection(["libero_goal"], [3], ["light"], episodes=2), seed=0)
    assert len(few) == 2 and all(episode in EVERYTHING for episode in few)


def test_magnitudes_span_those_of_libero_plus():
    def span(axis, name):
        sizes = [abs(episode.details["shift"][name]) for episode in EVERYTHING if episode.axis == axis]
        return max(sizes)

    assert 70 < span("camera", "orbit_degrees") <= 75 and 1.9 < span("camera", "distance") <= 2
    assert span("robot", "radians") == 0.5 and span("layout", "distractors") == 5


def test_every_rewording_differs_and_keeps_what_tells_tasks_apart():
    plain = {episode.task: episode.instruction for episode in EVERYTHING if episode.axis == "clean"}
    reworded = [episode for episode in EVERYTHING if episode.axis == "language"]
    assert len({episode.instruction for episode in reworded}) == len(reworded)
    for episode in reworded:
        assert episode.instruction != plain[episode.task]
        for word in ("left plate", "right of", "middle", "bottom", "between", "front", "back", "yellow", "both"):
            assert word not in plain[episode.task] or word.split()[0] in episode.instruction


@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_noise_grows_with_its_strength(kind):
    image = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype="uint8").repeat(8, 0).repeat(8, 1)
    damage = [np.abs(corrupt(image, kind, x, np.random.default_rng(0)) - image.astype(int)).mean() for x in (0, 0.4, 1)]
    assert 0 < damage[0] < damage[1] < damage[2]
