"""Puts images into batches: cached features of fixed views, or cached frames that are augmented afresh."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from filelock import FileLock
from safetensors.torch import load_file, save_file
from torch import Tensor

from robolit.data.augment import RANGES, apply_jitter, augment, draw_jitter
from robolit.data.frame_cache import GB, FrameCache
from robolit.data.lerobot.dataset import Dataset, Episode
from robolit.data.lerobot.frames import read_frames
from robolit.errors import RobolitError
from robolit.hosts import FrameEncoder, TrainableHost
from robolit.method import Batch
from robolit.policy.checksum import tensor_digest
from robolit.storage import atomic, cache_root, digest

AUGMENTED_VIEWS = 2  # of each frame, beside the plain one, where features are cached
CALIBRATION_EPISODES, CALIBRATION_STEPS = 32, 4
ENCODING_BATCH = 32


class Images:
    def __init__(self, dataset: Dataset, host: TrainableHost, augmented: bool, features: bool, stride: int) -> None:
        self.dataset, self.host, self.augmented, self.stride = dataset, host, augmented, stride
        self.encoder = host.frame_encoder() if features else None
        self._key = (type(host).__qualname__, host.image_size, RANGES)
        self._last_rows = dataset.last_rows
        # Frames that the host would only enlarge are kept as they are.
        first, *others = dict.fromkeys(dataset.cameras.values())
        sizes_differ = others or dataset.sizes_vary
        self._own_size = first if not sizes_differ and math.prod(first) < math.prod(host.image_size) else None
        self.caches = self._caches()
        self.rows = self.caches[0].rows

    @property
    def _device(self) -> torch.device:
        return next(self.host.parameters()).device

    @torch.no_grad()
    def _caches(self) -> list[FrameCache]:
        """The plain view, which runs share whether or not they augment, and then any augmented ones."""
        frame = torch.zeros(3, *self.host.image_size, dtype=torch.uint8, device=self._device)
        if self.encoder is None:
            stored = frame.new_zeros(3, *self._own_size or self.host.image_size)
            return [FrameCache(self.dataset, self.stride, 1, stored, self._key)]
        key = (self._key, repr(self.encoder), tensor_digest(self.encoder.state_dict()))
        example, views = self.encoder(frame[None])[0].half(), [1] + [AUGMENTED_VIEWS] * self.augmented
        return [FrameCache(self.dataset, self.stride, count, example, (key, kind)) for kind, count in enumerate(views)]

    def check_size(self, limit_gb: float) -> None:
        if (size := sum(cache.size for cache in self.caches)) > limit_gb * GB:
            raise RobolitError(
                f"The frame cache would take {size / GB:.3g} GB, above the limit of {limit_gb:g}. Raise --cache-gb, "
                f"or keep fewer frames with --frame-stride {math.ceil(self.stride * size / (limit_gb * GB))}."
            )

    def _frames(self, episode: Episode, camera: str, steps: Iterable[int]) -> Tensor:
        frames = read_frames(self.dataset, episode, camera, list(steps))
        return torch.cat([self.host.resize(frame[None]) for frame in frames])

    def _stored_frames(self, episode: Episode, camera: str, steps: range) -> Tensor:
        if not self._own_size:
            return self._frames(episode, camera, steps)[:, None]
        return torch.stack(list(read_frames(self.dataset, episode, camera, steps)))[:, None]

    def _features(self, episode: Episode, camera: str, steps: range, augmented: bool) -> Tensor:
        assert self.encoder
        frames = self._frames(episode, camera, steps).to(self._device)
        seed = episode.index * len(self.dataset.cameras) + list(self.dataset.cameras).index(camera)
        generator = torch.Generator().manual_seed(seed)
        views = torch.stack([augment(frames, generator) for _ in range(AUGMENTED_VIEWS)] if augmented else [frames], 1)
        encoded = [self.encoder(part).half() for part in views.flatten(0, 1).split(ENCODING_BATCH)]
        return torch.cat(encoded).unflatten(0, views.shape[:2])

    @torch.no_grad()
    def calibrate(self) -> None:
        """Fits the frame encoder to the dataset. The fit is stored: runs share features only if it is the same."""
        encoder = self.host.frame_encoder()
        if encoder is None or type(encoder).calibrate is FrameEncoder.calibrate:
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
        self.caches = plain, *augmented = self._caches()
        for cache in augmented:  # First, so that a run without augmentation can fill the other meanwhile.
            cache.fill(partial(self._features, augmented=True))
        plain.fill(partial(self._features, augmented=False) if self.encoder else self._stored_frames)

    def _read(self, rows: np.ndarray, camera: str, views: np.ndarray) -> Tensor:
        items, first = torch.empty(len(rows), *self.caches[0].shape, dtype=self.caches[0].dtype), 0
        for cache in self.caches:
            chosen = np.flatnonzero((first <= views) & (views < first + cache.views))
            cache.read(rows[chosen], camera, views[chosen] - first, into=map(items.numpy().__getitem__, chosen))
            first += cache.views
        return items.to(self._device)

    def add_to(
        self, batch: Batch, rows: np.ndarray, generator: torch.Generator | None, part: slice = slice(None)
    ) -> Batch:
        """`batch` holds that `part` of `rows`. Augmented if there is a generator and the run augments; else plain."""
        jitter = generator if self.augmented else None
        offered = sum(cache.views for cache in self.caches) if jitter else 1
        views = {
            camera: torch.randint(offered, rows.shape, generator=jitter or torch.Generator()).numpy()[part]
            for camera in self.dataset.cameras
        }
        if self.encoder:
            features = {camera: self._read(rows[part], camera, chosen).float() for camera, chosen in views.items()}
            return replace(batch, observation=replace(batch.observation, encoded_images=features))

        wanted = rows[part, None] + [0, *self.host.future_steps]
        kept = np.minimum(wanted, self._last_rows[rows[part], None])
        clips = {}
        for camera in self.dataset.cameras:
            frames = self._read(kept.ravel(), camera, np.zeros(kept.size, int))
            if jitter:  # A sample's future is jittered as its present is.
                frames = apply_jitter(frames, draw_jitter(len(rows), jitter)[part].repeat_interleave(kept.shape[1], 0))
            clips[camera] = self.host.resize(frames).unflatten(0, kept.shape)
        observation = replace(batch.observation, images={camera: clip[:, 0] for camera, clip in clips.items()})
        if self.host.future_steps:
            future = {camera: clip[:, 1:] for camera, clip in clips.items()}
            mask = torch.from_numpy(kept == wanted)[:, 1:].to(self._device)
            observation = replace(observation, future_images=future, future_mask=mask)
        return replace(batch, observation=observation)
