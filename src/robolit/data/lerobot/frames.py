"""An episode's frames as tensors."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from robolit.data.lerobot.dataset import Dataset, Episode


def read_frames(dataset: Dataset, episode: Episode, camera: str, steps: Sequence[int]) -> Iterator[Tensor]:
    """Decodes the frames that belong to some of an episode's rows, one at a time.

    Args:
        dataset: The dataset that holds the episode.
        episode: One of `dataset.episodes`.
        camera: One of `dataset.cameras`.
        steps: Rows, counted from the episode's first. Rising ones are the fastest.

    Yields:
        (3, height, width) RGB bytes.

    Raises:
        RobolitError: If a row has no frame, or the file is damaged.
    """
    for frame in episode.footage[camera].read(steps):
        yield torch.from_numpy(frame).permute(2, 0, 1)
