import pytest
import torch

from robolit.testing import tiny_policy
from robolit.training.muon import Muon
from robolit.training.optimizer import build_optimizer, schedule


def test_each_group_warms_up_to_its_own_rate_then_decays():
    policy, _ = tiny_policy("compact", "lit")
    policy.enter(2, train_backbone=True)
    optimizer, rates = build_optimizer(policy, lr=1e-2, backbone_lr=1e-5, weight_decay=0.1), []
    for step in range(100):
        schedule(optimizer, step, 100, warm_up=0.04, final=0)
        rates.append({name: group["lr"] for group in optimizer.param_groups for name in group["param_names"]})
    latents = [rate["interface.latents"] for rate in rates]
    assert latents[0] == 0.0025 and latents.index(max(latents)) == 3 and 0 < latents[-1] < 1e-5
    assert rates[0]["host.vision.model.embeddings.cls_token"] == pytest.approx(2.5e-6)
    assert not any(name.startswith("goal_encoder") for name in rates[0])


@pytest.mark.parametrize("shape", [(40, 40), (32, 100), (100, 32)])
@pytest.mark.parametrize("rank", [3, 32])
def test_muon_steps_as_torchs_does_and_leaves_vectors_to_adamw(shape, rank):
    torch.manual_seed(0)
    ours, theirs = ([torch.nn.Parameter(torch.ones(size)) for size in (shape, 5)] for _ in range(2))
    # Torch's updates have a root mean square of 0.2 of the rate, and ours of 0.4.
    reference = torch.optim.Muon(theirs[:1], lr=0.2, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    optimizers = [
        Muon(ours, lr=0.1, weight_decay=0.1),
        reference,
        torch.optim.AdamW(theirs[1:], lr=0.1, weight_decay=0.1),
    ]
    for _ in range(3):
        gradients = [torch.randn(shape[0], rank) @ torch.randn(rank, shape[1]), torch.randn(5)]
        for parameter, gradient in zip(ours + theirs, gradients * 2, strict=True):
            parameter.grad = gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert torch.equal(ours[1], theirs[1])
    # Torch's works in bfloat16, whose rounding it also blows up where the rank is low.
    assert (ours[0] - theirs[0]).norm() < (0.1 if rank == 32 else 0.7) * (theirs[0] - 0.99**3).norm()
