"""A fair rival for `lit`: one that has as many parameters to learn with."""

from dataclasses import replace

from accelerate import init_empty_weights

from robolit.method import Source
from robolit.training.card import PolicyCard


def learning_parameters(card: PolicyCard) -> int:
    """In the last stage, outside the backbone."""
    with init_empty_weights():
        policy, _ = card.build()
    return sum(parameter.numel() for parameter in policy.parameters() if parameter.requires_grad)


def matched_to_lit(card: PolicyCard) -> PolicyCard:
    """Recipes with latents stay as they are, so that they differ from `lit` in one thing only."""
    if Source.LATENTS in card.stages.stage2.expert_sees:
        return card
    shortfall = learning_parameters(replace(card, recipe="lit")) - learning_parameters(card)
    return replace(card, extra_parameters=max(0, shortfall))
