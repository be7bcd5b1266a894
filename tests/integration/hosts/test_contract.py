from dataclasses import replace

import pytest
import torch

from robolit import testing
from robolit.hosts import Size
from robolit.hosts.compact.grounded import GroundedHost
from robolit.hosts.compact.host import CompactHost
from robolit.hosts.weights import assign, read_tensors
from robolit.method import Source, Tokens
from robolit.policy.checkpoint import Checkpoint, save_checkpoint
from robolit.registry import HOSTS


@pytest.mark.parametrize("check", testing.CHECKS)
@pytest.mark.parametrize("host", [*HOSTS.ours, "own_host:OwnHost", f"{__name__}:Grounded"])
def test_contract(host, check):
    check(host)


class Grounded(GroundedHost):
    """The small size's design, at the tiny size."""

    tiny = CompactHost.sizes["tiny"]
    sizes = {"tiny": Size(replace(tiny.options, patch_noise=0.5), tiny.interface)}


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
        return super().condition(
            [
                {source: replace(x, values=x.values - x.values.mean(0)) for source, x in group.items()}
                for group in groups
            ]
        )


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


def test_weights_from_a_file_lie_in_memory_as_fresh_ones_do(tmp_path):
    """Only some CPUs show the difference in their results, so the contract alone would pass on the others."""
    policy, host = testing.tiny_policy("pi05", "lit")
    save_checkpoint(tmp_path / "saved", testing.tiny_config("pi05", "lit"), {}, host, policy.state_dict(), {})
    restored, _ = Checkpoint.open(tmp_path / "saved").restore()
    assign(policy, read_tensors(tmp_path / "saved"), "saved")
    for loaded in (restored, policy):
        assert {parameter.data_ptr() % 64 for parameter in loaded.parameters()} == {0}
