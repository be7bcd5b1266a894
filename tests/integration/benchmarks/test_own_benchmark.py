"""Benchmarks from outside: the example, the ways to name one, and objects that are wrong."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from threading import Lock

import numpy as np
import own_benchmark
import pytest
from own_benchmark import Reach, ReachSimulation, follow_colour

import robolit
from robolit import RobolitError
from robolit.benchmarks import usual_benchmark
from robolit.cli import main
from robolit.evaluation.contract import Benchmark
from robolit.policy.protocol import EvalPolicy
from robolit.storage import read_lines

FEW = {"episodes": 1, "workers": 1, "name": "p"}


def test_the_example_runs_as_a_script_whose_classes_reach_the_workers(tmp_path):
    subprocess.run([sys.executable, own_benchmark.__file__, tmp_path], check=True, capture_output=True)
    axes = robolit.compare(tmp_path).document["axes"]
    assert {axis: row["success"]["follow-colour"]["estimate"] for axis, row in axes.items()} == {"clean": 1, "light": 0}
    assert list((tmp_path / "videos").glob("*.mp4"))
    assert len(Path(own_benchmark.__file__).read_text().splitlines()) < 100


def test_every_way_to_name_it_resumes_the_same_results_and_another_setting_does_not(tmp_path, monkeypatch):
    (installed := tmp_path / "site" / "reach-1.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: reach\nVersion: 1\n")
    (installed / "entry_points.txt").write_text("[robolit.benchmarks]\nreach = own_benchmark:Reach\n")
    monkeypatch.syspath_prepend(installed.parent)
    for benchmark in ("reach", "own_benchmark:Reach", Reach, Reach()):
        result = robolit.evaluate(follow_colour, tmp_path / "out", benchmark=benchmark, **FEW)
        assert (result.episodes, result.successes) == (4, 2)
    assert usual_benchmark({"simulator": "reach"}, shifted=True) == "reach"
    with pytest.raises(RobolitError, match=r"radius is 0\.08 there and 0\.2 here"):
        robolit.evaluate(follow_colour, tmp_path / "out", benchmark=Reach(radius=0.2), **FEW)


def test_the_command_scores_a_run_on_a_benchmark_in_a_module(tabletop_runs, tmp_path, monkeypatch, capfd):
    source = "from robolit.benchmarks.tabletop.benchmark import Tabletop\nclass Mine(Tabletop):\n    name = 'mine'\n"
    (tmp_path / "my_table.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    few = [
        "--axes",
        "clean",
        "--task-ids",
        "0",
        "--episodes",
        "1",
        "--max-steps",
        "2",
        "--json",
        "--benchmark",
        "my_table:Mine",
    ]
    assert main(["eval", str(tabletop_runs[0]), "--out", str(tmp_path / "out"), *few]) == 0
    result = json.loads(capfd.readouterr().out)
    assert (result["protocol"]["benchmark"], result["episodes"]) == ("mine", 1)


@pytest.mark.parametrize("cameras", [(), ("a", "b", "c")])
def test_any_number_of_cameras_and_any_name_of_a_task(tmp_path, cameras):
    class Odd(ReachSimulation):
        def reset(self, episode, seed):
            super().reset(replace(episode, task="red"), seed)

    class Wide(Reach):
        robot, axes = replace(Reach.robot, cameras=cameras), ("clean",)

        def open(self, episode):
            return Odd(33, 0.1)

    benchmark, seen = Wide(), set()
    benchmark.instructions = {"../left/right": "go"}
    policy = EvalPolicy(lambda queries: [seen.update(query.images) or np.zeros((4, 2)) for query in queries])
    assert robolit.evaluate(policy, tmp_path, benchmark=benchmark, max_steps=4, **FEW).episodes == 1
    (record,) = read_lines(tmp_path / "episodes.jsonl")
    assert seen == set(cameras) and len(list(tmp_path.glob("videos/*.mp4"))) == ("video" in record) == bool(cameras)


def changed(**members):
    return type("Changed", (Reach,), members)


def simulating(**members):
    return changed(open=lambda self, episode: type("Changed", (ReachSimulation,), members)(32, 0.1))


@pytest.mark.parametrize(
    ("benchmark", "message"),
    [
        ("tabeltop", "Did you mean tabletop"),
        ("own_benchmark:Missing", "could not be imported"),
        ("own_benchmark:follow_colour", "is no benchmark"),
        (ReachSimulation, "is no benchmark"),
        (type("Empty", (Benchmark,), {}), "abstract method 'open'"),
        (changed(robot=None), "a `robot` that is a Robot"),
        (changed(axes="clean"), "must be tuples"),
        (changed(__init__=lambda self: None), "needs `instructions`"),
        (changed(episodes=lambda *_: []), "must give episodes"),
        (Reach(radius=object()), "settings of reach cannot be stored"),
        (changed(lock=Lock()), "cannot be sent to a worker"),
        (changed(open=lambda *_: None), "must return a Simulation"),
        (simulating(step=lambda *_: (None, 0.0, False, False, {})), "not a tuple"),
        (simulating(state=lambda _: np.zeros(3)), r"shape \(2,\)"),
        (simulating(images=lambda *_: {"top": np.zeros((32, 32, 3))}), "top is uint8"),
    ],
)
def test_a_wrong_object_is_told_what_it_lacks(tmp_path, benchmark, message):
    with pytest.raises(RobolitError, match=message):
        robolit.evaluate(follow_colour, tmp_path, benchmark=benchmark, **FEW)


def test_a_datasets_usual_benchmark_is_never_code_that_it_names():
    origins = [{"simulator": "tabletop"}, {"simulator": "libero"}, {}, {"simulator": "own_benchmark:Reach"}]
    assert [usual_benchmark(origin) for origin in origins] == ["tabletop", *["libero"] * 3]
    assert [usual_benchmark(origin, shifted=True) for origin in origins] == ["tabletop", *["libero-shifts"] * 3]
