"""What a released main stored, made here by that main's own code, opens in this one."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import robolit
from robolit.policy.run import Run
from robolit.provenance import library_versions
from robolit.storage import read_lines, write_lines
from tests.integration import released_writer
from tests.integration.released_writer import QUICK, RUNS, SCORING, STUDY, chunk

ROOT = Path(__file__).parents[2]
RELEASES = {"format 1": "a29f76a"}


@pytest.fixture(scope="module")
def data(tabletop_runs):
    return tabletop_runs[0].parent / "data"


@pytest.fixture(scope="module", params=RELEASES.values())
def released(request, data, tmp_path_factory):
    archive = subprocess.run(["git", "archive", request.param, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("This copy has no git history")
    out = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(out, filter="data")
    environment = os.environ | {"PYTHONPATH": str(out / "src"), "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-P", released_writer.__file__, data, out], env=environment, check=True)
    return out


@pytest.mark.parametrize("name", RUNS)
def test_a_released_run_acts_the_same_and_it_and_its_results_resume(name, released, data):
    run, results, then = released / "runs" / name, released / "results" / name, np.load(released / f"{name}.npy")
    np.testing.assert_allclose(chunk(run), then, atol=1e-6)

    first, last = read_lines(results / "episodes.jsonl")
    write_lines(results / "episodes.jsonl", [first])
    assert robolit.evaluate(run, results, **SCORING).episodes == 2
    assert read_lines(results / "episodes.jsonl")[1] | {"seconds": 0} == last | {"seconds": 0}

    family = robolit.load(run).checkpoint.training["family"]
    shutil.rmtree(Run(run).checkpoint(6))
    robolit.train(data, run, **(QUICK | RUNS[name] if name != "compact-small" else {}))
    np.testing.assert_allclose(chunk(run), then, atol=1e-5)
    assert robolit.load(run).checkpoint.training["family"] == family


def test_released_results_compare_and_a_released_run_lends_its_stage_1(released, data, tmp_path):
    assert len(robolit.compare(released / "results").document["policies"]) == len(RUNS)
    lender = released / "runs" / "compact-tiny"
    borrower = robolit.train(data, tmp_path, from_stage1=lender, **QUICK | RUNS["compact-tiny"]).run
    np.testing.assert_allclose(chunk(borrower), np.load(released / "compact-tiny.npy"), atol=1e-5)
    assert robolit.inspect(lender, data=data, samples=2, scenes=0).document["runs"]
    with pytest.raises(robolit.RobolitError, match=r"lr is 0\.003 there"):
        robolit.train(data, lender, lr=1.0)


def test_a_released_study_takes_another_seed(released, data):
    (policy,) = robolit.study(data, released / "study", seeds=2, **STUDY).comparison.document["policies"]
    assert policy["seeds"] == 2


def test_the_recorded_version_is_the_codes_even_if_it_was_installed_at_another(tmp_path, monkeypatch):
    (stale := tmp_path / "lerobot_policy_lit-0.0.1.dist-info").mkdir()
    (stale / "METADATA").write_text("Name: lerobot_policy_lit\nVersion: 0.0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    newest = re.findall(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0]
    assert library_versions()["robolit"] == newest


def test_published_results_are_read():
    for benchmark in (ROOT / "bench" / "results").iterdir():
        assert not robolit.compare(benchmark).document["partial"]
