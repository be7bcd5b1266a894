"""pi0.5 and SmolVLA: images, then text, through one language model, whose keys and values the expert reads."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from robolit.errors import RobolitError
from robolit.hosts.base import FrameEncoder
from robolit.hosts.foundation.base import CachedTokens, FoundationHost, parameters_of, without
from robolit.method import Features, Layer, Observation, ParameterRoles, Source, Tokens


class Tower(FrameEncoder):
    """A view of the host's vision modules. The host does not register it, so their weights keep upstream's names."""

    def __init__(self, embed: Callable[[Tensor], Tensor], *modules: nn.Module) -> None:
        super().__init__()
        self.embed, self.parts = embed, nn.ModuleList(modules)

    def forward(self, frames: Tensor) -> Tensor:
        return self.embed(frames / 127.5 - 1)


class PrefixHost(FoundationHost):
    """Each of `layers` is called as `layer(hidden, rotation, mask)`, and gives its output, keys and values.

    Nothing reads the last one's output, so it is called without a mask, and gives only keys and values.
    """

    padded_size = 32
    tokenizer: Any
    grid: tuple[int, int]

    @property
    @abstractmethod
    def layers(self) -> nn.ModuleList:
        """The backbone's layers, one for each coupling layer."""

    @abstractmethod
    def frame_encoder(self) -> Tower: ...

    @abstractmethod
    def embed_semantics(self, observation: Observation) -> Tokens:
        """The instruction's and the state's tokens, before the first layer."""

    @abstractmethod
    def rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The cosines and sines of rotary positions, (batch, tokens, head size)."""

    def attention_mask(self, mask: Tensor) -> Tensor:
        """From (batch, tokens) real tokens, a mask under which all of them see each other."""
        return mask[:, None, None]

    def tokenize(self, prompts: list[str], limit: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Padded only as far as the longest. Upstream would cut a long one short, and lose its end."""
        tokens = self.tokenizer(prompts, padding=True, padding_side="right", return_tensors="pt", verbose=False)
        if (length := tokens["input_ids"].shape[1]) > limit:
            longest = prompts[int(tokens["attention_mask"].sum(dim=1).argmax())]
            raise RobolitError(f"The prompt {longest[:40]!r}... has {length} tokens; this host reads at most {limit}.")
        return tokens["input_ids"].to(device), tokens["attention_mask"].to(device, torch.bool)

    def _embed_cameras(self, observation: Observation) -> dict[str, Tokens]:
        """A frame that is absent is not encoded, and a camera that no sample has takes no tokens."""
        given = observation.encoded_images or observation.images
        everywhere = observation.state.new_ones(len(observation.state), dtype=torch.bool)
        present = {name: observation.present.get(name, everywhere) for name in self.spec.cameras if name in given}
        if not (present := {name: rows for name, rows in present.items() if rows.any()}):
            return {}
        found = torch.cat([given[name][rows] for name, rows in present.items()])
        found = found if observation.encoded_images else self.frame_encoder()(found)
        embedded = found.new_zeros(len(present), len(everywhere), *found.shape[1:])
        embedded[torch.stack(list(present.values()))] = found
        return {
            name: Tokens(tokens, rows[:, None].expand(tokens.shape[:2]))
            for (name, rows), tokens in zip(present.items(), embedded, strict=True)
        }

    def encode(self, observation: Observation, with_images: bool) -> Features:
        cameras, semantics = self._embed_cameras(observation) if with_images else {}, self.embed_semantics(observation)
        prefix = Tokens.join([*cameras.values(), semantics])
        hidden, patches = prefix.values, prefix.mask.shape[1] - semantics.mask.shape[1]
        rotation, mask, layers = self.rotation(prefix.mask.cumsum(dim=1) - 1), self.attention_mask(prefix.mask), []
        for layer in self.layers:
            output, *cache = layer(hidden, rotation, None if layer is self.layers[-1] else mask)
            tokens, hidden = CachedTokens(hidden, prefix.mask, cache=tuple(cache)), output
            layers.append(Layer(tokens.part(slice(patches, None)), tokens.part(slice(patches))))
        return Features(layers, dict.fromkeys(cameras, self.grid))

    def caches(self, groups: list[dict[Source, Tokens]]) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """Goal and latent tokens take the positions after whatever else the expert sees."""
        rotations: dict[int, tuple[Tensor, Tensor]] = {}

        def place(keys: Tensor, earlier: Tensor) -> Tensor:
            if (first := earlier.shape[1]) not in rotations:
                own = torch.arange(keys.shape[1], device=keys.device)
                rotations[first] = self.rotation(earlier.sum(dim=1, keepdim=True) + own)
            return rotate(keys, rotations[first])

        caches = [self.cache_of(group, layer, place) for layer, group in enumerate(groups)]
        return [(keys, values) for keys, values, _ in caches], caches[0][2]

    def roles(self, backbone: nn.Module, unused: list[nn.Parameter]) -> ParameterRoles:
        """`parameter_roles`, given the `backbone` and those of its parameters that are `unused`."""
        last: Any = self.layers[-1]
        last_inlet = parameters_of(last.input_layernorm, last.self_attn.k_proj, last.self_attn.v_proj)
        return ParameterRoles(
            backbone=parameters_of(backbone),
            vision=parameters_of(self.frame_encoder()),
            inlets={Source.VISUAL: last_inlet, Source.SEMANTIC: last_inlet} | self.inlet_roles(),
            fixed=unused + without(last.parameters(), last_inlet),
        )


def rotate(tokens: Tensor, rotation: tuple[Tensor, Tensor]) -> Tensor:
    """Rotary positions on (batch, tokens, heads x head size), pairing the two halves of each head."""
    cosines, sines = (part[:, :, None] for part in rotation)
    heads = tokens.unflatten(-1, (-1, cosines.shape[-1]))
    first, second = heads.chunk(2, dim=-1)
    return (heads * cosines + torch.cat([-second, first], dim=-1) * sines).flatten(2).to(tokens.dtype)
