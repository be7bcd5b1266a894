import pytest
import torch

from robolit.method import RECIPES
from robolit.testing import fixed_noise, random_batch, tiny_policy

BACKBONE = {"visual", "semantic"}
# What the expert sees in Stage 1 and in Stage 2, and whether there is a pose loss.
TABLE = {
    "baseline": (None, BACKBONE, False),
    "baseline-pose": (None, BACKBONE, True),
    "staged": ({"semantic"}, BACKBONE, False),
    "latents-only": (None, {"latents"}, False),
    "direct-vision": ({"semantic", "goal"}, BACKBONE | {"latents"}, True),
    "no-stage1": (None, {"latents"}, True),
    "no-pose": ({"semantic", "goal"}, {"latents"}, False),
    "lit": ({"semantic", "goal"}, {"latents"}, True),
    "blind": (None, {"semantic"}, False),
}


def crossing(policy, host, stage):
    seen, condition = set(), type(host).condition
    host.condition = lambda groups: seen.update(*groups) or condition(host, groups)
    policy.enter(stage)
    return seen, policy(random_batch(host))


@pytest.mark.parametrize("recipe", RECIPES)
def test_each_recipe_is_its_row_of_the_papers_table(recipe):
    first, second, pose = TABLE[recipe]
    policy, host = tiny_policy("compact", recipe)
    if first:
        seen, output = crossing(policy, host, 1)
        assert seen == first and list(output.parts) == ["action"]
    else:
        with pytest.raises(ValueError, match="no Stage 1"):
            policy.enter(1)
    seen, output = crossing(policy, host, 2)
    assert seen == second and ("pose" in output.parts) == pose
    torch.testing.assert_close(output.loss, output.parts["action"] + 0.3 * output.parts.get("pose", 0))


def test_language_is_shown_only_on_request():
    assert crossing(*tiny_policy("compact", "lit", show_language=True), 2)[0] == {"latents", "semantic"}


def test_sampling_computes_the_latents_once_and_needs_no_goal_parts():
    policy, host = tiny_policy("compact", "lit")
    calls = []
    for name in ("interface", "goal_encoder", "pose_decoder"):
        getattr(policy, name).register_forward_hook(lambda *_, name=name: calls.append(name))
    policy.sample(random_batch(host).observation, fixed_noise(host))
    assert calls == ["interface"]


def test_stage_1_cannot_act_without_a_goal():
    policy, host = tiny_policy("compact", "lit")
    policy.enter(1)
    with pytest.raises(ValueError, match="needs a goal"):
        policy.sample(random_batch(host).observation, fixed_noise(host))
