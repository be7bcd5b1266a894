"""A small transformer that denoises a chunk of actions, reading one context at each layer."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.method import Tokens
from robolit.method.attention import attend, feed_forward, folded_cross_attention

if TYPE_CHECKING:
    from robolit.policy.config import PolicyConfig

TIME_FREQUENCIES = 8


@dataclass(frozen=True)
class Context:
    """The tokens that one layer of the expert may read."""

    parts: list[Tokens]
    # (batch, width), added to the action tokens, so that their first look already knows what to look for.
    summary: Tensor | None = None


class ContextReader(nn.Module):
    """One layer's cross-attention from the actions to their context."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        # Per token, so that backbone, goal and latent tokens all arrive at one scale.
        self.norm = nn.LayerNorm(width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)

    def summarize(self, tokens: Tokens) -> Tensor:
        """(batch, width): the mean of the normalised tokens."""
        return Tokens(self.norm(tokens.values), tokens.mask).mean()

    def forward(self, queries: Tensor, context: Context) -> Tensor:
        """What (batch, queries, width) queries read, in the same shape."""
        return folded_cross_attention(queries, context.parts, self.norm, self.key, self.value, self.heads)


class ExpertLayer(nn.Module):
    """Cross-attention, self-attention and a feed-forward, each modulated by the noise level."""

    def __init__(self, width: int, heads: int, extra_units: int) -> None:
        super().__init__()
        self.heads = heads
        self.modulation = nn.Linear(width, 6 * width)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)
        self.read_query, self.read_output = nn.Linear(width, width), nn.Linear(width, width)
        self.mix_input, self.mix_output = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed_forward = feed_forward(width, extra_units)

    def forward(self, hidden: Tensor, time: Tensor, context: Context, reader: ContextReader) -> Tensor:
        """`hidden` is (batch, draws, tokens, width). A sample's draws of noise share its context."""
        modulation = self.modulation(time)[:, :, None].chunk(6, dim=-1)

        def norm(x: Tensor, part: int) -> Tensor:
            return functional.layer_norm(x, x.shape[-1:]) * (1 + modulation[2 * part]) + modulation[2 * part + 1]

        if context.summary is not None:
            hidden = hidden + context.summary[:, None, None]
        read = reader(self.read_query(norm(hidden, 0)).flatten(1, 2), context)
        hidden = hidden + self.read_output(read).view_as(hidden)
        queries, keys, values = self.mix_input(norm(hidden, 1)).flatten(0, 1).chunk(3, dim=-1)
        hidden = hidden + self.mix_output(attend(queries, keys, values, self.heads)).view_as(hidden)
        return hidden + self.feed_forward(norm(hidden, 2))


class Expert(nn.Module):
    """Holds a chunk in at most `tokens` tokens, and has one of its `layers` for each coupling layer."""

    def __init__(self, spec: "PolicyConfig", tokens: int, layers: int) -> None:
        super().__init__()
        action_size, horizon, width, heads = spec.action_size, spec.horizon, spec.interface.width, spec.interface.heads
        extra_units = math.ceil(spec.extra_parameters / (layers * (2 * width + 1)))
        # Neighbouring actions share a token, so that the cost is the same at any frame rate.
        self.steps_per_token = math.ceil(horizon / tokens)
        self.input = nn.Linear(self.steps_per_token * action_size, width)
        self.positions = nn.Parameter(0.5 * torch.randn(math.ceil(horizon / self.steps_per_token), width))
        self.time = nn.Sequential(nn.Linear(2 * TIME_FREQUENCIES, width), nn.SiLU())
        self.contexts = nn.ModuleList(ContextReader(width, heads) for _ in range(layers))
        self.layers = nn.ModuleList(ExpertLayer(width, heads, extra_units) for _ in range(layers))
        self.output = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, self.steps_per_token * action_size))

    def forward(self, noisy: Tensor, time: Tensor, contexts: list[Context]) -> Tensor:
        """Estimates the clean actions from (batch, draws, horizon, action size) at noise levels (batch, draws)."""
        batch, draws, horizon, action_size = noisy.shape
        padded = functional.pad(noisy, (0, 0, 0, -horizon % self.steps_per_token))
        hidden = self.input(padded.reshape(batch, draws, len(self.positions), -1)) + self.positions
        angles = time[..., None] * torch.arange(1, TIME_FREQUENCIES + 1, device=time.device) * (math.pi / 2)
        time = self.time(torch.cat([angles.sin(), angles.cos()], dim=-1))
        for layer, context, reader in zip(self.layers, contexts, self.contexts, strict=True):
            hidden = layer(hidden, time, context, reader)
        return self.output(hidden).reshape(batch, draws, -1, action_size)[:, :, :horizon].float()
