"""An interface whose latents read where things are, and next to nothing of how they look."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache

import torch
from torch import Tensor, nn

from robolit.method.interface import InterfaceConfig
from robolit.method.tensors import Features

QUERIES = 8  # for each camera
APPEARANCE = 4  # numbers that a query may read of what it found
READINGS = 6 + APPEARANCE  # after the position (2), the spread (3) and the confidence (1)
KEY_WIDTH, HIDDEN = 32, 192
SHARPNESS = 3.0
LOG_FLOOR = -30  # Smaller weights would be denormal numbers, which a CPU multiplies slowly.


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # Training could never use what was made in that mode.
def patch_centres(rows: int, columns: int, *, device: torch.device | None = None) -> Tensor:
    """(rows * columns, 2): x and y of each patch, where the image spans -1 to 1 from its top left. Read-only."""
    y, x = ((2 * torch.arange(count, device=device) + 1) / count - 1 for count in (rows, columns))
    return torch.stack([x.repeat(rows), y.repeat_interleave(columns)], dim=1)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _powers(rows: int, columns: int, device: torch.device) -> Tensor:
    """(rows * columns, 5): x, y, xx, yy and xy of each patch."""
    x, y = patch_centres(rows, columns, device=device).T
    return torch.stack([x, y, x * x, y * y, x * y], dim=1)


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    # In this order, the keys' gradient comes out in their own layout.
    return (keys.flatten(1, 2) @ queries.mT).float().mT.unflatten(2, keys.shape[1:3])


class SpatialSoftmaxInterface(nn.Module):
    """Each query takes a softmax over one camera's patches, and reads the moments of that heatmap.

    An MLP turns those and the state into the latents. The instruction only makes the queries, which leaves a policy
    little way to replay the motion that went with an instruction without looking.
    """

    def __init__(
        self, config: InterfaceConfig, cameras: Sequence[str], state_size: int, semantic_width: int, visual_width: int
    ) -> None:
        super().__init__()
        if not cameras:
            raise ValueError("The spatial-softmax interface needs a camera.")
        self.cameras, self.width = tuple(cameras), config.width
        count, outputs = len(cameras) * QUERIES, config.latents * config.width
        self.queries = nn.Sequential(nn.Linear(semantic_width, 128), nn.GELU(), nn.Linear(128, count * KEY_WIDTH))
        self.keys: nn.Module = nn.Identity()
        if visual_width != KEY_WIDTH:
            self.keys = nn.Sequential(nn.LayerNorm(visual_width), nn.Linear(visual_width, KEY_WIDTH, bias=False))
        self.appearance = nn.Linear(KEY_WIDTH, APPEARANCE)
        self.mlp = nn.Sequential(
            nn.Linear(count * READINGS + state_size, HIDDEN),
            nn.GELU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.GELU(),
            nn.Linear(HIDDEN, outputs),
        )
        # Without this short way for the gradient, the queries take much longer to find anything.
        self.shortcut = nn.Linear(count * 2 + state_size, outputs)

    def _keys(self, features: Features) -> dict[str, Tensor]:
        return features.by_camera(self.keys(features.layers[-1].visual.values))

    def _queries(self, features: Features) -> dict[str, Tensor]:
        queries = SHARPNESS * self.queries(features.layers[-1].semantic.mean())
        return dict(zip(self.cameras, queries.unflatten(1, (-1, QUERIES, KEY_WIDTH)).unbind(1), strict=True))

    def scores(self, features: Features, camera: str) -> Tensor:
        """(batch, queries, rows, columns): one camera's heatmaps, before their softmax."""
        return _scores(self._queries(features)[camera], self._keys(features)[camera])

    @staticmethod
    def _sums(scores: Tensor, keys: Tensor) -> Tensor:
        """(batch, queries, 6 + width): the means of `_powers`, the log of the softmax's sum, and the mean key."""
        powers, kind = _powers(*scores.shape[2:], scores.device), scores.device.type
        scores = scores.flatten(2).contiguous()
        logs = scores.log_softmax(dim=-1)
        total, heat = scores[..., :1] - logs[..., :1], logs.clamp(min=LOG_FLOOR).exp()
        # bf16 would round the places.
        with torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext():
            sums = heat @ powers
        return torch.cat([sums, total, heat @ keys], dim=-1)

    def forward(self, features: Features) -> list[Tensor]:
        """The latents (batch, latents, width), the same for each coupling layer. An absent camera reads zeros."""
        state, masks = features.state, features.by_camera(features.layers[-1].visual.mask)
        assert state is not None
        queries, keys = self._queries(features), self._keys(features)
        sums = [
            self._sums(_scores(queries[name], keys[name]), keys[name].flatten(1, 2))
            if name in keys
            else state.new_zeros(len(state), QUERIES, 6 + KEY_WIDTH)
            for name in self.cameras
        ]
        present = [masks[name][:, 0, 0] if name in keys else torch.zeros_like(state[:, 0]) for name in self.cameras]
        place, squares, product, total, key = torch.stack(sums, dim=1).split([2, 2, 1, 1, KEY_WIDTH], dim=-1)
        moments = torch.cat([place, squares - place * place, product - place[..., :1] * place[..., 1:]], dim=-1)
        read = torch.cat([3 * moments, total / 5 - 1, 0.3 * self.appearance(key)], dim=-1)
        read = read * torch.stack(present, dim=1)[..., None, None]
        everything, places = (torch.cat([part.flatten(1), state], dim=1) for part in (read, read[..., :2]))
        return [(self.mlp(everything) + self.shortcut(places)).unflatten(1, (-1, self.width))] * len(features.layers)
