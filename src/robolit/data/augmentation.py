"""Random changes to training images: the contract, and the mild jitter of colour, sharpness and framing."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from robolit.data.samples import Samples
from robolit.data.transforms import Draw
from robolit.errors import RobolitError
from robolit.registry import AUGMENTATIONS

type Bounds = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """Changes nothing. A subclass is a frozen dataclass, whose fields the run stores.

    Attributes:
        name: Reports add it to the recipe's name, after a plus.
        imitates: The axes of a benchmark that it resembles. Results mark them as seen in training.
    """

    name: str
    imitates: tuple[str, ...] = ()

    def fit(self, samples: Samples) -> "Augmentation":
        """This augmentation, settled on the dataset once as the run starts."""
        return self

    def __call__(self, frames: Tensor, camera: str, draw: Draw) -> Tensor:
        """Changes one camera's (frames, 3, height, width) bytes, on any device, by random numbers from `draw`."""
        return frames


@dataclass(frozen=True, kw_only=True)
class PerSample(Augmentation):
    """Any function from (frames, 3, height, width) bytes to the same, such as a transform of torchvision's.

    It is called for one sample at a time, with torch's generator seeded for that sample.
    """

    function: Callable[[Tensor], Tensor]

    def __call__(self, frames: Tensor, camera: str, draw: Draw) -> Tensor:
        clips, changed = frames.cpu().split(draw.repeats), []
        with torch.random.fork_rng(devices=[]):
            for clip, seed in zip(clips, draw.below(2**31)[:: draw.repeats].tolist(), strict=True):
                torch.default_generator.manual_seed(seed)
                changed.append(found := self.function(clip.clone()))
                if not isinstance(found, Tensor) or (found.shape, found.dtype) != (clip.shape, torch.uint8):
                    raise RobolitError(f"The augmentation {self.name} must give a uint8 tensor of its input's shape.")
        return torch.cat(changed).to(frames.device)


@dataclass(frozen=True, kw_only=True)
class Jitter(Augmentation):
    """Each setting is drawn evenly between its bounds, for every sample. torchvision draws once for a whole batch."""

    name: str = "mild"
    imitates: tuple[str, ...] = ("camera", "noise", "light")
    brightness: Bounds = (0.8, 1.2)
    contrast: Bounds = (0.8, 1.2)
    saturation: Bounds = (0.5, 1.5)
    hue_turns: Bounds = (-0.05, 0.05)
    sharpness: Bounds = (0.5, 1.5)
    degrees: Bounds = (-3.0, 3.0)
    zoom: Bounds = (0.95, 1.05)
    shift: Bounds = (-0.04, 0.04)  # of the image's width and height

    def __call__(self, frames: Tensor, camera: str, draw: Draw) -> Tensor:
        colour = [self.brightness, self.contrast, self.saturation, self.hue_turns, self.sharpness]
        low, high = torch.tensor([*colour, self.degrees, self.zoom, self.shift, self.shift]).T
        draws = (low + (high - low) * draw(len(low))).to(frames.device)
        brightness, contrast, saturation, hue, sharpness = draws.T[:5, :, None, None, None]
        degrees, zoom, shift_x, shift_y = draws.T[5:]

        pixels = frames * brightness
        pixels = torch.lerp(pixels.mean(dim=(1, 2, 3), keepdim=True), pixels, contrast)
        grey = pixels.mean(dim=1, keepdim=True)
        # Hue turns the colour about the grey axis.
        quarter_turned = (pixels.roll(1, dims=1) - pixels.roll(-1, dims=1)) / math.sqrt(3)
        pixels = grey + saturation * (
            (pixels - grey) * (math.tau * hue).cos() + quarter_turned * (math.tau * hue).sin()
        )
        blurred = functional.avg_pool2d(functional.pad(pixels, (1, 1, 1, 1), mode="replicate"), 3, stride=1)
        pixels = torch.lerp(blurred, pixels, sharpness)

        cosine, sine = degrees.deg2rad().cos() / zoom, degrees.deg2rad().sin() / zoom
        aspect = frames.shape[-2] / frames.shape[-1]
        affine = torch.stack([cosine, -sine * aspect, 2 * shift_x, sine / aspect, cosine, 2 * shift_y], dim=1)
        grid = functional.affine_grid(affine.view(-1, 2, 3), list(frames.shape), align_corners=False)
        pixels = functional.grid_sample(pixels, grid.clamp(-1, 1), padding_mode="reflection", align_corners=False)
        return pixels.clamp(0, 255).round().to(torch.uint8)


NONE, MILD = Augmentation(name="none"), Jitter()


def augmentation_of(name: Any) -> Augmentation:
    """The augmentation that a name, an `Augmentation` or a plain function of frames stands for."""
    found = AUGMENTATIONS.get(name)
    if isinstance(found, Augmentation):
        return found
    if not callable(found) or isinstance(found, type):
        raise RobolitError(f"An augmentation is a name, an Augmentation or a function of frames, not {found!r:.80}.")
    return PerSample(name=getattr(found, "__name__", type(found).__name__).strip("<>"), function=found)
