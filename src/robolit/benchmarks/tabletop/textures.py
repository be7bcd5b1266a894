"""Patterns for the table and the floor, worked out from where a ray lands."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# From x and y, in units of the pattern's size, to a blend from 0 to 1.
PATTERNS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "grain": lambda x, y: 0.5 + 0.5 * np.sin(6 * x + 1.5 * np.sin(0.7 * y) + 2 * np.sin(1.3 * x)),
    "checks": lambda x, y: (np.floor(x) + np.floor(y)) % 2,
    "stripes": lambda x, y: np.floor(x + y) % 2,
    "tiles": lambda x, y: np.minimum(x % 1, y % 1) < 0.15,
    "marble": lambda x, y: np.abs(np.sin(x + y + 2 * np.sin(1.1 * y) + 1.5 * np.sin(1.7 * x))) ** 0.5,
}


@dataclass(frozen=True)
class Paint:
    """One of PATTERNS, at a scale of `metres`."""

    pattern: str
    metres: float
    colours: list[list[float]]  # the two that it blends

    def at(self, points: np.ndarray) -> np.ndarray:
        """(3, points) -> RGB (3, points)."""
        first, second = np.array(self.colours, dtype=np.float32)[..., None]
        return first + (second - first) * PATTERNS[self.pattern](*points[:2] / self.metres)


USUAL_PAINT = {
    "surface": Paint("grain", 0.06, [[0.62, 0.48, 0.34], [0.57, 0.43, 0.3]]),
    "room": Paint("grain", 0.4, [[0.42, 0.44, 0.47], [0.4, 0.42, 0.45]]),
}
