"""Colour, sharpness and small affine jitter. Batched, since torchvision draws one jitter for a whole batch."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# Each is drawn evenly from its range, for every frame on its own.
RANGES = {
    "brightness": (0.8, 1.2),
    "contrast": (0.8, 1.2),
    "saturation": (0.5, 1.5),
    "hue_turns": (-0.05, 0.05),
    "sharpness": (0.5, 1.5),
    "degrees": (-3.0, 3.0),
    "zoom": (0.95, 1.05),
    "shift_x": (-0.04, 0.04),
    "shift_y": (-0.04, 0.04),
}
# Shifts that these resemble. Results mark them as seen in training.
IMITATED_AXES = ("camera", "noise", "light")


def draw_jitter(count: int, generator: torch.Generator) -> Tensor:
    """(count, settings), on the CPU."""
    low, high = torch.tensor(list(RANGES.values())).T
    return low + (high - low) * torch.rand(count, len(RANGES), generator=generator)


def augment(frames: Tensor, generator: torch.Generator) -> Tensor:
    return apply_jitter(frames, draw_jitter(len(frames), generator))


def apply_jitter(frames: Tensor, draws: Tensor) -> Tensor:
    """(frames, 3, height, width) bytes, on any device."""
    draws = draws.to(frames.device)
    brightness, contrast, saturation, hue, sharpness = draws.T[:5, :, None, None, None]
    degrees, zoom, shift_x, shift_y = draws.T[5:]

    pixels = frames * brightness
    pixels = torch.lerp(pixels.mean(dim=(1, 2, 3), keepdim=True), pixels, contrast)
    grey = pixels.mean(dim=1, keepdim=True)
    # Hue turns the colour about the grey axis.
    quarter_turned = (pixels.roll(1, dims=1) - pixels.roll(-1, dims=1)) / math.sqrt(3)
    pixels = grey + saturation * ((pixels - grey) * (math.tau * hue).cos() + quarter_turned * (math.tau * hue).sin())
    blurred = functional.avg_pool2d(functional.pad(pixels, (1, 1, 1, 1), mode="replicate"), 3, stride=1)
    pixels = torch.lerp(blurred, pixels, sharpness)

    cosine, sine = degrees.deg2rad().cos() / zoom, degrees.deg2rad().sin() / zoom
    aspect = frames.shape[-2] / frames.shape[-1]
    affine = torch.stack([cosine, -sine * aspect, 2 * shift_x, sine / aspect, cosine, 2 * shift_y], dim=1)
    grid = functional.affine_grid(affine.view(-1, 2, 3), list(frames.shape), align_corners=False)
    pixels = functional.grid_sample(pixels, grid.clamp(-1, 1), padding_mode="reflection", align_corners=False)
    return pixels.clamp(0, 255).round().to(torch.uint8)
