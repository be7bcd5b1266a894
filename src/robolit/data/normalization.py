"""Maps each channel's 1st and 99th percentile, over the whole dataset, to -1 and 1."""

from dataclasses import dataclass

import numpy as np

# A channel that spans less than this, relative to its size, is constant but for rounding.
_CONSTANT = 1e-6


@dataclass(frozen=True)
class QuantileNormalizer:
    low: list[float]
    high: list[float]

    @classmethod
    def of(cls, values: np.ndarray) -> "QuantileNormalizer":
        """Exact, never from the dataset's stored statistics, which may be averages over episodes."""
        low, high = np.percentile(values.astype(np.float64), [1, 99], axis=0)
        least, most = values.min(axis=0), values.max(axis=0)
        rounding = _CONSTANT * np.maximum(1, np.abs(high))
        # A channel that rarely moves, such as a gripper that closes once, would blow up when it does.
        rare = high - low < rounding
        low, high = np.where(rare, least, low), np.where(rare, most, high)
        constant = high - low < rounding
        return cls((low - constant).tolist(), (high + constant).tolist())

    def normalize(self, values: np.ndarray) -> np.ndarray:
        """Values beyond the percentiles go beyond [-1, 1]; nothing is clipped."""
        return (2 * (values - np.array(self.low)) / np.subtract(self.high, self.low) - 1).astype(np.float32)

    def restore(self, values: np.ndarray) -> np.ndarray:
        return ((values + 1) / 2 * np.subtract(self.high, self.low) + self.low).astype(np.float32)
