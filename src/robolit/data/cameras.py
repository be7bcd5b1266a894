"""Tells the cameras that move with the hand from those that are fixed in the room, by their frames alone."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robolit.data.lerobot.dataset import Dataset, Episode
from robolit.data.lerobot.frames import read_frames

EPISODES, STEPS, SIDE = 12, 4, 48
MIN_STEADINESS = 0.5  # of a fixed camera


def small_frames(dataset: Dataset, episode: Episode, camera: str, steps: list[int], side: int) -> Tensor:
    """(steps, 3, side, side) colours from 0 to 1, at rising steps of an episode."""
    frames = read_frames(dataset, episode, camera, steps)
    return torch.stack([functional.adaptive_avg_pool2d(frame.float(), side) for frame in frames]) / 255


def steadiness(frames: Tensor) -> float:
    """How much of the image keeps its edges from each of (frames, 3, side, side) to the next: 1 is all, 0 is none.

    It is the median over the image's cells, so that neither an arm that crosses a fixed view nor the fingers that
    stay in a wrist view decide it. Cells without edges have no say.
    """
    grey = frames.mean(dim=1, keepdim=True)
    edges = torch.cat([grey.diff(dim=2)[..., 1:], grey.diff(dim=3)[..., 1:, :]], dim=1)
    shared, whole = (
        functional.adaptive_avg_pool2d(x.sum(dim=1), 6)
        for x in (2 * edges[1:] * edges[:-1], edges[1:].square() + edges[:-1].square())
    )
    textured = whole > max(2e-5, 0.01 * float(whole.mean()))
    return float((shared / whole)[textured].median()) if textured.any() else 1.0


def find_wrist_cameras(dataset: Dataset) -> tuple[str, ...]:
    """The cameras whose whole view changes in the course of an episode."""
    episodes = [episode for episode in dataset.episodes if len(episode.rows) >= STEPS]
    episodes = episodes[:: len(episodes) // EPISODES + 1]

    def is_fixed(camera: str) -> bool:
        steps = (np.linspace(0, len(episode.rows) - 1, STEPS).astype(int).tolist() for episode in episodes)
        clips = (small_frames(dataset, x, camera, own, SIDE) for x, own in zip(episodes, steps, strict=True))
        return not episodes or np.median([steadiness(clip) for clip in clips]) >= MIN_STEADINESS

    return tuple(camera for camera in dataset.cameras if not is_fixed(camera))
