"""A host under a recipe: the one path that training, inference and diagnostics all take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from robolit.method.goal import GoalEncoder, PoseDecoder, pose_loss
from robolit.method.host import Guidance, Host
from robolit.method.interface import InterfaceConfig, LatentInterface
from robolit.method.recipes import POSE_WEIGHT, Recipe, Source, Stage
from robolit.method.tensors import Batch, Features, Observation, Tokens


@dataclass(frozen=True)
class Output:
    loss: Tensor
    parts: dict[str, Tensor]  # "action"; "pose", before its weight; and the host's own
    decoded_goal: Tensor | None


def total_loss(parts: dict[str, Tensor]) -> Tensor:
    return torch.stack([POSE_WEIGHT * part if name == "pose" else part for name, part in parts.items()]).sum()


class Policy(nn.Module):
    """Starts in Stage 2, the one that acts, with a frozen backbone. `enter` changes that."""

    def __init__(
        self, host: Host, recipe: Recipe, config: InterfaceConfig, goal_size: int, fixed: Sequence[nn.Parameter] = ()
    ) -> None:
        """The parameters in `fixed` never learn, besides those that the host says so of."""
        super().__init__()
        self.host, self.recipe, self._fixed = host, recipe, tuple(fixed)
        has_goal = recipe.stage1 is not None and Source.GOAL in recipe.stage1.expert_sees
        has_latents = Source.LATENTS in recipe.stage2.expert_sees
        self.goal_encoder = GoalEncoder(config, goal_size) if has_goal else None
        self.interface = None
        if has_latents:
            self.interface = LatentInterface(config, host.coupling_layers, host.semantic_width, host.visual_width)
        else:
            # The decoder then reads one token: the backbone's last layer, pooled.
            config = replace(config, goal_tokens=1, heads=1, width=host.semantic_width + host.visual_width)
        self.pose_decoder = PoseDecoder(config, goal_size) if recipe.stage2.pose_loss else None
        self.enter(2)

    def enter(self, stage: int, train_backbone: bool = False) -> None:
        """Switches to Stage 1 or 2, and freezes all that does not learn in it."""
        chosen = {1: self.recipe.stage1, 2: self.recipe.stage2}.get(stage)
        if chosen is None:
            raise ValueError(f"This recipe has no Stage {stage}.")
        self.stage: Stage = chosen
        roles = self.host.parameter_roles()
        frozen = [*roles.fixed, *self._fixed]
        if stage == 1 or not train_backbone:
            frozen += roles.backbone
        if not chosen.images:
            frozen += roles.vision
        open_inlets = {parameter for source in chosen.expert_sees for parameter in roles.inlets.get(source, ())}
        frozen += {parameter for inlet in roles.inlets.values() for parameter in inlet} - open_inlets
        for idle in (self.interface, self.pose_decoder) if stage == 1 else (self.goal_encoder,):
            frozen += idle.parameters() if idle else ()
        self.requires_grad_(True)
        for parameter in frozen:
            parameter.requires_grad_(False)

    def condition(self, observation: Observation, goal: Tensor | None) -> tuple[Any, Features, list[Tensor]]:
        """Chooses the tokens that cross. Returns the expert's conditioning, the features and the latents."""
        sees = self.stage.expert_sees
        features = self.host.encode(observation, with_images=self.stage.images)
        tokens = {
            Source.VISUAL: [layer.visual for layer in features.layers],
            Source.SEMANTIC: [layer.semantic for layer in features.layers],
        }
        if self.goal_encoder and Source.GOAL in sees:
            if goal is None:
                raise ValueError("In Stage 1 the expert needs a goal. Only Stage 2 acts without one.")
            tokens[Source.GOAL] = [Tokens.of(self.goal_encoder(goal))] * len(features.layers)
        latents = self.interface(features) if self.interface and Source.LATENTS in sees else []
        tokens[Source.LATENTS] = [Tokens.of(values) for values in latents]
        groups = [{source: tokens[source][layer] for source in sees} for layer in range(len(features.layers))]
        return self.host.condition(groups), features, latents

    def decode_goal(self, features: Features, latents: list[Tensor]) -> Tensor:
        if self.pose_decoder is None:
            raise ValueError("This recipe has no pose decoder.")
        return self.pose_decoder(latents[-1] if latents else _pooled(features))

    def forward(self, batch: Batch, noise: Tensor | None = None, time: Tensor | None = None) -> Output:
        conditioning, features, latents = self.condition(batch.observation, batch.goal)
        action_loss = self.host.action_loss(conditioning, batch.actions, batch.action_mask, noise, time)
        parts = {"action": action_loss} | features.losses
        decoded = None
        if self.pose_decoder and self.stage.pose_loss:
            decoded = self.decode_goal(features, latents)
            parts["pose"] = pose_loss(decoded, batch.goal, batch.goal_valid)
        return Output(total_loss(parts), parts, decoded)

    @torch.no_grad()
    def sample(
        self, observation: Observation, noise: Tensor, goal: Tensor | None = None, guidance: Guidance | None = None
    ) -> Tensor:
        """A chunk of normalised actions. The latents are computed once, not at each denoising step."""
        return self.host.sample(self.condition(observation, goal)[0], noise, guidance)


def _pooled(features: Features) -> Tensor:
    last = features.layers[-1]
    return torch.cat([last.semantic.mean(), last.visual.mean()], dim=-1)[:, None]
