"""Parts that a researcher brings: they train, are stored as what they are, and are not run by loading."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from own_recipe import CUTOUT, RECIPE, Cutout
from torchvision.transforms import v2

import robolit
from robolit import RobolitError
from robolit.data.goals.finding import Goal
from robolit.data.lerobot.dataset import Channels
from robolit.data.transforms import Transform
from robolit.hosts import Size
from robolit.hosts.compact.host import CompactHost
from robolit.method import RECIPES, LossTerm
from robolit.policy.run import Run
from robolit.storage import read_json, read_lines
from tests.conftest import QUICK
from tests.integration.workflows.test_train import changed, contents, interrupt_after, weights
from tests.toy_data import LENGTHS, edit_table

EXAMPLES = Path(__file__).parents[3] / "examples"


def python(*words, path=None, cwd=None):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [path, os.environ.get("PYTHONPATH")]))}
    return subprocess.run([sys.executable, *words], capture_output=True, text=True, env=environment, cwd=cwd)


def test_the_example_runs_under_study_and_reloads_in_a_process_that_lacks_its_code(tabletop_runs, tmp_path):
    assert len((EXAMPLES / "own_recipe.py").read_text().splitlines()) < 60
    data, run = tabletop_runs[0].parent / "data", tmp_path / "runs" / "lit-diverse+cutout" / "seed0"
    done = python(EXAMPLES / "own_recipe.py", data, tmp_path, "--quick")
    assert done.returncode == 0 and "lit-diverse+cutout" in done.stdout, done.stderr
    assert read_lines(run / "metrics.jsonl")[-1]["train"]["sameness_loss"] > 0
    script = (
        "import sys, numpy, robolit; from robolit.cli import main; policy = robolit.load(sys.argv[1]);"
        "print(policy.predict(dict.fromkeys(policy.cameras), numpy.zeros(5), 'go').shape, 'own_recipe' in sys.modules);"
        "again = ['train', '--out', sys.argv[1], '--data', sys.argv[2]];"
        "print(main(again), main([*again, '--trust-code', '--json']))"
    )
    fresh = python("-c", script, run, data, path=str(EXAMPLES))
    assert fresh.stdout.startswith("(10, 5) False") and fresh.stdout.endswith("2 0\n"), fresh.stderr
    assert "outside code own_recipe:" in fresh.stderr and "--trust-code" in fresh.stderr


def test_a_host_that_a_checkpoint_names_is_imported_only_when_it_is_trusted(toy, tmp_path):
    run = robolit.train(toy, tmp_path / "run", host="own_host:OwnHost", **QUICK).checkpoint
    (run / "own_host.py").write_text("print('ran')\n" + (EXAMPLES / "own_host.py").read_text())
    script = (
        "import robolit\n"
        "try: robolit.load('.')\n"
        "except robolit.RobolitError as error: print(error)\n"
        "print(robolit.load('.', trust_code=True).cameras)"
    )
    refusal, *after = python("-c", script, cwd=run).stdout.splitlines()
    assert "own_host:OwnHost" in refusal and "--trust-code" in refusal and after == ["ran", "('front', 'wrist')"]


def test_an_installed_package_registers_a_part_by_name(toy, tmp_path, monkeypatch):
    (package := tmp_path / "lab-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: lab\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[robolit.recipes]\nlit-diverse = own_recipe:RECIPE\n")
    monkeypatch.syspath_prepend(tmp_path)
    run = robolit.train(toy, tmp_path / "run", recipe="lit-diverse", **QUICK).run
    assert robolit.load(run).config.recipe == RECIPE


def flipped(frames):
    return frames.flip(-1) if torch.rand(()) < 0.5 else frames


class Still(Transform):
    def __call__(self, batch, source):
        return replace(batch, actions=0 * batch.actions)


@pytest.mark.parametrize(
    "option",
    [
        {"pose_weight": 3.0},
        {"augmentation": flipped},
        {"augmentation": v2.RandomErasing()},
        {"augmentation": CUTOUT},
        {"augmentation": "none"},
        {"recipe": RECIPE},
        {"recipe": replace(RECIPES["lit"], transforms=(Still(),))},
    ],
)
def test_each_part_changes_what_is_learned_and_the_runs_identity(option, toy, toy_run, tmp_path):
    run = robolit.train(toy, tmp_path, **QUICK | option).run
    assert changed(weights(run), weights(toy_run))
    assert len({robolit.load(x).checkpoint.training["family"] for x in (run, toy_run)}) == 2
    with pytest.raises(RobolitError, match="holds different work"):
        robolit.train(toy, toy_run, **QUICK | option)


def pulled_by(strength):
    return RECIPES["lit"].with_losses("mine", LossTerm("pull", lambda x: strength * x.latents[-1].square().mean()))


def test_a_part_of_the_same_name_that_was_edited_does_not_resume(toy, tmp_path):
    options = QUICK | {"recipe": pulled_by(1.0), "augmentation": CUTOUT}
    robolit.train(toy, tmp_path, **options)
    robolit.train(toy, tmp_path, **options | {"recipe": pulled_by(1.0)})
    for edit, message in [
        ({"recipe": pulled_by(2.0)}, "losses.1.function"),
        ({"recipe": pulled_by(1.0).with_pose_weight(1)}, "weight is 0.3 there and 1 here"),
        ({"augmentation": Cutout(side=0.5)}, "side is 0.25 there and 0.5 here"),
    ]:
        with pytest.raises(RobolitError, match=message):
            robolit.train(toy, tmp_path, **options | edit)


def test_a_run_resumes_with_its_stored_settings_when_the_defaults_have_changed(toy, tmp_path, monkeypatch):
    options = QUICK | {"save_every": 5, "seed": 3, "cache": "frames"}
    steady = robolit.train(toy, tmp_path / "steady", **options).run
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(5, patch)
        robolit.train(toy, tmp_path / "stopped", **options)
    tiny = CompactHost.sizes["tiny"]
    monkeypatch.setitem(CompactHost.sizes, "tiny", Size(replace(tiny.options, image_size=42), tiny.interface, lr=1.0))
    monkeypatch.setitem(RECIPES, "lit", RECIPES["lit"].with_pose_weight(9))
    monkeypatch.setattr("robolit.data.augmentation.MILD", CUTOUT)
    resumed = robolit.train(toy, tmp_path / "stopped", recipe="lit", size="tiny").run
    assert not changed(weights(steady), weights(resumed))


def test_repeating_a_run_without_its_keep_deletes_nothing(toy, tmp_path):
    run = robolit.train(toy, tmp_path, save_every=1, keep=5, tracker="tensorboard", **QUICK).run
    before = contents(run)
    robolit.train(toy, run, save_every=1, **QUICK)
    assert contents(run) == before and Run(run).saved_steps() == [2, 4, 5, 6, 7, 8]
    robolit.train(toy, run, keep=1)
    assert Run(run).saved_steps() == [2, 8] and read_json(run / "run.json")["config"]["runtime"]["keep"] == 1


def test_training_and_inspect_give_one_run_the_same_health(toy, toy_run):
    trained = {name: x for record in read_lines(toy_run / "metrics.jsonl") for name, x in record["health"].items()}
    (found,) = robolit.inspect(toy_run, data=toy, samples=3).document["runs"].values()
    assert {name: check["figure"] for name, check in found["health"].items()} == pytest.approx(trained, abs=1e-5)
    errors = found["held_out"]
    assert errors["pose_error"] > errors["copy_state_error"] and not found["health"]["finds_goal"]["passed"]


@pytest.mark.parametrize("place", ["run", "cache"])
def test_a_full_disk_is_refused_before_stage_1(place, toy, tmp_path, monkeypatch):
    for name in ("run", "cache"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("ROBOLIT_CACHE", str(tmp_path / "cache"))
    usage = lambda path: type("Usage", (), {"free": 10 if tmp_path / place in [path, *path.parents] else 10**12})  # noqa: E731
    monkeypatch.setattr("shutil.disk_usage", usage)
    with pytest.raises(RobolitError, match="free"):
        robolit.train(toy, tmp_path / "run", **QUICK)
    assert not list((tmp_path / "run").iterdir())


def heights(dataset, options, findings):
    return Goal("the height", Channels(["height"], dataset.states[:, 2:3]))


def test_a_goal_of_ones_own_is_trained_on_and_inspected(toy, tmp_path):
    run = robolit.train(toy, tmp_path, goal=f"{__name__}:heights", **QUICK).run
    (found,) = robolit.inspect(run, data=toy, samples=2).document["runs"].values()
    assert list(found["goal_error"]) == ["height"]


def test_only_the_chosen_episodes_are_read(toy, tmp_path):
    data = shutil.copytree(toy, tmp_path / "data")
    edit_table(data, lambda x: x.assign(action=x["action"] * np.where(x["episode_index"] == 1, np.nan, 1)))
    found = robolit.check(data, episodes="0-2, 5", exclude_episodes=1, horizon=4)
    assert found["trainable"] and found["frames"] == sum(LENGTHS[x] for x in (0, 2, 5)) and not found["warnings"]
    run = robolit.train(data, tmp_path / "run", episodes=[0, 2, 5], **QUICK).run
    assert set(robolit.load(run).checkpoint.training["held_out_episodes"]) < {0, 2, 5}
    assert robolit.check([data, toy], episodes="5-6", horizon=4)["frames"] == LENGTHS[5] + LENGTHS[0]
    for text, message in {"3-1": "rising ranges", "0-6": "no episode 6", "": "such as 0-39,45"}.items():
        assert message in robolit.check(data, episodes=text)["errors"][0]


def test_a_stored_config_holds_every_option(toy_run):
    from robolit.config import OPTION_TYPES

    config = json.loads((toy_run / "run.json").read_text())["config"]
    assert OPTION_TYPES.keys() <= {name for section in config.values() for name in section}
    assert config["policy"]["recipe"]["stage2"]["losses"][0]["weight"] == 0.3
    assert np.array_equal(config["data"]["augmentation"]["brightness"], [0.8, 1.2])
