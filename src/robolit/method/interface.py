"""The latent interface: in Stage 2, the expert's only way to vision."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.method.attention import AttentionBlock
from robolit.method.tensors import Features, Layer


@dataclass(frozen=True)
class InterfaceConfig:
    """Sizes of the method's parts. The defaults are the paper's."""

    latents: int = 100
    width: int = 768
    heads: int = 8
    groups: int = 6  # of consecutive layers that share their weights
    goal_tokens: int = 8  # made by the goal encoder, and latents read by the pose decoder
    mlp_width: int = 512  # of both of those

    def __post_init__(self) -> None:
        if min(vars(self).values()) < 1:
            raise ValueError(f"Every size must be at least 1: {self}.")
        if self.width % self.heads:
            raise ValueError(f"The width, {self.width}, must be a multiple of the heads, {self.heads}.")
        if self.latents < self.goal_tokens:
            raise ValueError(f"The pose decoder reads {self.goal_tokens} latents, but there are {self.latents}.")


def group_of_each_layer(layers: int, groups: int) -> list[int]:
    """For each layer, the number of the group of consecutive layers whose weights it shares."""
    if groups > layers:
        raise ValueError(f"{groups} groups need at least as many coupling layers, but there are {layers}.")
    return [layer * groups // layers for layer in range(layers)]


class InterfaceBlock(nn.Module):
    """One step of the latents: they attend to each other, to language and state, and to the image."""

    def __init__(self, config: InterfaceConfig, semantic_width: int, visual_width: int) -> None:
        super().__init__()
        self.mix = AttentionBlock(config.width, config.heads)
        self.read_semantics = AttentionBlock(config.width, config.heads, semantic_width)
        self.read_vision = AttentionBlock(config.width, config.heads, visual_width)

    def forward(self, latents: Tensor, layer: Layer) -> Tensor:
        """Updates (batch, latents, width) latents from one coupling layer's tokens."""
        latents = self.mix(latents)
        latents = self.read_semantics(latents, layer.semantic)
        return self.read_vision(latents, layer.visual)


class LatentInterface(nn.Module):
    """Learned latents that read a backbone of so many coupling `layers`, whose two streams have these widths."""

    def __init__(self, config: InterfaceConfig, layers: int, semantic_width: int, visual_width: int) -> None:
        super().__init__()
        self.groups = group_of_each_layer(layers, config.groups)
        self.latents = nn.Parameter(nn.init.trunc_normal_(torch.empty(config.latents, config.width), std=0.02))
        self.blocks = nn.ModuleList(InterfaceBlock(config, semantic_width, visual_width) for _ in range(config.groups))

    def forward(self, features: Features) -> list[Tensor]:
        """Reads the backbone layer by layer; returns the latents (batch, latents, width) after each."""
        latents = self.latents.repeat(features.batch_size, 1, 1)
        per_layer = []
        for group, layer in zip(self.groups, features.layers, strict=True):
            latents = self.blocks[group](latents, layer)
            per_layer.append(latents)
        return per_layer


class KeyValueProjection(nn.Module):
    """Turns latents or goal tokens into keys and values, for a host whose expert reads a key-value cache."""

    def __init__(self, config: InterfaceConfig, layers: int, cache_width: int) -> None:
        super().__init__()
        self.groups = group_of_each_layer(layers, config.groups)
        self.keys = nn.ModuleList(nn.Linear(config.width, cache_width, bias=False) for _ in range(config.groups))
        self.values = nn.ModuleList(nn.Linear(config.width, cache_width, bias=False) for _ in range(config.groups))

    def forward(self, tokens: Tensor, layer: int) -> tuple[Tensor, Tensor]:
        """(batch, tokens, width) -> keys and values of (batch, tokens, cache width), for one coupling layer."""
        keys = self.keys[self.groups[layer]](tokens)
        # Left alone, keys grow until they take all attention. Per token, so that samples stay independent.
        return functional.rms_norm(keys, keys.shape[-1:]), self.values[self.groups[layer]](tokens)
