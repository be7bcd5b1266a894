import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import robolit
from robolit import RobolitError
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames
from robolit.hosts.compact.host import CompactHost
from robolit.method import RECIPES
from robolit.policy.run import Run, find_checkpoint
from robolit.storage import claim, read_lines
from robolit.training.experiment import Experiment
from robolit.training.resolve import cached_for
from robolit.training.trainer import Trainer
from tests.conftest import QUICK
from tests.toy_data import edit_table


def weights(run, step=None):
    return load_file(find_checkpoint(run, step).folder / "model.safetensors")


def changed(first, second):
    return {name for name in first if not torch.equal(first[name], second[name])}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_it_learns_the_demonstrations_in_robot_units(toy, tmp_path):
    result = robolit.train(toy, tmp_path / "run", **QUICK | {"steps": 240, "batch_size": 16})
    assert result.held_out["pose_error"] < result.held_out["copy_state_error"]
    dataset, policy = open_dataset(toy), robolit.load(result.run)
    for episode in dataset.episodes[:2]:
        images = {name: next(read_frames(dataset, episode, name, [2])).permute(1, 2, 0) for name in dataset.cameras}
        row = episode.rows[2]
        chunk = policy.predict(images, dataset.states[row], dataset.instructions[row], seed=0)
        np.testing.assert_allclose(chunk, dataset.actions[row : row + 4], atol=0.6)


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_spends_the_same_budget_and_acts(recipe, toy, tmp_path):
    result = robolit.train(toy, tmp_path / "run", recipe=recipe, **QUICK)
    stages = [(record["stage"], record["step"]) for record in read_lines(result.run / "metrics.jsonl")]
    assert stages == [(1, 2)] * bool(RECIPES[recipe].stage1) + [(2, 8)]
    assert ("pose_error" in result.held_out) == RECIPES[recipe].stage2.pose_loss
    images = {"front": np.zeros((32, 48, 3), "uint8"), "wrist": None}
    assert robolit.load(result.run).predict(images, np.zeros(4), "lift").shape == (4, 3)


def test_stage_1_and_blind_need_no_frames(toy, tmp_path, monkeypatch):
    monkeypatch.setenv("ROBOLIT_CACHE", str(tmp_path / "cache"))
    broken = shutil.copytree(toy, tmp_path / "data")
    monkeypatch.setattr("robolit.training.images.read_frames", None)
    with pytest.raises(TypeError, match="not callable"):
        robolit.train(broken, tmp_path / "lit", **QUICK)
    assert Run(tmp_path / "lit").saved_steps() == [2]
    with pytest.raises(RobolitError, match="Stage 1, which cannot act"):
        robolit.load(tmp_path / "lit")
    shutil.rmtree(broken / "videos")
    assert robolit.train(broken, tmp_path / "blind", recipe="blind", **QUICK).steps == 8


def test_the_backbone_learns_only_when_asked(toy, toy_run, tmp_path):
    def in_backbone(run):
        names = changed(weights(run, 2), weights(run))
        return {name.split(".")[1] for name in names if ".model." in name}

    assert in_backbone(toy_run) == set()
    assert in_backbone(robolit.train(toy, tmp_path / "r", train_backbone=True, **QUICK).run) == {"vision", "language"}


def test_a_run_killed_again_and_again_ends_as_one_never_stopped(toy, tmp_path):
    options = QUICK | {"steps": 9, "stage1_steps": 3, "save_every": 2, "keep": 1}
    steady, killed, deaths = (
        robolit.train(toy, tmp_path / "steady", **options).run,
        tmp_path / "killed",
        tmp_path / "log",
    )
    script = Path(__file__).with_name("killed_training.py")
    environment = os.environ | {"ROBOLIT_CACHE": str(tmp_path / "cache")}
    subprocess.run(
        [sys.executable, "-P", script, toy, killed, json.dumps(options), deaths], env=environment, check=True
    )
    assert {
        "write run.json.partial 1",
        "write model.safetensors 1",  # During a save.
        "os.rename 000003.partial",  # At the end of Stage 1, an unsaved step after a checkpoint.
        "write progress.json.partial 2",  # While caching.
        "os.rename 000006.partial",  # In Stage 2.
        "shutil.rmtree 000004.partial",  # While pruning.
    } <= set(deaths.read_text().splitlines())
    assert not changed(weights(steady), weights(killed))
    logs = [[record | {"seconds": 0} for record in read_lines(run / "metrics.jsonl")] for run in (steady, killed)]
    assert logs[0] == logs[1]
    assert sorted(path.name for path in (killed / "checkpoints").iterdir()) == ["000003", "000009"]


def interrupt_after(step, monkeypatch):
    save = Trainer.save

    def save_then_stop(self, stage, saved, optimizer):
        save(self, stage, saved, optimizer)
        if saved == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "save", save_then_stop)


def test_fresh_augmentation_and_a_learning_backbone_resume_exactly(toy, tmp_path, monkeypatch):
    options = QUICK | {"train_backbone": True, "save_every": 5, "interface": {"width": 64}}
    steady = robolit.train(toy, tmp_path / "steady", **options | {"save_every": 3}).run
    interrupt_after(5, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        robolit.train(toy, tmp_path / "stopped", **options)
    assert not changed(weights(steady), weights(robolit.train(toy, tmp_path / "stopped", **options).run))


def test_resuming_needs_its_own_whole_checkpoint(toy, toy_run, tmp_path, monkeypatch):
    interrupt_after(5, monkeypatch)
    options, run = QUICK | {"save_every": 5, "seed": 1}, Run(tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        robolit.train(toy, run.folder, **options)
    (run.checkpoint(5) / "optimizer.safetensors").unlink()
    with pytest.raises(RobolitError, match=r"optimizer\.safetensors is missing"):
        robolit.train(toy, run.folder, **options)
    shutil.copytree(Run(toy_run).checkpoint(8), run.checkpoint(8))
    with pytest.raises(RobolitError, match="saved by another run"):
        robolit.train(toy, run.folder, **options)


class Exploding(CompactHost):
    steps = 0

    def action_loss(self, *arguments):
        self.steps += self.training
        return super().action_loss(*arguments) * (torch.nan if self.steps > 5 else 1)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(toy, tmp_path):
    with pytest.raises(RobolitError, match=r"loss is nan at step 6\. The last good checkpoint is .*000004"):
        robolit.train(toy, tmp_path / "run", host=f"{__name__}:Exploding", save_every=2, keep=1, **QUICK)
    assert Run(tmp_path / "run").saved_steps() == [2, 4]
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path / "run").values())


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"recipe": "no-pose"}, "recipe is 'lit'"),
        ({"augment": False}, "augment"),
        ({"from_stage1": "elsewhere"}, "from_stage1 is None there"),
    ],
)
def test_a_folder_with_another_run_is_refused(toy, toy_run, option, message):
    before = contents(toy_run)
    with pytest.raises(RobolitError, match=message):
        robolit.train(toy, toy_run, **QUICK | option)
    assert contents(toy_run) == before


def test_the_data_may_move_but_not_change(toy, toy_run, tmp_path):
    moved, before = shutil.copytree(toy, tmp_path / "moved"), contents(toy_run)
    robolit.train(moved, toy_run, **QUICK)
    edit_table(moved, lambda table: table.assign(action=table["action"] * 2))
    with pytest.raises(RobolitError, match="dataset is"):
        robolit.train(moved, toy_run, **QUICK)
    assert contents(toy_run) == before


def test_other_files_and_a_live_run_are_left_alone(toy, toy_run, tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    with pytest.raises(RobolitError, match="holds other files"):
        robolit.train(toy, tmp_path, **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    shutil.copytree(toy_run, tmp_path / "live")
    with claim(tmp_path / "live", "run.json", {}), pytest.raises(RobolitError, match="Another process"):
        robolit.train(toy, tmp_path / "live", **QUICK)


def test_a_borrowed_stage_1_gives_what_training_it_again_gives(toy, toy_run, tmp_path):
    borrowed = robolit.train(toy, tmp_path / "borrowed", recipe="no-pose", from_stage1=toy_run, **QUICK).run
    own = robolit.train(toy, tmp_path / "own", recipe="no-pose", **QUICK).run
    assert not changed(weights(own), weights(borrowed))
    assert {record["stage"] for record in read_lines(borrowed / "metrics.jsonl")} == {2}
    assert Run(borrowed).saved_steps() == [2, 8]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"recipe": "staged"}, "not that of staged"),
        ({"recipe": "baseline"}, "has no Stage 1"),
        ({"horizon": 5}, "horizon is 4 there and 5 here"),
        ({"held_out": 0.5}, "holds out"),
        ({"steps": 2}, "leaves none"),
    ],
)
def test_a_stage_1_that_does_not_fit_is_refused(toy, toy_run, tmp_path, option, message):
    with pytest.raises(RobolitError, match=message):
        robolit.train(toy, tmp_path / "run", from_stage1=toy_run, **QUICK | option)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"recipe": "LIT"}, "Choose from: lit, baseline"),
        ({"steps": 0}, "--steps must be at least 1"),
        ({"lr": float("nan")}, "--lr must be a finite number"),
        ({"augment": abs}, "as augmentation"),
        ({"augment": {"hue": 1}}, "as augmentation"),
        ({"augmentation": {"hue": 1}}, "An augmentation is a name"),
        ({"augmentation": "mild", "augment": False}, "disagree"),
        ({"recipe": "os:getcwd"}, "A recipe is a name"),
        ({"stesp": 3}, "Did you mean steps"),
        ({"held_out": 1}, "--held-out"),
        ({"horizon": 14}, "--horizon below 14"),
        ({"cache_gb": 1e-5}, "above the limit.*--frame-stride"),
        ({"interface": {"latents": 1}}, "pose decoder reads 2"),
        ({"interface": {"groups": 9}}, "9 groups"),
        ({"host_options": {"image_size": "big"}}, "image_size must be a valid integer"),
        ({"host_options": {"image_size": 30}}, "multiple of the patch size"),
        ({"host_options": {"sampling_steps": 0}}, "sampling_steps"),
        ({"host_options": {"colour": 1}}, "Unknown host option"),
    ],
)
def test_bad_options_are_refused_before_a_folder_is_made(toy, tmp_path, option, message):
    with pytest.raises(RobolitError, match=message):
        robolit.train(toy, tmp_path / "run", **QUICK | option)
    assert not (tmp_path / "run").exists()


def test_trackers_are_off_unless_asked_for(toy, toy_run, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    assert {path.name for path in toy_run.iterdir()} - {".lock"} == {"run.json", "metrics.jsonl", "checkpoints"}
    result = robolit.train(toy, tmp_path / "board", tracker="tensorboard", **QUICK)
    (event,) = EventAccumulator(str(result.run / "robolit")).Reload().Scalars("stage2/held_out/pose_error")
    assert (event.step, event.value) == (8, pytest.approx(result.held_out["pose_error"]))
    (log,) = robolit.train(toy, tmp_path / "wandb", tracker="wandb", **QUICK).run.glob("wandb/offline-*/*.wandb")
    assert b"stage2/held_out/pose_error" in log.read_bytes()


def test_the_defaults_for_500_demonstrations_fit_the_cache_limit(toy):
    experiment = Experiment.of(toy, None, {"host": "compact", "horizon": 4})

    def settled(frames):
        samples = SimpleNamespace(dataset=replace(experiment.samples.dataset, fps=20, states=np.zeros((frames, 8))))
        return cached_for(experiment.config, experiment.given, samples, on_cpu=True)

    config, size = settled(62_250), CompactHost.sizes["full"]
    assert config.data.cache == "features" and config.data.augment and not config.stages.train_backbone
    features = len(size.options.vision_taps) * (size.options.image_size // 14) ** 2 * size.interface.width
    assert 62_250 / config.data.frame_stride * 2 * 3 * features * 2 < 15e9
    assert settled(15_000).data.frame_stride == 1
