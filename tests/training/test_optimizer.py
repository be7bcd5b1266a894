import copy

import torch

from robolit.training.optimizer import MuonAdamW, optimizer_tensors, restore_optimizer, schedule


def step(optimizer, layer, seed):
    layer.weight.grad, layer.bias.grad = (
        torch.randn(p.shape, generator=torch.Generator().manual_seed(seed)) for p in (layer.weight, layer.bias)
    )
    optimizer.step()


def build(layer):
    groups = [{"params": [(name, p)], "muon": p.ndim == 2, "peak_lr": 0.01} for name, p in layer.named_parameters()]
    return MuonAdamW(groups, lr=0.01, weight_decay=0.1, fused=True)


def test_it_steps_as_torchs_muon_and_adamw_do():
    ours = torch.nn.Linear(64, 96)
    theirs, start = copy.deepcopy(ours), ours.weight.detach().clone()
    muon = torch.optim.Muon([theirs.weight], lr=0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw")
    adamw, mixed = torch.optim.AdamW([theirs.bias], lr=0.01, weight_decay=0.1), build(ours)
    for seed in range(3):
        for optimizer, layer in ((mixed, ours), (muon, theirs), (adamw, theirs)):
            step(optimizer, layer, seed)
    assert (ours.weight - theirs.weight).norm() < 0.03 * (theirs.weight - start).norm()  # Theirs is in bfloat16.
    torch.testing.assert_close(ours.bias, theirs.bias)


def test_its_state_survives_as_named_tensors():
    layer = torch.nn.Linear(64, 96)
    optimizer = build(layer)
    step(optimizer, layer, 0)
    twin = copy.deepcopy(layer)
    restored = build(twin)
    restore_optimizer(restored, copy.deepcopy(optimizer_tensors(optimizer)))
    step(optimizer, layer, 1)
    step(restored, twin, 1)
    assert torch.equal(layer.weight, twin.weight) and torch.equal(layer.bias, twin.bias)


def test_the_rate_warms_up_then_decays_to_nearly_nothing():
    optimizer, rates = build(torch.nn.Linear(2, 2)), []
    for index in range(100):
        schedule(optimizer, index, 100)
        rates.append(optimizer.param_groups[0]["lr"])
    assert rates[0] == 0.0025 and rates.index(max(rates)) == 3 and 0 < rates[-1] < 1e-5
