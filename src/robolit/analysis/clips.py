"""The videos in results folders, ready for a report."""

import io
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import av
import numpy as np

from robolit.analysis.loading import Key, PolicyResults, Record
from robolit.evaluation.results import VIDEOS, encode_video
from robolit.evaluation.runner import VIDEO_FPS

GAP = 4  # pixels between policies
PAUSE_SECONDS = 1


@dataclass(frozen=True)
class Clip:
    """One filmed episode: its MP4 file, and its first frame as RGB bytes of shape (height, width, 3)."""

    policy: str
    key: Key
    record: Record
    first_frame: np.ndarray
    video: bytes

    @property
    def level(self) -> str:
        """Its difficulty, or an empty string."""
        return str(self.record.get("difficulty") or "")


def _decode(video: bytes) -> Iterator[np.ndarray]:
    with av.open(io.BytesIO(video), "r", format="mp4") as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="rgb24")


def clips_by_axis(policies: list[PolicyResults], axes: list[str]) -> dict[str, list[Clip]]:
    """The videos that can be read, for those of `axes` that have any."""
    clips = defaultdict(list)
    for policy in policies:
        for source in policy.sources:
            for key, record in source.records.items():
                # Only from the folder's own videos: a stranger's results must not pull other files into a report.
                path = (source.folder / str(record.get("video", ""))).resolve()
                if path.parent == source.folder.resolve() / VIDEOS:
                    with suppress(av.FFmpegError, OSError, StopIteration):  # Published results have no videos.
                        video = path.read_bytes()
                        clips[key[1]].append(Clip(policy.name, key, record, next(_decode(video)), video))
    return {axis: clips[axis] for axis in axes if axis in clips}


def examples(clips: list[Clip]) -> list[Clip]:
    """Of each policy, two successes and two failures at most."""
    kinds = defaultdict(list)
    for clip in clips:
        kinds[clip.policy, clip.record["success"]].append(clip)
    return [clip for kind in kinds.values() for clip in kind[:2]]


def shared_episode(clips: list[Clip]) -> list[Clip]:
    """One clip of each policy, all of one episode, chosen without regard to the outcomes. It may be empty."""
    shown = [clip for clip in clips if clip.record.get("showcase")]
    by_policy = {clip.policy: clip for clip in shown if clip.key == shown[0].key}
    return list(by_policy.values())


def side_by_side(clips: list[Clip]) -> Clip:
    """As one video, so that they stay in step. Each holds its last frame until the longest has ended."""
    films = [list(_decode(clip.video)) for clip in clips]
    margin = ((0, 0), (GAP // 2, GAP // 2), (0, 0))
    frames = [
        np.hstack([np.pad(film[min(index, len(film) - 1)], margin, constant_values=255) for film in films])
        for index in range(max(map(len, films)) + PAUSE_SECONDS * VIDEO_FPS)
    ]
    return Clip("", clips[0].key, clips[0].record, frames[0], encode_video(frames))
