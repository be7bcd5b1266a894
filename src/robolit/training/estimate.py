"""What a stage will take of a device's memory, worked out from shapes alone."""

from dataclasses import dataclass

from torch import nn

from robolit.config import StageSchedule
from robolit.hosts import Stack, TrainableHost
from robolit.method import InterfaceConfig, Policy, Source
from robolit.training.parallel import ParallelConfig

GB = 1e9
FRAMEWORK_BYTES = 1.5 * GB  # CUDA's context, workspaces, and the allocator's slack
# What a layer keeps for its backward pass, for each number that enters or leaves one of its linear maps.
KEPT_PER_FEATURE = 1.5
KEPT_PER_LATENT_CHANNEL = 60  # in the interface's three blocks


@dataclass(frozen=True)
class StageEstimate:
    """One stage's parameters, and its memory on each device in gigabytes."""

    stage: int
    steps: int
    batch_size: int
    samples_at_once: int  # on each device
    parameters: int
    learning: int
    weights_gb: float
    optimizer_gb: float  # with the gradients
    activations_gb: float
    memory_gb: float


def _stack_bytes(stack: Stack, layout: ParallelConfig, idle: set[nn.Parameter]) -> tuple[float, float]:
    """For one sample: what stays until the backward pass, and the most that one layer needs meanwhile."""
    kept = passing = 0.0
    for layer in stack.layers:
        maps = [module for module in layer.modules() if isinstance(module, nn.Linear)]
        features = stack.features + sum(linear.in_features + linear.out_features for linear in maps)
        inside = stack.tokens * features * KEPT_PER_FEATURE * (2 if layout.bf16 else 4)
        passing = max(passing, inside)
        if not idle.issuperset(layer.parameters()):
            entering = stack.features // 8 if stack.features else min((x.in_features for x in maps), default=0)
            kept += stack.tokens * 4 * entering if layout.checkpointing else inside
    return kept, passing


def activation_bytes(policy: Policy, host: TrainableHost, interface: InterfaceConfig, layout: ParallelConfig) -> float:
    """For one sample."""
    # No gradient reaches a frozen vision tower, since nothing before it learns.
    idle = {parameter for parameter in host.parameter_roles().vision if not parameter.requires_grad}
    stacks = host.stacks(policy.stage.images)
    sizes = [_stack_bytes(stack, layout, idle if not stack.coupled else set()) for stack in stacks]
    total = sum(kept for kept, _ in sizes) + max((passing for _, passing in sizes), default=0)
    if Source.LATENTS in policy.stage.expert_sees:
        tokens = sum(stack.tokens for stack in stacks if stack.coupled)
        numbers = KEPT_PER_LATENT_CHANNEL * interface.latents * interface.width
        numbers += tokens * (4 * host.visual_width + 2 * interface.width)
        total += host.coupling_layers * numbers * (2 if layout.bf16 else 4)
    return total


def estimate(
    policy: Policy, host: TrainableHost, interface: InterfaceConfig, stage: StageSchedule, layout: ParallelConfig
) -> StageEstimate:
    """Call once the policy is in that stage."""
    parameters, fixed = list(policy.parameters()), set(host.parameter_roles().fixed)
    learning, shards = sum(x.numel() for x in parameters if x.requires_grad), layout.processes if layout.sharded else 1
    in_layers = {parameter for unit in host.shard_units() for parameter in unit.parameters()}
    weights = sum(x.nbytes if x in fixed else x.nbytes / shards for x in parameters)
    if layout.sharded:  # What is in no layer is gathered for the whole step, and so is its gradient.
        weights += sum(x.nbytes * (1 + x.requires_grad) for x in parameters if x not in in_layers and x not in fixed)
    if layout.bf16 and not layout.checkpointing:  # Autocast's copies.
        weights += sum(x.nbytes / 2 for x in parameters if x not in fixed)
    copies = 4 if layout.processes > 1 and not layout.sharded else 3  # The gradient, two moments, and DDP's buckets.
    at_once = max(part.stop - part.start for part in layout.parts(stage.batch_size, policy.stage.images))
    needs = (weights, 4 * copies * learning / shards, at_once * activation_bytes(policy, host, interface, layout))
    counts = (stage.number, stage.steps, stage.batch_size, at_once, sum(x.numel() for x in parameters), learning)
    return StageEstimate(*counts, *(round(need / GB, 2) for need in (*needs, sum(needs) + FRAMEWORK_BYTES)))
