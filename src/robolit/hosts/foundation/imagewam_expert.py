"""A reimplementation of ImageWAM's action expert: FLUX.2's two kinds of block, narrower, with its heads."""

from dataclasses import dataclass

import torch
from diffusers.models.embeddings import apply_rotary_emb
from diffusers.models.transformers.transformer_flux2 import (
    Flux2FeedForward,
    Flux2Modulation,
    Flux2SwiGLU,
    Flux2TimestepGuidanceEmbeddings,
)
from torch import Tensor, nn
from torch.nn import functional

from robolit.method.attention import attend

EPSILON = 1e-6
MLP_RATIO = 4

type Rotation = tuple[Tensor, Tensor]


def rotate(heads: Tensor, rotation: Rotation) -> Tensor:
    """(batch, tokens, heads, head size) -> (batch, tokens, heads x head size)."""
    return apply_rotary_emb(heads, rotation, sequence_dim=1).flatten(2)


def _modulate(hidden: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return functional.layer_norm(hidden, hidden.shape[-1:], eps=EPSILON) * (1 + scale) + shift


@dataclass(frozen=True)
class ExpertConfig:
    """The expert's sizes. Its heads and blocks match the backbone's."""

    width: int
    heads: int
    head_size: int
    double_blocks: int
    single_blocks: int


class _Block(nn.Module):
    def __init__(self, config: ExpertConfig) -> None:
        super().__init__()
        self.heads, self.inner = config.heads, config.heads * config.head_size
        self.query_norm, self.key_norm = (nn.RMSNorm(config.head_size, eps=EPSILON) for _ in range(2))

    def read(self, projected: Tensor, rotation: Rotation, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """One softmax over the cache and the actions."""
        queries, own_keys, own_values = projected.unflatten(-1, (3, self.heads, -1)).unbind(2)
        keys = torch.cat([keys, rotate(self.key_norm(own_keys), rotation)], dim=1)
        values = torch.cat([values, own_values.flatten(2)], dim=1)
        return attend(rotate(self.query_norm(queries), rotation), keys, values, self.heads, mask)


class DoubleBlock(_Block):
    """Beside a two-stream block of the backbone: attention, and then a feed-forward."""

    def __init__(self, config: ExpertConfig) -> None:
        super().__init__(config)
        self.input = nn.Linear(config.width, 3 * self.inner, bias=False)
        self.output = nn.Linear(self.inner, config.width, bias=False)
        self.feed_forward = Flux2FeedForward(config.width, mult=MLP_RATIO)

    def forward(self, hidden: Tensor, modulation: Tensor, rotation: Rotation, *cache: Tensor) -> Tensor:
        """Updates (batch, horizon, width) action tokens, reading the backbone's keys, values and mask in `cache`."""
        (shift, scale, gate), (later_shift, later_scale, later_gate) = Flux2Modulation.split(modulation, 2)
        hidden = hidden + gate * self.output(self.read(self.input(_modulate(hidden, shift, scale)), rotation, *cache))
        return hidden + later_gate * self.feed_forward(_modulate(hidden, later_shift, later_scale))


class SingleBlock(_Block):
    """Attention and the feed-forward side by side."""

    def __init__(self, config: ExpertConfig) -> None:
        super().__init__(config)
        self.input = nn.Linear(config.width, 3 * self.inner + 2 * MLP_RATIO * config.width, bias=False)
        self.output = nn.Linear(self.inner + MLP_RATIO * config.width, config.width, bias=False)
        self.activation = Flux2SwiGLU()

    def forward(self, hidden: Tensor, modulation: Tensor, rotation: Rotation, *cache: Tensor) -> Tensor:
        """As `DoubleBlock.forward`."""
        ((shift, scale, gate),) = Flux2Modulation.split(modulation, 1)
        projected, widened = self.input(_modulate(hidden, shift, scale)).tensor_split([3 * self.inner], dim=-1)
        read = self.read(projected, rotation, *cache)
        return hidden + gate * self.output(torch.cat([read, self.activation(widened)], dim=-1))


class Expert(nn.Module):
    """A narrow copy of the backbone's blocks that denoises a chunk of actions."""

    def __init__(self, config: ExpertConfig, action_size: int) -> None:
        super().__init__()
        self.input = nn.Linear(action_size, config.width)
        self.time = Flux2TimestepGuidanceEmbeddings(embedding_dim=config.width, guidance_embeds=False)
        self.double_modulation = Flux2Modulation(config.width, mod_param_sets=2)
        self.single_modulation = Flux2Modulation(config.width, mod_param_sets=1)
        kinds = [DoubleBlock] * config.double_blocks + [SingleBlock] * config.single_blocks
        self.blocks = nn.ModuleList(kind(config) for kind in kinds)
        self.output_modulation = nn.Sequential(nn.SiLU(), nn.Linear(config.width, 2 * config.width, bias=False))
        self.output = nn.Linear(config.width, action_size, bias=False)

    def forward(self, noisy: Tensor, timestep: Tensor, rotation: Rotation, caches: list[tuple[Tensor, ...]]) -> Tensor:
        """Each cache is keys, values, and a mask that covers them and the actions."""
        hidden, time = self.input(noisy), self.time(timestep, None)
        double, single = self.double_modulation(time), self.single_modulation(time)
        for block, cache in zip(self.blocks, caches, strict=True):
            hidden = block(hidden, double if isinstance(block, DoubleBlock) else single, rotation, *cache)
        return self.output(_modulate(hidden, *self.output_modulation(time)[:, None].chunk(2, dim=-1)))
