import os
import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import robolit
from robolit import RobolitError
from robolit.benchmarks.libero.assets import FOLDERS
from robolit.benchmarks.libero.plus import LISTING, LiberoPlus, stratified_sample
from robolit.benchmarks.libero.tasks import OFFICIAL_SUITES, suite_tasks
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.contract import AXES, Selection
from robolit.policy.protocol import EvalPolicy
from robolit.storage import read_json, read_lines

LIGHT = "scenes/lights/dim.xml"


@pytest.fixture(scope="module")
def checkout(test_data, tmp_path_factory):
    """The real listing of instances, over one-line definitions."""
    folder = tmp_path_factory.mktemp("plus")
    root = folder / "libero" / "libero"
    files = {"envs/problems/tables.py": f'class Dim_Table(Table):\n    scene = "{LIGHT}"\n'}
    for suite, entries in read_json(test_data / "libero_plus" / "task_classification.json").items():
        files |= {f"init_files/{suite}/{task.name}.pruned_init": "" for task in suite_tasks(suite)}
        for name in {entry["name"].split("_view_")[0] for entry in entries}:
            problem = "Dim_Table" if "_light_" in name else "Table"
            files[f"bddl_files/{suite}/{name}.bddl"] = f"(define (problem {problem}) (:language Kindly  do it))"
    for name, text in (files | {LISTING: ""} | {f"assets/{name}/file": "" for name in FOLDERS}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    shutil.copyfile(test_data / "libero_plus" / "task_classification.json", root / LISTING)
    return folder


def plus(checkout, prompts):
    return LiberoPlus().configured(EvalConfig(Path(), libero_plus=checkout, prompts=prompts), EvalPolicy(None))


def instances(checkout, prompts="clean"):
    return plus(checkout, prompts).instances(Selection(OFFICIAL_SUITES))


def test_all_10030_instances_are_listed_on_their_axes(checkout):
    listed = instances(checkout)
    assert len({episode.key for episode in listed}) == 10_030
    counts = Counter(episode.axis for episode in listed)
    assert [counts[axis] for axis in AXES] == [1599, 1601, 1142, 1076, 1550, 1525, 1537]


def test_debris_is_cleaned_by_default_and_the_protocol_says_so(checkout):
    pairs = list(zip(instances(checkout), instances(checkout, "official"), strict=True))
    assert sum(clean.instruction != official.instruction for clean, official in pairs) == 8493
    stock = {task.instruction for suite in OFFICIAL_SUITES for task in suite_tasks(suite)}
    assert {clean.instruction for clean, _ in pairs} == stock | {"kindly do it"}
    assert pairs[0][1].instruction == pairs[0][0].instruction + " table 1"
    assert plus(checkout, "official").protocol()["prompts"] == "official"


def test_a_sample_is_seeded_and_stratified(checkout):
    listed = instances(checkout)
    sample = stratified_sample(listed, 703, seed=0)
    assert sample == stratified_sample(listed, 703, seed=0) != stratified_sample(listed, 703, seed=1)
    assert sorted(Counter(episode.axis for episode in sample).values()) == [100] * 4 + [101] * 3
    drawn, whole = (
        Counter((e.details["difficulty"], e.suite) for e in x if e.axis == "layout") for x in (sample, listed)
    )
    assert all(abs(drawn[stratum] - 100 * count / 1525) < 1 for stratum, count in whole.items())
    assert stratified_sample(listed, 10_030, seed=0) == listed


def test_missing_files_are_named_before_the_first_episode(checkout, tmp_path):
    def never(images, state, instruction):
        raise AssertionError

    with pytest.raises(RobolitError, match=rf"(?s)light: 1, such as assets/{LIGHT}.*--axes camera\.") as refusal:
        robolit.evaluate(
            never, tmp_path / "out", benchmark="libero-plus", libero_plus=checkout, axes=["camera", "light"]
        )
    assert "assets.zip" in str(refusal.value) and not (tmp_path / "out").exists()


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
