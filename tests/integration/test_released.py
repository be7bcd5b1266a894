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
from tests.conftest import QUICK
from tests.toy_data import CAMERAS

ROOT = Path(__file__).parents[2]
RELEASES = {"format 1": "494c067"}
SEEN = {name: np.full((*size, 3), 90, "uint8") for name, size in CAMERAS.items()}, np.zeros(4), "lift the cube", 0
WRITE = """
import sys, numpy as np, robolit
from tests.integration.test_released import QUICK, SEEN
assert robolit.__file__.startswith(sys.argv[2])
for recipe in ("lit", "baseline"):
    run = robolit.train(sys.argv[1], f"{sys.argv[2]}/{recipe}", recipe=recipe, save_every=5, **QUICK).run
    np.save(run / "chunk.npy", robolit.load(run).predict(*SEEN))
"""


@pytest.mark.parametrize("commit", RELEASES.values())
def test_a_released_run_acts_the_same_resumes_and_lends_its_stage_1(commit, toy, tmp_path):
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("This copy has no git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path, filter="data")
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "src")}
    subprocess.run([sys.executable, "-c", WRITE, toy, tmp_path], cwd=ROOT, env=environment, check=True)

    for recipe in ("lit", "baseline"):
        run, then = tmp_path / recipe, np.load(tmp_path / recipe / "chunk.npy")
        np.testing.assert_allclose(robolit.load(run).predict(*SEEN), then, atol=1e-4)
        shutil.rmtree(Run(run).checkpoint(8))
        robolit.train(toy, run, recipe=recipe, **QUICK)
        np.testing.assert_allclose(robolit.load(run).predict(*SEEN), then, atol=1e-3)
    assert robolit.train(toy, tmp_path / "new", from_stage1=tmp_path / "lit", **QUICK).steps == 8


def test_the_recorded_version_is_the_codes_even_if_it_was_installed_at_another(tmp_path, monkeypatch):
    (stale := tmp_path / "lerobot_policy_lit-0.0.1.dist-info").mkdir()
    (stale / "METADATA").write_text("Name: lerobot_policy_lit\nVersion: 0.0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    newest = re.findall(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0]
    assert library_versions()["robolit"] == newest


def test_published_results_are_read():
    for benchmark in (ROOT / "bench" / "results").iterdir():
        assert not robolit.compare(benchmark).document["partial"]
