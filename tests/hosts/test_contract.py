from dataclasses import replace

import pytest
import torch

from robolit import testing
from robolit.hosts.compact.host import CompactHost
from robolit.method import Source, Tokens

PI05, FASTWAM = "tests.hosts.trial_pi05:TrialPi05", "tests.hosts.trial_fastwam:TrialFastWam"


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize("host", ["compact", PI05, FASTWAM])
def test_contract(host, check):
    check(host)


def test_baseline_through_the_seam_is_upstream_pi05():
    policy, host = testing.tiny_policy(PI05, "baseline")
    batch, noise, time = testing.random_batch(host), testing.fixed_noise(host), torch.tensor([0.2, 0.5, 0.8])
    batch = replace(batch, action_mask=torch.ones_like(batch.action_mask))
    inputs = host.upstream_inputs(batch.observation)
    padded = torch.nn.functional.pad(batch.actions, (0, 3))
    torch.testing.assert_close(
        policy(batch, noise, time).loss, host.model(*inputs, padded, noise, time)[..., :3].mean()
    )
    expected = host.model.sample_actions(*inputs, noise=noise)[..., :3]
    torch.testing.assert_close(policy.sample(batch.observation, noise), expected)


def test_baseline_through_the_seam_is_upstream_fastwam():
    policy, host = testing.tiny_policy(FASTWAM, "baseline")
    seen, noise = replace(testing.random_batch(host).observation, future_images={}), testing.fixed_noise(host)
    text, mask = host.text(seen)
    image = host.video(seen)[:1, :, 0]
    expected = host.model.infer_action(
        None, image, testing.HORIZON, seen.state[:1], text[:1], mask[:1], num_inference_steps=3, noise=noise[:1]
    )
    torch.testing.assert_close(policy.sample(seen, noise)[0], expected["action"])


def test_a_world_models_own_loss_is_kept():
    policy, host = testing.tiny_policy(FASTWAM, "lit")
    output = policy(testing.random_batch(host))
    assert output.parts["video"] > 0
    torch.testing.assert_close(output.loss, output.parts["action"] + output.parts["video"] + 0.3 * output.parts["pose"])


class Leaky(CompactHost):
    def encode(self, observation, with_images):
        self.features = super().encode(observation, with_images)
        return self.features

    def condition(self, groups):
        layers = zip(groups, self.features.layers, strict=True)
        return super().condition([group | {Source.SEMANTIC: layer.semantic} for group, layer in layers])


class Peeking(CompactHost):
    def encode(self, observation, with_images):
        return super().encode(observation, True)


class Unmasked(CompactHost):
    def condition(self, groups):
        return super().condition([{source: Tokens.of(x.values) for source, x in group.items()} for group in groups])


class BatchScaled(CompactHost):
    def condition(self, groups):
        return [replace(context, keys=context.keys / context.keys.std()) for context in super().condition(groups)]


class Forgetful(CompactHost):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.offset = torch.randn(())

    def sample(self, *arguments):
        return super().sample(*arguments) + self.offset


class WithDeadWeight(CompactHost):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.dead = torch.nn.Parameter(torch.zeros(2))


class Clairvoyant(CompactHost):
    def encode(self, observation, with_images):
        future = {name: frames[:, -1] for name, frames in observation.future_images.items()}
        return super().encode(replace(observation, images=future or observation.images), with_images)


@pytest.mark.parametrize(
    ("broken", "check", "message"),
    [
        (Leaky, testing.check_the_expert_sees_only_the_latents, "still moved"),
        (Peeking, testing.check_stage_1_reads_no_pixel_and_leaves_the_backbone, "pixel was read"),
        (Unmasked, testing.check_padding_and_absent_cameras_are_ignored, "absent camera"),
        (BatchScaled, testing.check_a_sample_does_not_depend_on_its_batch, "depends on its batch"),
        (Forgetful, testing.check_a_saved_policy_acts_the_same, "acts differently"),
        (WithDeadWeight, testing.check_all_that_should_learn_gets_a_gradient, "dead should learn"),
        (Clairvoyant, testing.check_the_future_never_reaches_the_actions, "future frames"),
    ],
)
def test_the_suite_catches_a_broken_host(broken, check, message):
    with pytest.raises(AssertionError, match=message):
        check(f"{__name__}:{broken.__name__}")
