"""The gradient of one batch, however it is divided among processes and passes."""

from collections import defaultdict
from contextlib import nullcontext

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from robolit.method import Batch, Host, Policy
from robolit.training.batches import Batches
from robolit.training.parallel import ParallelConfig


def _shares(host: Host, part: Batch, whole: Batch) -> dict[str, float]:
    """Each loss is a mean over something; a part counts by how much of that it holds."""
    shares: dict[str, float] = defaultdict(lambda: len(part.actions) / len(whole.actions))
    shares["action"] = host.counted_by_action_loss(part.targets()[1]) / host.counted_by_action_loss(whole.targets()[1])
    shares["pose"] = int(part.goal_valid.sum()) / max(1, int(whole.goal_valid.sum()))
    return shares


def accumulate(
    model: nn.Module,
    policy: Policy,
    batches: Batches,
    step: int,
    seed: int,
    layout: ParallelConfig,
    accelerator: Accelerator,
) -> dict[str, float]:
    """Leaves the whole batch's gradient in the parameters, and returns its losses."""
    host, parts = policy.host, layout.parts(batches.size, with_images=batches.images is not None)
    own = parts[accelerator.process_index :: layout.processes]
    whole = batches.numbers(step) if len(parts) > 1 else None
    losses: dict[str, Tensor] = {}
    for part in own:
        torch.manual_seed(seed)
        batch, host.place_in_batch = batches.training(step, part), (part.start, batches.size)
        more_to_come = isinstance(model, DistributedDataParallel) and part is not own[-1]
        with model.no_sync() if more_to_come else nullcontext():  # type: ignore[operator]
            with layout.autocast(accelerator.device):
                found = model(batch).parts
            if whole:
                shares = _shares(host, batch, whole)
                found = {name: shares[name] * loss for name, loss in found.items()}
            (layout.processes * policy.stage.total(found)).backward()  # The processes' gradients are averaged.
        losses = {name: loss.detach() + losses.get(name, 0) for name, loss in found.items()}
    host.place_in_batch = None
    totals = torch.stack(list(losses.values()))
    if layout.processes > 1:
        torch.distributed.all_reduce(totals)
    return dict(zip(losses, totals.tolist(), strict=True))
