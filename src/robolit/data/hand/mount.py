"""Where a wrist camera sits on the hand, found from the recorded frames and poses alone.

Between two frames the hand's motion is known. If the scene is about flat, a mount predicts the second frame from the
first, and the mount that predicts best is the true one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from robolit.method.spatial_softmax import patch_centres

SIDE = 32  # of the frames that are compared
MIN_DEPTH = 1e-3


@dataclass(frozen=True)
class Mount:
    """A pinhole camera on the hand. Its x points right in the image, its y down, and its z into the scene."""

    position: tuple[float, float, float]
    """In the hand's frame, in the pose's units."""
    rotation: tuple[float, float, float]
    """From the camera's frame to the hand's, as axis-angle in radians."""
    fov: tuple[float, float]
    """The horizontal and the vertical field of view, in degrees. The first is negative if the image is mirrored."""

    @classmethod
    def of(cls, numbers: Sequence[float], aspect: float) -> "Mount":
        """From the seven numbers of `--wrist-mount`, for images whose width over their height is `aspect`."""
        x, y, z, about_x, about_y, about_z, vertical = numbers
        horizontal = 2 * math.degrees(math.atan(aspect * math.tan(math.radians(vertical) / 2)))
        return cls((x, y, z), (about_x, about_y, about_z), (horizontal, abs(vertical)))

    def view(self, position: np.ndarray, rotation: np.ndarray) -> "View":
        """The camera while the hand is at (n, 3) positions and (n, 3, 3) rotations."""
        parts = (position, rotation, self.position, Rotation.from_rotvec(self.rotation).as_matrix())
        tangents = torch.tensor(self.fov).deg2rad().div(2).tan()
        return View.on_hand(*(torch.tensor(part, dtype=torch.float32) for part in parts), tangents=tangents)


@dataclass(frozen=True)
class View:
    """Cameras in the world. Image coordinates run from -1 to 1, from the top left."""

    eye: Tensor  # (n, 3)
    rays: Tensor  # (n, 3, 3): turns (x, y, 1) in the image into a direction in the world

    @classmethod
    def on_hand(cls, position: Tensor, rotation: Tensor, offset: Tensor, facing: Tensor, *, tangents: Tensor) -> "View":
        """At the hand's poses, with a mount's offset (3,), rotation (3, 3) and tangents of half its fields of view."""
        return cls(position + rotation @ offset, rotation @ facing * functional.pad(tangents, (0, 1), value=1))

    def project(self, points: Tensor) -> Tensor:
        """Where each camera sees its own of (n, 3) points, as (n, 2). One that is behind it falls far outside."""
        return _divided(torch.linalg.solve(self.rays, points - self.eye))

    def grid_from(self, source: "View", height: Tensor, size: tuple[int, int]) -> Tensor:
        """For `grid_sample`: where `source` saw what each pixel here sees, of a level plane at (n,) heights."""
        above = (self.eye[:, 2] - height).clamp(min=MIN_DEPTH)[:, None, None]
        homography = torch.linalg.solve(
            source.rays, self.rays - (self.eye - source.eye)[:, :, None] * self.rays[:, 2:] / above
        )
        pixels = functional.pad(patch_centres(*size).T, (0, 0, 0, 1), value=1)
        return _divided(homography @ pixels).mT.unflatten(1, size)


def _divided(points: Tensor) -> Tensor:
    return points[:, :2] / points[:, 2:].clamp(min=MIN_DEPTH)


@dataclass(frozen=True)
class FramePairs:
    """Pairs of a wrist camera's frames, a moment apart, while the hand holds nothing."""

    frames: Tensor  # (2, n, 3, SIDE, SIDE), from 0 to 1
    position: Tensor  # (2, n, 3)
    rotation: Tensor  # (2, n, 3, 3)
    height: Tensor  # (n,): of the plane that stands for the scene
    aspect: float  # of the camera's own frames: width over height

    def __getitem__(self, chosen: Tensor) -> "FramePairs":
        frames, position, rotation = (part[:, chosen] for part in (self.frames, self.position, self.rotation))
        return FramePairs(frames, position, rotation, self.height[chosen], self.aspect)

    def errors(self, views: Sequence[View], side: int = SIDE) -> tuple[Tensor, Tensor]:
        """(n, side, side) errors of the second frames, as the views predict them, and as the first frames do."""
        before, after = (functional.adaptive_avg_pool2d(frames, side) for frames in self.frames)
        grid = views[1].grid_from(views[0], self.height, (side, side))
        predicted = functional.grid_sample(before, grid, padding_mode="border", align_corners=False)
        return (predicted - after).abs().mean(dim=1), (before - after).abs().mean(dim=1)


@dataclass(frozen=True)
class MountFit:
    """How well a mount explains pairs of frames that it was not fitted to."""

    mount: Mount
    explained: float  # the share of the change between two frames that it predicts: 1 is all, 0 is none
    hand: np.ndarray  # (SIDE, SIDE), true where the image shows the hand, which moves with the camera


def _hand_pixels(pairs: FramePairs, share: float = 0.3) -> Tensor:
    """The hand's pixels stay as they are while those of the scene change."""
    change = (pairs.frames[0] - pairs.frames[1]).abs().mean(dim=(0, 1))
    return change < share * change.quantile(0.75)


def measure_mount(mount: Mount, pairs: FramePairs) -> MountFit:
    """Scores a mount, and finds the hand in its image."""
    warped, still = pairs.errors([mount.view(pairs.position[i].numpy(), pairs.rotation[i].numpy()) for i in (0, 1)])
    scene = ~_hand_pixels(pairs)
    hand = ~scene | (_hand_pixels(pairs, 0.7) & (warped.mean(dim=0) > still.mean(dim=0)))
    explained = (still - warped)[:, scene].sum() / still[:, scene].sum().clamp(min=1e-9)
    return MountFit(mount, float(explained), ndimage.median_filter(hand.numpy(), 3))


def fit_mount(pairs: FramePairs) -> MountFit:
    """Fits to two thirds of the pairs, from coarse to fine, and measures on the rest."""
    order = torch.randperm(len(pairs.height), generator=torch.Generator().manual_seed(0))
    held_out, pairs = pairs[order[: len(order) // 3]], pairs[order[len(order) // 3 :]]
    reach = float((pairs.position[..., 2] - pairs.height).quantile(0.9).clamp(min=MIN_DEPTH))  # the unit of length
    upright = torch.tensor(Rotation.from_matrix(pairs.rotation[0].numpy()).mean().inv().as_matrix()).float()
    scene = (~_hand_pixels(pairs)).float()[None]

    def camera(guess: Tensor, start: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Seven numbers: an offset along the world's axes at the hand's mean rotation, a turn, a log of the zoom."""
        mirror = functional.pad(start.det().sign()[None], (0, 2), value=1)
        turn = torch.linalg.matrix_exp(torch.linalg.cross(torch.eye(3), guess[None, 3:6].expand(3, 3)))
        return (
            reach * upright @ guess[:3],
            start @ turn * mirror,
            guess[6].exp() * torch.tensor([pairs.aspect, 1]) * mirror[:2],
        )

    def cost(guess: Tensor, start: Tensor, side: int) -> Tensor:
        offset, facing, tangents = camera(guess, start)
        views = [View.on_hand(pairs.position[i], pairs.rotation[i], offset, facing, tangents=tangents) for i in (0, 1)]
        warped, still = pairs.errors(views, side)
        weights = functional.adaptive_avg_pool2d(scene, side)
        return (warped * weights).sum() / (still * weights).sum().clamp(min=1e-9)

    def refine(guess: Tensor, start: Tensor, side: int, steps: int, lr: float) -> Tensor:
        guess = guess.clone().requires_grad_()
        optimizer = torch.optim.Adam([guess], lr, betas=(0.8, 0.95))
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = lr * (1 - step / steps)
            optimizer.zero_grad()
            cost(guess, start, side).backward()
            optimizer.step()
        return guess.detach()

    # It looks down, more or less, but may be turned any way about that, and its image may be mirrored.
    turns = Rotation.from_euler("xz", [[math.pi, eighth * math.tau / 8] for eighth in range(8)]).as_matrix()
    turns = np.concatenate([turns, turns * [-1, 1, 1]])
    guess = torch.tensor([0, 0, 0.4, 0, 0, 0, -0.2])
    start = min(upright @ torch.tensor(turns).float(), key=lambda start: cost(guess, start, 8))
    with torch.enable_grad():
        guess = refine(refine(guess, start, 16, 60, 0.06), start, SIDE, 50, 0.03)
    offset, facing, tangents = camera(guess, start)
    parts = (offset.numpy(), Rotation.from_matrix(facing.numpy()).as_rotvec(), np.degrees(2 * tangents.atan().numpy()))
    return measure_mount(Mount(*(tuple(part.astype(float).round(4).tolist()) for part in parts)), held_out)
