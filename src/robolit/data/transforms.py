"""A batch is built by a list of small objects, each of which takes it and gives it back changed."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robolit.data.samples import Samples
from robolit.method import Batch


@dataclass(frozen=True)
class Draw:
    """Random numbers that are the same for a sample however its batch is split among processes and passes.

    Attributes:
        generator: Seeded by the run's seed and the step.
        size: Samples in the whole batch.
        part: Those that are in hand.
        repeats: Frames that each sample has. They all get its numbers.
        progress: How much of the stage is done, from 0 to 1.
    """

    generator: torch.Generator
    size: int
    part: slice
    repeats: int = 1
    progress: float = 1.0

    def __call__(self, *shape: int) -> Tensor:
        """(samples in hand, *shape) numbers that are even from 0 to 1, on the CPU."""
        return torch.rand(self.size, *shape, generator=self.generator)[self.part].repeat_interleave(self.repeats, 0)

    def below(self, limit: int) -> Tensor:
        """(samples in hand,) whole numbers from 0 to `limit` - 1."""
        return torch.randint(limit, (self.size,), generator=self.generator)[self.part].repeat_interleave(self.repeats)

    def for_clips(self, frames: int) -> "Draw":
        """The same for samples that have several `frames` each."""
        return replace(self, repeats=frames)


@dataclass(frozen=True)
class BatchSource:
    """Where a batch comes from."""

    samples: Samples
    rows: np.ndarray  # of the dataset, one for each sample in hand
    draw: Draw | None = None  # None: the batch is to be measured on, so nothing in it may be random


@dataclass(frozen=True)
class Transform:
    """A step on the way to a training batch. A subclass is a frozen dataclass, whose fields the run stores."""

    @property
    def imitates(self) -> tuple[str, ...]:
        """The axes of a benchmark that it resembles. Results mark them as seen in training."""
        return ()

    def fit(self, samples: Samples) -> "Transform | None":
        """This transform, settled on the dataset once as the run starts; or None, if it does not apply there."""
        return self

    def __call__(self, batch: Batch, source: BatchSource) -> Batch:
        """Changes a batch of normalised numbers, whose images are bytes that are neither augmented nor resized."""
        raise NotImplementedError
