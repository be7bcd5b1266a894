"""Where an episode's frames are, which frame belongs to which row, and how they are decoded."""

import hashlib
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

from robolit.data.lerobot.files import reading, remedy
from robolit.errors import RobolitError


def tolerance(times: np.ndarray) -> np.ndarray:
    """How far, in seconds, LeRobot lets a frame lie from each of `times`, plus float32's rounding of them."""
    return 1e-4 + 2e-7 * np.abs(times)


def _nearest(times: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of `wanted`, the place of the nearest of the rising `times`, and how far away that is."""
    places = np.searchsorted((times[1:] + times[:-1]) / 2, wanted)
    return places, np.abs(times[places] - wanted) if len(times) else np.full(len(wanted), np.inf)


@dataclass(frozen=True)
class MediaFile:
    """A video, or a table of images. The episodes in one file share this object, so that it is scanned once."""

    path: Path

    @cached_property
    def checksum(self) -> bytes:
        """The SHA-256 of all its bytes. Raises if it came from the Hub with another."""
        with reading(self.path), self.path.open("rb") as file:
            found = hashlib.file_digest(file, "sha256")
        # In the Hub's cache, a large file is a link to a blob that is named after its checksum.
        blob = self.path.is_symlink() and re.search(r"\.\./blobs/([0-9a-f]{64})$", self.path.readlink().as_posix())
        if blob and blob[1] != found.hexdigest():
            raise RobolitError(f"{self.path} is damaged: it is not what the Hub sent. {remedy(self.path)}.")
        return found.digest()

    def open_video(self) -> "av.container.InputContainer":
        """Opens it with a decoder that reports damage, which by default it may paint over."""
        container = av.open(str(self.path))
        if not container.streams.video or container.streams.video[0].codec_context is None:
            container.close()
            raise OSError("it holds no video in a known codec")
        decoder = container.streams.video[0].codec_context
        # AV1's then checks that each tile ends where it should. "err_detect" would refuse sound open-GOP H.264.
        decoder.options = {"strict": "strict"}
        if decoder.name == "h264":
            decoder.thread_count = 1  # With more, it does not mark the frames that it had to patch.
        return container

    @cached_property
    def frame_times(self) -> np.ndarray:
        """The rising time of each of a video's frames, in seconds. No frame is decoded."""
        with reading(self.path), self.open_video() as container:
            stream = container.streams.video[0]
            ticks = [x.pts for x in container.demux(stream) if x.pts is not None and not x.is_discard]
            return np.sort(ticks) * float(stream.time_base or 0)


@dataclass(frozen=True, eq=False)
class VideoSource:
    """One camera's frames of one episode, in a video.

    Attributes:
        file: The video, which other episodes may share.
        episode: Its number in its own dataset.
        fps: The rate that the dataset's metadata claims.
        timestamps: (rows,) Each row's time, in seconds after `start`.
        start: Where the episode begins in the video, in seconds.
        end: Where the listing says that it ends: at its last frame or one frame later. Infinite if it does not say.
        following: Where the next episode in this video begins. Infinite if there is none.
    """

    file: MediaFile
    episode: int
    fps: float
    timestamps: np.ndarray
    start: float = 0.0
    end: float = np.inf
    following: float = np.inf

    @property
    def identity(self) -> bytes:
        """With the file's contents, all that decides which frame each row gets."""
        return np.append(self.timestamps, [self.fps, self.start, self.end, self.following]).tobytes()

    @cached_property
    def frame_numbers(self) -> np.ndarray:
        """(rows,) Each row's frame, counted from the video's first.

        The first of these rules that fits the whole episode decides:

        1. A frame lies at each row's timestamp. This is what LeRobot reads.
        2. The episode has as many frames as rows: they were recorded together, whatever the clocks say.
        3. A frame lies within half a period of each row's timestamp.

        Raises:
            RobolitError: If none fits, or if the timestamps point at other frames past the episode's listed end.
        """
        times, half, count = self.file.frame_times, 0.5 / self.fps, len(self.timestamps)
        first, before_end, through_end, following = np.searchsorted(
            times, [self.start - half, self.end - half, self.end + half, self.following - half]
        )
        stop = max(before_end, min(through_end, following))  # Never a frame that only the next episode has.
        own, wanted = times[first:stop], self.start + self.timestamps
        nearest, gaps = _nearest(own, wanted)
        advances = 2 * len(np.unique(nearest)) > min(count, len(own))  # Some recorders stamp every row with 0.
        if advances and (gaps <= tolerance(self.timestamps)).all():
            return first + nearest
        if count in (len(own), min(before_end, stop) - first if np.isfinite(self.end) else None):
            slack = half if self.timestamps[0] > half else tolerance(self.timestamps)
            if advances and (_nearest(times[first:following], wanted)[1] <= slack).all():
                raise RobolitError(
                    f"The rows of episode {self.episode} are stamped up to {wanted.max():.2f} s in {self.file.path}, "
                    f"but its to_timestamp is {self.end:.2f} s, so it is unclear which frames are theirs. "
                    "If rows were trimmed, correct their timestamps or the listing in meta/episodes."
                )
            return first + np.arange(count)
        if advances and (gaps <= half).all():
            return first + nearest
        row = int(np.argmin(gaps <= half))
        if (gaps <= half).all():
            cause = "The timestamps of its rows do not advance"
        elif not np.isfinite(wanted[row]):
            cause = "That row's timestamp, or the episode's from_timestamp, is not a number"
        elif len(times) and (times[-1] > wanted[row] and wanted[row] < min(self.end, self.following) - half):
            cause = "Frames were dropped, or videos of different rates or time bases were merged: record or merge anew"
        else:
            cause = "The video is shorter than its episodes, or the timestamps or the fps in meta/info.json are wrong"
        raise RobolitError(
            f"{self.file.path} has no frame at {wanted[row]:.2f} s for row {row} of episode {self.episode}, "
            f"which has {count} rows and {len(own)} frames. {cause}."
        )

    def decode(self, container: "av.container.InputContainer", steps: Sequence[int]) -> Iterator[av.VideoFrame]:
        """The frames of the rows at `steps`, from the opened `file`. Damage on the way to one is an error."""
        frame, decoded = None, iter(list[av.VideoFrame]())
        times = self.file.frame_times[self.frame_numbers[list(steps)]]
        ticks = np.rint(times / float(container.streams.video[0].time_base or 0)).astype(int)
        for time, tick in zip(times.tolist(), ticks.tolist(), strict=True):
            if frame is None or frame.pts > tick:
                decoded, frame = _from_keyframe(container, tick), None
            try:
                while frame is None or frame.pts < tick:
                    if (frame := next(decoded)).is_corrupt:
                        break
                whole = frame.pts == tick and not frame.is_corrupt
            except (av.FFmpegError, StopIteration):
                whole = False
            if frame is None or not whole:
                raise RobolitError(
                    f"{self.file.path} is damaged: it could not be decoded near {time:.2f} s, in episode "
                    f"{self.episode}. {remedy(self.file.path)}, or remove that episode from the dataset."
                )
            yield frame

    def read(self, steps: Sequence[int]) -> Iterator[np.ndarray]:
        """The frames of the rows at `steps`, each as (height, width, 3) RGB bytes."""
        with reading(self.file.path), self.file.open_video() as container:
            for frame in self.decode(container, steps):
                yield frame.to_ndarray(format="rgb24")


def _from_keyframe(container: "av.container.InputContainer", tick: int) -> Iterator[av.VideoFrame]:
    """Decodes from a keyframe that is shown no later than `tick`."""
    stream = container.streams.video[0]
    # A seek goes by decoding order, so among reordered frames it can land just past the one that is wanted.
    for seconds_back in (0, 1, 30):
        container.seek(tick - round(seconds_back / float(stream.time_base or 0)), stream=stream)
        frames = container.decode(stream)
        if (first := next(frames, None)) is not None and first.pts <= tick:
            yield first
            yield from frames
            return


@dataclass(frozen=True, eq=False)
class ImageSource:
    """One camera's frames of one episode, as images in a table.

    Attributes:
        file: The table.
        key: Its column of images.
        rows: (rows,) Where each of the episode's rows is in that table.
        root: The dataset's folder, for images that the table only names.
    """

    file: MediaFile
    key: str
    rows: np.ndarray
    root: Path

    @property
    def identity(self) -> bytes:
        """With the file's contents, all that decides which frame each row gets."""
        return self.key.encode() + self.rows.tobytes()

    def read(self, steps: Sequence[int]) -> Iterator[np.ndarray]:
        """The frames of the rows at `steps`, each as (height, width, 3) RGB bytes."""
        with reading(self.file.path), pq.ParquetFile(self.file.path) as table:
            if self.key not in table.schema_arrow.names:
                raise RobolitError(f"{self.file.path} has no column {self.key}. Leave that camera out with --cameras.")
            starts = np.cumsum([0] + [table.metadata.row_group(n).num_rows for n in range(table.num_row_groups)])
            loaded, images = None, []
            for row in self.rows[list(steps)]:
                if (group := int(np.searchsorted(starts, row, side="right")) - 1) != loaded:
                    loaded, images = group, table.read_row_group(group, [self.key])[self.key]
                cell = images[row - starts[group]].as_py()
                cell = cell if isinstance(cell, dict) else {"bytes": cell if isinstance(cell, bytes) else None}
                try:
                    stored = io.BytesIO(cell["bytes"]) if cell.get("bytes") else self.root / (cell.get("path") or "")
                    with Image.open(stored) as image:
                        pixels = np.array(image.convert("RGB"))
                except (OSError, SyntaxError):  # Pillow's word for a broken PNG.
                    raise OSError(f"row {row} of {self.key} is not a whole image") from None
                yield pixels
