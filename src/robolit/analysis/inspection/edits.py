"""Changes to an image that should not change what a robot does. Sizes are shares of the frame."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from robolit.analysis.inspection.edit_names import WITHOUT


def _blur(frames: Tensor) -> Tensor:
    sigma = 0.012 * frames.shape[-2]
    return functional.gaussian_blur(frames, 2 * int(3 * sigma) + 1, sigma)


def _noise(frames: Tensor) -> Tensor:
    grain = torch.randn(frames.shape[1:], generator=torch.Generator().manual_seed(0))
    return (frames + 16 * grain).round().clamp(0, 255).to(torch.uint8)


def _distractor(frames: Tensor) -> Tensor:
    """A chequered purple tile, towards a corner, where it seldom hides the task."""
    side, frames = max(2, frames.shape[-2] // 7), frames.clone()
    cells = torch.arange(side) * 4 // side
    shade = 1 + (cells[:, None] + cells) % 2
    frames[..., -side - side // 2 : -(side // 2), side // 2 : side // 2 + side] = (
        torch.tensor([90, 25, 110]).view(3, 1, 1) * shade
    )
    return frames


def _zoom(frames: Tensor, scale: float, degrees: float = 0) -> Tensor:
    return functional.affine(frames, degrees, [0, 0], scale, [degrees, 0], InterpolationMode.BILINEAR)


EDITS: dict[str, Callable[[Tensor], Tensor]] = {
    "blur": _blur,
    "noise": _noise,
    "light": lambda frames: functional.adjust_gamma(functional.adjust_brightness(frames, 0.7), 1.2),
    "colour": lambda frames: (frames * torch.tensor([0.75, 0.9, 1.0]).view(3, 1, 1)).to(torch.uint8),
    "distractor": _distractor,
    "crop": lambda frames: _zoom(frames, 1.08),
    "warp": lambda frames: _zoom(frames, 1.08, degrees=3),
}


def harmless(cameras: Iterable[str]) -> list[str]:
    """The edits' names. Losing a camera is one only where another is left."""
    names = list(cameras)
    return [*EDITS, *(WITHOUT + name for name in names if len(names) > 1)] if names else []


def edited(name: str, frames: dict[str, Tensor]) -> dict[str, Tensor | None]:
    """`frames` holds each camera's (frames, 3, height, width) bytes. None is a camera that is missing."""
    return {
        camera: None if name == WITHOUT + camera else EDITS.get(name, torch.clone)(x) for camera, x in frames.items()
    }
