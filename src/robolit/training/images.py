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

from robolit.data.augmentation import NONE, Augmentation
from robolit.data.frame_cache import GB, FrameCache
from robolit.data.lerobot.dataset import Dataset, Episode
from robolit.data.lerobot.frames import read_frames
from robolit.data.transforms import BatchSource, Draw
from robolit.hosts import FrameEncoder, TrainableHost
from robolit.method import Batch, Observation
from robolit.parts import to_json
from robolit.policy.checksum import tensor_digest
from robolit.policy.observations import observe
from robolit.storage import atomic, cache_root, digest

AUGMENTED_VIEWS = 2  # of each frame, beside the plain one, where features are cached
CALIBRATION_EPISODES, CALIBRATION_STEPS = 32, 4
ENCODING_BATCH = 32


class Images:
    """A dataset's frames for one host.

    Args:
        dataset: Where the frames are.
        host: Gives their size and, for `features`, the encoder.
        augmentation: Applied afresh to cached frames, or to two further views of cached features.
        features: Whether to cache the frozen encoder's output in place of the frames.
        stride: Keeps every Nth frame.
    """

    def __init__(
        self, dataset: Dataset, host: TrainableHost, augmentation: Augmentation, features: bool, stride: int
    ) -> None:
        self.dataset, self.host, self.augmentation, self.stride = dataset, host, augmentation, stride
        self.encoder = host.frame_encoder() if features and not host.history else None
        self._key = (type(host).__qualname__, host.image_size)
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
        example, views = self.encoder(frame[None])[0].half(), [(1, NONE), (AUGMENTED_VIEWS, self.augmentation)]
        return [
            FrameCache(self.dataset, self.stride, count, example, (key, to_json(augmentation)))
            for count, augmentation in views[: 1 + (self.augmentation != NONE)]
        ]

    def stride_within(self, limit_gb: float) -> int:
        """The stride, from its own up, at which the caches should take no more than `limit_gb`."""
        return math.ceil(self.stride * max(1, sum(cache.size for cache in self.caches) / (limit_gb * GB)))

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
        draw = Draw(torch.Generator().manual_seed(seed), len(frames), slice(None))
        shown = [self.augmentation(frames, camera, draw) for _ in range(AUGMENTED_VIEWS)] if augmented else [frames]
        views = torch.stack(shown, dim=1)
        encoded = [self.encoder(part).half() for part in views.flatten(0, 1).split(ENCODING_BATCH)]
        return torch.cat(encoded).unflatten(0, views.shape[:2])

    @torch.no_grad()
    def calibrate(self) -> None:
        """Fits the frame encoder to the dataset. The fit is stored: runs share features only if it is the same."""
        encoder = self.host.frame_encoder()
        if encoder is None or type(encoder).calibrate is FrameEncoder.calibrate:
            return
        key = digest(
            (self.dataset.frames_digest, self._key, repr(encoder), tensor_digest(dict(encoder.named_parameters())))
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

    def read(self, batch: Batch, source: BatchSource) -> Batch:
        """Adds one view's cached features, or the plain frames with any that the host remembers or foresees."""
        rows, draw, seen = source.rows, source.draw if self.augmentation != NONE else None, batch.observation
        offered = sum(cache.views for cache in self.caches)
        views = {name: draw.below(offered).numpy() if draw else np.zeros_like(rows) for name in self.dataset.cameras}
        if self.encoder:
            features = {camera: self._read(rows, camera, chosen).float() for camera, chosen in views.items()}
            return replace(batch, observation=replace(seen, encoded_images=features))

        wanted = rows[:, None] + [0, *self.host.future_steps]
        kept = np.minimum(wanted, self._last_rows[rows, None])
        shown = np.hstack([source.samples.past_rows(rows, _history(seen)), kept])
        clips = {x: self._read(shown.ravel(), x, np.zeros(shown.size, int)).unflatten(0, shown.shape) for x in views}
        if self.host.future_steps:
            seen = replace(seen, future_mask=torch.from_numpy(kept == wanted)[:, 1:].to(self._device))
        return replace(batch, observation=_with_clips(seen, clips))

    def finish(self, batch: Batch, source: BatchSource) -> Batch:
        """Augments the frames, a sample's past and future as its present, and resizes them."""
        seen = batch.observation
        if source.draw and self.augmentation != NONE:
            clips = {}
            for camera in seen.images:
                clip = seen.clip(camera)
                clip = torch.cat([clip, seen.future_images[camera]], 1) if seen.future_images else clip
                changed = self.augmentation(clip.flatten(0, 1), camera, source.draw.for_clips(clip.shape[1]))
                clips[camera] = changed.unflatten(0, clip.shape[:2])
            seen = _with_clips(seen, clips)
        frames = {camera: seen.clip(camera) for camera in seen.past_images} or seen.images
        return replace(batch, observation=observe(self.host, seen, frames))


def _history(observation: Observation) -> int:
    return 0 if observation.past_states is None else observation.past_states.shape[1]


def _with_clips(observation: Observation, clips: dict[str, Tensor]) -> Observation:
    now = _history(observation)
    return replace(
        observation,
        past_images={camera: clip[:, :now] for camera, clip in clips.items() if now},
        images={camera: clip[:, now] for camera, clip in clips.items()},
        future_images={camera: clip[:, now + 1 :] for camera, clip in clips.items() if clip.shape[1] > now + 1},
    )
