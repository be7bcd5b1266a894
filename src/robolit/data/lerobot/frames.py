"""Decodes an episode's frames, from a video or from images in a table."""

import io
from collections.abc import Iterator, Sequence

import av
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robolit.data.lerobot.dataset import Dataset, Episode, VideoSource
from robolit.data.lerobot.metadata import read_table
from robolit.errors import RobolitError


def _from_video(footage: VideoSource, times: list[float], fps: float) -> Iterator[np.ndarray]:
    with av.open(str(footage.path)) as container:
        stream = container.streams.video[0]
        container.seek(int(times[0] / stream.time_base), stream=stream)
        decoded = container.decode(stream)
        for time in times:
            # The nearest frame, so that timestamps may drift by up to half a frame.
            frame = next((frame for frame in decoded if frame.time > time - 0.5 / fps), None)
            if frame is None or frame.time > time + 0.5 / fps:
                raise RobolitError(f"{footage.path} has no frame at {time:.2f} s: it is shorter than its episodes.")
            yield frame.to_ndarray(format="rgb24")


def _from_table(footage: VideoSource, steps: Sequence[int]) -> Iterator[np.ndarray]:
    table = read_table(footage.path, [footage.key, "frame_index"], filters=[("episode_index", "=", footage.episode)])
    images = table.sort_by("frame_index")[footage.key]
    for step in steps:
        yield np.array(Image.open(io.BytesIO(images[step]["bytes"].as_py())).convert("RGB"))


def read_frames(dataset: Dataset, episode: Episode, camera: str, steps: Sequence[int]) -> Iterator[Tensor]:
    """The frames at the rising `steps` of an episode, one at a time, as (3, height, width) bytes."""
    footage = episode.footage[camera]
    if footage.start is None:
        frames = _from_table(footage, steps)
    else:
        frames = _from_video(footage, [footage.start + step / footage.fps for step in steps], footage.fps)
    try:
        for frame in frames:
            yield torch.from_numpy(frame).permute(2, 0, 1)
    except (av.FFmpegError, OSError) as error:
        raise RobolitError(f"{footage.path} could not be decoded: {error}. Copy or download it again.") from None
