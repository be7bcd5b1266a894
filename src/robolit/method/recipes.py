"""The method, its ablations and its control. Each is a choice of which tokens reach the expert."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

import torch
from torch import Tensor

from robolit.method.losses import POSE, POSE_TERM, LossTerm


class Source(StrEnum):
    """Where tokens for the expert come from."""

    VISUAL = "visual"
    SEMANTIC = "semantic"
    GOAL = "goal"
    LATENTS = "latents"


@dataclass(frozen=True)
class Stage:
    """What the expert is shown in one stage, and what is minimised.

    Attributes:
        expert_sees: The sources whose tokens cross to the expert, in this order.
        images: Whether the backbone is given images.
        losses: The terms that are added to the host's own. One named "pose" gives the policy a pose decoder.
    """

    expert_sees: tuple[Source, ...]
    images: bool = True
    losses: tuple[LossTerm, ...] = ()

    def __post_init__(self) -> None:
        names = ["action", *(term.name for term in self.losses)]
        if len(set(names)) < len(names):
            raise ValueError(f"Every loss of a stage needs a name of its own: {names}.")

    @property
    def pose_loss(self) -> bool:
        """Whether the goal is decoded in this stage."""
        return any(term.name == POSE for term in self.losses)

    def total(self, parts: dict[str, Tensor]) -> Tensor:
        """The weighted sum of scalar losses, given by name. The host's own count once."""
        weights = {term.name: term.weight for term in self.losses}
        return torch.stack([weights[name] * x if name in weights else x for name, x in parts.items()]).sum()


@dataclass(frozen=True)
class Recipe:
    """How a policy is trained, whatever its host.

    Attributes:
        name: What runs and reports call it.
        stage1: The stage without images, if there is one.
        stage2: The stage that acts.
        transforms: `robolit.data.transforms.Transform`s, through which every batch passes in turn.
        interface: What makes the latents: the paper's attention, or a spatial softmax that reads where things are.
    """

    name: str
    stage1: Stage | None
    stage2: Stage
    transforms: tuple[Callable[..., Any], ...] = ()
    interface: Literal["attention", "spatial-softmax"] = "attention"

    def with_losses(self, name: str, *terms: LossTerm) -> "Recipe":
        """A recipe of another name, whose Stage 2 also minimises `terms`."""
        return replace(self, name=name, stage2=replace(self.stage2, losses=(*self.stage2.losses, *terms)))

    def with_pose_weight(self, weight: float) -> "Recipe":
        """The same recipe with another weight on the pose term."""
        terms = tuple(replace(term, weight=weight) if term.name == POSE else term for term in self.stage2.losses)
        return replace(self, stage2=replace(self.stage2, losses=terms))

    def showing_language(self) -> "Recipe":
        """The looser form, in which the expert keeps the language and state tokens beside the latents."""
        if Source.SEMANTIC in self.stage2.expert_sees:
            return self
        return replace(self, stage2=replace(self.stage2, expert_sees=(Source.SEMANTIC, *self.stage2.expert_sees)))


_BACKBONE = (Source.VISUAL, Source.SEMANTIC)
_LATENTS = (Source.LATENTS,)
_POSE = (POSE_TERM,)
_WITH_GOAL = Stage((Source.SEMANTIC, Source.GOAL), images=False)
_WITHOUT_GOAL = Stage((Source.SEMANTIC,), images=False)

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("baseline", None, Stage(_BACKBONE)),
        Recipe("baseline-pose", None, Stage(_BACKBONE, losses=_POSE)),
        Recipe("staged", _WITHOUT_GOAL, Stage(_BACKBONE)),
        Recipe("latents-only", None, Stage(_LATENTS)),
        Recipe("direct-vision", _WITH_GOAL, Stage(_BACKBONE + _LATENTS, losses=_POSE)),
        Recipe("no-stage1", None, Stage(_LATENTS, losses=_POSE)),
        Recipe("no-pose", _WITH_GOAL, Stage(_LATENTS)),
        Recipe("lit", _WITH_GOAL, Stage(_LATENTS, losses=_POSE)),
        Recipe("blind", None, _WITHOUT_GOAL),
    )
}
