"""The design of compact's size `small`: for finding a named thing that may be anywhere, from few episodes."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.hosts.compact.base import CompactBase
from robolit.hosts.compact.expert import Context
from robolit.hosts.compact.sizes import Config
from robolit.method import Observation, Source, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

MIN_ACTION_SPREAD = 0.25  # so that a channel that hardly moves does not take all the weight


def _smooth_places(layers: int, cameras: int, side: int, width: int) -> Tensor:
    """Random waves across each image, so that neighbouring patches are alike."""
    grid = torch.cartesian_prod(*[torch.linspace(-1, 1, side)] * 2)
    waves = grid @ torch.randn(layers, cameras, 2, width) + math.tau * torch.rand(layers, cameras, 1, width)
    return 2.8 * waves.sin()


class GroundedHost(CompactBase):
    """One token holds the sentence and the state, and attention chooses patches by their looks alone."""

    channel_weights: Tensor

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        layers, width = self.coupling_layers, spec.interface.width
        self.patch_positions = nn.Parameter(_smooth_places(layers, len(spec.cameras), self.side, width))
        self.sentence_projection = nn.Linear(self.language.width, 2 * width)
        # Strong from the start, or looking is learned later than the episodes are memorised.
        for name, gain in {"sentence_projection": 2, "state_encoder.0": 2, "state_encoder.2": 3}.items():
            self.get_parameter(f"{name}.weight").data *= gain
        self.register_buffer("channel_weights", torch.ones(spec.action_size))

    def fit(self, states: Tensor, actions: Tensor) -> None:
        # Else a gripper that is always at one end of its range drowns out where to go.
        self.channel_weights.copy_(actions.std(dim=0).clamp(min=MIN_ACTION_SPREAD) ** -2)

    def _semantics(self, observation: Observation) -> list[Tokens]:
        distinct = sorted(set(observation.instructions))
        sentences = torch.stack([tokens.mean(dim=(0, 1)) for tokens in self.language(distinct)])
        sentences = self.sentence_projection(functional.layer_norm(sentences, sentences.shape[-1:]))
        rows = [distinct.index(instruction) for instruction in observation.instructions]
        first, activation, last = self.state_encoder
        fused = last(activation(first(observation.state) + sentences[rows]))
        return [Tokens.of(token) for token in fused[:, None].chunk(self.coupling_layers, dim=-1)]

    def _placed(self, patches: Tensor, mask: Tensor, positions: Tensor) -> Tokens:
        return Tokens(patches, mask, positions)

    def _noise_level(self, even: Tensor) -> Tensor:
        return even ** (1 / 3)

    def _loss_weights(self, level: Tensor) -> Tensor:
        return self.channel_weights

    def condition(self, groups: list[dict[Source, Tokens]]) -> list[Context]:
        unseen = [Tokens.join(x for source, x in group.items() if source is not Source.VISUAL) for group in groups]
        return [
            replace(context, summary=reader.summarize(tokens))  # type: ignore[operator]
            for context, reader, tokens in zip(super().condition(groups), self.expert.contexts, unseen, strict=True)
        ]
