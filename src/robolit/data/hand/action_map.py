"""Between the actions that a policy learns and those that the robot takes."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robolit.method import Guidance


@dataclass(frozen=True)
class ActionMap:
    """For each sample, an affine map of its normalised actions: (batch, size, size) matrices, (batch, size) shifts."""

    matrices: np.ndarray
    shifts: np.ndarray

    def __call__(self, actions: Tensor, is_velocity: bool = False) -> Tensor:
        """Maps (batch, horizon, size) actions, or a sampler's velocities, which are not shifted."""
        mapped = actions @ torch.from_numpy(self.matrices).to(actions).mT
        return mapped if is_velocity else mapped + torch.from_numpy(self.shifts[:, None]).to(actions)

    def inverse(self) -> "ActionMap":
        """The way back."""
        matrices = np.linalg.inv(self.matrices)
        return ActionMap(matrices, -(matrices @ self.shifts[..., None])[..., 0])

    def guided(self, guidance: Guidance) -> Guidance:
        """Guidance that works on mapped actions, for a sampler that works on those before the map."""
        back = self.inverse()

        def mapped(noisy: Tensor, level: float, expert: Callable[[Tensor], Tensor]) -> Tensor:
            def outside(given: Tensor) -> Tensor:
                return self(expert(back(given)), is_velocity=True)

            return back(guidance(self(noisy), level, outside), is_velocity=True)

        return mapped
