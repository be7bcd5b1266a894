import pytest

from robolit.testing import tiny_policy
from robolit.training.optimizer import build_optimizer, schedule


def test_each_group_warms_up_to_its_own_rate_then_decays():
    policy, _ = tiny_policy("compact", "lit")
    policy.enter(2, train_backbone=True)
    optimizer, rates = build_optimizer(policy, lr=1e-2, backbone_lr=1e-5, weight_decay=0.1), []
    for step in range(100):
        schedule(optimizer, step, 100)
        rates.append({name: group["lr"] for group in optimizer.param_groups for name in group["param_names"]})
    latents = [rate["interface.latents"] for rate in rates]
    assert latents[0] == 0.0025 and latents.index(max(latents)) == 3 and 0 < latents[-1] < 1e-5
    assert rates[0]["host.vision.model.embeddings.cls_token"] == pytest.approx(2.5e-6)
    assert not any(name.startswith("goal_encoder") for name in rates[0])
