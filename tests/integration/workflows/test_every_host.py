"""Each foundation host, tiny, from LIBERO episodes to a rollout; and the ways to start one."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from lerobot.utils.import_utils import register_third_party_plugins
from safetensors.torch import load_file, save_file

import robolit
from robolit import RobolitError
from robolit.benchmarks.libero.stock import Libero
from robolit.data.lerobot.dataset import open_dataset
from robolit.data.lerobot.frames import read_frames
from robolit.evaluation import sim_worker
from robolit.evaluation.contract import Selection
from robolit.hosts.foundation import molmoact2_files, smolvla, tiny
from robolit.method import Observation
from robolit.policy.run import Run, find_checkpoint
from robolit.registry import HOSTS
from robolit.storage import read_lines
from robolit.testing import tiny_config, tiny_policy
from tests.conftest import QUICK
from tests.integration.hosts.upstream import POLICIES

# The other two read no language, so they cannot tell LIBERO's tasks apart. hosts/test_visuomotor.py fits them.
WITH_LANGUAGE = [host for host in HOSTS.ours if host not in ("act", "diffusion")]
FOUNDATION = [host for host in WITH_LANGUAGE if host not in ("cnn", "compact")]


@pytest.fixture(scope="module", params=WITH_LANGUAGE)
def run(request, libero_dataset, tmp_path_factory):
    options = {"size": "tiny", "horizon": 8, "steps": 300, "stage1_steps": 100, "held_out": 0, "augment": False}
    options |= {"batch_size": 8, "stage1_lr": 6e-3, "lr": 3e-3, "final_lr": 0.3}
    options |= {"batch_size": 16} if request.param == "imagewam" else {}  # With 8, these steps are too few for it.
    return robolit.train(libero_dataset, tmp_path_factory.mktemp("run"), host=request.param, **options).run


def test_it_fits_libero_episodes_in_both_stages(run, libero_dataset):
    dataset, policy = open_dataset(libero_dataset), robolit.load(run)
    losses = {record["step"]: record["train"] for record in read_lines(Run(run).metrics)}
    assert losses[100]["action_loss"] < 0.9 * losses[50]["action_loss"]
    assert losses[300]["pose_loss"] < 0.7 * losses[150]["pose_loss"]
    errors, chunks = [], []
    for episode in dataset.episodes:
        steps = range(0, len(episode.rows) - 8, 15)
        frames = zip(*(read_frames(dataset, episode, camera, steps) for camera in policy.cameras), strict=True)
        for step, images in zip(steps, frames, strict=True):
            row, images = (
                episode.rows[step],
                dict(zip(policy.cameras, (x.permute(1, 2, 0) for x in images), strict=True)),
            )
            chunks.append(dataset.actions[row : row + 8])
            errors.append(policy.predict(images, dataset.states[row], dataset.instructions[row], seed=0) - chunks[-1])
    # A policy that drew any demonstrated chunk at random would have twice the variance.
    assert np.square(errors).mean() < np.var(chunks, axis=(0, 1)).mean()


def test_it_is_loaded_and_rolled_out(run, worker, libero_assets):
    policy, benchmark = robolit.load(run), Libero(libero_assets, 64, "draft")
    (episode,) = benchmark.episodes(Selection(["libero_spatial"], [0], episodes=1), seed=0)
    look = start = worker.call(sim_worker.begin, benchmark, episode, 0, policy.cameras)
    for _ in range(3):
        _, look = worker.call(sim_worker.act, policy.predict(*look, episode.instruction, seed=0), policy.cameras)
    assert np.linalg.norm(look[1][:3] - start[1][:3]) > 0.02


def test_lerobot_gets_the_same_actions_through_the_plugin(run):
    register_third_party_plugins()
    folder, ours = find_checkpoint(run).folder, robolit.load(run)
    theirs = get_policy_class("lit").from_pretrained(folder, limit_scale=np.inf)
    before, after = make_pre_post_processors(theirs.config, folder)
    images = {
        camera: np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype="uint8") for camera in ours.cameras
    }
    state = ours.config.state_range.restore(np.full(8, 0.3, "float32"))  # Not on the edge of one of pi0.5's bins.
    batch = {f"observation.images.{name}": torch.tensor(x).permute(2, 0, 1) / 255 for name, x in images.items()}
    batch = before(batch | {"observation.state": torch.tensor(state), "task": "lift it"})
    torch.manual_seed(3)
    chunk = after(theirs.predict_action_chunk(batch))[0]
    np.testing.assert_allclose(chunk, ours.predict(images, state, "lift it", seed=3), atol=1e-4)


def weights(run, step=None):
    return load_file(find_checkpoint(run, step).folder / "model.safetensors")


@pytest.mark.parametrize("host", ["compact", *FOUNDATION])
def test_lora_alone_changes_the_backbone_and_only_in_stage_2(host, toy, tmp_path):
    run = robolit.train(toy, tmp_path, host=host, lora_rank=2, **QUICK).run
    first, last, model = weights(run, 2), weights(run), robolit.load(run).model
    roles = model.host.parameter_roles()
    backbone = [name for name, parameter in model.named_parameters() if parameter in set(roles.backbone)]
    changed = [name for name in backbone if not torch.equal(first[name], last[name])]
    assert changed and all("lora_" in name for name in changed)
    assert not any(first[name].any() for name in backbone if "lora_B" in name)
    assert host != "compact" or {name.split(".")[1] for name in changed} == {"vision", "language"}
    model.enter(2, train_backbone=True)  # As under FSDP, which loads the policy anew for Stage 2.
    assert all("lora_" in name for name in backbone if model.get_parameter(name).requires_grad)


@pytest.mark.parametrize("name", POLICIES)
def test_a_post_trained_lerobot_policy_keeps_its_expert_for_stage_1_to_tune(name, toy, tmp_path):
    _, donor = tiny_policy(name, "baseline")
    POLICIES[name](donor).save_pretrained(tmp_path / "donor")
    options = QUICK | {"host": name, "lr": 1e-5, "start_from": str(tmp_path / "donor")}
    tuned = weights(robolit.train(toy, tmp_path / "run", **options).run, step=2)
    # The donor's state has another size than the toy robot's.
    kept = {key: x for key, x in donor.model.state_dict().items() if not key.startswith("proprio_encoder")}
    gaps = [(tuned[f"host.model.{key}"] - tensor).abs().max() for key, tensor in kept.items()]
    assert 0 < max(gaps) < 1e-4


def test_any_host_starts_from_a_run_of_its_own_kind(toy, toy_run, tmp_path):
    donor = robolit.train(toy, tmp_path / "donor", host="imagewam", **QUICK).run
    run = robolit.train(toy, tmp_path / "run", host="imagewam", lr=1e-6, seed=1, start_from=str(donor), **QUICK).run
    key = "host.expert.output.weight"
    assert 0 < (weights(run)[key] - weights(donor)[key]).abs().max() < 1e-4
    with pytest.raises(RobolitError, match="of another host"):
        robolit.train(toy, tmp_path / "other", host="imagewam", start_from=str(toy_run), **QUICK)


def test_a_backbone_folder_is_loaded_whole_or_refused_and_is_not_needed_later(toy, tmp_path):
    folder = shutil.copytree(tiny.locate("tiny", smolvla._write_tiny), tmp_path / "backbone")
    stored = {key: x + 0.01 for key, x in load_file(folder / "model.safetensors").items()}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    run = robolit.train(toy, tmp_path / "run", host="smolvla", backbone=str(folder), **QUICK).run
    key = "model.text_model.layers.0.mlp.up_proj.weight"
    assert torch.equal(weights(run)[f"host.model.vlm_with_expert.vlm.{key}"], stored.pop(key))

    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(RobolitError, match=r"layers\.0\.mlp\.up_proj"):
        robolit.train(toy, tmp_path / "other", host="smolvla", backbone=str(folder), **QUICK)
    shutil.rmtree(folder)
    with pytest.raises(RobolitError, match="backbone"):
        robolit.train(toy, tmp_path / "other", host="smolvla", backbone=str(folder), **QUICK)
    assert robolit.load(run).config.host == "smolvla" and not (tmp_path / "other").exists()


def test_molmoact2_takes_the_backbones_weights_the_robots_words_and_a_fresh_expert(tmp_path):
    robot = load_file(f"{tiny.locate('tiny', molmoact2_files.write_tiny)}/model.safetensors")
    words = "model.transformer.wte.embedding"
    backbone = {key: x + 1 for key, x in robot.items() if "action_expert" not in key}
    save_file(backbone | {words: backbone[words][:200]}, tmp_path / "model.safetensors")
    trained = tiny_config("molmoact2", "lit")
    built = replace(trained, host_options=trained.host_options | {"backbone": str(tmp_path)}).build()[1]
    found = {f"model.{key}": x for key, x in built.model.state_dict().items()}
    assert torch.equal(found[words], torch.cat([backbone[words][:200], robot[words][200:]]))
    assert torch.equal(*(x["model.transformer.ln_f.weight"] for x in (found, backbone)))
    assert not torch.equal(*(x["model.action_expert.action_embed.weight"] for x in (found, robot)))


@pytest.mark.parametrize("name", FOUNDATION)
def test_a_long_instruction_is_refused_not_cut(name):
    _, host = tiny_policy(name, "blind")
    observation = Observation(torch.zeros(1, 5), ["go on " * 200])
    with pytest.raises(RobolitError, match="reads at most"):
        host.encode(observation, with_images=False)
