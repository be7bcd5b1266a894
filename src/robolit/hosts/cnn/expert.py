"""The `cnn` host's expert: an MLP that regresses the whole chunk at once."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.method import InterfaceConfig, Source, Tokens
from robolit.method.spatial_softmax import LOG_FLOOR, SHARPNESS

IMAGE_QUERIES = 16
SEMANTIC_TOKENS = 2  # the instruction and the state
# Of what a query reads. With more of the appearance, episodes are memorised before the queries find anything.
APPEARANCE_SCALE, PLACE_SCALE = 0.1, 1 / 3


class ImageAttention(nn.Module):
    """Reads the image tokens directly, with their places. The instruction's queries attend to each camera in turn."""

    def __init__(self, semantic_width: int, visual_width: int, patches: int, outputs: int) -> None:
        super().__init__()
        self.patches = patches
        self.queries = nn.Sequential(
            nn.Linear(semantic_width, 128), nn.GELU(), nn.Linear(128, IMAGE_QUERIES * visual_width)
        )
        self.output = nn.Linear(IMAGE_QUERIES * visual_width, outputs)

    def forward(self, visual: Tokens, words: Tensor) -> Tensor:
        """(batch, outputs), from (batch, width) `words`. An absent camera reads zeros."""
        assert visual.value_pos_embed is not None
        queries = SHARPNESS * self.queries(words / 2).unflatten(1, (IMAGE_QUERIES, -1))
        scores = (queries @ visual.values.mT).float().unflatten(2, (-1, self.patches))
        weights = (scores - scores.amax(dim=-1, keepdim=True).detach()).clamp(min=LOG_FLOOR).softmax(dim=-1)
        weights = weights.flatten(2) * visual.mask[:, None]
        read = APPEARANCE_SCALE * (weights @ visual.values) + PLACE_SCALE * (weights @ visual.value_pos_embed)
        return self.output(read.flatten(1))


class Expert(nn.Module):
    """Each source of tokens has an inlet to the first hidden layer. The goal's also takes the first latents."""

    def __init__(self, interface: InterfaceConfig, visual_width: int, patches: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.goal_tokens, width = interface.goal_tokens, interface.width
        self.semantic = nn.Linear(SEMANTIC_TOKENS * width, hidden, bias=False)
        self.visual = ImageAttention(width, visual_width, patches, hidden)
        self.goal = nn.Linear(interface.goal_tokens * width, hidden, bias=False)
        others = interface.latents - interface.goal_tokens
        self.other_latents = nn.Linear(others * width, hidden, bias=False) if others else None
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.mlp = nn.Sequential(nn.GELU(), nn.Linear(hidden, hidden), nn.GELU(), nn.Linear(hidden, outputs))

    def inlets(self) -> dict[Source, list[nn.Parameter]]:
        """The parameters that are used only when a source's tokens cross."""
        others = list(self.other_latents.parameters()) if self.other_latents else []
        return {
            Source.SEMANTIC: list(self.semantic.parameters()),
            Source.VISUAL: list(self.visual.parameters()),
            Source.GOAL: list(self.goal.parameters()),
            Source.LATENTS: [*self.goal.parameters(), *others],
        }

    def forward(self, tokens: dict[Source, Tokens]) -> Tensor:
        """(batch, outputs). Image tokens come with the semantic ones."""
        hidden: Tensor = self.bias
        for source, given in tokens.items():
            if source is Source.VISUAL:
                hidden = hidden + self.visual(given, tokens[Source.SEMANTIC].values[:, 0])
            elif source is Source.SEMANTIC:
                hidden = hidden + self.semantic(given.values.flatten(1))
            else:
                normed = functional.layer_norm(given.values, given.values.shape[-1:])
                hidden = hidden + self.goal(normed[:, : self.goal_tokens].flatten(1))
                if source is Source.LATENTS and self.other_latents:
                    hidden = hidden + self.other_latents(normed[:, self.goal_tokens :].flatten(1))
        return self.mlp(hidden)
