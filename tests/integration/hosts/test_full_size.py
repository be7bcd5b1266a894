"""At their real sizes, on the meta device."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from accelerate import init_empty_weights

import robolit
from robolit import RobolitError
from robolit.cli import main
from robolit.hosts import host_class
from robolit.testing import tiny_config
from robolit.training.experiment import Experiment
from tests.toy_data import write_dataset

PAPER = ["pi05", "molmoact2", "fastwam", "imagewam"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Of LIBERO's shapes."""
    random, names = np.random.default_rng(0), ["x", "y", "z", *"abcde"]
    episodes = [(random.uniform(size=(40, 8)), random.uniform(size=(40, 7)), "lift it")] * 2
    root, cameras = tmp_path_factory.mktemp("full") / "data", dict.fromkeys(("image", "image2"), (32, 32))
    write_dataset(root, episodes, cameras, fps=20, state_names=names)
    shutil.rmtree(root / "videos")  # A dry run reads none.
    return root


def full(name):
    size = host_class(name).sizes["full"]
    with torch.device("meta"):
        return replace(tiny_config(name, "lit"), host_options=vars(size.options), interface=size.interface).build()[1]


def shapes(module):
    return {name: tuple(x.shape) for name, x in module.state_dict().items() if "lm_head" not in name}


def billions(module):
    return round(sum(parameter.numel() for parameter in module.parameters()) / 1e9, 2)


def test_pi05_has_the_tensors_of_lerobots_policy_and_of_paligemma():
    from lerobot.policies.pi05.modeling_pi05 import PI05Config, PI05Pytorch
    from transformers import PaliGemmaConfig, PaliGemmaModel

    host = full("pi05")
    with torch.device("meta"):
        assert shapes(host.model) == shapes(PI05Pytorch(PI05Config(device="cpu")))
        google = PaliGemmaConfig()  # Its defaults are the 3B model's, but for the width of one feed-forward.
        google.vision_config.intermediate_size = 4304
        assert shapes(host.backbone) == shapes(PaliGemmaModel(google))
    assert billions(host.backbone) == 2.92


def test_smolvla_has_the_tensors_of_the_real_checkpoint_and_of_lerobots_policy():
    from lerobot.policies.smolvla.modeling_smolvla import SmolVLAConfig, VLAFlowMatching
    from transformers import AutoConfig, SmolVLMModel

    host = full("smolvla")
    with torch.device("meta"):
        assert shapes(host.model) == shapes(VLAFlowMatching(SmolVLAConfig(device="cpu")))
        published = SmolVLMModel(AutoConfig.from_pretrained(host.options.backbone))
    assert shapes(host.backbone).items() <= shapes(published).items() and billions(host.model) == 0.4


def test_molmoact2_has_the_tensors_of_lerobots_class():
    from lerobot.policies.molmoact2.molmoact2_hf_model.modeling_molmoact2 import MolmoAct2ForConditionalGeneration

    host = full("molmoact2")
    with init_empty_weights():
        assert shapes(host.model) == shapes(MolmoAct2ForConditionalGeneration(host.model.config).model)
    assert shapes(host.model)["transformer.blocks.35.self_attn.att_proj.weight"] == (6144, 2560)


def test_fastwam_has_the_tensors_of_wan_and_of_lerobots_class():
    from lerobot.policies.fastwam.configuration_fastwam import FastWAMConfig
    from lerobot.policies.fastwam.wan.model import WanModel
    from lerobot.policies.fastwam.wan.modular import ActionDiT, MoT
    from lerobot.policies.fastwam.wan.video_dit import WanVideoDiT

    host, config = full("fastwam"), FastWAMConfig(action_dim=3, base_model_id=None, device="cpu")
    with torch.device("meta"):
        video = WanVideoDiT(**config.video_dit_config)
        wan = WanModel("ti2v", in_dim=48, dim=3072, ffn_dim=14336, out_dim=48, num_heads=24, num_layers=30)
        assert shapes(video) == shapes(wan) and billions(video) == 5.0
        assert shapes(host.model.mot) == shapes(MoT({"video": video, "action": ActionDiT(**config.action_dit_config)}))


def test_imagewam_has_diffusers_tensors_and_the_published_size_of_expert():
    from diffusers import Flux2Transformer2DModel

    host = full("imagewam")
    with torch.device("meta"):
        assert shapes(host.transformer) == shapes(Flux2Transformer2DModel.from_config(host.transformer.config))
    # Of 7 channels of action, where this robot has 3.
    assert sum(x.numel() for x in host.expert.parameters()) + 4 * 2048 == 642_012_416
    assert billions(host.transformer) == 3.88


@pytest.mark.parametrize("host", PAPER)
def test_a_paper_preset_is_planned_without_weights_and_fits_a_node(host, data, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    command = ["train", "--data", str(data), "--goal", "joints", "--host", host, "--preset", "paper", "--dry-run"]
    assert main([*command, "--devices", "8", "--json"]) == 0
    first, second = json.loads(capfd.readouterr().out)["stages"]
    assert first["learning"] < 1.2e9 < 3e9 < second["learning"] and max(first["memory_gb"], second["memory_gb"]) < 80
    assert second["steps"] == host_class(host).presets["paper"]["steps"] and not any(tmp_path.iterdir())


def test_the_small_gpu_preset_is_estimated_within_12_gb_also_with_lora(data):
    for more in ({}, {"lora_rank": 16}):
        stages = robolit.dry_run(data, goal="joints", host="smolvla", preset="small-gpu", horizon=30, **more)
        assert 3 < max(stage.memory_gb for stage in stages) < 12


def test_options_that_are_given_take_precedence_over_a_presets(data):
    def settled(**options):
        options = {"host": "pi05", "preset": "paper", "goal": "joints"} | options
        config = Experiment.of(data, None, options, footage=False).config
        return {name: value for section in vars(config).values() for name, value in vars(section).items()}

    assert (settled()["steps"], settled()["stage1_steps"], settled(recipe="baseline")["steps"]) == (
        50_000,
        20_000,
        30_000,
    )
    assert settled(steps=10)["stage1_steps"] == 4 and settled(stage1_steps=5)["steps"] == 30_005
    assert settled(batch_size=4)["stage1_batch_size"] == 4 and settled(augment=True)["augment"]
    assert settled(host="molmoact2", host_options={"setup": "an arm"})["host_options"]["control"]
    with pytest.raises(RobolitError, match="pi05 has no preset small-gpu"):
        settled(preset="small-gpu")


@pytest.mark.parametrize("host", PAPER)
def test_a_preset_trains_at_the_tiny_size_with_flags_over_it(host, toy, tmp_path):
    command = [
        "train",
        "--data",
        str(toy),
        "--out",
        str(tmp_path),
        "--host",
        host,
        "--preset",
        "paper",
        "--size",
        "tiny",
    ]
    assert main([*command, "--steps=4", "--batch-size", "2", "--horizon", "12", "--no-show-language"]) == 0
    policy = robolit.load(tmp_path)
    assert (
        not policy.config.show_language
        and policy.config.execute_steps == host_class(host).presets["paper"]["execute_steps"]
    )
    assert policy.checkpoint.training["augment"] == (host in ("molmoact2", "imagewam"))
