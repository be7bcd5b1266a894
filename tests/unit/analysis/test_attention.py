from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from robolit.analysis.inspection.attention import Recorder, distance, sample_with_attention
from robolit.method.interface import InterfaceBlock
from robolit.registry import HOSTS
from robolit.testing import random_batch, tiny_policy
from robolit.training.health import fixed_noise


class Checked(Recorder):
    """Holds the explicit softmax to the fused kernel's output."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        if func is functional.scaled_dot_product_attention:
            values = args[2] if len(args) > 2 else kwargs["value"]
            values = values.repeat_interleave(result.shape[1] // values.shape[1], dim=1)
            torch.testing.assert_close(self.weights[-1] @ values.float(), result.float(), atol=1e-5, rtol=1e-4)
        return result


@pytest.mark.parametrize("recipe", ["baseline", "lit", "direct-vision"])
@pytest.mark.parametrize("name", HOSTS.ours)
def test_maps_are_the_explicit_softmax_and_change_no_action(name, recipe, monkeypatch):
    monkeypatch.setattr("robolit.analysis.inspection.attention.Recorder", Checked)
    policy, host = tiny_policy(name, recipe)
    batch = random_batch(host)
    seen, noise = replace(batch.observation, future_images={}), fixed_noise(policy, batch)
    chunk, maps = sample_with_attention(policy, seen, noise)
    assert torch.equal(chunk, policy.sample(seen, noise)) and list(maps) == ["front", "wrist"]
    torch.testing.assert_close(sum(x.sum(dim=(1, 2)) for x in maps.values()), torch.ones(3))
    assert all((x > 0).all() for x in maps.values()) and distance(maps, maps).sum() == 0
    assert not any(module._forward_hooks for module in policy.modules() if isinstance(module, InterfaceBlock))
    if not host.sees_future:  # There, an absent camera is a black picture.
        _, maps = sample_with_attention(policy, replace(seen, present={"front": torch.zeros(3).bool()}), noise)
        torch.testing.assert_close(maps["wrist"].sum(dim=(1, 2)), torch.ones(3))


def test_through_the_latents_it_is_action_to_latent_to_patch():
    policy, host = tiny_policy("compact", "lit")
    batch = random_batch(host)
    noise, asked = fixed_noise(policy, batch), {}
    _, maps = sample_with_attention(policy, batch.observation, noise)

    def weights(queries, keys, heads):
        queries, keys = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys))
        return (queries @ keys.mT / queries.shape[-1] ** 0.5).softmax(dim=-1).mean(dim=1)

    def by_latents(block, given):
        latents, patches = given
        keys = block.key(block.context_norm(patches.values))
        asked.setdefault("latents", []).append(weights(block.query(block.norm(latents)), keys, block.heads))

    def by_actions(reader, given):
        queries, context = given
        keys = reader.key(reader.norm(context.parts[0].values))
        asked.setdefault(reader, []).append(weights(queries, keys, reader.heads).mean(dim=1))

    for block in policy.interface.blocks:
        block.read_vision.register_forward_pre_hook(by_latents)
    for reader in host.expert.contexts:
        reader.register_forward_pre_hook(by_actions)
    policy.sample(batch.observation, noise)
    pairs = zip(host.expert.contexts, asked["latents"], strict=True)
    wanted = torch.stack([torch.stack(asked[reader]).mean(dim=0)[:, None] @ onward for reader, onward in pairs])
    torch.testing.assert_close(torch.cat([x.flatten(1) for x in maps.values()], dim=1), wanted.mean(dim=0)[:, 0])
