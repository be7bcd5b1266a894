"""`--augmentation strong`: changes everything about an image but where things are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from robolit.data.augmentation import Augmentation
from robolit.data.samples import Samples
from robolit.data.textures import TEXTURE_SIDE, clouds, random_textures
from robolit.data.transforms import Draw
from robolit.progress import note

TEXTURES, BLOBS, FIELDS = 1024, 4, 128
TEXTURE, FIELD, WHITE = range(3)  # the banks
BLUR_UNIT = 64  # Blurs are given in pixels of an image with this side.


@lru_cache(maxsize=2)
def _banks(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Textures, smooth fields from 0 to 1, and white noise. Drawing them afresh would take most of a step."""
    generator = torch.Generator().manual_seed(0)
    textures = (255 * random_textures(TEXTURES, generator)).byte()
    noise = torch.randn(FIELDS, 3, TEXTURE_SIDE, TEXTURE_SIDE, generator=generator)
    return textures.to(device), clouds(FIELDS, 1, generator).to(device), noise.to(device)


def _pick(bank: int, draws: Tensor, like: Tensor) -> Tensor:
    """A random image of a bank for each of the frames `like`, at their size."""
    images = _banks(like.device)[bank]
    picked = images.index_select(0, (draws.flatten() * len(images)).long()).float()
    if picked.shape[2:] == like.shape[2:]:
        return picked
    return functional.interpolate(picked, like.shape[2:], mode="bilinear")


def _axes(like: Tensor) -> tuple[Tensor, Tensor]:
    """The pixels' x (width,) and y (height, 1), where the image spans -1 to 1."""
    y, x = ((2 * torch.arange(count, device=like.device) + 1) / count - 1 for count in like.shape[2:])
    return x, y[:, None]


# Each edit takes (frames, 3, height, width) floats from 0 to 255, which it may overwrite, and its draws from 0 to 1.


def _move(pixels: Tensor, draws: Tensor, degrees: float) -> Tensor:
    """A little jitter for all, and for most a turn of up to `degrees`, with a zoom, shift and shear to match."""
    far = degrees / 40 * draws[0] * (draws[1] < 0.7)
    turn, zoom, shift_x, shift_y, *shear = 2 * draws[2:] - 1
    turn, zoom = (turn * (2 + 40 * far)).deg2rad(), (zoom * (0.04 + 0.2 * far)).exp()
    (x, y), aspect, reach = _axes(pixels), pixels.shape[3] / pixels.shape[2], 0.04 + 0.34 * far
    cosine, sine, (xx, xy, yx, yy) = zoom * turn.cos(), zoom * turn.sin(), (part * far / 4 for part in shear)
    across = (cosine + xx) * x + ((xy - sine / aspect) * y + reach * shift_x)
    down = (yx + sine * aspect) * x + ((cosine + yy) * y + reach * shift_y)
    grid = torch.cat([across, down], dim=1).permute(0, 2, 3, 1)
    return functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)


def _repaint(pixels: Tensor, draws: Tensor) -> Tensor:
    """Gives another texture to whatever has about the frame's median colour, which is mostly the table."""
    usual = pixels[..., ::5, ::5].flatten(2).median(dim=2).values[..., None, None] + 8
    logs = ((pixels + 8) / usual).log_()
    shade = logs.mean(dim=1, keepdim=True)
    distance = logs.sub_(shade).abs_().sum(dim=1, keepdim=True).add_(shade.abs(), alpha=0.4)
    alike = (3 - distance / (0.06 + 0.06 * draws[0])).clamp_(0, 1)
    paint = _pick(TEXTURE, draws[1], pixels).lerp_(50 + 160 * torch.cat(list(draws[3:]), dim=1), 0.2 + 0.7 * draws[2])
    return pixels.lerp_(paint.mul_(shade.exp_()), alike)


def _paste_blobs(pixels: Tensor, draws: Tensor) -> Tensor:
    """Ellipses of a texture or, in half of the frames, of one colour."""
    (x, y), (shown, left, top, width, height) = _axes(pixels), draws[5:].unflatten(0, (5, BLOBS))
    across = ((x + 1 - 2 * left) / (0.07 + 0.18 * width)).square() + (shown > 0.7)
    down = ((y + 1 - 2 * top) / (0.07 + 0.18 * height)).square()
    paint = _pick(TEXTURE, draws[0], pixels).lerp_(255 * torch.cat(list(draws[1:4]), dim=1), draws[4].round())
    return pixels.lerp_(paint, (across + down).amin(dim=0).lt_(1))


def _overlay(pixels: Tensor, draws: Tensor) -> Tensor:
    return pixels.lerp_(_pick(TEXTURE, draws[0], pixels), draws[1] / 2)


def _shade(pixels: Tensor, draws: Tensor) -> Tensor:
    return pixels.mul_(1 - 0.7 * draws[1] * (4 * _pick(FIELD, draws[0], pixels) - 1.5).clamp_(0, 1))


def _relight(pixels: Tensor, draws: Tensor) -> Tensor:
    cast = torch.cat(list(draws[1:]), dim=1) - 0.5
    return pixels.mul_((draws[0] - 0.6 + cast / 2).exp()).clamp_(max=255)


def _veil(pixels: Tensor, draws: Tensor) -> Tensor:
    return pixels.lerp_(255 * _pick(FIELD, draws[0], pixels), 0.8 * draws[1].sqrt())


def _blur(pixels: Tensor, draws: Tensor) -> Tensor:
    """A Gaussian, of another width along each axis. At these sizes a matrix product is the fastest way."""
    matrices = []
    for count, share in zip(pixels.shape[2:], draws[1:], strict=True):
        at = torch.arange(count, device=pixels.device) * (BLUR_UNIT / count)
        sigma = 0.2 + 3 * draws[0] * (0.3 + 0.7 * share)
        matrices.append((-0.5 * ((at[:, None] - at) / sigma).square()).clamp(min=-30).softmax(dim=-1))
    return matrices[0] @ pixels @ matrices[1].mT


def _add_noise(pixels: Tensor, draws: Tensor) -> Tensor:
    return pixels.addcmul_(_pick(WHITE, draws[0], pixels), 15 * draws[1])


@dataclass(frozen=True, kw_only=True)
class Strong(Augmentation):
    """Textures, blobs, light, haze, blur and noise on every camera, and a moved view on the fixed ones.

    All textures are drawn from random shapes and noise. Each chance is for one camera of one sample.

    Attributes:
        wrist_cameras: Those that move with the hand. `fit` finds them.
        ramp: The share of a stage over which the share of augmented samples rises to all.
        degrees: The most that a fixed camera's view turns. It also shifts, zooms and shears in proportion.
        unguided_degrees: The same on a robot with no wrist camera, where the fixed ones must give exact places.
        blank: The chance that a fixed camera shows only a texture, on a robot that has a wrist camera.
        repaint: The chance that the commonest colour is replaced by a texture.
        blobs: The chance of up to four pasted blobs.
        overlay: The chance that a texture is laid over the image, at up to half its weight.
        light: The chance of another gain and colour cast.
        shade: The chance of uneven light.
        haze: The chance of an uneven veil.
        blur: The chance of a blur of up to 3 pixels in 64.
        noise: The chance of white noise.
    """

    name: str = "strong"
    imitates: tuple[str, ...] = ("camera", "noise", "light", "background", "layout")
    wrist_cameras: tuple[str, ...] = ()
    ramp: float = 0.25
    degrees: float = 40.0
    unguided_degrees: float = 4.0
    blank: float = 0.3
    repaint: float = 0.3
    blobs: float = 0.6
    overlay: float = 0.4
    light: float = 0.7
    shade: float = 0.25
    haze: float = 0.15
    blur: float = 0.35
    noise: float = 0.3

    def fit(self, samples: Samples) -> "Strong":
        note(f"Wrist cameras: {', '.join(samples.wrist_cameras) or 'none'}. If that is wrong, pass --wrist-cameras.")
        return replace(self, wrist_cameras=samples.wrist_cameras)

    def __call__(self, frames: Tensor, camera: str, draw: Draw) -> Tensor:
        on_wrist, pixels = camera in self.wrist_cameras, frames.float()
        augmented = draw() < (draw.progress / self.ramp if self.ramp else 1) ** 2
        blank = augmented & (draw() < self.blank * bool(self.wrist_cameras and not on_wrist))

        def change(where: Tensor, edit: Callable[[Tensor, Tensor], Tensor], numbers: int) -> None:
            """Only the frames that it befalls are touched, with (numbers, those frames, 1, 1, 1) draws."""
            rows = where.nonzero()[:, 0]
            draws, rows = draw(numbers)[rows].T[..., None, None, None].to(frames.device), rows.to(frames.device)
            if len(rows):
                pixels.index_copy_(0, rows, edit(pixels.index_select(0, rows), draws))

        # A wrist camera's image says where things are relative to the hand, so it hardly moves.
        degrees = 0 if on_wrist else self.degrees if self.wrist_cameras else self.unguided_degrees
        for chance, edit, numbers in (
            (0.5 if on_wrist else 1, partial(_move, degrees=degrees), 10),
            (self.repaint, _repaint, 6),
            (self.blobs, _paste_blobs, 5 + 5 * BLOBS),
            (self.overlay, _overlay, 2),
            (self.shade, _shade, 2),
            (self.light, _relight, 4),
            (self.haze, _veil, 2),
            (self.blur, _blur, 3),
            (self.noise, _add_noise, 2),
        ):
            change(augmented & ~blank & (draw() < chance), edit, numbers)
        change(blank, lambda like, draws: _pick(TEXTURE, draws[0], like), 1)
        return pixels.clamp_(0, 255).round_().byte()


STRONG = Strong()
