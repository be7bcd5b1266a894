from dataclasses import replace

import numpy as np
import pytest

from robolit.benchmarks.libero.shifts import LiberoShifts
from robolit.benchmarks.libero.tasks import Task
from tests.integration.benchmarks import probes
from tests.unit.benchmarks.test_shifts import EVERYTHING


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
