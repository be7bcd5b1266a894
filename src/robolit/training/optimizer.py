"""AdamW under a warm-up and a cosine decay, with Muon for hidden matrices where the host asks for it."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from robolit.method import Policy

WARM_UP = 0.04  # of a stage
MUON_MIN_SIDE = 64  # Thinner matrices are inputs and outputs, which Muon does not suit.


class MuonAdamW(torch.optim.AdamW):
    """Groups marked `muon` step along their orthogonalised momentum (Jordan et al., 2024), at AdamW's scale.

    torch's own Muon works one matrix at a time in bfloat16, which most CPUs only emulate.
    """

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["muon"]:
                by_shape = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        by_shape[parameter.shape].append(parameter)
                for matrices in by_shape.values():
                    self._muon_step(matrices, group)
        super().step()

    @torch.no_grad()
    def _muon_step(self, matrices: list[Any], group: dict[str, Any]) -> None:
        directions = []
        for matrix in matrices:
            state = self.state[matrix]
            if not state:
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(matrix))
            directions.append(matrix.grad.lerp(state["momentum"].lerp_(matrix.grad, 0.05), 0.95))
            matrix.grad = None  # So that AdamW passes it by.
        rate = group["lr"] * 0.2 * math.sqrt(max(matrices[0].shape))
        for matrix, update in zip(matrices, _orthogonalize(torch.stack(directions)), strict=True):
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps, which take each matrix's singular values close to 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalize(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(
            matrices, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrices, beta=3.4445
        )
    return matrices


def build_optimizer(policy: Policy, lr: float, backbone_lr: float, weight_decay: float, muon: bool) -> MuonAdamW:
    backbone = set(policy.host.parameter_roles().backbone)
    groups: dict[tuple[float, float, bool], list[tuple[str, nn.Parameter]]] = defaultdict(list)
    for name, parameter in policy.named_parameters():
        if parameter.requires_grad:
            matrix, pretrained = parameter.ndim == 2, parameter in backbone
            hidden = matrix and not pretrained and min(parameter.shape) >= MUON_MIN_SIDE
            groups[backbone_lr if pretrained else lr, weight_decay * matrix, muon and hidden].append((name, parameter))
    return MuonAdamW(
        [
            {"params": named, "peak_lr": peak, "weight_decay": decay, "muon": orthogonal}
            for (peak, decay, orthogonal), named in groups.items()
        ],
        betas=(0.9, 0.95),
        fused=True,
    )


def schedule(optimizer: torch.optim.Optimizer, step: int, steps: int) -> None:
    """Sets the learning rates for a stage's `step`, counted from 0."""
    factor = min((step + 1) / max(1, WARM_UP * steps), (1 + math.cos(math.pi * step / steps)) / 2)
    for group in optimizer.param_groups:
        group["lr"] = factor * group["peak_lr"]


def _names(optimizer: torch.optim.Optimizer) -> list[str]:
    return [name for group in optimizer.param_groups for name in group["param_names"]]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """The state as named tensors, which need no pickle."""
    names, states = _names(optimizer), optimizer.state_dict()["state"]
    return {f"{names[index]}/{kind}": tensor for index, state in states.items() for kind, tensor in state.items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    index_of = {name: index for index, name in enumerate(_names(optimizer))}
    states: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        name, kind = key.rsplit("/", 1)
        states[index_of[name]][kind] = tensor
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(states)})
