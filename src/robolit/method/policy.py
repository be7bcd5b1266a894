"""A host under a recipe: the one path that training, inference and diagnostics all take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from robolit.method.goal import GoalEncoder, PoseDecoder
from robolit.method.host import Guidance, Host
from robolit.method.interface import InterfaceConfig, LatentInterface
from robolit.method.losses import LossInputs
from robolit.method.recipes import Recipe, Source, Stage
from robolit.method.spatial_softmax import SpatialSoftmaxInterface
from robolit.method.tensors import Batch, Features, Observation, Tokens


@dataclass(frozen=True)
class Output:
    """What a training pass gives."""

    loss: Tensor
    parts: dict[str, Tensor]  # "action", the host's own, and each of the stage's terms before its weight
    decoded_goal: Tensor | None  # (batch, goal size), normalised


class Policy(nn.Module):
    """Starts in Stage 2, the one that acts, with a frozen backbone. `enter` changes that."""

    def __init__(
        self,
        host: Host,
        recipe: Recipe,
        config: InterfaceConfig,
        goal_size: int,
        fixed: Sequence[nn.Parameter] = (),
        cameras: Sequence[str] = (),
        state_size: int = 0,
    ) -> None:
        """The parameters in `fixed` never learn, besides those that the host says so of.

        Only a recipe with the spatial-softmax interface needs the `cameras` and the `state_size`.
        """
        super().__init__()
        self.host, self.recipe, kept = host, recipe, set(fixed)
        # By name, since loading a checkpoint may replace the parameters themselves.
        self._fixed = [name for name, parameter in host.named_parameters() if parameter in kept]
        has_goal = recipe.stage1 is not None and Source.GOAL in recipe.stage1.expert_sees
        has_latents = Source.LATENTS in recipe.stage2.expert_sees
        self.goal_encoder = GoalEncoder(config, goal_size) if has_goal else None
        self.interface: LatentInterface | SpatialSoftmaxInterface | None = None
        if has_latents and recipe.interface == "spatial-softmax":
            self.interface = SpatialSoftmaxInterface(
                config, cameras, state_size, host.semantic_width, host.visual_width
            )
        elif has_latents:
            self.interface = LatentInterface(config, host.coupling_layers, host.semantic_width, host.visual_width)
        else:
            # The decoder then reads one token: the backbone's last layer, pooled.
            config = replace(config, goal_tokens=1, heads=1, width=host.semantic_width + host.visual_width)
        self.pose_decoder = PoseDecoder(config, goal_size) if recipe.stage2.pose_loss else None
        self.enter(2)

    @property
    def history(self) -> int:
        """The past steps that the host is given. A transform changes one moment, which its past would give away."""
        return 0 if self.recipe.transforms else self.host.history

    def enter(self, stage: int, train_backbone: bool = False) -> None:
        """Switches to Stage 1 or 2, and freezes all that does not learn in it."""
        chosen = {1: self.recipe.stage1, 2: self.recipe.stage2}.get(stage)
        if chosen is None:
            raise ValueError(f"This recipe has no Stage {stage}.")
        self.stage: Stage = chosen
        roles = self.host.parameter_roles()
        frozen = [*roles.fixed, *map(self.host.get_parameter, self._fixed)]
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
        features = replace(self.host.encode(observation, with_images=self.stage.images), state=observation.state)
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
        """The normalised goal, (batch, goal size), from what `condition` returned."""
        if self.pose_decoder is None:
            raise ValueError("This recipe has no pose decoder.")
        return self.pose_decoder(latents[-1] if latents else _pooled(features))

    def forward(self, batch: Batch, noise: Tensor | None = None, time: Tensor | None = None) -> Output:
        """The stage's losses on a batch. The host draws the `noise` and its level, `time`, unless they are given."""
        conditioning, features, latents = self.condition(batch.observation, batch.goal)
        own = self.host.action_loss(conditioning, *batch.targets(), noise, time)
        decoded = self.decode_goal(features, latents) if self.stage.pose_loss else None
        inputs = LossInputs(batch, features, latents, decoded, self.interface)
        terms = {term.name: term.function(inputs) for term in self.stage.losses}
        parts = (own if isinstance(own, dict) else {"action": own}) | features.losses | terms
        return Output(self.stage.total(parts), parts, decoded)

    @torch.no_grad()
    def sample(
        self, observation: Observation, noise: Tensor, goal: Tensor | None = None, guidance: Guidance | None = None
    ) -> Tensor:
        """Normalised actions, (batch, horizon, action size). The latents are computed once for the whole chunk.

        Args:
            observation: What the policy sees.
            noise: Where sampling starts, (batch, *host.noise_shape).
            goal: In Stage 1, the normalised goal, (batch, goal size).
            guidance: Replaces the velocity at each sampling step.
        """
        return self.host.sample(self.condition(observation, goal)[0], noise, guidance)


def _pooled(features: Features) -> Tensor:
    last = features.layers[-1]
    return torch.cat([last.semantic.mean(), last.visual.mean()], dim=-1)[:, None]
