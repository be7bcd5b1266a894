import json
import shutil

import numpy as np
import pytest
import torch

import robolit
from robolit import RobolitError
from robolit.analysis.inspection.edits import EDITS
from robolit.benchmarks.tabletop import raycast, tasks
from robolit.benchmarks.tabletop.benchmark import Tabletop
from robolit.benchmarks.tabletop.shifts import clean_episode
from robolit.benchmarks.tabletop.simulation import TabletopSimulation, in_front_camera
from robolit.cli import main
from robolit.policy.checkpoint import Checkpoint
from robolit.policy.run import Run, find_checkpoint
from robolit.registry import HOSTS
from robolit.storage import read_lines
from robolit.training.start import finished_stage1
from robolit.training.stopping import stage1_length
from tests.conftest import QUICK
from tests.integration.plugin.test_lerobot import ACT, save_stock_policy
from tests.toy_data import write_dataset

CHECKS = ("firewall", "uses_latents", "uses_image", "finds_goal", "follows_goal")
LEARNING = QUICK | {"horizon": 1, "batch_size": 32, "augment": False, "held_out": 0.2}


@pytest.fixture(scope="module")
def signs(tmp_path_factory):
    """The picture's colour says where to go next, and nothing else does."""
    places = np.random.default_rng(0).uniform(0.1, 0.9, (5, 61, 3))
    episodes = [(x[:-1], x[1:], "go <b>there</b>") for x in places]
    root = tmp_path_factory.mktemp("signs") / "data"
    return write_dataset(root, episodes, {"$eye$": (32, 32)}, state_names=list("xyz"), showing_actions=True)


@pytest.fixture(scope="module")
def healthy(signs, tmp_path_factory):
    return robolit.train(signs, tmp_path_factory.mktemp("healthy"), **LEARNING | {"steps": 400}).run


def failed(run, data):
    (found,) = robolit.inspect(run, data=data, samples=16).document["runs"].values()
    return {name for name, check in found["health"].items() if not check["passed"]}


def test_a_healthy_run_passes_in_training_and_in_the_report(healthy, signs, tmp_path, capsys):
    ends = [record["health"] for record in read_lines(Run(healthy).metrics) if "health" in record]
    assert [list(figures) for figures in ends] == [[CHECKS[4]], list(CHECKS[:4])]
    options = ["--data", str(signs), "--other-instruction", "stay", "--out", str(tmp_path / "a.html"), "--json"]
    assert main(["inspect", str(healthy), *options]) == 0
    found = json.loads(capsys.readouterr().out)["runs"]["lit"]
    assert {name: check["passed"] for name, check in found["health"].items()} == dict.fromkeys(CHECKS, True)
    # Two even draws from a range of 0.8 are a third of it apart.
    for error in found["goal_error"].values():
        assert error["copied"] == pytest.approx(0.8 / 3, abs=0.07) and error["decoded"] < error["copied"] / 2
    changes = found["chunk_change"]
    assert list(changes) == [*EDITS, "instruction"] and changes["blur"] < 0.01 < 0.1 < changes["colour"]
    assert found["chunk_error"]["clean"] < found["chunk_error"]["colour"] < 0.7  # what the mean chunk would get
    assert max(found["action_error"].values()) < 0.8 / 6 and found["camera_dependence"]["$eye$"] > 0.7
    # Independent draws have a second difference of the square root of six.
    assert found["jitter"] == pytest.approx({"policy": 6**0.5, "demonstrations": 6**0.5}, rel=0.25)
    assert found["held_out"] == Run(healthy).last_held_out()
    assert (tmp_path / "a.html").read_text().count("data:image/png") == 4  # actions, attention, the goal, the curves


def test_a_lerobot_checkpoint_is_inspected_beside_a_run(toy, toy_run, tmp_path):
    save_stock_policy(tmp_path / "act", "act", "wrist", 4, 3, **ACT)
    inspection = robolit.inspect(tmp_path / "act", toy_run, data=toy, samples=3, out=tmp_path / "a.html")
    theirs, ours = inspection.document["runs"].values()
    assert list(theirs["chunk_change"]) == list(EDITS) and list(theirs["camera_dependence"]) == ["wrist"]
    # It is untrained, and the recorded actions are near 100.
    assert min(theirs["action_error"].values()) > 90 > max(ours["action_error"].values())
    assert "act may have been trained on these episodes" in str(inspection)


def leak(policy):
    """As a host would that let the expert peek."""
    encode, condition, seen = policy.host.encode, policy.host.condition, []
    policy.host.encode = lambda *args, **options: seen.append(encode(*args, **options)) or seen[-1]
    policy.host.condition = lambda groups: condition(
        [group | {"peek": layer.visual} for group, layer in zip(groups, seen[-1].layers, strict=True)]
    )


def zeroing(pattern):
    return lambda policy: [x.data.zero_() for name, x in policy.named_parameters() if pattern in name]


@pytest.mark.parametrize(
    ("check", "damage"),
    [
        ("firewall", leak),
        ("uses_latents", zeroing(".read_output.")),
        ("uses_image", zeroing(".read_vision.output.")),
        ("follows_goal", zeroing("goal_encoder.mlp.0.")),
    ],
)
def test_each_check_fails_on_a_policy_that_is_broken_in_its_way(healthy, signs, monkeypatch, check, damage):
    restore = Checkpoint.restore

    def broken(checkpoint, *trusted):
        policy, host = restore(checkpoint, *trusted)
        damage(policy)
        return policy, host

    monkeypatch.setattr(Checkpoint, "restore", broken)
    assert check in failed(healthy, signs)


@pytest.mark.parametrize("host", HOSTS.ours)
def test_every_host_is_inspected(host, toy, tmp_path):
    run = robolit.train(toy, tmp_path / "run", host=host, **QUICK).run
    (found,) = robolit.inspect(run, data=toy, samples=2).document["runs"].values()
    assert set(found["health"]) == set(CHECKS) and found["health"]["firewall"]["figure"] == 0
    assert list(found["attention_shift"]) == [*EDITS, "no front", "no wrist", "instruction"]
    unmoved = [edit for edit, change in found["chunk_change"].items() if not change > 0]
    assert unmoved == ["instruction"] * (host in ("act", "diffusion")) and len(found["goal_error"]) == 4


def test_on_the_tabletop_the_edits_are_played_and_the_goal_is_drawn(tabletop_runs, tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_STEPS", 4)
    data, out = tabletop_runs[0].with_name("data"), tmp_path / "a.html"
    inspection = robolit.inspect(tabletop_runs[1], data=data, samples=2, scenes=1, out=out)
    clean, *edited, renamed = inspection.document["runs"]["lit+augment"]["rollouts"]
    assert len(edited) == 9 and {x["instruction"] for x in edited} == {clean["instruction"]} != {renamed["instruction"]}
    assert all(x["path"][0] == clean["path"][0] and len(x["path"]) == 5 for x in (*edited, renamed))
    assert "newly named goal 0 of 1" in str(inspection) and "data:video/mp4" in out.read_text()


def test_another_goal_keeps_the_scene_and_points_land_where_they_are_drawn():
    simulation, (first, *_, last) = TabletopSimulation(98), map(clean_episode, tasks.TASKS.values())
    simulation.reset(Tabletop(98).with_goal_of(first, last), 3)
    renamed = simulation.images(["front"])["front"]
    simulation.reset(first, 3)
    world = simulation.world
    assert np.array_equal(renamed, simulation.images(["front"])["front"])
    view, rays = world.data.camera("front"), raycast._pixel_rays(40.0, 4, 4)
    points = view.xpos + (view.xmat.reshape(3, 3) @ rays).T
    np.testing.assert_allclose(
        4 * in_front_camera(points) - 0.5, [(x, y) for y in range(4) for x in range(4)], atol=1e-6
    )


def test_other_data_is_refused_and_a_lone_checkpoint_says_what_it_lacks(toy_run, toy, healthy, signs, tmp_path):
    with pytest.raises(RobolitError, match="Unknown camera"):
        robolit.inspect(toy_run, data=signs)
    alone = shutil.copytree(find_checkpoint(healthy).folder, tmp_path / "alone")
    assert "was not checked" in str(robolit.inspect(alone, data=signs, samples=2, out=tmp_path / "a.html"))


@pytest.mark.parametrize(
    ("losses", "length"), [([], 100), ([8, 4, 2, 1, 0.5], 100), ([2, 1, 1, 1], 100), ([2, 1, 1.1, 0.99, 1], 20)]
)
def test_stage_1_ends_after_three_measurements_without_progress(losses, length):
    assert stage1_length(100, losses) == length


def test_auto_gives_the_rest_to_stage_2_also_when_resumed(toy, tmp_path, monkeypatch):
    # At this rate nothing is learned, so the fourth measurement ends it.
    options = QUICK | {"steps": 20, "stage1_steps": "auto", "stage1_lr": 1e-7, "save_every": 3}
    whole = robolit.train(toy, tmp_path / "whole", **options).run
    assert finished_stage1(whole).training["step"] == 4 and Run(whole).saved_steps() == [4, 18, 20]
    save = robolit.training.trainer.Trainer.save
    with monkeypatch.context() as patch:
        patch.setattr("robolit.training.trainer.Trainer.save", lambda *args: save(*args) or 1 / 0)
        for _ in range(3):  # Within Stage 1, at its end, and within Stage 2.
            with pytest.raises(ZeroDivisionError):
                robolit.train(toy, tmp_path / "broken", **options)
    weights = [robolit.load(robolit.train(toy, tmp_path / x, **options).run).model for x in ("whole", "broken")]
    assert all(map(torch.equal, *(model.parameters() for model in weights)))
