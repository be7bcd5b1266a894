"""The design of compact's sizes `full` and `tiny`."""

from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from robolit.hosts.base import TrainableHost
from robolit.hosts.compact.base import CompactBase
from robolit.hosts.compact.grounded import GroundedHost
from robolit.hosts.compact.sizes import Config
from robolit.method import Observation, Tokens

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

LOSS_LEVEL_FLOOR = 0.3


class CompactHost(CompactBase):
    """Each word is a token, as is the state, and a patch's position is added to it."""

    def __init__(self, spec: "PolicyConfig", options: Config, assets: Path | None = None) -> None:
        super().__init__(spec, options, assets)
        layers, width = self.coupling_layers, spec.interface.width
        self.patch_positions = nn.Parameter(0.5 * torch.randn(layers, len(spec.cameras), self.side**2, width))
        self.word_projections = nn.ModuleList(nn.Linear(self.language.width, width) for _ in range(layers))

    @classmethod
    def design_for(cls, size: str) -> type[TrainableHost]:
        return GroundedHost if size == "small" and cls is CompactHost else cls

    def _semantics(self, observation: Observation) -> list[Tokens]:
        states = self.state_encoder(observation.state)[:, None].chunk(self.coupling_layers, dim=-1)
        words = self._words(observation.instructions)
        return [Tokens.join([part, Tokens.of(state)]) for part, state in zip(words, states, strict=True)]

    def _words(self, instructions: list[str]) -> list[Tokens]:
        row_of = {instruction: row for row, instruction in enumerate(sorted(set(instructions)))}
        encoded = self.language(list(row_of))
        device = encoded[0].device
        rows = torch.tensor([row_of[instruction] for instruction in instructions], device=device)
        lengths = torch.tensor([len(tokens) for tokens in encoded], device=device)
        padded = pad_sequence(encoded, batch_first=True)
        mask = torch.arange(padded.shape[1], device=device) < lengths[rows, None]
        return [
            Tokens(project(padded[:, :, layer]).index_select(0, rows), mask)
            for layer, project in enumerate(self.word_projections)
        ]

    def _placed(self, patches: Tensor, mask: Tensor, positions: Tensor) -> Tokens:
        return Tokens(patches + positions, mask)

    def _noise_level(self, even: Tensor) -> Tensor:
        return even.sqrt()

    def _loss_weights(self, level: Tensor) -> Tensor:
        # The velocity's error is the estimate's over the noise level; the floor keeps its weight finite.
        return level.clamp(min=LOSS_LEVEL_FLOOR) ** -2
