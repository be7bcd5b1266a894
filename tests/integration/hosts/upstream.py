"""LeRobot's own policies and processors, with the weights of one of our hosts."""

import copy
from unittest.mock import patch

import torch
from lerobot.configs.types import FeatureType, PolicyFeature

from robolit.hosts.foundation import fastwam, molmoact2_files, pi05, smolvla, tiny


def features(host):
    spec, image = host.spec, PolicyFeature(FeatureType.VISUAL, (3, *host.image_size))
    inputs = {f"observation.images.{name}": image for name in spec.cameras}
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (spec.state_size,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (spec.action_size,))}
    return {"input_features": inputs, "output_features": outputs, "device": "cpu", "n_action_steps": spec.horizon}


def share_weights(model, host):
    """Upstream also has language-model heads, which it never uses."""
    missing, unexpected = model.load_state_dict(host.model.state_dict(), strict=False)
    assert not unexpected and all("lm_head" in key for key in missing), (missing, unexpected)


def pi05_policy(host):
    from lerobot.policies.pi05 import modeling_pi05 as upstream

    _, backbone, expert = pi05.upstream_outline(small=True)
    sizes = upstream.GemmaConfig(32, 2, 64, num_heads=8, num_kv_heads=1, head_dim=8)
    paligemma, gemma = upstream.PaliGemmaForConditionalGenerationWithPiGemma, upstream.PiGemmaForCausalLM
    config = upstream.PI05Config(
        chunk_size=host.spec.horizon,
        image_resolution=host.image_size,
        num_inference_steps=host.options.sampling_steps,
        text_tokenizer_name=tiny.locate("tiny", pi05._write_tiny),
        **features(host),
    )
    with patch.multiple(  # Its constructor fixes the sizes.
        upstream,
        get_gemma_config=lambda _: sizes,
        PaliGemmaForConditionalGenerationWithPiGemma=lambda config: paligemma(backbone),
        PiGemmaForCausalLM=lambda config: gemma(expert),
    ):
        policy = upstream.PI05Policy(config)
    share_weights(policy.model, host)
    return policy


def smolvla_policy(host):
    from lerobot.policies.smolvla.modeling_smolvla import SmolVLAConfig, SmolVLAPolicy

    config = SmolVLAConfig(
        vlm_model_name=tiny.locate("tiny", smolvla._write_tiny),
        chunk_size=host.spec.horizon,
        resize_imgs_with_padding=host.image_size,
        num_steps=host.options.sampling_steps,
        **features(host),
    )
    policy = SmolVLAPolicy(config)
    share_weights(policy.model, host)
    return policy


def molmoact2_policy(host):
    from lerobot.policies.molmoact2.modeling_molmoact2 import MolmoAct2Config, MolmoAct2Policy

    config = MolmoAct2Config(
        checkpoint_path=tiny.locate("tiny", molmoact2_files.write_tiny),
        chunk_size=host.spec.horizon,
        train_mode_vlm="fft",
        dtype=torch.float32,
        llm_residual_dropout=0.0,
        num_flow_timesteps=host.noise_draws,
        num_inference_steps=host.options.sampling_steps,
        normalize_gripper=True,
        max_sequence_length=1000,
        **features(host),
    )
    policy = MolmoAct2Policy(config)
    share_weights(policy.model.model, host)
    return policy


def fastwam_policy(host):
    from lerobot.policies.fastwam import modeling_fastwam as upstream
    from lerobot.policies.fastwam.wan.components import WanTextEncoder

    spec, (video, action) = host.spec, fastwam.transformer_configs(True, host.spec.action_size)
    config = upstream.FastWAMConfig(
        action_dim=spec.action_size,
        proprio_dim=spec.state_size,
        action_horizon=spec.horizon,
        num_video_frames=spec.horizon + 1,
        action_video_freq_ratio=spec.horizon // len(host.future_steps),
        image_size=(host.image_size[0], len(spec.cameras) * host.image_size[1]),
        base_model_id=None,
        tokenizer_model_id=tiny.locate("tiny", fastwam._write_tiny) + "/tokenizer",
        tokenizer_max_len=host.options.prompt_tokens,
        dtype=torch.float32,
        video_dit_config=video,
        action_dit_config=action,
        num_inference_steps=host.options.sampling_steps,
        **features(host),
    )
    text_encoder = WanTextEncoder(torch.float32, "cpu", pretrained=host.text_encoder.float())
    with patch.multiple(  # It takes these two from the Hub alone.
        upstream,
        load_pretrained_wan_vae=lambda **_: copy.deepcopy(host.vae),
        load_pretrained_wan_text_encoder=lambda **_: text_encoder,
    ):
        policy = upstream.FastWAMPolicy(config)
    share_weights(policy.model, host)
    return policy


POLICIES = {
    "pi05": pi05_policy,
    "smolvla": smolvla_policy,
    "molmoact2": molmoact2_policy,
    "fastwam": fastwam_policy,
}
