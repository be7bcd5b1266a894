"""The `cnn` host's encoders of images and of instructions."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain, pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.hosts.weights import from_pretrained, loading, weightless

PATCH = 4
WORD_BUCKETS = 2048
RESNET_STAGES = 2  # to a stride of 8


def standardized(frames: Tensor) -> Tensor:
    """(frames, 3, height, width) bytes, each without its mean colour and at unit contrast."""
    pixels = frames.float()
    pixels -= pixels.mean(dim=(2, 3), keepdim=True)
    contrast = torch.linalg.vector_norm(pixels, dim=(1, 2, 3), keepdim=True) / pixels[0].numel() ** 0.5
    return pixels.div_(contrast + 5)


class Convolution(nn.Module):
    """A convolution over channels-last maps whose kernel is stored as a matrix, so that Muon trains it."""

    def __init__(self, inputs: int, outputs: int, side: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(outputs, side * side * inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.side, self.stride, self.dilation = side, stride, dilation

    def forward(self, maps: Tensor) -> Tensor:
        weight = self.weight.unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
        padding = (self.dilation * (self.side - 1) + 1 - self.stride) // 2
        return functional.conv2d(maps, weight, self.bias, self.stride, padding, self.dilation)


class SmallEncoder(nn.Module):
    """Patches of 4 pixels, and then residual convolutions. Without batch norm, no sample depends on another."""

    stride = PATCH

    def __init__(self, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.stem = Convolution(3, width, PATCH, stride=PATCH)
        self.blocks = nn.ModuleList(Convolution(width, width, 3, dilation=dilation) for dilation in dilations)

    def forward(self, frames: Tensor) -> Tensor:
        """(frames, 3, height, width) bytes -> (frames, width, rows, columns)."""
        maps = self.stem(standardized(frames).contiguous(memory_format=torch.channels_last)).relu_()
        for block in self.blocks:
            maps = maps + block(maps).relu_()
        return maps * 2.0 ** -(len(self.blocks) / 2)


class PretrainedEncoder(nn.Module):
    """The first stages of a ResNet from `transformers`. Its batch norms keep their pretrained statistics."""

    stride = 8

    def __init__(self, name: str, width: int, saved: Path | None) -> None:
        from transformers import ResNetConfig, ResNetModel  # It takes seconds to import.

        super().__init__()
        with loading(saved or name):
            stored, _ = ResNetConfig.get_config_dict(str(saved or name))
        kept = {
            key: value for key, value in stored.items() if key not in ("stage_names", "out_features", "out_indices")
        }
        config = ResNetConfig(**kept | {key: stored[key][:RESNET_STAGES] for key in ("depths", "hidden_sizes")})
        self.model = ResNetModel(config) if saved or weightless() else from_pretrained(ResNetModel, name, config=config)
        self.projection = nn.Conv2d(config.hidden_sizes[-1], width, 1)
        self.train()

    def train(self, mode: bool = True) -> "PretrainedEncoder":
        return super().train(False)

    def forward(self, frames: Tensor) -> Tensor:
        """(frames, 3, height, width) bytes -> (frames, width, rows, columns)."""
        return self.projection(self.model(standardized(frames)).last_hidden_state)


@lru_cache(maxsize=4096)
def _buckets(instruction: str) -> tuple[int, ...]:
    words = ["", *re.findall(r"\w+", instruction.casefold()), ""]
    return tuple(zlib.crc32(term.encode()) % WORD_BUCKETS for term in (*words[1:-1], *map(" ".join, pairwise(words))))


class WordEncoder(nn.Module):
    """An instruction as the sum of fixed random vectors, one for each of its words and pairs of words.

    It tells trained instructions apart, and needs no download. Understanding other wordings is the reader's job.
    """

    vectors: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, width: int, trained: Sequence[str]) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.randn(WORD_BUCKETS, width))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.full((), 0.25))
        if len(set(trained)) > 1 and not weightless():  # Instructions share most of their words.
            sums = self._sums(trained)
            self.mean, self.scale = sums.mean(dim=0), sums.var(dim=0, correction=0).mean().clamp(min=1).rsqrt()

    def _sums(self, instructions: Sequence[str]) -> Tensor:
        buckets = [_buckets(instruction) for instruction in instructions]
        firsts = [0, *accumulate(map(len, buckets[:-1]))]
        terms, starts = (torch.tensor(x, device=self.vectors.device) for x in (list(chain(*buckets)), firsts))
        return functional.embedding_bag(terms, self.vectors, starts, mode="sum")

    def forward(self, instructions: Sequence[str]) -> Tensor:
        """(instructions, width), of about unit variance over the trained ones."""
        return (self._sums(instructions) - self.mean) * self.scale
