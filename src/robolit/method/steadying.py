"""What `lit-plus` does to the backbone's features before the latents read them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate

import torch
from torch import Tensor

from robolit.method.tensors import Features, Tokens

NOISE_VECTORS = 512  # drawn at each step, and dealt out to the tokens

# As `Host.draw`: (samples, a sampler of so many rows) -> their rows.
type Draw = Callable[[int, Callable[[int], Tensor]], Tensor]


def centre_views(features: Features) -> Features:
    """Takes each image's mean token from its tokens. What light or haze adds to all of them alike is then gone."""
    borders = list(accumulate(rows * columns for rows, columns in features.grids.values()))[:-1]

    def centred(tokens: Tokens) -> Tokens:
        views = map(Tokens, tokens.values.tensor_split(borders, dim=1), tokens.mask.tensor_split(borders, dim=1))
        return replace(tokens, values=torch.cat([view.values - view.mean()[:, None] for view in views], dim=1))

    return replace(features, layers=[replace(layer, visual=centred(layer.visual)) for layer in features.layers])


def blur_semantics(features: Features, strength: float, draw: Draw = lambda count, sampler: sampler(count)) -> Features:
    """For training: noise on the language and state tokens, as a share of each one's own spread."""
    like = features.layers[0].semantic.values
    vectors = strength * torch.randn(NOISE_VECTORS, like.shape[-1], device=like.device)

    def blurred(tokens: Tokens) -> Tokens:
        # By a token's place among the real ones, so that its noise does not depend on how the batch is padded.
        first = draw(len(like), lambda count: torch.randint(NOISE_VECTORS, (count, 1))).to(like.device)
        noise = vectors[(first + tokens.mask.cumsum(dim=1)) % NOISE_VECTORS]
        spread = tokens.values.detach().std(dim=-1, keepdim=True)
        return replace(tokens, values=tokens.values + (spread * noise).to(like.dtype))

    return replace(features, layers=[replace(layer, semantic=blurred(layer.semantic)) for layer in features.layers])
