"""LIBERO-Plus's own files."""

import os
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import robolit
from robolit.benchmarks.libero.tasks import OFFICIAL_SUITES, suite_tasks
from robolit.evaluation.contract import AXES
from robolit.storage import read_json, read_lines
from tests.unit.benchmarks.test_plus import instances, write_checkout


def test_all_10030_instances_are_listed_on_their_axes_and_cleaned(test_data, tmp_path):
    checkout = write_checkout(tmp_path, read_json(test_data / "libero_plus" / "task_classification.json"))
    listed = instances(checkout)
    assert len({episode.key for episode in listed}) == 10_030
    counts = Counter(episode.axis for episode in listed)
    assert [counts[axis] for axis in AXES] == [1599, 1601, 1142, 1076, 1550, 1525, 1537]
    assert (
        sum(x.instruction != y.instruction for x, y in zip(listed, instances(checkout, "official"), strict=True))
        == 8493
    )
    stock = {task.instruction for suite in OFFICIAL_SUITES for task in suite_tasks(suite)}
    assert {episode.instruction for episode in listed} == stock | {"kindly do it"}


@pytest.mark.skipif("ROBOLIT_TEST_LIBERO_PLUS" not in os.environ, reason="ROBOLIT_TEST_LIBERO_PLUS names no checkout")
def test_the_real_fork_runs_in_the_workers_only(tmp_path):
    fronts = []

    def stand_still(images, state, instruction):
        fronts.append(images["image"])
        return np.zeros((280, 7))

    options = {"benchmark": "libero-plus", "libero_plus": Path(os.environ["ROBOLIT_TEST_LIBERO_PLUS"]), "videos": 0}
    options |= {"suites": ["libero_spatial"], "axes": ["camera", "noise", "robot", "language"], "sample": 4}
    result = robolit.evaluate(stand_still, tmp_path / "out", render="draft", execute_steps=280, workers=1, **options)
    assert (result.episodes, result.errors) == (4, 0) and "libero" not in sys.modules
    assert {record["axis"] for record in read_lines(tmp_path / "out" / "episodes.jsonl")} == set(options["axes"])
    assert np.shape(fronts) == (4, 256, 256, 3)
