"""The transformer block that the interface is built of."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from robolit.method.tensors import Tokens


def attend(queries: Tensor, keys: Tensor, values: Tensor, heads: int, mask: Tensor | None = None) -> Tensor:
    """Multi-head attention over (batch, tokens, width). A sample whose keys are all masked reads zeros."""
    queries, keys, values = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    if mask is None:
        read = functional.scaled_dot_product_attention(queries, keys, values)
    else:
        mask = mask[:, None, None]
        # Kernels disagree about a softmax over nothing, so none is given one.
        anything = mask.any(dim=-1, keepdim=True)
        read = functional.scaled_dot_product_attention(queries, keys, values, mask | ~anything) * anything
    return read.transpose(1, 2).flatten(2)


def folded_cross_attention(
    queries: Tensor, parts: Sequence[Tokens], norm: nn.LayerNorm, key: nn.Linear, value: nn.Linear, heads: int
) -> Tensor:
    """What `attend` gives for keys and values made by `norm`, `key` and `value`, without making them.

    The weights are applied to the queries and to what they read, so few queries read many tokens cheaply.
    """
    queries = queries.unflatten(-1, (heads, -1)) * (queries.shape[-1] // heads) ** -0.5
    wanted = torch.einsum("bqhd,hdw->bqhw", queries, (key.weight * norm.weight).unflatten(0, (heads, -1)))
    offsets = (queries * key(norm.bias).view(heads, -1)).sum(dim=-1).flatten(1)[..., None]
    plain = [functional.layer_norm(part.values, norm.normalized_shape, eps=norm.eps) for part in parts]
    mask = torch.cat([part.mask for part in parts], dim=1)[:, None]
    scores = torch.cat([wanted.flatten(1, 2) @ tokens.mT for tokens in plain], dim=-1) + offsets
    weights = scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(dim=-1)
    read: Tensor = norm.bias
    for part, tokens, share in zip(parts, plain, weights.split([x.shape[1] for x in plain], dim=-1), strict=True):
        read = (
            read
            + (share @ tokens) * norm.weight
            + (0 if part.value_pos_embed is None else share @ part.value_pos_embed)
        )
    read = torch.einsum("bqhw,hdw->bqhd", read.view_as(wanted), value.weight.unflatten(0, (heads, -1))).flatten(2)
    return (read if value.bias is None else read + value.bias) * mask.any(dim=-1, keepdim=True)


def feed_forward(width: int, extra_units: int = 0) -> nn.Sequential:
    """A GELU layer of four times the `width`, and `extra_units` more."""
    units = 4 * width + extra_units
    return nn.Sequential(nn.Linear(width, units), nn.GELU(), nn.Linear(units, width))


class AttentionBlock(nn.Module):
    """Pre-LayerNorm attention with its own feed-forward. With no context width, it is self-attention."""

    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.context_norm = nn.LayerNorm(context_width) if context_width else None
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(context_width or width, width)
        self.value = nn.Linear(context_width or width, width)
        self.output = nn.Linear(width, width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = feed_forward(width)

    def _read(self, normed: Tensor, context: Tokens | None) -> Tensor:
        if context is None or self.context_norm is None:
            return attend(self.query(normed), self.key(normed), self.value(normed), self.heads)
        if not context.values.shape[1]:
            return normed * 0  # No tokens give what masked tokens give.
        queries = self.query(normed)
        if normed.shape[1] * self.heads < min(context.values.shape[1], normed.shape[2]):
            return folded_cross_attention(queries, [context], self.context_norm, self.key, self.value, self.heads)
        source = self.context_norm(context.values)
        values = self.value(source if context.value_pos_embed is None else source + context.value_pos_embed)
        return attend(queries, self.key(source), values, self.heads, context.mask)

    def forward(self, latents: Tensor, context: Tokens | None = None) -> Tensor:
        """Updates (batch, latents, width) latents from the `context` or, without one, from each other."""
        latents = latents + self.output(self._read(self.norm(latents), context))
        return latents + self.feed_forward(self.feed_forward_norm(latents))
