"""The hosts `act` and `diffusion`, beside LeRobot's own policies, processors and datasets."""

import json
import shutil
from dataclasses import fields, replace

import numpy as np
import pytest
import torch
import torchvision
from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
from lerobot.datasets.lerobot_dataset import LeRobotDataset
from lerobot.policies.factory import get_policy_class, make_policy_config, make_pre_post_processors
from safetensors.torch import save_file

import robolit
from robolit import RobolitError, testing
from robolit.data.augmentation import MILD, NONE
from robolit.hosts import host_class
from robolit.hosts.visuomotor.diffusion import seed_of
from robolit.policy.run import Run, find_checkpoint
from robolit.storage import read_lines
from robolit.training.batches import Batches, plain_batch
from robolit.training.experiment import Experiment
from robolit.training.images import Images
from robolit.training.start import start_from
from tests.conftest import QUICK
from tests.toy_data import write_dataset

CLOSE = {"atol": 1e-5, "rtol": 1e-5}
CPU, LENGTH, SIZE, TASK = torch.device("cpu"), 10, (32, 48), "lift the cube"
ROWS = np.array([0, 1, 4, LENGTH - 2, LENGTH, 2 * LENGTH - 1])  # The starts and the ends of episodes among them.
ACT = {"chunk_size": 6, "n_action_steps": 3, "dropout": 0.1}
DIFFUSION = {"horizon": 8, "n_action_steps": 3, "num_inference_steps": 3}
QUANTILES = {"VISUAL": "IDENTITY", "STATE": "QUANTILES", "ACTION": "MIN_MAX"}
# Each is a type of policy, and where it differs from our tiny size.
POLICIES = {
    "act": ("act", ACT),
    "act-unusual": (
        "act",
        ACT
        | {"pre_norm": True, "use_vae": False, "n_decoder_layers": 2, "feedforward_activation": "gelu"}
        | {"normalization_mapping": {kind: NormalizationMode(mode) for kind, mode in QUANTILES.items()}},
    ),
    "diffusion": (
        "diffusion",
        DIFFUSION | {"use_group_norm": False, "use_separate_rgb_encoder_per_camera": True, "down_dims": (8, 16)},
    ),
    "diffusion-unusual": (
        "diffusion",
        DIFFUSION
        | {"n_obs_steps": 3, "noise_scheduler_type": "DDIM", "prediction_type": "sample"}
        | {"resize_shape": (40, 40), "crop_ratio": 0.8, "do_mask_loss_for_padding": True},
    ),
}


def write_data(root):
    draw = np.random.default_rng(0)
    walks = [3 + draw.normal(0, 0.2, (2, LENGTH, 4)).cumsum(axis=1).astype("float32") for _ in range(2)]
    episodes = [(states, actions[:, :3].copy(), TASK) for states, actions in walks]
    cameras = {"front": SIZE, "spare": SIZE, "wrist": SIZE}
    return write_dataset(root, episodes, cameras, kind="image")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data") / "dataset")


def save_lerobot_policy(folder, kind, changes):
    """As `lerobot-train` saves one: with statistics that are not our dataset's, and two of its cameras, reordered."""
    torch.manual_seed(0)
    image = PolicyFeature(FeatureType.VISUAL, (3, *SIZE))
    inputs = {"observation.state": PolicyFeature(FeatureType.STATE, (4,))}
    inputs |= {f"observation.images.{name}": image for name in ("wrist", "front")}
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (3,))}
    options = host_class(kind).sizes["tiny"].options.upstream() | changes | {"pretrained_backbone_weights": None}
    config = make_policy_config(kind, input_features=inputs, output_features=outputs, device="cpu", **options)
    policy, statistics = get_policy_class(kind)(config), {}
    with torch.no_grad():
        for name, tensor in policy.state_dict().items():
            if tensor.is_floating_point() and "pos_" not in name:
                tensor.add_(torch.randn_like(tensor), alpha=0.05)
    for key, feature in (inputs | outputs).items():
        middle, spread = 0.3 + 0.3 * torch.rand(2, *((3, 1, 1) if feature is image else feature.shape))
        middle += 2.5 * (feature is not image)
        bounds = {"min": -3, "max": 3, "q01": -2, "q99": 2, "mean": 0}
        statistics[key] = {name: middle + count * spread for name, count in bounds.items()} | {"std": spread}
    processors = make_pre_post_processors(config, dataset_stats=statistics)
    for part in (policy, *processors):
        part.save_pretrained(folder)
    return policy, *processors


@pytest.fixture(scope="module", params=POLICIES)
def upstream(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("upstream")
    return folder, *save_lerobot_policy(folder, *POLICIES[request.param])


def lerobot_batch(data, config, rows):
    steps = dict.fromkeys(config.input_features, config.observation_delta_indices) | {
        "action": config.action_delta_indices
    }
    times = {key: [step / 10 for step in each] for key, each in steps.items() if each}
    dataset = LeRobotDataset("me/data", data, delta_timestamps=times)
    return torch.utils.data.default_collate([dataset[int(row)] for row in rows])


def started(data, folder):
    """A baseline as training builds it, before its first step."""
    options = {"start_from": str(folder), "recipe": "baseline", "size": "tiny"}
    experiment = Experiment.of(data, None, options)
    policy, host = experiment.config.policy.build(start=lambda host: start_from(str(folder), host))
    host.fit(experiment.samples.states, experiment.samples.actions)
    policy.enter(2, experiment.config.stages.train_backbone)
    return policy, experiment.samples


def test_a_baseline_started_from_a_checkpoint_has_its_actions_and_its_loss(data, upstream):
    folder, theirs, before, after = upstream
    (policy, samples), given = started(data, folder), before(lerobot_batch(data, theirs.config, ROWS))
    batch = plain_batch(policy, samples, ROWS, samples.frames(ROWS, policy.history))
    noise = torch.randn(len(ROWS), *policy.host.noise_shape)
    chunks = samples.action_range.restore(policy.eval().sample(batch.observation, noise).numpy())
    assert policy.host.spec.execute_steps == 3 and policy.host.spec.cameras == ("front", "wrist")
    for row, own in enumerate(noise):
        torch.manual_seed(seed_of(own))
        one = {key: given[key][row, None] for key in theirs.config.input_features}
        expected = after(theirs.eval().predict_action_chunk(one, **{"noise": own[None]} if policy.history else {}))[0]
        np.testing.assert_allclose(chunks[row, : len(expected)], expected, **CLOSE)

    images = Images(samples.dataset, policy.host, NONE, features=False, stride=1)
    images.fill()
    batches = Batches(samples, images, len(ROWS), 0, CPU, history=policy.history)
    batches.rows = lambda step: ROWS
    for training in (False, True):
        batch = batches.training(0)
        torch.manual_seed(1)
        expected, _ = theirs.train(training)(given)
        torch.manual_seed(1)
        torch.testing.assert_close(policy.train(training)(batch).loss, expected, **CLOSE)


@pytest.mark.parametrize("name", ["act", "diffusion"])
def test_the_full_size_is_lerobots_defaults(name):
    size, theirs = host_class(name).sizes["full"], make_policy_config(name, device="cpu")
    usual = {field.name: getattr(theirs, field.name) for field in fields(theirs)}
    assert size.options.upstream().items() <= usual.items()
    assert size.defaults["horizon"] == host_class(name).horizon_of(usual)
    assert np.ceil(size.executed_share * size.defaults["horizon"]) == theirs.n_action_steps
    assert (size.defaults.get("lr", 1e-4), size.defaults["weight_decay"]) == (
        theirs.optimizer_lr,
        theirs.optimizer_weight_decay,
    )


@pytest.mark.parametrize(("name", "millions"), [("act", 51.6), ("diffusion", 278)])
def test_a_dry_run_builds_the_full_size(name, millions, data):
    options = {"host": name, "recipe": "baseline", "cameras": ["front", "wrist"], "horizon": 7}
    (stage,) = robolit.dry_run(data, host_options={"image_size": [480, 640]}, gradient_checkpointing=True, **options)
    assert stage.learning == pytest.approx(1e6 * millions, rel=0.02) and stage.activations_gb > 0.3


def test_pretrained_weights_reach_each_cameras_own_resnet(tmp_path):
    stored = {key: x + 1 for key, x in torchvision.models.resnet18().state_dict().items()}
    save_file(stored, tmp_path / "model.safetensors")
    changes = {"backbone": str(tmp_path), "vision_backbone": "resnet18", "use_group_norm": False}
    config = testing.tiny_config("diffusion", "lit")
    changes |= {"use_separate_rgb_encoder_per_camera": True, "image_size": [64, 64]}
    first, second = replace(config, host_options=config.host_options | changes).build()[1].resnets()
    for resnet in (first, second):
        assert torch.equal(resnet[7][1].conv2.weight, stored["layer4.1.conv2.weight"])
        assert torch.equal(resnet[1].running_mean, stored["bn1.running_mean"])
    assert first[0].weight.data_ptr() != second[0].weight.data_ptr()


@pytest.mark.parametrize("name", ["act", "diffusion"])
def test_it_learns_in_both_stages_however_the_batch_is_split(name, data, tmp_path):
    options = QUICK | {"host": name, "cameras": ["front"], "steps": 4, "stage1_steps": 2, "batch_size": 5}
    runs = [
        robolit.train(data, tmp_path / str(index), **options, **more).run
        for index, more in enumerate(
            ({}, {"micro_batch_size": 1, "gradient_checkpointing": True}, {"precision": "bf16"})
        )
    ]
    for whole, split, rounded in zip(*(read_lines(Run(run).metrics) for run in runs), strict=True):
        assert split["train"] == pytest.approx(whole["train"], rel=1e-4)
        assert whole["train"] != rounded["train"] == pytest.approx(whole["train"], rel=0.1)

    for stage in (1, 2):
        policy, host = testing.tiny_policy(name, "lit")
        batch, noise = testing.random_batch(host), testing.fixed_noise(host)
        policy.enter(stage, train_backbone=True)
        optimizer, losses = torch.optim.Adam(policy.train().parameters(), 1e-2), []
        for _ in range(20):
            optimizer.zero_grad()
            (output := policy(batch, noise, torch.full((3,), 0.5))).loss.backward()
            optimizer.step()
            losses.append(output.parts["action"].item())
        assert losses[-1] < 0.85 * losses[0]


def test_lit_starts_from_a_checkpoint_and_resumes_without_it(data, tmp_path):
    theirs, *_ = save_lerobot_policy(tmp_path / "mine", *POLICIES["diffusion"])
    options = {"size": "tiny", "steps": 3, "stage1_steps": 1, "batch_size": 2, "save_every": 2, "lr": 1e-5}
    options |= {"start_from": str(tmp_path / "mine"), "train_backbone": False}
    last = find_checkpoint(robolit.train(data, tmp_path / "run", **options).run)
    weights, kept = last.tensors("model.safetensors"), theirs.diffusion.state_dict()
    gaps = [(weights[f"host.model.{key}"] - x).abs().max() for key, x in kept.items() if x.is_floating_point()]
    assert last.config.host == "diffusion" and 0 < max(gaps) < 1e-4
    shutil.rmtree(last.folder)
    shutil.rmtree(tmp_path / "mine")
    again = find_checkpoint(robolit.train(data, tmp_path / "run", **options).run).tensors("model.safetensors")
    torch.testing.assert_close(again, weights, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("file", "change", "options", "message"),
    [
        ("config.json", lambda x: x, {"host": "diffusion"}, "of the type act"),
        ("config.json", lambda x: x, {"horizon": 4}, "does not fit this host"),
        ("config.json", lambda x: x, {"cameras": ["front", "spare"]}, "takes the cameras wrist, front"),
        ("config.json", lambda x: x.pop("input_features"), {}, "not as LeRobot saves"),
        ("config.json", lambda x: x["input_features"].pop("observation.state"), {}, "observation.state alone"),
        (
            "config.json",
            lambda x: x["input_features"]["observation.images.wrist"].update(shape=[3, 8, 8]),
            {},
            "differ",
        ),
        ("policy_preprocessor.json", lambda x: x["steps"].append({"class": "my.Step"}), {}, "processor step my.Step"),
    ],
)
def test_a_checkpoint_that_it_could_not_act_as_is_refused(file, change, options, message, data, tmp_path):
    save_lerobot_policy(tmp_path / "mine", *POLICIES["act"])
    change(document := json.loads((path := tmp_path / "mine" / file).read_text()))
    path.write_text(json.dumps(document))
    with pytest.raises(RobolitError, match=message):
        robolit.train(data, tmp_path / "run", start_from=str(tmp_path / "mine"), size="tiny", **options)
    assert not (tmp_path / "run").exists()


def test_a_history_is_augmented_as_its_present_and_needs_every_frame(data, tmp_path):
    experiment = Experiment.of(data, None, QUICK | {"host": "diffusion"})
    samples, (_, host) = experiment.samples, experiment.config.policy.build()
    (images := Images(samples.dataset, host, MILD.fit(samples), features=False, stride=1)).fill()
    batches = Batches(samples, images, 3, 0, CPU, history=1)
    batches.rows = lambda step: np.array([LENGTH, LENGTH, LENGTH + 1])
    past, now = batches.training(0).observation.clip("front").unbind(1)
    assert torch.equal(past[:2], now[:2]) and not torch.equal(now[0], now[1]) and not torch.equal(past[2], now[2])
    with pytest.raises(RobolitError, match="Drop --frame-stride"):
        robolit.train(data, tmp_path / "run", host="diffusion", frame_stride=2, **QUICK)
