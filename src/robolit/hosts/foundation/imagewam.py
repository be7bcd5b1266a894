"""ImageWAM: diffusers' FLUX.2 klein edits the present frame into the future one, and our expert reads its cache."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from diffusers import AutoencoderKLFlux2, Flux2Transformer2DModel
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import Qwen3Config, Qwen3ForCausalLM, Qwen3Model

from robolit.config import Count, Positive
from robolit.hosts.base import Size, Stack
from robolit.hosts.foundation import tiny
from robolit.hosts.foundation.base import AT_FULL_SIZE, CachedTokens, parameters_of, route
from robolit.hosts.foundation.imagewam_expert import Expert, ExpertConfig, Rotation, rotate
from robolit.hosts.foundation.world import TIMESTEPS, WORLD_PAPER, WorldHost
from robolit.method import Features, InterfaceConfig, Layer, Observation, ParameterRoles, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

TRANSFORMER = {"num_layers": 5, "num_single_layers": 20, "num_attention_heads": 24, "joint_attention_dim": 7680}
TRANSFORMER |= {"guidance_embeds": False}
TEXT_ENCODER = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36, "num_key_value_heads": 8}
IMAGE_LOSS_WEIGHT = 0.5
PIXELS_PER_TOKEN, USUAL_PROMPT_TOKENS = 16, 45
# The first of a token's four rotary coordinates says what it is.
TEXT, FUTURE, ACTION, INLET, PRESENT = 0, 0, 2, 3, 10


@dataclass(frozen=True)
class Config:
    """The host's own options, for `--host-options`."""

    backbone: str = "black-forest-labs/FLUX.2-klein-base-4B"
    text_layers: tuple[Count, ...] = (9, 18, 27)
    expert_width: Count = 1024
    image_size: Count = 224  # of each camera
    prompt_tokens: Count = 512
    shift: Positive = 5.0
    sampling_steps: Count = 10


def _write_tiny(folder: Path) -> None:
    sizes = {"num_layers": 1, "num_single_layers": 1, "num_attention_heads": 2, "attention_head_dim": 16}
    sizes |= {"in_channels": 16, "joint_attention_dim": 32, "axes_dims_rope": (4, 4, 4, 4)}  # type: ignore[dict-item]
    Flux2Transformer2DModel(**TRANSFORMER | sizes).save_pretrained(folder / "transformer")
    vae = AutoencoderKLFlux2(block_out_channels=(4,) * 4, layers_per_block=1, latent_channels=4, norm_num_groups=1)
    vae.save_pretrained(folder / "vae")
    text = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3, "head_dim": 8}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": len(tiny.BYTES) + 1}
    Qwen3ForCausalLM(Qwen3Config(**text)).save_pretrained(folder / "text_encoder")
    tiny.byte_tokenizer(chat_template="{{ messages[0].content }}").save_pretrained(folder / "tokenizer")


def _run_block(block: Any, hidden: Tensor, words: int, time: Any, rotation: Rotation, mask: Tensor) -> Any:
    """Upstream's block on text and then image tokens. Returns their outputs, and the keys and values that it made."""
    attention, made, double = block.attn, {}, hasattr(block, "ff")
    watched = ("norm_added_k", "norm_k", "add_v_proj", "to_v") if double else ("norm_k", "to_qkv_mlp_proj")
    with ExitStack() as hooks:
        for name in watched:
            module = getattr(attention, name)
            hooks.enter_context(module.register_forward_hook(lambda _, __, out, name=name: made.update({name: out})))
        streams = (hidden[:, words:], hidden[:, :words]) if double else (hidden, None)
        output = type(block).forward(block, *streams, *time, rotation, {"attention_mask": mask})
    if not double:
        values = made["to_qkv_mlp_proj"][..., 2 * attention.inner_dim : 3 * attention.inner_dim]
        return output, rotate(made["norm_k"], rotation), values
    keys, values = (torch.cat([made[name] for name in names], dim=1) for names in (watched[:2], watched[2:]))
    return torch.cat(output, dim=1), rotate(keys, rotation), values


class ImageWamHost(WorldHost):
    """FLUX.2's transformer, which foresees one frame, with an action expert beside it."""

    sizes = {
        "full": Size(Config(), InterfaceConfig(groups=5), horizon_seconds=0.8, batch_size=80, **AT_FULL_SIZE),
        "tiny": tiny.tiny_size(Config(text_layers=(1, 2), expert_width=32, image_size=32)),
    }
    presets = {
        "paper": WORLD_PAPER
        | {"steps": 34_720, "batch_size": 80, "micro_batch_size": 10, "horizon": 16, "execute_steps": 12}
    }
    normalization = "extremes"

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        chosen, source = self.options, str(assets or tiny.locate(self.options.backbone, _write_tiny))
        self.future_steps = (spec.horizon,)
        self.transformer = self.part(Flux2Transformer2DModel, source, "transformer", TRANSFORMER)
        self.vae = self.part(AutoencoderKLFlux2, source, "vae", {})
        self.vae.decoder = self.vae.post_quant_conv = None
        self.text_encoder = self.part(Qwen3Model, source, "text_encoder", TEXT_ENCODER, dtype=torch.bfloat16)
        # One more than is read, since the last hidden state is normalised.
        self.text_encoder.layers = self.text_encoder.layers[: max(chosen.text_layers) + 1]
        self.load_tokenizer(source)
        for block in self.blocks:
            route(block, _run_block)

        config = self.transformer.config
        heads = (config.num_attention_heads, config.attention_head_dim)
        sizes = ExpertConfig(chosen.expert_width, *heads, config.num_layers, config.num_single_layers)
        self.expert = Expert(sizes, spec.action_size)
        self.state_encoder = nn.Linear(spec.state_size, config.joint_attention_dim)
        self.coupling_layers = len(self.blocks)
        self.semantic_width = self.visual_width = self.transformer.inner_dim
        self.grid = (chosen.image_size // PIXELS_PER_TOKEN, len(spec.cameras) * chosen.image_size // PIXELS_PER_TOKEN)
        self.add_inlets(self.visual_width)

    @property
    def blocks(self) -> list[nn.Module]:
        """The backbone's double blocks, and then its single ones."""
        return [*self.transformer.transformer_blocks, *self.transformer.single_transformer_blocks]

    def encode_prompt(self, prompt: str) -> Tensor:
        turn = [{"role": "user", "content": prompt}]
        text = self.tokenizer.apply_chat_template(
            turn, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        hidden = self.text_encoder(
            self.tokenize(text, prompt), output_hidden_states=True, use_cache=False
        ).hidden_states
        return torch.cat([hidden[layer][0] for layer in self.options.text_layers], dim=-1)

    @torch.no_grad()
    def image_tokens(self, pictures: Tensor) -> Tensor:
        """(batch, 3, height, width) -> (batch, tokens, channels), as FLUX.2's pipeline packs them."""
        latents = functional.pixel_unshuffle(self.vae.encode(pictures).latent_dist.mode().float(), 2).flatten(2).mT
        return (latents - self.vae.bn.running_mean) / (self.vae.bn.running_var + self.vae.config.batch_norm_eps).sqrt()

    def coordinates(self, kind: int, rows: int = 1, columns: int = 1, words: int = 1) -> Tensor:
        """(tokens, 4) rotary coordinates for a grid of tokens of one kind."""
        axes = [torch.tensor([kind]), *map(torch.arange, (rows, columns, words))]
        return torch.cartesian_prod(*axes).to(self.state_units.scale.device)

    def _text(self, observation: Observation) -> Tokens:
        """The state is one more token, straight after the words."""
        states = self.state_encoder(self.state_units(observation.state))[:, None]
        rows = [torch.cat(pair) for pair in zip(self.prompts(observation), states, strict=True)]
        masks = [row.new_ones(len(row), dtype=torch.bool) for row in rows]
        return Tokens(pad_sequence(rows, batch_first=True), pad_sequence(masks, batch_first=True))

    def encode(self, observation: Observation, with_images: bool) -> Features:
        flux, text, losses = self.transformer, self._text(observation), {}
        count, words = text.mask.shape
        coordinates, level = [self.coordinates(TEXT, words=words)], text.values.new_zeros(count)
        images = text.values.new_zeros(count, 0, flux.config.in_channels)
        if with_images:
            video = self.video(observation)
            images, coordinates = (
                self.image_tokens(video[:, :, 0]),
                [*coordinates, self.coordinates(PRESENT, *self.grid)],
            )
        known = words + images.shape[1]
        if predicting := with_images and bool(observation.future_images):
            clean = self.image_tokens(video[:, :, -1])
            noise, level = self.noise_for_future(clean)
            images = torch.cat([images, torch.lerp(clean, noise, level[:, None, None])], dim=1)
            coordinates.append(self.coordinates(FUTURE, *self.grid))

        hidden = torch.cat([flux.context_embedder(text.values), flux.x_embedder(images)], dim=1)
        rotation, real = (
            flux.pos_embed(torch.cat(coordinates)),
            functional.pad(text.mask, (0, images.shape[1]), value=True),
        )
        is_future = torch.arange(hidden.shape[1], device=hidden.device) >= known
        mask = real[:, None, None] & (is_future[:, None] | ~is_future)
        # What is known is at timestep 0, in training as at inference; only the future frame has its noise level.
        times = torch.stack([flux.time_guidance_embed(TIMESTEPS * level * noisy, None) for noisy in (0, 1)], dim=1)
        which = is_future.long()
        double = (
            flux.double_stream_modulation_img(times)[:, which[words:]],
            flux.double_stream_modulation_txt(times[:, 0]),
        )
        single, layers = (flux.single_stream_modulation(times)[:, which],), []
        for index, block in enumerate(self.blocks):
            output, *cache = block(hidden, words, double if index < flux.config.num_layers else single, rotation, mask)
            tokens, hidden = CachedTokens(hidden, real, cache=tuple(cache)), output
            layers.append(Layer(tokens.part(slice(words)), tokens.part(slice(words, known))))
        if predicting:
            predicted = flux.proj_out(flux.norm_out(hidden[:, known:], times[:, 1])).float()
            errors = (predicted - (noise - clean)).square().mean(dim=(1, 2))
            losses["image"] = (
                IMAGE_LOSS_WEIGHT * (errors * self.future_scheduler.training_weight(TIMESTEPS * level)).mean()
            )
        return Features(layers, {"+".join(self.spec.cameras): self.grid} if with_images else {}, losses)

    def condition(self, groups: list[dict[Source, Tokens]]) -> Any:
        def place(keys: Tensor, earlier: Tensor) -> Tensor:
            rotation = self.transformer.pos_embed(self.coordinates(INLET, rows=keys.shape[1]))
            return rotate(keys.unflatten(-1, (self.transformer.config.num_attention_heads, -1)), rotation)

        caches = [self.cache_of(group, layer, place) for layer, group in enumerate(groups)]
        mask = functional.pad(caches[0][2], (0, self.spec.horizon), value=True)
        rotation = self.transformer.pos_embed(self.coordinates(ACTION, rows=self.spec.horizon))
        return rotation, [(keys, values, mask) for keys, values, _ in caches]

    def velocity(self, conditioning: Any, noisy: Tensor, level: Tensor) -> Tensor:
        return self.expert(noisy, TIMESTEPS * level, *conditioning)

    def parameter_roles(self) -> ParameterRoles:
        flux, frozen = self.transformer, parameters_of(self.vae, self.text_encoder)
        last = flux.single_transformer_blocks[-1].attn
        vision = [
            flux.x_embedder,
            flux.double_stream_modulation_img,
            flux.norm_out,
            flux.proj_out,
            last.norm_q,
            last.to_out,
        ]
        for block in flux.transformer_blocks:
            vision += [block.ff, *(getattr(block.attn, name) for name in ("to_q", "to_k", "to_v", "to_out"))]
            vision += [block.attn.norm_q, block.attn.norm_k]
        return ParameterRoles(parameters_of(flux) + frozen, parameters_of(*vision), self.inlet_roles(), frozen)

    def stacks(self, with_images: bool) -> list[Stack]:
        tokens = USUAL_PROMPT_TOKENS + with_images * 2 * self.grid[0] * self.grid[1]
        return [Stack(self.blocks, tokens, coupled=True), Stack(self.expert.blocks, self.spec.horizon)]

    def save_assets(self, folder: Path) -> None:
        super().save_assets(folder)
        self.transformer.save_config(folder / "transformer")
        self.vae.save_config(folder / "vae")
