"""A results folder: `episodes.jsonl`, `protocol.json` and a few videos."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from robolit.evaluation.contract import Episode
from robolit.evaluation.runner import VIDEO_FPS, Outcome
from robolit.storage import append_line, atomic, digest, read_lines, write_lines

FORMAT_VERSION = 1
EPISODES, MANIFEST, VIDEOS = "episodes.jsonl", "protocol.json", "videos"
SHOWCASE_LEVEL = 3


def encode_video(frames: list[np.ndarray]) -> bytes:
    """An MP4 file of RGB frames, each of shape (height, width, 3)."""
    import av

    with av.open(video := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=VIDEO_FPS, options={"crf": "20"})
        stream.height, stream.width = (size // 2 * 2 for size in frames[0].shape[:2])  # as H.264 needs
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return video.getvalue()


def showcase(episodes: list[Episode]) -> list[Episode]:
    """Of each axis, the first episode of middling difficulty. Every policy is filmed on these, whatever it does."""
    chosen: dict[str, Episode] = {}
    for episode in sorted(episodes, key=lambda episode: episode.details.get("difficulty") != SHOWCASE_LEVEL):
        chosen.setdefault(episode.axis, episode)
    return list(chosen.values())


class ResultsLog:
    """Appends outcomes to a folder that the caller has claimed, after those that an earlier process left."""

    def __init__(self, folder: Path, videos: int, always_filmed: Sequence[Episode] = ()) -> None:
        self.folder, self._videos, self._lock = folder, videos, Lock()
        self._always_filmed = always_filmed if videos else ()
        # Episodes that ended in an error get another try.
        self.records = [record for record in read_lines(folder / EPISODES) if record["success"] is not None]
        write_lines(folder / EPISODES, self.records)
        self._filmed = Counter((record["axis"], record["success"]) for record in self.records if "video" in record)

    def remaining(self, episodes: list[Episode]) -> list[Episode]:
        """Those of the episodes that have no outcome yet."""
        done = {(record["task"], record["axis"], record["episode"]) for record in self.records}
        return [episode for episode in episodes if episode.key not in done]

    def wants_video(self, episode: Episode, success: bool) -> bool:
        """Whether to film an episode that has just ended. Any thread may ask, once for each."""
        with self._lock:
            self._filmed[episode.axis, success] += 1
            return self._filmed[episode.axis, success] <= self._videos or episode in self._always_filmed

    def add(self, outcome: Outcome) -> None:
        """Writes an outcome's video, and then its line."""
        episode = outcome.episode
        record: dict[str, Any] = {
            "task": episode.task,
            "axis": episode.axis,
            "episode": episode.index,
            "success": outcome.success,
            "suite": episode.suite,
            "instruction": episode.instruction,
            "steps": outcome.steps,
            "seconds": round(outcome.seconds, 2),
        }
        record |= episode.details | record
        if outcome.error:
            record["error"] = outcome.error
        if outcome.refused:
            record["refused"] = True
        if outcome.frames:
            name = "-".join(map(str, (episode.axis, episode.task, episode.index)))
            # A task's name is anyone's text.
            record["video"] = f"{VIDEOS}/{name if re.fullmatch(r'[\w+-]{1,200}', name, re.ASCII) else digest(name)}.mp4"
            record |= {"showcase": True} if episode in self._always_filmed else {}
            (self.folder / VIDEOS).mkdir(exist_ok=True)
            with atomic(self.folder / record["video"]) as draft:
                draft.write_bytes(encode_video(outcome.frames))
        append_line(self.folder / EPISODES, record)
        self.records.append(record)
