"""What `robolit train` and `robolit.load` need of a host, beyond the method's seam."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.errors import RobolitError
from robolit.method import Host, InterfaceConfig


@dataclass(frozen=True)
class HostSpec:
    """The robot and the interface that a host is built for."""

    cameras: tuple[str, ...]
    state_size: int
    action_size: int
    horizon: int
    interface: InterfaceConfig
    extra_parameters: int = 0  # A host that `grows` enlarges its expert by at least this many.


@dataclass(frozen=True)
class Size:
    """One size of a host, and the training that suits it."""

    options: dict[str, Any] = field(default_factory=dict)
    interface: InterfaceConfig = field(default_factory=InterfaceConfig)
    steps: int = 30_000
    batch_size: int = 128
    lr: float = 1e-4
    backbone_lr: float = 1e-5
    weight_decay: float = 0.01
    muon: bool = False  # in place of AdamW, for the hidden matrices
    horizon_seconds: float = 1.0
    bf16: bool = False  # on a CUDA device
    cache_gb: float = 15.0


@dataclass(frozen=True)
class Stack:
    """Layers that the host reaches only by calling them, and the tokens of one sample that pass through each."""

    layers: Iterable[nn.Module]
    tokens: int
    coupled: bool = False  # whether the interface reads these tokens


class FrameEncoder(nn.Module, ABC):
    """A part of the backbone that sees one frame and nothing else. While it is frozen, its output is cached.

    The cache is keyed by its weights and its `repr`, so `extra_repr` must show any other setting that matters.
    """

    @abstractmethod
    def forward(self, frames: Tensor) -> Tensor:
        """(frames, 3, height, width) bytes -> (frames, ...) features."""

    def calibrate(self, frames: Tensor) -> None:
        """Fits this module's buffers to a sample of the dataset, once, as Stage 2 starts."""


class TrainableHost(Host):
    """Built from the pretrained backbone or, given `assets`, offline and ready for a checkpoint's weights.

    Built on the meta device, it loads no weights.
    """

    sizes: ClassVar[dict[str, Size]]  # "full", and "tiny", which needs no download
    image_size: tuple[int, int]
    # For a world model: it is given the frames that lie these many steps ahead.
    sees_future: ClassVar[bool] = False
    future_steps: tuple[int, ...] = ()
    grows: ClassVar[bool] = False

    def __init__(self, spec: HostSpec, options: dict[str, Any], assets: Path | None = None) -> None:
        super().__init__()
        self.spec = spec

    def fit(self, states: Tensor, actions: Tensor) -> None:
        """Fits buffers to all of the dataset's normalised states and actions, once, before training."""

    def adopt(self, checkpoint: str) -> None:
        """Takes the backbone and the expert of upstream's own robot checkpoint: a folder or a Hub id."""
        raise RobolitError(f"{checkpoint} is not a robolit run, and this host can start from no other checkpoint.")

    def stacks(self, with_images: bool) -> list[Stack]:
        """For sharding, gradient checkpointing and the estimate of memory."""
        return []

    def shard_units(self) -> list[nn.Module]:
        return [layer for stack in self.stacks(with_images=True) for layer in stack.layers]

    def frame_encoder(self) -> FrameEncoder | None:
        return None

    def resize(self, frames: Tensor) -> Tensor:
        """(frames, 3, any, any) bytes to the size that the host reads. Training and inference both call this."""
        if frames.shape[-2:] == self.image_size:
            return frames
        resized = functional.interpolate(frames.float(), self.image_size, mode="bilinear", antialias=True)
        return resized.round().to(torch.uint8)

    def save_assets(self, folder: Path) -> None:
        """Writes what it takes, besides weights and options, to build this host offline: a tokenizer, say."""
