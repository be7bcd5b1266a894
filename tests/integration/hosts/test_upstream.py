"""With the recipe `baseline`, an adapter is the upstream policy: from raw observations to losses and actions."""

from dataclasses import replace

import pytest
import torch
from lerobot.policies.factory import make_pre_post_processors

from robolit import testing
from robolit.hosts.foundation.imagewam import FUTURE, PRESENT, TEXT
from tests.integration.hosts.upstream import POLICIES

CLOSE = {"atol": 1e-5, "rtol": 1e-5}


def side_by_side(name):
    """Our policy and batch; and upstream's policy, its processors, and the batch as a LeRobot dataset gives it."""
    policy, host = testing.tiny_policy(name, "baseline")
    batch = testing.random_batch(host)
    held = batch.actions.where(batch.action_mask[..., None], batch.actions[:, 2:3])  # As LeRobot pads.
    batch, seen = replace(batch, actions=held), batch.observation
    data = {"observation.state": 0.6 * torch.randn(50, testing.STATE_SIZE), "action": 0.3 + 0.4 * torch.randn(50, 3)}
    host.fit(*data.values())
    statistics = {
        key: {"mean": x.mean(0), "std": x.std(0), "q01": -torch.ones_like(x[0]), "q99": torch.ones_like(x[0])}
        for key, x in data.items()
    }
    theirs = POLICIES[name](host)
    raw = {f"observation.images.{camera}": frames / 255 for camera, frames in seen.images.items()}
    raw |= {"observation.state": seen.state, "task": seen.instructions}
    return policy, host, batch, theirs, make_pre_post_processors(theirs.config, dataset_stats=statistics), raw


@pytest.mark.parametrize("name", POLICIES)
def test_the_sampled_actions_are_upstreams(name):
    policy, host, batch, theirs, (before, after), raw = side_by_side(name)
    noise = testing.fixed_noise(host)
    expected = after(theirs.eval().predict_action_chunk(before(raw), noise=noise.clone()))
    torch.testing.assert_close(policy.sample(replace(batch.observation, future_images={}), noise), expected, **CLOSE)


@pytest.mark.parametrize("name", POLICIES)
def test_the_loss_is_upstreams(name):
    policy, host, batch, theirs, (before, _), raw = side_by_side(name)
    raw |= {"action": batch.actions, "action_is_pad": ~batch.action_mask}
    if host.sees_future:
        real = batch.action_mask[:, torch.tensor(host.future_steps) - 1] & torch.tensor([[True], [False], [True]])
        batch = replace(batch, observation=replace(batch.observation, future_mask=real))
        for camera, future in batch.observation.future_images.items():
            key = f"observation.images.{camera}"
            raw[key] = torch.cat([raw[key][:, None], future / 255], dim=1)
            raw[f"{key}_is_pad"] = torch.nn.functional.pad(~real, (1, 0))
    given, noise, time = before(raw), None, None
    torch.manual_seed(1)
    if name == "molmoact2":  # Its time runs the other way, so the same seed would give other draws.
        noise, time = testing.fixed_noise(host), torch.tensor([0.2, 0.5, 0.9])
        theirs.config.num_flow_timesteps = 1
        expected, _ = theirs.train()._compute_flow_matching_loss_joint_per_layer(
            batch=given, model_inputs=theirs._model_inputs(given), timesteps=1 - time[:, None], noise=noise[:, None]
        )
    else:
        expected, _ = theirs.train()(given)
    torch.manual_seed(1)
    torch.testing.assert_close(policy.train()(batch, noise, time).loss, expected, **CLOSE)


def test_molmoact2_draws_upstreams_noise_levels():
    _, host, _, theirs, *_ = side_by_side("molmoact2")
    times = theirs._prepare_flow_matching_tensors(actions=torch.zeros(5000, 1, 1), action_dim_is_pad=None)[1]
    quantiles = torch.linspace(0, 1, 9)
    found = (1 - host.draw_levels(10_000)).quantile(quantiles)
    torch.testing.assert_close(found, times.quantile(quantiles), atol=0.025, rtol=0)


def test_imagewams_backbone_is_diffusers_own_forward_pass():
    _, host = testing.tiny_policy("imagewam", "baseline")
    seen = testing.random_batch(host).observation
    flux, text, video = host.transformer, host._text(seen), host.video(seen)
    present, clean = (host.image_tokens(video[:, :, frame]) for frame in (0, 1))
    noise, level, predicted = torch.randn_like(clean), torch.zeros(3), []
    host.noise_for_future = lambda _: (noise, level)  # At level 0 all tokens share a timestep, as upstream's must.
    flux.proj_out.register_forward_hook(lambda _, __, output: predicted.append(output))
    host.encode(seen, with_images=True)

    for block in host.blocks:
        del block.forward
    known = text.mask.shape[1] + present.shape[1]
    mask = torch.nn.functional.pad(text.mask, (0, 2 * present.shape[1]), value=True)[:, None, None]
    mask = mask.repeat(1, 1, mask.shape[-1], 1)
    mask[..., :known, known:] = False
    places = torch.cat([host.coordinates(kind, *host.grid) for kind in (PRESENT, FUTURE)])
    words = host.coordinates(TEXT, words=text.mask.shape[1])
    images = torch.cat([present, clean], dim=1)
    expected = flux(images, text.values, level, places, words, joint_attention_kwargs={"attention_mask": mask}).sample
    torch.testing.assert_close(predicted[0], expected[:, present.shape[1] :], **CLOSE)


@pytest.mark.parametrize(("name", "loss"), [("fastwam", "video"), ("imagewam", "image")])
def test_a_world_model_keeps_its_loss_on_the_future(name, loss):
    policy, host = testing.tiny_policy(name, "lit")
    batch = testing.random_batch(host)
    other = replace(batch.observation, future_images=testing.random_batch(host, 1).observation.future_images)
    outputs = []
    for given in (batch, replace(batch, observation=other)):
        torch.manual_seed(0)
        outputs.append(policy(given))
    parts = outputs[0].parts
    assert parts[loss] > 0 and parts[loss] != outputs[1].parts[loss]
    torch.testing.assert_close(outputs[0].loss, parts["action"] + parts[loss] + 0.3 * parts["pose"])


@pytest.mark.parametrize("name", ["pi05", "smolvla"])
def test_padding_and_absent_cameras_take_no_tokens_and_a_chunk_encodes_once(name):
    policy, host = testing.tiny_policy(name, "lit")
    seen, calls = testing.random_batch(host).observation, []
    for module in (host.frame_encoder().parts[0], host.layers[0], policy.interface):
        module.register_forward_hook(lambda module, *_: calls.append(module))
    images = {camera: frames[:1] for camera, frames in seen.images.items()}
    one = type(seen)(seen.state[:1], seen.instructions[:1], images, present={"wrist": torch.tensor([False])})
    policy.sample(one, testing.fixed_noise(host)[:1])
    assert len(calls) == len(set(calls)) == 3
    layer = host.encode(one, with_images=True).layers[0]
    assert layer.semantic.mask.all() and layer.visual.mask.shape[1] == host.grid[0] * host.grid[1]


def test_guidance_works_in_the_policys_units_whatever_the_hosts_are():
    policy, host = testing.tiny_policy("smolvla", "lit")
    host.fit(torch.randn(9, testing.STATE_SIZE), 0.3 + 0.2 * torch.randn(9, testing.ACTION_SIZE))
    seen, noise = testing.random_batch(host).observation, testing.fixed_noise(host)
    steered = policy.sample(seen, noise, guidance=lambda noisy, level, expert: (noisy - 0.5) / level)
    torch.testing.assert_close(steered, torch.full_like(steered, 0.5))
    passive = policy.sample(seen, noise, guidance=lambda noisy, level, expert: expert(noisy))
    torch.testing.assert_close(passive, policy.sample(seen, noise), **CLOSE)
