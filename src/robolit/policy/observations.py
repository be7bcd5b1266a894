"""The one way from frames to what a host reads, for training, inference, inspection and the LeRobot plugin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from robolit.hosts import TrainableHost
from robolit.method import Observation

# One camera's bytes: (batch, 3, height, width), or a frame for each sample, with None where the camera is absent.
type Frames = Tensor | Sequence[Tensor | None]


def observe(host: TrainableHost, observation: Observation, frames: Mapping[str, Frames]) -> Observation:
    """`observation`, which holds the normalised state and the instructions, with each camera's `frames`.

    They are resized as the host wants, and put on the state's device. So are any future frames that it holds.
    """
    device, images, present = observation.state.device, {}, {}
    for camera, given in frames.items():
        if isinstance(given, Tensor):
            images[camera] = host.resize(given).to(device)
            continue
        blank = torch.zeros(1, 3, *host.image_size, dtype=torch.uint8)
        images[camera] = torch.cat([(blank if x is None else host.resize(x[None])).to(device) for x in given])
        present[camera] = torch.tensor([frame is not None for frame in given], device=device)
    future = {
        camera: host.resize(clips.flatten(0, 1)).unflatten(0, clips.shape[:2]).to(device)
        for camera, clips in observation.future_images.items()
    }
    return replace(observation, images=images, present=present, future_images=future)
