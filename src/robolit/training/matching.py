"""A fair rival for `lit`: one that has as many parameters to learn with."""

from dataclasses import replace

from accelerate import init_empty_weights

from robolit.method import RECIPES, Policy, Source
from robolit.policy.config import PolicyConfig


def learning_parameters(policy: Policy) -> int:
    """How many learn in the stage that the policy is in."""
    return sum(parameter.numel() for parameter in policy.parameters() if parameter.requires_grad)


def _budget(config: PolicyConfig) -> int:
    """In the last stage, outside the backbone."""
    with init_empty_weights():
        return learning_parameters(config.build()[0])


def matched_to_lit(config: PolicyConfig) -> PolicyConfig:
    """Recipes with latents stay as they are, so that they differ from `lit` in one thing only."""
    if Source.LATENTS in config.recipe.stage2.expert_sees:
        return config
    shortfall = _budget(
        replace(config, recipe=RECIPES["lit"].showing_language() if config.show_language else RECIPES["lit"])
    ) - _budget(config)
    return replace(config, extra_parameters=max(0, shortfall))
