"""AdamW or Muon under a warm-up and a cosine decay, with a state that needs no pickle."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from robolit.method import Policy
from robolit.training.muon import Muon
from robolit.training.parallel import sharded_like


def build_optimizer(
    policy: Policy, lr: float, backbone_lr: float, weight_decay: float, muon: bool = False, bf16: bool = False
) -> torch.optim.AdamW:
    """For the parameters that learn. The rates are peaks, which `schedule` scales; only matrices decay."""
    backbone = set(policy.host.parameter_roles().backbone)
    groups: dict[tuple[float, float], list[tuple[str, nn.Parameter]]] = defaultdict(list)
    for name, parameter in policy.named_parameters():
        if parameter.requires_grad:
            peak = backbone_lr if parameter in backbone else lr
            groups[peak, weight_decay if parameter.ndim == 2 else 0.0].append((name, parameter))
    optimizer = (Muon if muon else torch.optim.AdamW)(
        [{"params": named, "peak_lr": peak, "weight_decay": decay} for (peak, decay), named in groups.items()],
        betas=(0.9, 0.95),
        fused=True,
    )
    if isinstance(optimizer, Muon):
        optimizer.bf16 = bf16
    return optimizer


def schedule(optimizer: torch.optim.Optimizer, step: int, steps: int, warm_up: float, final: float) -> None:
    """Sets the learning rates for a stage's `step`, counted from 0."""
    decayed = final + (1 - final) * (1 + math.cos(math.pi * step / steps)) / 2
    factor = min((step + 1) / max(1, warm_up * steps), decayed)
    for group in optimizer.param_groups:
        group["lr"] = factor * group["peak_lr"]


def _names(optimizer: torch.optim.Optimizer) -> list[str]:
    return [name for group in optimizer.param_groups for name in group["param_names"]]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Its state, named as PARAMETER/KIND."""
    names, states = _names(optimizer), optimizer.state_dict()["state"]
    return {f"{names[index]}/{kind}": tensor for index, state in states.items() for kind, tensor in state.items()}


def restore_optimizer(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    """Sets its state from `optimizer_tensors`, sharding each tensor as its parameter is."""
    index_of = {name: index for index, name in enumerate(_names(optimizer))}
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    states: dict[int, dict[str, Tensor]] = defaultdict(dict)
    for key, tensor in tensors.items():
        name, kind = key.rsplit("/", 1)
        states[index_of[name]][kind] = tensor if kind == "step" else sharded_like(parameters[index_of[name]], tensor)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(states)})
