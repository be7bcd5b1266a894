"""Flow matching, as every host here does it: from noise at level 1 to actions at level 0."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

from torch import Tensor

from robolit.method import Guidance


def shifted[T: (float, Tensor)](level: T, shift: float) -> T:
    """A shift above 1 spends more of the way at high noise."""
    return shift * level / (1 + (shift - 1) * level)


def euler(
    velocity: Callable[..., Tensor], noise: Tensor, steps: int, guidance: Guidance | None, shift: float = 1.0
) -> Tensor:
    """`velocity(noisy, level)` points from the actions towards the noise."""
    for level, following in pairwise(shifted(1 - step / steps, shift) for step in range(steps + 1)):
        expert = partial(velocity, level=level)
        noise = noise + (following - level) * (guidance(noise, level, expert) if guidance else expert(noise))
    return noise
