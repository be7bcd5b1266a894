"""Tells whether two sets of tensors are the same."""

import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor


def tensor_digest(tensors: Mapping[str, Tensor]) -> str:
    """A short name for the tensors' names and bytes."""
    running = hashlib.sha256()
    for name in sorted(tensors):
        running.update(name.encode())
        running.update(tensors[name].detach().cpu().contiguous().flatten().view(torch.uint8).numpy().data)
    return running.hexdigest()[:16]
