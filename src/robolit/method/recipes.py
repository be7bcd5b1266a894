"""The method, its ablations and its control. Each is a choice of which tokens reach the expert."""

from dataclasses import dataclass, replace
from enum import StrEnum

POSE_WEIGHT = 0.3


class Source(StrEnum):
    """Where tokens for the expert come from."""

    VISUAL = "visual"
    SEMANTIC = "semantic"
    GOAL = "goal"
    LATENTS = "latents"


@dataclass(frozen=True)
class Stage:
    expert_sees: tuple[Source, ...]
    images: bool = True
    pose_loss: bool = False


@dataclass(frozen=True)
class Recipe:
    stage1: Stage | None
    stage2: Stage

    def showing_language(self) -> "Recipe":
        """The looser form, in which the expert keeps the language and state tokens beside the latents."""
        if Source.SEMANTIC in self.stage2.expert_sees:
            return self
        return replace(self, stage2=replace(self.stage2, expert_sees=(Source.SEMANTIC, *self.stage2.expert_sees)))


_BACKBONE = (Source.VISUAL, Source.SEMANTIC)
_LATENTS = (Source.LATENTS,)
_WITH_GOAL = Stage((Source.SEMANTIC, Source.GOAL), images=False)
_WITHOUT_GOAL = Stage((Source.SEMANTIC,), images=False)

RECIPES = {
    "baseline": Recipe(None, Stage(_BACKBONE)),
    "baseline-pose": Recipe(None, Stage(_BACKBONE, pose_loss=True)),
    "staged": Recipe(_WITHOUT_GOAL, Stage(_BACKBONE)),
    "latents-only": Recipe(None, Stage(_LATENTS)),
    "direct-vision": Recipe(_WITH_GOAL, Stage(_BACKBONE + _LATENTS, pose_loss=True)),
    "no-stage1": Recipe(None, Stage(_LATENTS, pose_loss=True)),
    "no-pose": Recipe(_WITH_GOAL, Stage(_LATENTS)),
    "lit": Recipe(_WITH_GOAL, Stage(_LATENTS, pose_loss=True)),
    "blind": Recipe(None, _WITHOUT_GOAL),
}
