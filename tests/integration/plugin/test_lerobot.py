"""Both ways with LeRobot: our runs in its commands, and its policies in our runner."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins

import robolit
from robolit import RobolitError
from robolit.cli import main
from robolit.policy.lerobot_policy import LeRobotPolicy
from robolit.policy.protocol import Query
from tests.toy_data import edit_json

RANDOM = np.random.default_rng(0)


def lerobot(script, *arguments, **environment):
    command = [sys.executable, "-m", f"lerobot.scripts.lerobot_{script}", *arguments]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def as_batch(images, state, task):
    frames = {f"observation.images.{name}": torch.tensor(x).permute(2, 0, 1) / 255 for name, x in images.items()}
    return frames | {"observation.state": torch.tensor(state), "task": task}


def test_lerobots_loader_and_processors_give_our_actions(toy_run, tmp_path):
    register_third_party_plugins()
    folder = toy_run / "checkpoints" / "000008"
    config = PreTrainedConfig.from_pretrained(folder)
    policy = get_policy_class(config.type).from_pretrained(folder, limit_scale=float("inf"))
    images = {"front": RANDOM.integers(256, size=(64, 96, 3), dtype="uint8"), "wrist": np.ones((32, 32, 3), "uint8")}
    state = np.array([1, 2, 3, 0.5], "float32")
    expected = robolit.load(toy_run).predict(images, state, "lift the cube", seed=5)
    for before, after in (make_pre_post_processors(config, folder), make_pre_post_processors(config)):
        torch.manual_seed(5)
        actions = [after(policy.select_action(before(as_batch(images, state, "lift the cube")))) for _ in range(2)]
        np.testing.assert_allclose(torch.cat(actions), expected[:2], atol=1e-4)
    assert config.push_to_hub is False
    policy.save_pretrained(tmp_path)
    assert np.array_equal(robolit.load(tmp_path).predict(images, state, "lift the cube", seed=5), expected)


def test_lerobot_eval_runs_our_checkpoint(libero_run, libero_assets, tmp_path):
    (tmp_path / ".cache" / "libero").mkdir(parents=True)
    (tmp_path / ".cache" / "libero" / "assets").symlink_to(libero_assets)
    done = lerobot(
        "eval",
        f"--policy.path={libero_run}/checkpoints/000040",
        *("--env.type=libero", "--env.task=libero_spatial", "--env.task_ids=[0]", "--env.hard_reset=false"),
        *("--env.observation_height=64", "--env.observation_width=64", "--env.episode_length=3"),
        *("--eval.n_episodes=1", "--eval.use_async_envs=false", f"--output_dir={tmp_path}/out"),
        HOME=str(tmp_path),
        MUJOCO_GL="egl",
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert json.loads((tmp_path / "out" / "eval_info.json").read_text())["overall"]["n_episodes"] == 1


@pytest.mark.parametrize("how", ["--policy.type=lit", "--policy.path={}/checkpoints/000008"])
def test_lerobot_train_stops_and_names_our_command(toy, toy_run, tmp_path, how):
    data = ("--dataset.repo_id=local/toy", f"--dataset.root={toy}")
    done = lerobot("train", how.format(toy_run), *data, f"--output_dir={tmp_path}/out", HF_HUB_OFFLINE="1")
    assert done.returncode and "robolit train" in done.stderr and "Traceback" not in done.stderr


ACT = {"dim_model": 32, "dim_feedforward": 32, "n_encoder_layers": 1, "chunk_size": 8, "n_action_steps": 4}
DIFFUSION = {"down_dims": (16, 32), "horizon": 8, "n_action_steps": 2, "num_inference_steps": 2, "crop_shape": None}


def save_stock_policy(folder, kind, camera="wrist_image", state=8, action=7, **options):
    shapes = {
        f"observation.images.{camera}": (FeatureType.VISUAL, (3, 64, 64)),
        "observation.state": (FeatureType.STATE, (state,)),
    }
    config = make_policy_config(
        kind,
        input_features={key: PolicyFeature(*feature) for key, feature in shapes.items()},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (action,))},
        pretrained_backbone_weights=None,
        device="cpu",
        **options,
    )
    sizes = {f"observation.images.{camera}": (3, 1, 1), "observation.state": (state,), "action": (action,)}
    values = {"mean": 0.1, "std": 0.2, "min": -0.5, "max": 0.7}
    statistics = {key: {name: torch.full(size, value) for name, value in values.items()} for key, size in sizes.items()}
    policy, (before, after) = (
        get_policy_class(kind)(config).eval(),
        make_pre_post_processors(config, dataset_stats=statistics),
    )
    for part in (policy, before, after):
        part.save_pretrained(folder)
    return policy, before, after


@pytest.mark.parametrize(
    ("kind", "options"),
    [("act", ACT), ("act", ACT | {"n_action_steps": 1, "temporal_ensemble_coeff": 0.01}), ("diffusion", DIFFUSION)],
)
def test_a_stock_policy_acts_as_in_lerobots_own_loop_with_episodes_interleaved(tmp_path, kind, options):
    policy, before, after = save_stock_policy(tmp_path, kind, **options)
    ours = LeRobotPolicy(tmp_path, "cpu", None)

    def look(slot, step):
        images = {"wrist_image": RANDOM.integers(256, size=(64, 64, 3), dtype="uint8")}
        return Query(images, RANDOM.normal(size=8).astype("float32"), "pick", 10 * slot + step, slot, step)

    looks = [[look(slot, step) for slot in range(2)] for step in range(4)]
    answers = [ours.predict_batch(queries) for queries in (looks if ours.has_memory else looks[:1])]
    for slot in range(2):
        policy.reset()
        expected = []
        for query in (queries[slot] for queries in looks):
            torch.manual_seed(query.seed)
            with torch.no_grad():
                expected.append(after(policy.select_action(before(as_batch(query.images, query.state, "pick")))))
        actions = np.concatenate([answer[slot] for answer in answers])[:4]
        np.testing.assert_allclose(actions, torch.cat(expected), atol=1e-5)


OUTSIDE_STEP = """
import pathlib
from lerobot.processor import IdentityProcessorStep
pathlib.Path(__file__).with_name("ran").touch()
class Step(IdentityProcessorStep): ...
"""


def test_a_checkpoint_imports_outside_code_only_if_trusted_or_imported_already(tmp_path, monkeypatch, capfd):
    save_stock_policy(folder := tmp_path / "act", "act", **ACT)
    (folder / "outside_step.py").write_text(OUTSIDE_STEP)
    monkeypatch.syspath_prepend(folder)
    edit_json(folder / "config.json", lambda config: config.update(trust_remote_code=True))
    edit_json(folder / "policy_preprocessor.json", lambda x: x["steps"].append({"class": "outside_step.Step"}))
    command = ["eval", str(folder), "--out", str(tmp_path / "out"), "--benchmark", "tabletop"]
    assert main(command) == 2 and not (folder / "ran").exists()
    assert re.search(r"outside_step.*--trust-code", capfd.readouterr().err)
    assert main([*command, "--trust-code"]) == 2 and (folder / "ran").exists()
    assert "reads a state of 8 numbers" in capfd.readouterr().err  # It was loaded.
    assert isinstance(LeRobotPolicy(folder, "cpu", None)._pipeline[0].steps[-1], sys.modules["outside_step"].Step)

    tokenizer = {"registry_name": "tokenizer_processor", "config": {"tokenizer_name": "x", "trust_remote_code": True}}
    edit_json(folder / "policy_preprocessor.json", lambda x: x["steps"].append(tokenizer))
    with pytest.raises(RobolitError, match=r"tokenizer_processor.*--trust-code"):
        LeRobotPolicy(folder, "cpu", None)


def test_a_backbone_with_code_of_its_own_is_refused_without_a_question(tmp_path, monkeypatch):
    (backbone := tmp_path / "backbone").mkdir()
    (backbone / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (backbone / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    make_policy_config("smolvla", vlm_model_name=str(backbone), device="cpu").save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").touch()
    monkeypatch.setattr("builtins.input", lambda question: "y")
    with pytest.raises(RobolitError, match="--trust-code"):
        LeRobotPolicy(tmp_path, "cpu", None)
    assert not (tmp_path / "ran").exists()


def test_eval_scores_a_stock_checkpoint_and_refuses_a_broken_one(libero_assets, tmp_path):
    save_stock_policy(tmp_path / "act", "act", **ACT)
    options = {"suites": ["libero_spatial"], "task_ids": [0], "episodes": 1, "render": "draft", "videos": 0}
    result = robolit.evaluate(tmp_path / "act", tmp_path / "out", execute_steps=6, max_steps=12, **options)
    assert (result.episodes, result.protocol["execute_steps"], result.protocol["image_size"]) == (1, 6, 64)
    (tmp_path / "act" / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(RobolitError, match="LeRobot could not load"):
        robolit.evaluate(tmp_path / "act", tmp_path / "again", **options)
