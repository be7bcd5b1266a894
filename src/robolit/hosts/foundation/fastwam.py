"""LeRobot's FAST-WAM: the Wan2.2 video model, and an expert that reads the keys and values of its first frame."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate import init_empty_weights
from diffusers import AutoencoderKLWan
from lerobot.policies.fastwam.configuration_fastwam import default_action_dit_config, default_video_dit_config
from lerobot.policies.fastwam.wan.adapters import WanVideoVAE38
from lerobot.policies.fastwam.wan.components import WAN_DIT_PATTERN
from lerobot.policies.fastwam.wan.modular import ActionDiT, FastWAM, MoT
from lerobot.policies.fastwam.wan.video_dit import WanVideoDiT
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from transformers import UMT5Config, UMT5EncoderModel

from robolit.config import Count, Positive
from robolit.errors import RobolitError
from robolit.hosts.base import Size, Stack
from robolit.hosts.foundation import tiny
from robolit.hosts.foundation.base import AT_FULL_SIZE, CachedTokens, parameters_of
from robolit.hosts.foundation.world import TIMESTEPS, WORLD_PAPER, WorldHost
from robolit.hosts.weights import TINY, assign, policy_tensors, read_tensors, weightless
from robolit.method import Features, InterfaceConfig, Layer, Observation, ParameterRoles, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

LATENT_CHANNELS, PIXELS_PER_TOKEN = 48, 32
VAE = {"base_dim": 160, "decoder_base_dim": 256, "z_dim": LATENT_CHANNELS, "is_residual": True, "patch_size": 2}
VAE |= {"in_channels": 12, "out_channels": 12, "scale_factor_spatial": 16}
VAE_STATISTICS = {"latents_mean": [0.0] * LATENT_CHANNELS, "latents_std": [1.0] * LATENT_CHANNELS}
TEXT_ENCODER = {"vocab_size": 256_384, "d_model": 4096, "d_ff": 10_240, "num_layers": 24, "num_heads": 64}
ROBOT_SIZED = ("mot.mixtures.action.action_encoder.", "mot.mixtures.action.head.", "proprio_encoder.")


@dataclass(frozen=True)
class Config:
    """The host's own options, for `--host-options`."""

    backbone: str = "Wan-AI/Wan2.2-TI2V-5B"
    encoders: str = "Wan-AI/Wan2.2-TI2V-5B-Diffusers"  # the VAE, the text encoder and the tokenizer
    image_size: Count = 224  # of each camera
    future_frames: Count = 8
    prompt_tokens: Count = 128
    shift: Positive = 5.0
    sampling_steps: Count = 10


def transformer_configs(small: bool, action_size: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Of the video model and of the expert."""
    sizes = {"ffn_dim": 64, "text_dim": 16, "freq_dim": 16, "num_heads": 2, "attn_head_dim": 12, "num_layers": 2}
    video = default_video_dit_config(action_size) | (sizes | {"hidden_dim": 24} if small else {})
    return video, default_action_dit_config(action_size) | (sizes | {"hidden_dim": 32} if small else {})


def _write_tiny(folder: Path) -> None:
    video = WanVideoDiT(**transformer_configs(small=True, action_size=1)[0])
    nn.init.normal_(video.head.head.weight, std=0.02)  # Zero, as it starts, would pass no gradient on.
    save_file(video.state_dict(), folder / "diffusion_pytorch_model-00001-of-00001.safetensors")
    small = {"base_dim": 12, "decoder_base_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1}
    vae = AutoencoderKLWan(**VAE | VAE_STATISTICS | small)
    # A real one's statistics standardise its latents. Without that, a constant would drown the image.
    shades = (torch.rand(32, 3, 1, 1, 1) / 2 - 0.25).expand(-1, -1, 1, 32, 32)
    latents = vae.encode(shades).latent_dist.mean.transpose(0, 1).flatten(1)
    vae.register_to_config(latents_mean=latents.mean(dim=1).tolist(), latents_std=latents.std(dim=1).tolist())
    vae.save_pretrained(folder / "vae")
    text = UMT5Config(vocab_size=len(tiny.BYTES) + 1, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    UMT5EncoderModel(text).save_pretrained(folder / "text_encoder")
    tiny.byte_tokenizer().save_pretrained(folder / "tokenizer")


class FastWamHost(WorldHost):
    """LeRobot's FAST-WAM, whose expert reads the first frame's tokens in a video model."""

    attended_apart = (Source.SEMANTIC,)
    needs_float64 = True  # for Wan's rotary embedding
    sizes = {
        "full": Size(Config(), InterfaceConfig(groups=5), horizon_seconds=1.6, **AT_FULL_SIZE),
        "tiny": tiny.tiny_size(Config(encoders=TINY, image_size=32, future_frames=4, prompt_tokens=192)),
    }
    presets = {
        "paper": WORLD_PAPER
        | {"batch_size": 128, "micro_batch_size": 16, "horizon": 32, "execute_steps": 10, "augment": False}
        | {"host_options": {"shift": 1.0}}
    }
    normalization = "deviations"

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        chosen, frames = self.options, self.options.future_frames
        if frames % 4:
            raise RobolitError("future_frames must be a multiple of 4.")
        self.future_steps = tuple(-(-spec.horizon * frame // frames) for frame in range(1, frames + 1))
        encoders = str(assets or tiny.locate(chosen.encoders, _write_tiny))
        vae = self.part(AutoencoderKLWan, encoders, "vae", VAE | VAE_STATISTICS)
        vae.decoder = vae.post_quant_conv = None
        self.vae = WanVideoVAE38(dtype=None, device=vae.device, pretrained=vae)
        self.text_encoder = self.part(UMT5EncoderModel, encoders, "text_encoder", TEXT_ENCODER, dtype=torch.bfloat16)
        del self.text_encoder.shared  # A second name for its embeddings, which checkpoints would store twice.
        self.load_tokenizer(encoders)

        video_config, action_config = transformer_configs(chosen.backbone == TINY, spec.action_size)
        with init_empty_weights():
            video = WanVideoDiT(**video_config)
        if self.pretrained:
            source = tiny.locate(chosen.backbone, _write_tiny)
            assign(video, read_tensors(source, WAN_DIT_PATTERN), source)
        action, device = ActionDiT(**action_config), "meta" if weightless() else "cpu"
        with torch.device("cpu"):
            # It moves all that it is given to its device, which weights that are yet to be loaded cannot follow.
            stand_in, text_width = nn.Identity(), video_config["text_dim"]
            self.model = FastWAM(video, action, stand_in, stand_in, None, None, text_width, spec.state_size, device)
        self.model.mot = MoT({"video": video, "action": action}, mot_checkpoint_mixed_attn=False)
        stand_in.temporal_downsample_factor = self.vae.temporal_downsample_factor

        self.coupling_layers = video_config["num_layers"]
        self.semantic_width, self.visual_width = text_width, video_config["hidden_dim"]
        self.grid = (chosen.image_size // PIXELS_PER_TOKEN, len(spec.cameras) * chosen.image_size // PIXELS_PER_TOKEN)
        self.add_inlets(self.visual_width)

    def adopt(self, checkpoint: str) -> None:
        assign(self.model, policy_tensors(checkpoint), checkpoint, optional=ROBOT_SIZED)

    def encode_prompt(self, prompt: str) -> Tensor:
        """As upstream: padded with zeros, which are not masked."""
        words = self.text_encoder(input_ids=self.tokenize(prompt, prompt)).last_hidden_state[0]
        return functional.pad(words, (0, 0, 0, self.options.prompt_tokens - len(words)))

    def encode(self, observation: Observation, with_images: bool) -> Features:
        state = self.model.proprio_encoder(self.state_units(observation.state))[:, None]
        semantic = Tokens.of(torch.cat([torch.stack(self.prompts(observation)), state], dim=1))
        if not with_images:
            nothing = Tokens.of(state.new_zeros(len(state), 0, self.visual_width))
            return Features([Layer(semantic, nothing)] * self.coupling_layers)

        video = self.model.video_expert
        with torch.no_grad():
            noisy = clean = self.vae.encode(self.video(observation))
        level = clean.new_zeros(len(clean))
        if observation.future_images:
            noise, level = self.noise_for_future(clean)
            noisy = torch.cat([clean[:, :, :1], torch.lerp(clean, noise, level.view(-1, 1, 1, 1, 1))[:, :, 1:]], dim=2)
        given = video.pre_dit(noisy, TIMESTEPS * level, semantic.values, fuse_vae_embedding_in_latents=True)
        hidden, present, layers = given["tokens"], given["meta"]["tokens_per_frame"], []
        shared = {"freqs": given["freqs"], "t_mod": given["t_mod"], "context_payload": {"context": given["context"]}}
        mask = video.build_video_to_video_mask(hidden.shape[1], present, hidden.device)
        for layer in self.model.mot.layers:
            output, *cache = layer("video_prefill", x=hidden, video_attention_mask=mask, **shared)
            everything = CachedTokens(hidden, Tokens.of(hidden).mask, cache=tuple(cache))
            layers.append(Layer(semantic, everything.part(slice(present))))
            hidden = output
        losses = {}
        if observation.future_images:
            past_the_end = None if observation.future_mask is None else functional.pad(~observation.future_mask, (1, 0))
            known = {"first_frame_latents": clean[:, :, :1], "image_is_pad": past_the_end}
            predicted = video.post_dit(hidden, given)
            losses["video"] = self.model._compute_training_video_loss(
                known, predicted, noise - clean, TIMESTEPS * level
            )
        return Features(layers, {"+".join(self.spec.cameras): self.grid}, losses)

    def condition(self, groups: list[dict[Source, Tokens]]) -> Any:
        """Text and state have no layers here: they reach the expert by cross-attention, the rest by its cache."""
        semantic, caches = groups[0].get(Source.SEMANTIC), []
        for layer, group in enumerate(groups):
            if cached := {source: tokens for source, tokens in group.items() if source is not Source.SEMANTIC}:
                caches.append(self.cache_of(cached, layer)[:2])
            else:
                caches.append((group[Source.SEMANTIC].values.new_zeros(len(semantic.mask), 0, self.visual_width),) * 2)  # type: ignore[union-attr]
        return caches, semantic

    def velocity(self, conditioning: Any, noisy: Tensor, level: Tensor) -> Tensor:
        (caches, semantic), expert = conditioning, self.model.action_expert
        text = semantic.values if semantic else noisy.new_zeros(len(noisy), 0, self.semantic_width)
        given = expert.pre_dit(noisy, TIMESTEPS * level, text)
        shared = {"freqs": given["freqs"], "t_mod": given["t_mod"]}
        shared["context_payload"] = semantic and {"context": given["context"]}
        hidden = given["tokens"]
        for layer, (keys, values) in zip(self.model.mot.layers, caches, strict=True):
            mask = hidden.new_ones(hidden.shape[1], keys.shape[1] + hidden.shape[1], dtype=torch.bool)
            hidden = layer(
                "action_cached", x=hidden, k_video=keys, v_video=values, action_attention_mask=mask, **shared
            )
        return expert.post_dit(hidden, given)

    def parameter_roles(self) -> ParameterRoles:
        video, expert = self.model.video_expert, self.model.action_expert
        backbone, frozen = parameters_of(video, *video.blocks), parameters_of(self.vae, self.text_encoder)
        reads_text = [part for block in expert.blocks for part in (block.cross_attn, block.norm3)]
        inlets = {Source.SEMANTIC: parameters_of(expert.text_embedding, *reads_text)} | self.inlet_roles()
        return ParameterRoles(backbone + frozen, vision=backbone, inlets=inlets, fixed=frozen)

    def stacks(self, with_images: bool) -> list[Stack]:
        tokens = with_images * self.grid[0] * self.grid[1] * (1 + len(self.future_steps) // 4)
        video, expert = self.model.video_expert, self.model.action_expert
        return [Stack(video.blocks, tokens, coupled=True), Stack(expert.blocks, self.spec.horizon)]

    def shard_units(self) -> list[nn.Module]:
        return list(self.model.mot.layers)  # Each holds one block of either model, and calls only their parts.

    def save_assets(self, folder: Path) -> None:
        super().save_assets(folder)
        self.vae.vae.save_config(folder / "vae")
