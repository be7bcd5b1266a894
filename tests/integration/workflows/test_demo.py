"""The real demo, shrunk: interrupted once, then finished."""

import json
import os
import shlex
import signal
import socket
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from PIL import Image

import robolit
from robolit import RobolitError
from robolit.benchmarks.tabletop import tasks
from robolit.benchmarks.tabletop.shifts import clean_episode
from robolit.benchmarks.tabletop.simulation import TabletopSimulation
from robolit.cli import main
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames
from robolit.seeds import seed_for
from robolit.storage import read_json

DEMO = [sys.executable, "-m", "robolit", "demo", "--steps", "8", "--episodes", "3", "--json"]
POLICIES = ["baseline", "lit", "baseline+augment", "lit+augment", "baseline+strong", "lit-robust+strong", "blind"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "my demo"
    hear = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A job in the background inherits deafness.
    with subprocess.Popen([*DEMO, "--out", out], stderr=subprocess.PIPE, text=True, preexec_fn=hear) as first:
        next(line for line in first.stderr if "Evaluating" in line)
        first.send_signal(signal.SIGINT)
        assert "Traceback" not in first.stderr.read() and first.wait() == 130
    second = subprocess.run([*DEMO, "--out", out], capture_output=True, text=True)
    assert second.returncode == 0, second.stderr
    return out, json.loads(second.stdout), second.stderr


def test_it_resumes_and_ends_in_a_report_of_seven_policies(demo):
    out, document, log = demo
    assert "already holds these demonstrations" in log and "Going on from step 8 of 8" in log
    assert [policy["name"] for policy in document["policies"]] == POLICIES
    assert len(document["axes"]) == document["episodes"] == 8 and not document["partial"]
    scored = [read_json(out / "results" / name / "protocol.json")["policy"] for name in POLICIES]
    assert {policy["steps"] for policy in scored} == {8} and len({policy["dataset"] for policy in scored}) == 1
    assert document["report"] == str(out / "report.html")
    assert (out / "report.html").read_text().count("autoplay") == 8 + 1  # each axis, and the goal
    assert "Attention from the actions" in (out / "report.html").read_text()
    assert Image.open(document["picture"]).width > 1000


def test_the_printed_commands_are_the_steps_that_it_took(demo, capfd):
    commands = [shlex.split(line)[2:] for line in demo[2].splitlines() if line.startswith("$ robolit ")]
    assert (
        sorted(words[0] for words in commands)
        == ["compare"] * 2 + ["data"] + ["eval"] * 7 + ["inspect"] + ["train"] * 7
    )
    # Each folder refuses any other work than its own.
    assert [main(words) for words in commands] == [0] * len(commands), capfd.readouterr().err


def test_demonstrations_are_a_lerobot_dataset_of_what_was_seen_before_each_action(demo):
    dataset = open_dataset(demo[0] / "data")
    sample = LeRobotDataset("local/x", root=dataset.root)[-1]
    assert sample["observation.images.wrist"].shape == (3, 98, 98) and sample["task"] == dataset.instructions[-1]
    episode, simulation = dataset.episodes[1], TabletopSimulation(98)
    simulation.reset(clean_episode(list(tasks.TASKS.values())[1]), seed_for(0, "demonstration", 1))
    frames = read_frames(dataset, episode, "wrist", range(len(episode.rows)))
    for row, frame in zip(episode.rows, frames, strict=True):
        assert np.array_equal(simulation.state(), dataset.states[row])
        assert np.abs(simulation.images(["wrist"])["wrist"] - frame.permute(1, 2, 0).numpy().astype(int)).mean() < 4
        done = simulation.step(dataset.actions[row])
    assert done


def test_a_tabletop_run_needs_no_size_and_no_benchmark_named(demo, tmp_path):
    run = robolit.train(demo[0] / "data", tmp_path / "run", recipe="blind", steps=1).run
    assert type(robolit.load(run).host).__name__ == "GroundedHost"
    result = robolit.evaluate(run, tmp_path / "out", axes=["clean"], task_ids=[0], episodes=1, videos=0)
    assert result.protocol["benchmark"] == "tabletop"
    with pytest.raises(RobolitError, match="LIBERO has 8 and 7"):
        robolit.evaluate(run, tmp_path / "other", benchmark="libero")
    with pytest.raises(RobolitError, match="Choose from: raycast"):
        robolit.evaluate(run, tmp_path / "other", render="draft")


def test_other_options_do_not_overwrite_a_demo_or_its_data(demo):
    with pytest.raises(RobolitError, match="steps is 8 there and 9 here"):
        robolit.demo(demo[0], steps=9, episodes=3)
    with pytest.raises(RobolitError, match="holds something else"):
        robolit.collect(demo[0] / "data", episodes=4)


def test_without_the_encoders_it_says_what_to_download_and_where_to_put_it(tmp_path):
    with socket.socket() as deaf:  # Bound, but not listening.
        deaf.bind(("127.0.0.1", 0))
        offline = {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        done = subprocess.run(DEMO, cwd=tmp_path, env=os.environ | offline, capture_output=True, text=True)
    assert done.returncode == 2 and "Traceback" not in done.stderr and not (tmp_path / "demo").exists()
    assert "hf download facebook/dinov2-small" in done.stderr and "all-MiniLM-L6-v2`" in done.stderr
    assert str(tmp_path / "hub") in done.stderr
