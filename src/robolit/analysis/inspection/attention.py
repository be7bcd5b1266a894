"""Where the actions look. No host holds any code for this, so it costs nothing until it is asked for."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from robolit.method import Features, Observation, Policy, Source
from robolit.method.spatial_softmax import SpatialSoftmaxInterface

SOFTMAXES = (torch.softmax, Tensor.softmax, functional.softmax)


def explicit_weights(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """The softmax that `scaled_dot_product_attention`, given the same arguments, never shows."""
    key = key.repeat_interleave(query.shape[-3] // key.shape[-3], dim=-3) if enable_gqa else key
    scores = query.float() @ key.float().mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = torch.ones_like(scores, dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -torch.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    return scores.softmax(dim=-1).nan_to_num()


class Recorder(TorchFunctionMode):
    """Keeps the weights of every attention that runs inside it, fused or not, and changes no result."""

    def __init__(self) -> None:
        super().__init__()
        self.weights: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func is functional.scaled_dot_product_attention:
            self.weights.append(explicit_weights(*args, **kwargs or {}))
        elif func in SOFTMAXES:
            self.weights.append(result.float())
        return result


def _heat(scores: Tensor) -> Tensor:
    """(batch, rows, columns): the mean of the queries' heatmaps."""
    return scores.flatten(2).softmax(dim=-1).view_as(scores).mean(dim=1)


def _latents_to_patches(policy: Policy, features: Features) -> list[Tensor]:
    """For each layer, (batch, latents, patches)."""
    assert policy.interface
    if isinstance(policy.interface, SpatialSoftmaxInterface):  # Every latent is made from all of the heatmaps.
        joined = (names.split("+") for names in features.grids)
        heat = [
            torch.cat([_heat(policy.interface.scores(features, name)) for name in names], dim=2).flatten(1)
            for names in joined
        ]
        visible = torch.cat(heat, dim=1) * features.layers[-1].visual.mask
        return [visible[:, None].expand(-1, x.shape[1], -1) for x in policy.interface(features)]
    recorder, found = Recorder(), []
    with ExitStack() as stack:
        for block in policy.interface.blocks:
            stack.enter_context(block.register_forward_hook(lambda *_: found.append(recorder.weights[-1])))
        stack.enter_context(recorder)
        count = policy.interface(features)[0].shape[1]
    # Fused attention puts the heads before the queries, and `folded_cross_attention` after them.
    return [x.mean(dim=1) if x.ndim == 4 else x.unflatten(1, (count, -1)).mean(dim=2) for x in found]


def _shares(attention: Tensor, features: Features) -> dict[str, Tensor]:
    return features.by_camera(attention / attention.sum(dim=1, keepdim=True).clamp(min=1e-30))


@torch.no_grad()
def sample_with_attention(policy: Policy, observation: Observation, noise: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The chunk, and for each camera (batch, rows, columns) of attention, which sums to 1 over the cameras.

    It is a mean over heads, actions, layers and sampling steps. Through the latents it is action -> latent -> patch.
    There are no maps for a blind policy, or for a host whose attention is in no call that `Recorder` knows.
    A camera must be absent from all of the batch or from none, since MolmoAct2 closes up a sample's gaps.
    """
    host, steps = policy.host, []
    conditioning, features, latents = policy.condition(observation, None)

    def watch(noisy: Tensor, level: float, expert: Callable[[Tensor], Tensor]) -> Tensor:
        with Recorder() as recorder:
            velocity = expert(noisy)
        if each := len(recorder.weights) // host.coupling_layers:
            steps.append([x.flatten(1, -2).mean(dim=1) for x in recorder.weights[host.context_attention :: each]])
        return velocity

    # Guidance passes through a host's units, which rounds. So the chunk comes from a pass without it.
    chunk = host.sample(conditioning, noise)
    told = host.attention(conditioning) if features.grids else None
    if features.grids and not told:
        host.sample(conditioning, noise, watch)
    onward, total = _latents_to_patches(policy, features) if latents and features.grids else [], torch.zeros(())
    if told:
        through = (told[Source.LATENTS][:, None] @ onward[0])[:, 0] if onward else total
        return chunk, _shares(told.get(Source.VISUAL, total) + through, features)
    if not steps:  # An expert without attention over its tokens takes every latent alike, and may attend to patches.
        with Recorder() as whole:
            host.sample(conditioning, noise)
        visible = features.layers[-1].visual.mask
        direct = [x.flatten(2).mean(dim=1) * visible for x in whole.weights if x[0, 0].numel() == visible.shape[1]]
        found = [x.mean(dim=1) for x in onward] + direct
        return chunk, _shares(torch.stack(found).sum(dim=0), features) if found and features.grids else {}
    sources = [source for source in policy.stage.expert_sees if source not in host.attended_apart]
    for index, layer in enumerate(features.layers):
        weights = torch.stack([step[index] for step in steps]).mean(dim=0)
        for source in sources:
            count = latents[index].shape[1] if source is Source.LATENTS else getattr(layer, source).mask.shape[1]
            own, weights = weights[:, :count], weights[:, count:]
            if source is not Source.SEMANTIC:
                total = total + (own if source is Source.VISUAL else (own[:, None] @ onward[index])[:, 0])
    return chunk, _shares(total, features)


def distance(one: dict[str, Tensor], other: dict[str, Tensor]) -> Tensor:
    """For each sample, the share of the attention that would have to move to turn one map into the other."""
    nothing = torch.zeros(())
    moved = [(one.get(name, nothing) - other.get(name, nothing)).abs().sum(dim=(1, 2)) for name in one | other]
    return torch.stack(moved).sum(dim=0) / 2
