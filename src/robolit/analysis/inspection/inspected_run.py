"""A run beside a dataset, read as its training read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from robolit.data.lerobot.dataset import Episode
from robolit.data.samples import Samples
from robolit.data.validation import Sources, validate_dataset
from robolit.hosts import TrainableHost
from robolit.method import Batch, Policy
from robolit.policy.acting import ActingPolicy
from robolit.policy.checkpoint import Checkpoint
from robolit.policy.run import Run
from robolit.training.batches import plain_batch
from robolit.training.experiment import policy_samples, stored_config
from robolit.training.matching import learning_parameters
from robolit.training.resolve import data_options

READING = ("cameras", "state", "action", "instruction", "episodes", "exclude_episodes")


def samples_for(checkpoint: Checkpoint, run: Run, data: Sources, options: dict[str, Any], trusted: bool) -> Samples:
    """In the policy's own normalisation. `options` replace those with which the run read its dataset."""
    policy, manifest = checkpoint.config, run.manifest()
    stored = vars(stored_config(manifest, trusted).data) if manifest else {}
    chosen = stored | options | {"cameras": policy.cameras}
    if not policy.goal_names and not policy.recipe.transforms:  # The goal is the state, however it was found to be.
        chosen = {name: value for name, value in chosen.items() if name in READING} | {"goal": "joints"}
    found = validate_dataset(data, data_options(chosen), lambda _: policy.horizon, policy.recipe.stage2.images)
    samples = policy_samples(policy, found, held_out=0)
    if samples.dataset.fingerprint == checkpoint.training["dataset"]:
        unseen = checkpoint.training["held_out_episodes"]
        samples.hold_out([place for place, episode in enumerate(samples.dataset.episodes) if episode.index in unseen])
    return samples


@dataclass(frozen=True)
class InspectedRun:
    """A loaded policy, its run and the dataset that it is measured on."""

    name: str
    run: Run
    checkpoint: Checkpoint
    policy: Policy
    host: TrainableHost
    samples: Samples

    @property
    def cameras(self) -> list[str]:
        """Those that it looks at: none, if it is blind."""
        return list(self.checkpoint.config.cameras) if self.policy.stage.images else []

    @property
    def folder(self) -> Path:
        """Its run's, or its checkpoint's if that is all there is."""
        return self.run.folder

    @property
    def knows_the_dataset(self) -> bool:
        """Whether this is the dataset that it was trained on."""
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
        """The episode that holds a row of the dataset."""
        return next(episode for episode in self.samples.dataset.episodes if row in episode.rows)

    def frames(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Of rising rows, at the size that the policy was trained on. With a history they are clips."""
        return self.samples.frames(rows, self.policy.history) if self.cameras else {}

    def batch(self, rows: np.ndarray, frames: dict[str, Any]) -> Batch:
        """The samples at `rows` with these frames. A camera whose frames are None is absent."""
        shown = {name: [None] * len(rows) if x is None else x for name, x in frames.items()}
        return plain_batch(self.policy, self.samples, rows, shown)


@dataclass(frozen=True)
class InspectedCheckpoint:
    """A LeRobot checkpoint beside a dataset. It does not say which episodes it was trained on."""

    name: str
    samples: Samples
    knows_the_dataset = True

    @classmethod
    def of(cls, name: str, policy: ActingPolicy, data: Sources, options: dict[str, Any]) -> "InspectedCheckpoint":
        """Of the `options`, it takes those that say which frames are read."""
        chosen = {name: value for name, value in options.items() if name in READING}
        chosen |= {"goal": "joints", "cameras": policy.cameras}
        found = validate_dataset(data, data_options(chosen), lambda _: policy.config.horizon, with_images=True)
        found.findings.require_none()
        assert found.dataset
        return cls(name, Samples(found.dataset, policy.config.horizon, held_out=0))

    def unseen(self) -> set[int]:
        """Any may be, so it leaves the choice to the other runs."""
        return {episode.index for episode in self.samples.dataset.episodes}
