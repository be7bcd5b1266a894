"""The transformer block that the interface is built of."""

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


def feed_forward(width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class AttentionBlock(nn.Module):
    """Pre-LayerNorm attention with its own feed-forward. With no context width, it is self-attention."""

    def __init__(self, width: int, heads: int, context_width: int | None = None) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.context_norm = nn.LayerNorm(context_width) if context_width else nn.Identity()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(context_width or width, width)
        self.value = nn.Linear(context_width or width, width)
        self.output = nn.Linear(width, width)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.feed_forward = feed_forward(width)

    def forward(self, latents: Tensor, context: Tokens | None = None) -> Tensor:
        normed = self.norm(latents)
        source, mask = (normed, None) if context is None else (self.context_norm(context.values), context.mask)
        if source.shape[1]:
            read = attend(self.query(normed), self.key(source), self.value(source), self.heads, mask)
        else:
            read = normed * 0  # No tokens give what masked tokens give.
        latents = latents + self.output(read)
        return latents + self.feed_forward(self.feed_forward_norm(latents))
