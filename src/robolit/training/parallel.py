"""How training is spread over processes, and fitted into each one's memory. None of it changes what is learned."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from robolit.config import TrainConfig
from robolit.errors import RobolitError
from robolit.method import Host, Policy

BLIND_SAMPLES_PER_SIGHTED = 4


@dataclass(frozen=True)
class ParallelConfig:
    """A run's `RuntimeConfig`, settled on the processes and devices that there are."""

    processes: int
    sharded: bool
    bf16: bool
    checkpointing: bool
    micro_batch_size: int | None

    @classmethod
    def of(cls, config: TrainConfig, processes: int, has_bf16: bool) -> "ParallelConfig":
        """For so many `processes`, on GPUs that have bf16 or on other devices."""
        launched = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")  # From `accelerate launch --mixed_precision`.
        if launched not in ("no", "bf16"):
            raise RobolitError(f"robolit trains in fp32 or bf16, not {launched}. Launch with --mixed_precision bf16.")
        runtime = config.runtime
        bf16 = {"fp32": False, "bf16": True, "auto": has_bf16 or launched == "bf16", None: launched == "bf16"}
        sharded = runtime.fsdp and processes > 1
        if sharded and (config.optim.muon or config.data.cache == "features"):
            raise RobolitError("Muon and cached features both need whole weights. Drop --fsdp.")
        return cls(
            processes, sharded, bf16[runtime.precision], runtime.gradient_checkpointing, runtime.micro_batch_size
        )

    def parts(self, batch_size: int, with_images: bool) -> list[slice]:
        """A batch in parts that a device takes at once; as many for each process."""
        limit = (self.micro_batch_size or batch_size) * (1 if with_images else BLIND_SAMPLES_PER_SIGHTED)
        count = self.processes * math.ceil(batch_size / (self.processes * limit))
        if count > batch_size:
            raise RobolitError(
                f"A batch of {batch_size} cannot be shared by {self.processes} processes in {count} parts. "
                "Raise --batch-size or --micro-batch-size."
            )
        return [slice(*ends) for ends in pairwise(batch_size * part // count for part in range(count + 1))]

    def autocast(self, device: torch.device) -> AbstractContextManager:
        """The context in which forward passes run."""
        # Its cache would hold a whole copy of every weight that learns, which checkpointing has just let go of.
        cached = not self.checkpointing
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=cached) if self.bf16 else nullcontext()

    def distribute(self, policy: Policy, device: torch.device) -> nn.Module:
        """Call once the policy is in its stage. Returns what to call in its place."""
        if self.sharded:
            mesh, units = init_device_mesh(device.type, (self.processes,)), policy.host.shard_units()
            # Frozen encoders stay whole: a process calls them only for instructions that are new to it.
            whole = set(policy.host.parameter_roles().fixed) - {x for unit in units for x in unit.parameters()}
            for unit in units:
                fully_shard(unit, mesh=mesh)
            fully_shard(policy, mesh=mesh, ignored_params=whole)
        elif self.processes > 1:
            # That interface reads only the last layer, and none of the host's own place embeddings.
            unused = policy.recipe.interface == "spatial-softmax"
            return DistributedDataParallel(policy, broadcast_buffers=False, find_unused_parameters=unused)
        return policy


@contextmanager
def recomputing(host: Host, enabled: bool = True) -> Iterator[None]:
    """Gradient checkpointing, on each layer itself: upstream's flags do not all reach them."""
    units = host.shard_units() if enabled else []
    routed = [vars(unit).get("forward") for unit in units]
    for unit in units:
        unit.forward = partial(checkpoint, unit.forward, use_reentrant=False)
    try:
        yield
    finally:
        for unit, forward in zip(units, routed, strict=True):
            del unit.forward
            if forward:
                unit.forward = forward


def whole(tensor: Tensor) -> Tensor:
    """The tensor, gathered from its shards if it has any."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def gathered(tensors: Mapping[str, Tensor], accelerator: Accelerator) -> dict[str, Tensor]:
    """Every process must call this. The main one gets the whole tensors, on the CPU; the others get none."""
    pairs = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
    return {name: tensor.cpu() for name, tensor in pairs if accelerator.is_main_process}


def sharded_like(parameter: Tensor, tensor: Tensor) -> Tensor:
    """This process's share of a whole tensor, as the parameter is sharded."""
    if not isinstance(parameter, DTensor):
        return tensor
    return distribute_tensor(tensor, parameter.device_mesh, parameter.placements, src_data_rank=None)
