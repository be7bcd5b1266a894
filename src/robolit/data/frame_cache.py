"""Frames, or features of them, worked out once and kept on disk for random access."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence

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

    Args:
        dataset: Whose frames. Any change to its videos or their timing gives another cache.
        stride: Rows from one cached frame to the next.
        views: How many items are kept for each frame.
        example: One item, for its shape and dtype.
        key: JSON that names all else that decides the contents. Runs with equal keys share a cache.

    Attributes:
        rows: The dataset's rows that are cached, in order.
        size: Its bytes when it is full.
    """

    def __init__(self, dataset: Dataset, stride: int, views: int, example: Tensor, key: object) -> None:
        self.dataset, self.stride, self.views = dataset, stride, views
        self.shape, self.dtype, self._item_bytes = example.shape, example.dtype, example.nbytes
        identity = (dataset.fingerprint, dataset.frames_digest, stride, views, self.shape, str(self.dtype), key)
        self.folder = cache_root() / "frames" / digest(identity)
        self._path, self._marker = self.folder / "items.bin", self.folder / "progress.json"
        self.rows = np.concatenate([np.add(self.steps(episode), episode.rows.start) for episode in dataset.episodes])
        self._frame_bytes = len(dataset.cameras) * views * self._item_bytes
        self.size = len(self.rows) * self._frame_bytes

    def steps(self, episode: Episode) -> range:
        """The episode's cached steps. They are staggered, so that across episodes every phase of a motion is seen."""
        return range(episode.index % min(self.stride, len(episode.rows)), len(episode.rows), self.stride)

    def _progress(self) -> tuple[int, int]:
        """How many episodes are whole on disk, and their bytes."""
        if not (os.access(self._path, os.R_OK) and os.access(self._marker, os.R_OK)):
            return 0, 0
        ends = np.cumsum([0] + [len(self.steps(episode)) for episode in self.dataset.episodes]) * self._frame_bytes
        written = int(np.searchsorted(ends, self._path.stat().st_size, side="right")) - 1
        done = min(read_json(self._marker)["episodes"], written)
        return done, int(ends[done])

    @property
    def missing(self) -> int:
        """The bytes that are still to be written."""
        return self.size - self._progress()[1]

    def check_space(self) -> None:
        """Raises a RobolitError unless what is missing can be written. A full cache may be read-only."""
        check_space([self])

    def fill(self, compute: Callable[[Episode, str, range], Tensor]) -> None:
        """Works out what is missing. `compute(episode, camera, steps)` gives (steps, views, ...)."""
        if not self.missing:
            return
        self.check_space()
        episodes = self.dataset.episodes
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".lock"), self._path.open("ab") as file:
            done, written = self._progress()  # Another run may have gone on while this one waited.
            if done == len(episodes):
                return
            file.truncate(written)
            note(f"Caching {len(self.rows):,} frames, {self.size / GB:.2f} GB, in {self.folder}")
            with progress("Caching episodes", len(episodes), done) as advance:
                for count, episode in enumerate(episodes[done:], start=done + 1):
                    items = [compute(episode, camera, self.steps(episode)) for camera in self.dataset.cameras]
                    file.write(torch.stack(items, dim=1).to("cpu", self.dtype).numpy().tobytes())
                    file.flush()
                    os.fsync(file.fileno())
                    write_json(self._marker, {"episodes": count})
                    advance()

    def read(self, rows: np.ndarray, camera: str, views: np.ndarray, into: Iterable[np.ndarray]) -> None:
        """Reads one item for each of `rows`. They are read, not mapped, so that memory use stays flat.

        Args:
            rows: (n,) Rows of the dataset, all among `self.rows`.
            camera: Whose frames.
            views: (n,) Which view of each.
            into: n contiguous arrays of the item's shape and dtype, which are overwritten.
        """
        cameras = list(self.dataset.cameras)
        items = (np.searchsorted(self.rows, rows) * len(cameras) + cameras.index(camera)) * self.views + views
        with self._path.open("rb", buffering=0) as file:
            for item, target in zip(items, into, strict=True):
                file.seek(item * self._item_bytes)
                if file.readinto(target) != self._item_bytes:
                    raise RobolitError(f"{self._path} was cut short during training. Run the command again.")


def check_space(caches: Sequence[FrameCache]) -> None:
    """Raises a RobolitError unless all that the `caches` still miss can be written."""
    if not (unfilled := [cache for cache in caches if cache.missing]):
        return
    try:
        (parent := cache_root() / "frames").mkdir(parents=True, exist_ok=True)
        for cache in unfilled:
            with tempfile.TemporaryFile(dir=cache.folder if cache.folder.exists() else parent):
                pass
    except OSError as error:
        raise RobolitError(
            f"The cache folder {cache_root()} cannot be written to: {error.strerror}. "
            "If it is read-only or full, mend that, or set ROBOLIT_CACHE to another folder."
        ) from None
    if (free := shutil.disk_usage(parent).free) < (needed := sum(cache.missing for cache in unfilled)):
        raise RobolitError(
            f"The frame cache needs {needed / GB:.3g} GB, and {cache_root()} has {free / GB:.3g} free. "
            "Make room, or set ROBOLIT_CACHE to another disk."
        )
