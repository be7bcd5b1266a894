from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from robolit.benchmarks.corruptions import CORRUPTIONS, corrupt
from robolit.benchmarks.libero.shifts import LiberoShifts
from robolit.benchmarks.libero.tasks import OFFICIAL_SUITES, Task
from robolit.evaluation.contract import AXES, Selection
from robolit.storage import digest
from tests.integration.benchmarks import probes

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


def hardest(task, axis):
    return next(e for e in EVERYTHING if task in e.task and e.axis == axis and e.details["difficulty"] == 5)


def unshifted(episode):
    return replace(episode, axis="clean", scene=episode.task, details={"start_state": episode.details["start_state"]})


@pytest.mark.parametrize("render", ["draft", "stock"])
def test_each_shift_changes_its_own_thing_and_is_taken_back(worker, libero_assets, render):
    benchmark = LiberoShifts(libero_assets, 64, render)
    task = {"draft": "bowl_on_the_stove_and", "stock": "bowl_from_table"}[render]
    # The front camera, the wrist camera, and the state.
    expected = {"camera": "+--", "noise": "+--", "light": "++-", "background": "++-", "robot": "+++", "language": "---"}
    for axis, changes in expected.items():
        episode = hardest(task, axis)
        before, shifted, after = (
            worker.call(probes.start, benchmark, e) for e in (unshifted(episode), episode, unshifted(episode))
        )

        def differs(first, second):
            pairs = [(x["images"]["image"], x["images"]["image2"], x["state"]) for x in (first, second)]
            return "".join("-" if np.array_equal(a, b) else "+" for a, b in zip(*pairs, strict=True))

        assert (axis, differs(before, shifted), differs(before, after)) == (axis, changes, "---")
        if axis == "robot":
            stock = Task(episode.suite, episode.task).start_states()[episode.details["start_state"]][1:8]
            assert np.linalg.norm(shifted["joints"] - stock) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("task", ["bowl_on_the_stove_and", "pick_up_the_milk", "put_both_the_cream_cheese_box"])
def test_layout_moves_the_target_with_all_it_rests_on_and_adds_distractors(worker, libero_assets, task):
    benchmark, episode = LiberoShifts(libero_assets, 64, "draft"), hardest(task, "layout")
    before, shifted = (worker.call(probes.start, benchmark, e) for e in (unshifted(episode), episode))
    moves = np.array([shifted["places"][name] - place for name, place in before["places"].items()])
    assert np.linalg.norm(moves[0]) == pytest.approx(episode.details["shift"]["metres"], abs=0.002)
    for name, move in zip(before["places"], moves, strict=True):
        # Fixtures also vary with the reset.
        assert np.linalg.norm(move - moves[0]) < (0.03 if "stove" in name or "cabinet" in name else 0.005), name
    np.testing.assert_allclose(moves[:, 2], 0, atol=0.01)
    added = [place for name, place in shifted["places"].items() if name not in before["places"]]
    assert sum(place[0] < 1 for place in added) >= 3 and not shifted["done"]
    for seed in (1, 101):  # The living room's table is smaller than it claims, and things would fall off.
        other = worker.call(probes.start, benchmark, episode, seed)["places"]
        assert all(abs(other[name][2] - place[2]) < 0.01 for name, place in before["places"].items())
    again = worker.call(probes.start, benchmark, episode)
    assert np.array_equal(again["images"]["image"], shifted["images"]["image"])
