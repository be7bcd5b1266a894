"""How a policy does on episodes that it was not trained on."""

from collections import defaultdict
from collections.abc import Iterable

import torch

from robolit.method import Batch, Policy, pose_loss


@torch.no_grad()
def measure(policy: Policy, batches: Iterable[Batch]) -> dict[str, float]:
    """The action loss and, with a pose decoder, its squared error beside that of copying the current state."""
    policy.eval()
    torch.manual_seed(0)  # The same noise every time, so that two measurements differ only in the policy.
    terms = defaultdict(list)
    for batch in batches:
        output = policy(batch)
        terms["action_loss"].append((output.parts["action"].item(), int(batch.action_mask.sum())))
        if output.decoded_goal is not None and (goals := int(batch.goal_valid.sum())):
            copied = pose_loss(
                batch.observation.state if batch.pose is None else batch.pose, batch.goal, batch.goal_valid
            )
            terms["pose_error"].append((pose_loss(output.decoded_goal, batch.goal, batch.goal_valid).item(), goals))
            terms["copy_state_error"].append((copied.item(), goals))
    return {name: sum(v * n for v, n in pairs) / sum(n for _, n in pairs) for name, pairs in terms.items()}


def describe(held_out: dict[str, float]) -> str:
    """What `measure` gave, in a line."""
    if not held_out:
        return "no episodes held out"
    text = f"held-out action loss {held_out['action_loss']:.4f}"
    if "pose_error" in held_out:
        text += f", pose error {held_out['pose_error']:.4f} (copying the state: {held_out['copy_state_error']:.4f})"
    return text
