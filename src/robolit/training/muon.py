"""Muon (Jordan et al., 2024) for hidden matrices, and AdamW for the rest.

Torch's own Muon works on one matrix at a time in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MIN_SIDE = 32  # Narrower matrices are inputs and outputs.
MOMENTUM = 0.95
ITERATIONS = 5
UPDATE_RMS = 0.4  # as a share of the learning rate


def _polynomial(gram: Tensor) -> Tensor:
    result = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
    result.diagonal(dim1=1, dim2=2).add_(3.4445)
    return result


def orthogonalize(matrices: Tensor, bf16: bool = False) -> Tensor:
    """Brings the singular values of (matrices, rows, columns) near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, bf16).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    if bf16:
        matrices = matrices.bfloat16()
    elif matrices.shape[1] < matrices.shape[2]:  # The same steps on small square matrices, which bf16 would ruin.
        gram = matrices @ matrices.mT
        factor = product = _polynomial(gram)
        for _ in range(ITERATIONS - 1):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            product = factor @ product
        return product @ matrices
    for _ in range(ITERATIONS):
        matrices = _polynomial(matrices @ matrices.mT) @ matrices
    return matrices.float()


class Muon(torch.optim.AdamW):
    """Takes AdamW's arguments. A matrix whose sides are both at least `MIN_SIDE` gets an orthogonalised update."""

    bf16 = False  # whether it orthogonalises in that precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Updates every parameter that has a gradient."""
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None and parameter.ndim == 2 and min(parameter.shape) >= MIN_SIDE:
                    by_shape[parameter.shape].append(parameter)
            for shape, matrices in by_shape.items():
                updates = orthogonalize(torch.stack([self._take_gradient(matrix) for matrix in matrices]), self.bf16)
                for matrix, update in zip(matrices, updates, strict=True):
                    matrix.mul_(1 - group["lr"] * group["weight_decay"])
                    matrix.sub_(update, alpha=group["lr"] * UPDATE_RMS * max(shape) ** 0.5)
        super().step()

    def _take_gradient(self, matrix: Tensor) -> Tensor:
        """With Nesterov's momentum. AdamW then passes over the matrix, since it has no gradient."""
        gradient, matrix.grad, state = matrix.grad, None, self.state[matrix]
        assert gradient is not None
        if not state:
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))  # AdamW's loader wants a step.
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
