"""Textures that are made of random numbers alone, so that none is a benchmark's."""

import math

import torch
from torch import Tensor
from torch.nn import functional

TEXTURE_SIDE = 64
SHAPES = 40
DISTINCT_SHARE = 8  # Of so many textures one is drawn, and the others are that one turned and recoloured.


def clouds(count: int, channels: int, generator: torch.Generator) -> Tensor:
    """(count, channels, side, side) fractal noise, from smooth to rough, each spanning 0 to 1."""
    roughness = 2 * torch.rand(count, 1, 1, 1, generator=generator)
    total = torch.zeros(count, channels, TEXTURE_SIDE, TEXTURE_SIDE)
    for side in (2, 4, 8, 16):
        coarse = torch.rand(count, channels, side, side, generator=generator) * (2 / side) ** roughness
        total += functional.interpolate(coarse, TEXTURE_SIDE, mode="bilinear")
    low, high = total.amin(dim=(1, 2, 3), keepdim=True), total.amax(dim=(1, 2, 3), keepdim=True)
    return (total - low) / (high - low)


def _dead_leaves(count: int, generator: torch.Generator) -> Tensor:
    """(count, side, side): which of a heap of ellipses and bars lies on top at each pixel."""
    x = torch.linspace(-1, 1, TEXTURE_SIDE)
    y, top = x[:, None], torch.zeros(count, TEXTURE_SIDE, TEXTURE_SIDE, dtype=torch.long)
    scale = 0.15 + 0.85 * torch.rand(count, 1, 1, generator=generator)
    for shape in range(1, SHAPES + 1):
        turn, left, up, width, length, kind = torch.rand(6, count, 1, 1, generator=generator)
        cosine, sine, dx, dy = (math.pi * turn).cos(), (math.pi * turn).sin(), x + 1 - 2 * left, y + 1 - 2 * up
        u = ((dx * cosine + dy * sine) / (scale * (0.05 + 0.6 * width**2))).square()
        v = ((dy * cosine - dx * sine) / (scale * (0.05 + 2 * length**2))).square()
        top.masked_fill_(torch.where(kind < 0.5, u + v, u.maximum(v)) < 1, shape)
    return top


def random_textures(count: int, generator: torch.Generator) -> Tensor:
    """(count, 3, side, side) colours from 0 to 1. Five in eight are heaps of shapes, and the others are clouds."""
    heaps = count * 5 // 8
    drawn = _dead_leaves(-(-heaps // DISTINCT_SHARE), generator)
    tops = torch.cat([x.rot90(turns, (1, 2)) for x in (drawn, drawn.mT) for turns in range(4)])[:heaps]
    base, vividness = torch.rand(heaps, 3, 1, generator=generator), torch.rand(heaps, 1, 1, generator=generator)
    muted = (base + torch.rand(heaps, 1, SHAPES + 1, generator=generator)) / 2
    palettes = torch.lerp(muted, torch.rand(heaps, 3, SHAPES + 1, generator=generator), vividness)
    leaves = palettes.gather(2, tops.flatten(1)[:, None].expand(-1, 3, -1)).unflatten(2, tops.shape[1:])
    smooth = clouds(count - heaps, 3, generator)
    smooth = torch.lerp(smooth.mean(dim=1, keepdim=True), smooth, torch.rand(len(smooth), 1, 1, 1, generator=generator))
    return torch.cat([leaves, smooth])
