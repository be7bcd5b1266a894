"""A run beside a dataset, read as its training read it."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robolit.data.config import DataOptions
from robolit.data.lerobot.dataset import Episode
from robolit.data.lerobot.frames import read_frames
from robolit.data.samples import Samples
from robolit.data.validation import Sources, validate_dataset
from robolit.errors import RobolitError
from robolit.hosts import TrainableHost
from robolit.method import Batch, Policy
from robolit.policy.checkpoint import Checkpoint
from robolit.policy.run import MANIFEST, Run
from robolit.storage import read_json
from robolit.training.matching import learning_parameters


def samples_for(checkpoint: Checkpoint, run: Run, data: Sources, options: dict[str, Any]) -> Samples:
    """In the policy's own normalisation. `options` replace those with which the run read its dataset."""
    card, manifest = checkpoint.card, run.folder / MANIFEST
    stored = read_json(manifest)["options"] if manifest.exists() else {}
    stored = {field.name: stored[field.name] for field in fields(DataOptions) if field.name in stored}
    chosen = replace(DataOptions(**stored | options), cameras=tuple(card.cameras))
    if not card.goal_names:
        chosen = DataOptions(
            goal="joints", **{x: getattr(chosen, x) for x in ("cameras", "state", "action", "instruction")}
        )
    found = validate_dataset(data, chosen, lambda _: card.horizon, card.stages.stage2.images)
    found.findings.require_none()
    assert found.dataset and found.goal
    dataset, poses = found.dataset, found.goal.channels
    theirs = (dataset.state_names, len(dataset.action_names), dataset.fps, tuple(poses.names) if poses else ())
    if theirs != (ours := (card.state_names, len(card.action_range.low), card.fps, card.goal_names)):
        raise RobolitError(
            f"{run.folder} was trained on other data. Its state, size of action, rate and goal are {ours}; "
            f"the dataset's are {theirs}."
        )
    return Samples(dataset, card.horizon, 0, poses, (card.state_range, card.action_range, card.goal_range))


@dataclass(frozen=True)
class InspectedRun:
    name: str
    run: Run
    checkpoint: Checkpoint
    policy: Policy
    host: TrainableHost
    samples: Samples

    @property
    def cameras(self) -> list[str]:
        return list(self.checkpoint.card.cameras) if self.policy.stage.images else []

    @property
    def folder(self) -> Path:
        return self.run.folder

    @property
    def knows_the_dataset(self) -> bool:
        return self.samples.dataset.fingerprint == self.checkpoint.training["dataset"]

    def parameters(self) -> int:
        """Those outside the backbone that learn in the last stage."""
        self.policy.enter(2)
        count = learning_parameters(self.policy)
        self.policy.requires_grad_(False)
        return count

    def unseen(self) -> set[int]:
        """The episodes that it was not trained on, as far as can be told."""
        everything = (episode.index for episode in self.samples.dataset.episodes)
        return set(self.checkpoint.training["held_out_episodes"] if self.knows_the_dataset else everything)

    def episode_at(self, row: int) -> Episode:
        return next(episode for episode in self.samples.dataset.episodes if row in episode.rows)

    def frames(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Of rising rows, at the size that the policy was trained on."""
        dataset, found = self.samples.dataset, {camera: list[Tensor]() for camera in self.cameras}
        for episode in dataset.episodes:
            if steps := [row - episode.rows.start for row in rows.tolist() if row in episode.rows]:
                for camera, frames in found.items():
                    frames += read_frames(dataset, episode, camera, steps)
        resize = torch.nn.functional.interpolate
        return {
            camera: torch.cat(
                [resize(x[None], dataset.cameras[camera], mode="bilinear", antialias=True) for x in frames]
            )
            for camera, frames in found.items()
        }

    def batch(self, rows: np.ndarray, frames: dict[str, Any]) -> Batch:
        """A camera whose frames are None is absent."""
        device = next(self.policy.parameters()).device
        batch, blank = self.samples.batch(rows, device), torch.zeros(len(rows), 3, *self.host.image_size).byte()
        images = {name: (blank if x is None else self.host.resize(x)).to(device) for name, x in frames.items()}
        present = {name: torch.full((len(rows),), x is not None, device=device) for name, x in frames.items()}
        return replace(batch, observation=replace(batch.observation, images=images, present=present))
