"""The `cnn` host's options, and the sizes that set them."""

from dataclasses import dataclass
from typing import Any

from robolit.errors import RobolitError
from robolit.hosts.base import Size
from robolit.hub import SENTENCE_MODEL
from robolit.method import InterfaceConfig


@dataclass(frozen=True)
class Config:
    """The `cnn` host's options.

    Attributes:
        backbone: A ResNet of `transformers` to start from, as a folder or a Hub id. None trains a small encoder.
        image_size: Frames are resized to a square of this side, in pixels.
        channels: The width of an image token.
        dilations: The small encoder has one residual convolution for each.
        hidden: The width of the expert.
    """

    backbone: str | None = None
    image_size: int = 64
    channels: int = 32
    dilations: tuple[int, ...] = (1, 1, 2)
    hidden: int = 192

    def __post_init__(self) -> None:
        if min(self.image_size, self.channels, self.hidden, *self.dilations) < 1:
            raise RobolitError(f"Every size of the cnn host must be at least 1: {self}.")


_INTERFACE = InterfaceConfig(latents=4, width=48, heads=4, groups=1, goal_tokens=2, mlp_width=96)
_TINY = InterfaceConfig(latents=4, width=16, heads=2, groups=1, goal_tokens=2, mlp_width=32)
_LARGE = InterfaceConfig(latents=8, width=128, heads=4, groups=1, goal_tokens=4, mlp_width=256)
_ALWAYS: dict[str, Any] = {"train_backbone": True, "augmentation": "strong", "weight_decay": 0.05}
_REAL: dict[str, Any] = _ALWAYS | {
    "muon": True,
    "precision": "auto",
    "reader": SENTENCE_MODEL,
    "stage1_batch_size": 256,
    "stage1_share": 0.09,
}
_ON_A_CPU: dict[str, Any] = _REAL | {"lr": 1.5e-3, "backbone_lr": 1.5e-3, "batch_size": 48}
SIZES = {
    "full": Size(Config(), _INTERFACE, horizon_seconds=0.8, executed_share=0.375, steps=7_000, **_ON_A_CPU),
    "small": Size(Config(), _INTERFACE, horizon_seconds=0.6, steps=2_750, **_ON_A_CPU),
    "large": Size(
        Config("microsoft/resnet-50", image_size=224, channels=64, hidden=512),
        _LARGE,
        horizon_seconds=0.8,
        steps=30_000,
        batch_size=128,
        lr=5e-4,
        backbone_lr=5e-5,
        cache_gb=100.0,
        **_REAL,
    ),
    "tiny": Size(
        Config(image_size=32, channels=8, dilations=(1,), hidden=32),
        _TINY,
        steps=200,
        batch_size=16,
        lr=3e-3,
        backbone_lr=3e-3,
        **_ALWAYS,
    ),
}
