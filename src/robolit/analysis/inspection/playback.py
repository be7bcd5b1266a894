"""What can be told from a policy's actions alone, so of LeRobot's checkpoints as of ours."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robolit.analysis.inspection import edits
from robolit.data.lerobot.dataset import Episode
from robolit.data.lerobot.frames import read_frames
from robolit.data.motion import parked
from robolit.data.samples import Samples
from robolit.evaluation.contract import CLEAN
from robolit.policy.acting import ActingPolicy
from robolit.policy.history import History
from robolit.policy.protocol import Query
from robolit.training.health import partners, rms, unrelated

MAX_SECONDS = 20
AT_ONCE = 16


@dataclass(frozen=True)
class Playback:
    """One episode's (steps, channels) actions in the dataset's units, for the channels that move."""

    names: list[str]
    fps: float
    recorded: np.ndarray
    commanded: np.ndarray

    def figures(self) -> dict[str, Any]:
        """Each channel's mean error, and the root mean square of both second differences, in standard deviations."""
        spread = self.recorded.std(axis=0)
        both = {"policy": self.commanded, "demonstrations": self.recorded}
        jitter = {name: rms(torch.from_numpy(np.diff(x / spread, 2, axis=0))) for name, x in both.items()}
        errors = np.abs(self.commanded - self.recorded).mean(axis=0).tolist()
        return {"action_error": dict(zip(self.names, errors, strict=True)), "jitter": jitter}


def _query(samples: Samples, row: int, frames: dict[str, Tensor], step: int = 0) -> Query:
    images = {camera: frame.permute(1, 2, 0).numpy() for camera, frame in frames.items()}
    return Query(images, samples.dataset.states[row], samples.dataset.instructions[row], seed=0, step=step)


def play_back(policy: ActingPolicy, samples: Samples, episode: Episode) -> Playback | None:
    """Shows the policy a recorded episode, and joins its chunks as on a robot. None if nothing moves in it."""
    dataset, every, blend, chunks = samples.dataset, policy.config.execute_steps, policy.blender(), []
    rows = episode.rows[: round(MAX_SECONDS * dataset.fps)]
    history, looks = History(policy.history), [step for step in range(len(rows)) if -step % every <= policy.history]
    footage = {camera: read_frames(dataset, episode, camera, looks) for camera in policy.cameras}
    for step in looks:
        query = history(_query(samples, rows[step], {camera: next(x) for camera, x in footage.items()}, step))
        if not step % every:
            chunks.append(blend(policy.predict_batch([query])[0], step)[:every])
    recorded = dataset.actions[rows.start : rows.stop]
    if len(rows) < 3 or not (moving := ~parked(recorded)).any():
        return None
    names = [name for name, moves in zip(dataset.action_names, moving, strict=True) if moves]
    names = [f"{name}[{index}]" if names.count(name) > 1 else name for index, name in enumerate(names)]
    return Playback(names, dataset.fps, recorded[:, moving], np.vstack(chunks)[: len(rows), moving])


class Probe:
    """Asks a policy about the same rising `rows` again and again, with their frames changed."""

    def __init__(self, policy: ActingPolicy, samples: Samples, rows: np.ndarray) -> None:
        self.policy, self.samples, self.rows = policy, samples, rows
        self.frames = samples.frames(rows, policy.history) if policy.cameras else {}
        self.clean = self._chunks(self.frames)
        self.demonstrated = samples.batch(rows, torch.device("cpu")).actions[:, : self.clean.shape[1]]
        self.unit = unrelated(self.demonstrated)

    def _question(self, row: int, frames: dict[str, Tensor]) -> Query:
        if not self.policy.history:
            return _query(self.samples, row, frames)
        rows = [*self.samples.past_rows(np.array([row]), self.policy.history)[0], row]
        *past, now = (_query(self.samples, each, {x: frames[x][i] for x in frames}) for i, each in enumerate(rows))
        return replace(now, past=past)

    def _chunks(self, frames: dict[str, Any]) -> Tensor:
        queries = [self._question(row, {x: frames[x][i] for x in frames}) for i, row in enumerate(self.rows)]
        parts = [
            self.policy.predict_batch(queries[first : first + AT_ONCE]) for first in range(0, len(queries), AT_ONCE)
        ]
        return torch.from_numpy(self.samples.action_range.normalize(np.concatenate(parts)))

    def camera_dependence(self) -> dict[str, float]:
        """How much the chunk changes when one camera shows another moment."""
        others = partners(len(self.rows))
        swapped = {camera: self._chunks(self.frames | {camera: x[others]}) for camera, x in self.frames.items()}
        return {camera: rms(chunks - self.clean) / self.unit for camera, chunks in swapped.items()}

    def under_edits(self) -> dict[str, dict[str, float]]:
        """The `chunk_change` and `chunk_error` under each edit of the images."""
        found = {name: self._chunks(edits.edited(name, self.frames)) for name in edits.EDITS}
        errors = {name: rms(x - self.demonstrated) / self.unit for name, x in ({CLEAN: self.clean} | found).items()}
        return {
            "chunk_change": {name: rms(x - self.clean) / self.unit for name, x in found.items()},
            "chunk_error": errors,
        }
