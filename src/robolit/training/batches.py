"""A stage's batches. Each depends only on the seed and its step, so a resumed run sees the same ones."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch

from robolit.data.samples import Samples
from robolit.data.transforms import BatchSource, Draw
from robolit.method import Batch, Policy
from robolit.policy.observations import Frames, observe
from robolit.seeds import seed_for
from robolit.training.images import Images

MAX_HELD_OUT_SAMPLES = 1024


@lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def plain_batch(policy: Policy, samples: Samples, rows: np.ndarray, frames: Mapping[str, Frames]) -> Batch:
    """The samples at `rows` with these `frames`, as the policy's recipe shows them, and with nothing random."""
    batch = samples.batch(rows, next(policy.parameters()).device, policy.history)
    for transform in policy.recipe.transforms:
        batch = transform(batch, BatchSource(samples, rows))
    return replace(batch, observation=observe(policy.host, batch.observation, frames))  # type: ignore[arg-type]


class Batches:
    """Reads the numbers and any frames, applies the recipe's transforms, and then augments and resizes.

    Args:
        samples: The dataset.
        images: Its frames, in a stage that has images.
        size: Samples in a batch.
        seed: Seeds their order and all that is random in them.
        device: Where they go.
        transforms: The recipe's.
        steps: The stage's length.
        history: The past steps that each sample holds.
    """

    def __init__(
        self,
        samples: Samples,
        images: Images | None,
        size: int,
        seed: int,
        device: torch.device,
        transforms: Sequence[Callable[[Batch, BatchSource], Batch]] = (),
        steps: int = 1,
        history: int = 0,
    ) -> None:
        self.samples, self.images, self.size, self.seed, self.device = samples, images, size, seed, device
        self.transforms, self.steps = [images.read, *transforms, images.finish] if images else transforms, steps
        self._recipes, self.history = transforms, history
        rows = images.rows if images else np.arange(len(samples.states))
        self.training_rows, held_out = rows[~samples.is_held_out[rows]], rows[samples.is_held_out[rows]]
        self.held_out_rows = held_out[:: len(held_out) // MAX_HELD_OUT_SAMPLES + 1]

    def _batch(self, rows: np.ndarray, draw: Draw | None) -> Batch:
        batch, source = self.samples.batch(rows, self.device, self.history), BatchSource(self.samples, rows, draw)
        for transform in self.transforms:
            batch = transform(batch, source)
        return batch

    def rows(self, step: int) -> np.ndarray:
        """The dataset's rows that the stage's `step` trains on."""
        count = len(self.training_rows)
        places = (divmod(place, count) for place in range(step * self.size, (step + 1) * self.size))
        return self.training_rows[[_epoch_order(count, self.seed, epoch)[place] for epoch, place in places]]

    def training(self, step: int, part: slice = slice(None)) -> Batch:
        """Each sample is the same whichever `part` of the batch it comes in."""
        generator = torch.Generator().manual_seed(seed_for(self.seed, "augment", step))
        return self._batch(self.rows(step)[part], Draw(generator, self.size, part, progress=step / self.steps))

    def numbers(self, step: int) -> Batch:
        """The step's whole batch without images, to count what its parts hold."""
        rows = self.rows(step)
        batch = self.samples.batch(rows, torch.device("cpu"), self.history)
        for transform in self._recipes:
            batch = transform(batch, BatchSource(self.samples, rows))
        return batch

    def held_out(self, size: int) -> Iterator[Batch]:
        """Frames of the held-out episodes, `size` at a time and never augmented."""
        for first in range(0, len(self.held_out_rows), size):
            yield self._batch(self.held_out_rows[first : first + size], None)
