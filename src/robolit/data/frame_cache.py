"""Frames, or features of them, worked out once and kept on disk for random access."""

import os
import shutil
from collections.abc import Callable, Iterable

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from robolit.data.lerobot.dataset import Dataset, Episode
from robolit.errors import RobolitError
from robolit.progress import note, progress
from robolit.storage import cache_root, digest, read_json, write_json

GB = 1e9


class FrameCache:
    """Holds a (views, ...) tensor for each camera at every `stride`-th frame.

    `key` must name all that decides the contents, besides the dataset. Runs with equal keys share a cache.
    """

    def __init__(self, dataset: Dataset, stride: int, views: int, example: Tensor, key: object) -> None:
        self.dataset, self.stride, self.views = dataset, stride, views
        self.shape, self.dtype, self._item_bytes = example.shape, example.dtype, example.nbytes
        identity = (dataset.fingerprint, stride, views, self.shape, str(self.dtype), key)
        self.folder = cache_root() / "frames" / digest(identity)
        self._path = self.folder / "items.bin"
        # The dataset's rows that are cached, in order.
        self.rows = np.concatenate([np.add(self.steps(episode), episode.rows.start) for episode in dataset.episodes])
        self._frame_bytes = len(dataset.cameras) * views * self._item_bytes
        self.size = len(self.rows) * self._frame_bytes

    def steps(self, episode: Episode) -> range:
        # Staggered, so that across episodes every phase of a motion is seen.
        return range(episode.index % min(self.stride, len(episode.rows)), len(episode.rows), self.stride)

    def check_space(self, written: int = 0) -> None:
        cache_root().mkdir(parents=True, exist_ok=True)
        if (free := shutil.disk_usage(cache_root()).free) < self.size - written:
            raise RobolitError(
                f"The frame cache needs {(self.size - written) / GB:.3g} GB, and {cache_root()} has "
                f"{free / GB:.3g} free. Make room, or set ROBOLIT_CACHE to another disk."
            )

    def fill(self, compute: Callable[[Episode, str, range], Tensor]) -> None:
        """Works out what is missing. `compute(episode, camera, steps)` gives (steps, views, ...)."""
        self.folder.mkdir(parents=True, exist_ok=True)
        marker, episodes = self.folder / "progress.json", self.dataset.episodes
        ends = np.cumsum([0] + [len(self.steps(episode)) for episode in episodes]) * self._frame_bytes
        with FileLock(self.folder / ".lock"), self._path.open("ab") as file:
            claimed = read_json(marker)["episodes"] if marker.exists() else 0
            done = min(claimed, int(np.searchsorted(ends, file.tell(), side="right")) - 1)
            if done == len(episodes):
                return
            file.truncate(ends[done])
            self.check_space(written=ends[done])
            note(f"Caching {len(self.rows):,} frames, {self.size / GB:.2f} GB, in {self.folder}")
            with progress("Caching episodes", len(episodes), done) as advance:
                for count, episode in enumerate(episodes[done:], start=done + 1):
                    items = [compute(episode, camera, self.steps(episode)) for camera in self.dataset.cameras]
                    file.write(torch.stack(items, dim=1).to("cpu", self.dtype).numpy().tobytes())
                    file.flush()
                    os.fsync(file.fileno())
                    write_json(marker, {"episodes": count})
                    advance()

    def read(self, rows: np.ndarray, camera: str, views: np.ndarray, into: Iterable[np.ndarray]) -> None:
        """One view of each of the dataset's `rows`. Read, not mapped, so that memory use stays flat."""
        cameras = list(self.dataset.cameras)
        items = (np.searchsorted(self.rows, rows) * len(cameras) + cameras.index(camera)) * self.views + views
        with self._path.open("rb", buffering=0) as file:
            for item, target in zip(items, into, strict=True):
                file.seek(item * self._item_bytes)
                if file.readinto(target) != self._item_bytes:
                    raise RobolitError(f"{self._path} was cut short during training. Run the command again.")
