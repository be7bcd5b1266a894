"""What `robolit train` and `robolit.load` need of a host, beyond the method's seam."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.errors import RobolitError, unknown
from robolit.method import Host, InterfaceConfig
from robolit.options import convert, hints

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig


class Size:
    """One size of a host, and the training that suits it.

    Args:
        options: The host's own options: a frozen dataclass, or a dict whose values show their types.
        interface: The sizes of the method's parts. Default: the paper's.
        horizon_seconds: How far ahead a chunk reaches.
        stage1_share: Of the steps, those that Stage 1 takes.
        executed_share: Of a chunk, the part that is executed.
        defaults: Any options of `robolit train`, such as `steps`, `batch_size` and `lr`.
    """

    def __init__(
        self,
        options: Any = None,
        interface: InterfaceConfig | None = None,
        *,
        horizon_seconds: float = 1.0,
        stage1_share: float = 0.25,
        executed_share: float = 0.5,
        **defaults: Any,
    ) -> None:
        self.options, self.interface = options or {}, interface or InterfaceConfig()
        self.horizon_seconds, self.defaults = horizon_seconds, defaults
        self.stage1_share, self.executed_share = stage1_share, executed_share


def with_changes(kind: str, usual: Any, changes: dict[str, Any]) -> Any:
    """A dataclass or a dict of options with some of them changed. Messages call each one a `kind`."""
    if is_dataclass(usual):
        values, types = vars(usual), hints(type(usual))  # type: ignore[arg-type]
    else:
        values, types = usual, {name: Any if value is None else type(value) for name, value in usual.items()}
    for name in changes.keys() - values.keys():
        raise unknown(kind, name, values)
    try:
        return type(usual)(
            **values | {name: convert(f"The {kind} {name}", types[name], x) for name, x in changes.items()}
        )
    except ValueError as error:
        raise RobolitError(str(error)) from None


@dataclass(frozen=True)
class Stack:
    """Layers that the host reaches only by calling them, and the tokens of one sample that pass through each."""

    layers: Iterable[nn.Module]
    tokens: int
    coupled: bool = False  # whether the interface reads these tokens
    features: int = 0  # in a layer of convolutions, the numbers that enter and leave them for each token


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
    presets: ClassVar[dict[str, dict[str, Any]]] = {}  # for --preset: other defaults, laid over the size's
    image_size: tuple[int, int]
    # For a world model: it is given the frames that lie these many steps ahead.
    sees_future: ClassVar[bool] = False
    future_steps: tuple[int, ...] = ()
    ensembling: float | None = None  # With this coefficient, chunks are joined by ACT's temporal ensembling.
    grows: ClassVar[bool] = False
    bf16_on_cpu: ClassVar[bool] = False  # whether --precision auto takes bf16 on a CPU that has it
    needs_float64: ClassVar[bool] = False  # Apple's GPUs have none, so there it runs on the CPU.

    def __init__(self, spec: "PolicyConfig", options: Any, assets: Path | None = None) -> None:
        """Builds the host for one robot.

        Args:
            spec: Gives the `cameras`, `state_size`, `action_size`, `horizon`, `interface` and `extra_parameters`.
            options: The size's options with the user's changes, in the type that the size holds them in.
            assets: The folder that `save_assets` wrote, when a checkpoint is loaded.
        """
        super().__init__()
        self.spec, self.options = spec, options

    @classmethod
    def design_for(cls, size: str) -> type["TrainableHost"]:
        """The class that builds a size: this one, unless that size has a design of its own."""
        return cls

    @classmethod
    def typed_options(cls, stored: dict[str, Any]) -> Any:
        """Options as a run stores them, in the type that the sizes hold them in."""
        usual = next(iter(cls.sizes.values())).options
        return with_changes("host option", usual, stored) if is_dataclass(usual) else stored

    def fit(self, states: Tensor, actions: Tensor) -> None:
        """Fits buffers to all of the dataset's normalised states and actions, once, before training."""

    @classmethod
    def best_device(cls) -> str:
        """A GPU if there is one that this host can run on, and else the CPU."""
        found = str(torch.accelerator.current_accelerator(check_available=True) or "cpu")
        return "cpu" if found == "mps" and cls.needs_float64 else found

    def adopt(self, checkpoint: str) -> None:
        """Takes the backbone and the expert of upstream's own robot checkpoint: a folder or a Hub id."""
        raise RobolitError(f"{checkpoint} is not a robolit run, and this host can start from no other checkpoint.")

    def stacks(self, with_images: bool) -> list[Stack]:
        """For sharding, gradient checkpointing and the estimate of memory."""
        return []

    def shard_units(self) -> list[nn.Module]:
        return [layer for stack in self.stacks(with_images=True) for layer in stack.layers]

    def frame_encoder(self) -> FrameEncoder | None:
        """The part of the backbone whose output can be cached, if there is one."""
        return None

    def resize(self, frames: Tensor) -> Tensor:
        """(frames, 3, any, any) bytes to the size that the host reads. Training and inference both call this."""
        if frames.shape[-2:] == self.image_size:
            return frames
        resized = functional.interpolate(frames.float(), self.image_size, mode="bilinear", antialias=True)
        return resized.round().to(torch.uint8)

    def save_assets(self, folder: Path) -> None:
        """Writes what it takes, besides weights and options, to build this host offline: a tokenizer, say."""
