"""The one way from frames to what a host reads, for training, inference, inspection and the LeRobot plugin."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from robolit.hosts import TrainableHost
from robolit.method import Observation

# One camera's bytes: (batch, 3, height, width), or a frame for each sample, with None where the camera is absent.
# For a host with a history, a clip that ends in the present takes each frame's place: (steps, 3, height, width).
type Frames = Tensor | Sequence[Tensor | None]


def observe(host: TrainableHost, observation: Observation, frames: Mapping[str, Frames]) -> Observation:
    """`observation`, which holds the normalised state and the instructions, with each camera's `frames`.

    They are resized as the host wants, and put on the state's device. So are any future frames that it holds.
    """
    device, images, present = observation.state.device, {}, {}

    def resized(given: Tensor) -> Tensor:
        if given.ndim == 5:
            return resized(given.flatten(0, 1)).unflatten(0, given.shape[:2])
        return host.resize(given).to(device)

    steps = () if observation.past_states is None else (observation.past_states.shape[1] + 1,)
    for camera, given in frames.items():
        if isinstance(given, Tensor):
            images[camera] = resized(given)
            continue
        blank = partial(torch.zeros, 1, *steps, 3, *host.image_size, dtype=torch.uint8, device=device)
        images[camera] = torch.cat([blank() if x is None else resized(x[None]) for x in given])
        present[camera] = torch.tensor([frame is not None for frame in given], device=device)
    past = {camera: clips[:, :-1] for camera, clips in images.items() if clips.ndim == 5}
    images |= {camera: images[camera][:, -1] for camera in past}
    future = {camera: resized(clips) for camera, clips in observation.future_images.items()}
    return replace(observation, images=images, present=present, past_images=past, future_images=future)
