"""Maps each channel's 1st and 99th percentile, over the whole dataset, to -1 and 1."""

from dataclasses import dataclass

import numpy as np

from robolit.data.motion import parked


@dataclass(frozen=True)
class QuantileNormalizer:
    """`low` and `high` are the values, in the dataset's units, that become -1 and 1 in each channel."""

    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, values: np.ndarray) -> "QuantileNormalizer":
        """Of (frames, channels): exact, never from stored statistics, which may be averages over episodes.

        A constant channel, or a parked joint whose reading flickers, is only centred, so one unit stays one.
        """
        low, high = np.percentile(values.astype(np.float64), [1, 99], axis=0)
        # A channel that rarely moves, such as a gripper that closes once, would blow up when it does.
        rare = parked(values.clip(*np.percentile(values, [1, 99], axis=0, method="nearest")))
        low, high = np.where(rare, values.min(axis=0), low), np.where(rare, values.max(axis=0), high)
        constant = parked(values)
        return cls((low - constant).tolist(), (high + constant).tolist())

    def normalize(self, values: np.ndarray) -> np.ndarray:
        """Values beyond the percentiles go beyond [-1, 1]; nothing is clipped."""
        return (2 * (values - np.array(self.low)) / np.subtract(self.high, self.low) - 1).astype(np.float32)

    def restore(self, values: np.ndarray) -> np.ndarray:
        """From normalised (..., channels) back to the dataset's units."""
        return ((values + 1) / 2 * np.subtract(self.high, self.low) + self.low).astype(np.float32)
