"""A stage's batches. Each depends only on the seed and its step, so a resumed run sees the same ones."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch

from robolit.data.samples import Samples
from robolit.method import Batch
from robolit.seeds import seed_for
from robolit.training.images import Images

MAX_HELD_OUT_SAMPLES = 1024


@lru_cache(maxsize=2)
def _epoch_order(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


class Batches:
    def __init__(self, samples: Samples, images: Images | None, size: int, seed: int, device: torch.device) -> None:
        self.samples, self.images, self.size, self.seed, self.device = samples, images, size, seed, device
        rows = images.rows if images else np.arange(len(samples.states))
        self.training_rows, held_out = rows[~samples.is_held_out[rows]], rows[samples.is_held_out[rows]]
        self.held_out_rows = held_out[:: len(held_out) // MAX_HELD_OUT_SAMPLES + 1]

    def _batch(self, rows: np.ndarray, generator: torch.Generator | None, part: slice = slice(None)) -> Batch:
        batch = self.samples.batch(rows[part], self.device)
        return self.images.add_to(batch, rows, generator, part) if self.images else batch

    def rows(self, step: int) -> np.ndarray:
        count = len(self.training_rows)
        places = (divmod(place, count) for place in range(step * self.size, (step + 1) * self.size))
        return self.training_rows[[_epoch_order(count, self.seed, epoch)[place] for epoch, place in places]]

    def training(self, step: int, part: slice = slice(None)) -> Batch:
        """Each sample is the same whichever `part` of the batch it comes in."""
        return self._batch(self.rows(step), torch.Generator().manual_seed(seed_for(self.seed, "augment", step)), part)

    def probe(self, size: int) -> Batch:
        """Frames from all over the held-out episodes or, without any, the others. Never augmented."""
        rows = self.held_out_rows if len(self.held_out_rows) > 1 else self.training_rows
        return self._batch(rows[np.linspace(0, len(rows) - 1, size).round().astype(int)], None)

    def held_out(self, size: int) -> Iterator[Batch]:
        """Never augmented."""
        for first in range(0, len(self.held_out_rows), size):
            yield self._batch(self.held_out_rows[first : first + size], None)
