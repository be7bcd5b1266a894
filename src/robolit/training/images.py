"""Puts images into batches: cached features of fixed views, or cached frames that are augmented afresh."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import Tensor

from robolit.data.augment import RANGES, augment
from robolit.data.dataset import Dataset, Episode
from robolit.data.frame_cache import FrameCache
from robolit.data.frames import check_footage, read_frames
from robolit.hosts import TrainableHost
from robolit.method import Batch
from robolit.storage import atomic, cache_root, digest
from robolit.training.checksum import tensor_digest

AUGMENTED_VIEWS = 2  # of each frame, beside the plain one, where features are cached
CALIBRATION_EPISODES, CALIBRATION_STEPS = 32, 4
ENCODING_BATCH = 32


class Images:
    def __init__(self, dataset: Dataset, host: TrainableHost, augmented: bool, features: bool, stride: int) -> None:
        check_footage(dataset)
        self.dataset, self.host, self.augmented, self.stride = dataset, host, augmented, stride
        self.encoder = host.frame_encoder() if features else None
        self._key = (type(host).__qualname__, host.image_size, RANGES)
        self.cache = self._cache()

    @property
    def _device(self) -> torch.device:
        return next(self.host.parameters()).device

    @torch.no_grad()
    def _cache(self) -> FrameCache:
        frame = torch.zeros(3, *self.host.image_size, dtype=torch.uint8, device=self._device)
        if self.encoder is None:
            return FrameCache(self.dataset, self.stride, 1, frame, self._key)
        views = 1 + AUGMENTED_VIEWS * self.augmented
        key = (self._key, repr(self.encoder), tensor_digest(self.encoder.state_dict()))
        return FrameCache(self.dataset, self.stride, views, self.encoder(frame[None])[0].half(), key)

    def _frames(self, episode: Episode, camera: str, steps: Iterable[int]) -> Tensor:
        frames = read_frames(self.dataset, episode, camera, list(steps))
        return torch.cat([self.host.resize(frame[None]) for frame in frames])

    def _features(self, episode: Episode, camera: str, steps: range) -> Tensor:
        assert self.encoder
        frames = self._frames(episode, camera, steps).to(self._device)
        seed = episode.index * len(self.dataset.cameras) + list(self.dataset.cameras).index(camera)
        generator = torch.Generator().manual_seed(seed)
        views = torch.stack([frames] + [augment(frames, generator) for _ in range(self.cache.views - 1)], dim=1)
        encoded = [self.encoder(part).half() for part in views.flatten(0, 1).split(ENCODING_BATCH)]
        return torch.cat(encoded).unflatten(0, views.shape[:2])

    @torch.no_grad()
    def calibrate(self) -> None:
        """Fits the frame encoder to the dataset. The fit is stored: runs share features only if it is the same."""
        encoder = self.host.frame_encoder()
        if encoder is None:
            return
        key = digest(
            (self.dataset.fingerprint, self._key, repr(encoder), tensor_digest(dict(encoder.named_parameters())))
        )
        path = cache_root() / "calibration" / f"{key}.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                episodes = self.dataset.episodes[:: max(1, len(self.dataset.episodes) // CALIBRATION_EPISODES)]
                frames = [
                    self._frames(
                        episode, camera, range(0, len(episode.rows), -(-len(episode.rows) // CALIBRATION_STEPS))
                    )
                    for episode in episodes
                    for camera in self.dataset.cameras
                ]
                encoder.calibrate(torch.cat(frames).to(self._device))
                with atomic(path) as draft:
                    save_file({name: buffer.cpu().contiguous() for name, buffer in encoder.named_buffers()}, draft)
            encoder.load_state_dict(load_file(path), strict=False)

    @torch.no_grad()
    def fill(self) -> None:
        """Call once the host's weights are those that Stage 2 starts or resumes with."""
        self.host.eval()
        self.cache = self._cache()
        self.cache.fill(self._features if self.encoder else lambda *where: self._frames(*where)[:, None])

    def add_to(self, batch: Batch, rows: np.ndarray, generator: torch.Generator | None) -> Batch:
        """Augmented if there is a generator and the run augments; else plain."""
        jitter = generator if self.augmented else None
        items = {}
        for camera in self.dataset.cameras:
            views = torch.randint(self.cache.views if jitter else 1, rows.shape, generator=jitter or torch.Generator())
            items[camera] = self.cache.read(rows, camera, views.numpy()).to(self._device)
        if self.encoder:
            observation = replace(batch.observation, encoded_images={name: x.float() for name, x in items.items()})
        else:
            frames = {name: augment(x, jitter) if jitter else x for name, x in items.items()}
            observation = replace(batch.observation, images=frames)
        return replace(batch, observation=observation)
