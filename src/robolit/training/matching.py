"""A fair rival for `lit`: one that has as many parameters to learn with."""

from dataclasses import replace

from accelerate import init_empty_weights

from robolit.method import Policy, Source
from robolit.training.card import PolicyCard


def learning_parameters(policy: Policy) -> int:
    return sum(parameter.numel() for parameter in policy.parameters() if parameter.requires_grad)


def _budget(card: PolicyCard) -> int:
    """In the last stage, outside the backbone."""
    with init_empty_weights():
        return learning_parameters(card.build()[0])


def matched_to_lit(card: PolicyCard) -> PolicyCard:
    """Recipes with latents stay as they are, so that they differ from `lit` in one thing only."""
    if Source.LATENTS in card.stages.stage2.expert_sees:
        return card
    shortfall = _budget(replace(card, recipe="lit")) - _budget(card)
    return replace(card, extra_parameters=max(0, shortfall))
