"""A real study, shrunk: run in two shards, of which one is interrupted."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial

import pytest
import torch

import robolit
from robolit import RobolitError
from robolit.cli import main
from robolit.evaluation.pool import WorkerPool
from robolit.options import as_words
from robolit.policy.checkpoint import WEIGHTS
from robolit.policy.run import find_checkpoint
from robolit.storage import read_json, read_lines, write_lines
from robolit.workflows.jobs import lane_environment
from robolit.workflows.study import _gpus
from tests.conftest import QUICK

NAMES = ["baseline", "lit", "no-pose+augment", "blind"]
OPTIONS = QUICK | {"recipes": [*NAMES[:3], "blind+augment"], "seeds": 2, "jobs": 1, "workers": 1, "videos": 0}
OPTIONS |= {"task_ids": [0], "axes": ["clean", "light"], "episodes": 1, "first_episode": 3, "max_steps": 4}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="module")
def data(tabletop_runs):
    return tabletop_runs[0].parent / "data"


@pytest.fixture(scope="module")
def study(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "my study"
    half = robolit.study(data, out, **OPTIONS, shard="1/2")
    command = [sys.executable, "-m", "robolit", "study", "--data", data, "--out", out, *as_words(OPTIONS), "--json"]
    hear = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A job in the background inherits deafness.
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hear) as first:
        next(line for line in first.stderr if "[no-pose+augment/seed0] Stage 2" in line)
        first.send_signal(signal.SIGINT)
        assert "Traceback" not in first.stderr.read() and first.wait() == 130
    second = subprocess.run(command, capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    return out, half, json.loads(second.stdout), second.stderr


def test_shards_and_resumed_work_end_in_one_report_of_pooled_seeds(study):
    out, half, document, log = study
    assert half.missing == [f"{name}/seed0" for name in NAMES] and "4 of the study's 8" in str(half.comparison)
    assert [(policy["name"], policy["seeds"]) for policy in document["policies"]] == [(name, 2) for name in NAMES]
    assert not document["partial"] and not document["missing"] and document["report"] == str(out / "report.html")
    assert "of which 6 are done" in log and "seed1" not in log
    for results in out.glob("results/*/*"):
        assert read_json(results / "protocol.json")["policy"]["steps"] == 8
        assert [record["episode"] for record in read_lines(results / "episodes.jsonl")] == [3, 3]


def test_the_baseline_has_as_many_parameters_as_lit(study, tabletop_runs, data):
    counts = {policy["name"]: policy["parameters"] for policy in study[2]["policies"]}
    assert counts["lit"] <= counts["baseline"] < 1.002 * counts["lit"]
    (usual,) = robolit.inspect(tabletop_runs[0], data=data, samples=2, scenes=0).document["runs"].values()
    assert usual["parameters"] < 0.6 * counts["lit"]


def test_a_shared_stage_1_gives_the_weights_that_an_own_one_would(study, data, tmp_path):
    borrower = study[0] / "runs" / "no-pose+augment" / "seed1"
    assert read_json(borrower / "run.json")["options"]["from_stage1"] == str(study[0] / "runs" / "lit" / "seed1")
    alone = robolit.train(data, tmp_path, recipe="no-pose", seed=1, **QUICK).run
    torch.testing.assert_close(*(find_checkpoint(run).tensors(WEIGHTS) for run in (borrower, alone)), rtol=0, atol=0)


def test_the_printed_commands_are_the_steps_that_it_took(study, capfd):
    commands = [shlex.split(line)[2:] for line in study[3].splitlines() if line.startswith("$ robolit ")]
    assert [words[0] for words in commands[-3:]] == ["train", "eval", "inspect"]
    assert [main(words) for words in commands] == [0] * len(commands), capfd.readouterr().err


def test_results_need_their_runs_only_if_they_are_unfinished(study, data, tmp_path):
    shutil.copytree(study[0] / "results", tmp_path / "results")
    assert robolit.study(data, tmp_path, **OPTIONS).comparison.document["overall"] == study[2]["overall"]
    assert not (tmp_path / "runs").exists()
    episodes = tmp_path / "results" / "blind" / "seed1" / "episodes.jsonl"
    write_lines(episodes, read_lines(episodes)[:1])
    with pytest.raises(RobolitError, match="seed1 is unfinished"):
        robolit.study(data, tmp_path, **OPTIONS)


@pytest.mark.parametrize(
    ("kept", "change", "message"),
    [
        ("runs", {"steps": 12}, "belongs to a different study: steps is 8 there"),
        ("results", {"lr": 0.01}, "trained on other data, or with other options"),
        ("results", {"match_parameters": False}, "trained on other data, or with other options"),
        ("results", {"eval_seed": 1}, "protocol.seed is 0 there and 1 here"),
        ("results", {"first_episode": 0}, "first_episode is 3 there"),
    ],
)
def test_another_studys_work_is_never_taken_for_its_own(kept, change, message, study, data, tmp_path):
    shutil.copytree(study[0] / kept, tmp_path / kept)
    with pytest.raises(RobolitError, match=message):
        robolit.study(data, tmp_path, **OPTIONS | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"recipes": ["lit", "lit+augmented"]}, "Choose from: none, mild"),
        ({"recipes": "lit"}, "takes a list"),
        ({"recipes": []}, "at least one"),
        ({"seeds": 0}, "--seeds must be at least 1"),
        ({"seeds": 10**9}, "at most 100"),
        ({"seed": 1}, "Did you mean first_seed"),
        ({"shard": "8/8"}, "--shard is i/n"),
        ({"axes": ["weather"]}, "weather"),
        ({"benchmark": "libero"}, "LIBERO has 8 and 7"),
        ({"steps": 1}, "leaves none"),
    ],
)
def test_what_would_fail_later_is_refused_before_any_training(change, message, data, tmp_path):
    with pytest.raises(RobolitError, match=message):
        robolit.study(data, tmp_path / "out", **OPTIONS | change)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("other", ["report.html", "runs/lit/run.json"])
def test_a_folder_of_other_things_is_left_alone(other, data, tmp_path):
    (tmp_path / other).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / other).write_text("{}")
    with pytest.raises(RobolitError, match="holds other files"):
        robolit.study(data, tmp_path, **OPTIONS)


def test_each_lane_sees_one_of_the_visible_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with (
        WorkerPool(2, partial(lane_environment, lanes=2, gpus=_gpus())) as pool,
        pool.borrow() as first,
        pool.borrow() as second,
    ):
        assert [worker.call(os.getenv, "CUDA_VISIBLE_DEVICES") for worker in (first, second)] == ["5", "2"]
