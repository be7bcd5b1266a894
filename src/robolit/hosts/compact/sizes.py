"""The compact host's options, and the sizes that set them."""

from dataclasses import asdict, dataclass
from typing import Any

from robolit.errors import RobolitError
from robolit.hosts.base import Size
from robolit.hosts.weights import TINY
from robolit.hub import COMPACT_LANGUAGE, COMPACT_VISION
from robolit.method import InterfaceConfig


@dataclass(frozen=True)
class Options:
    vision_model: str = COMPACT_VISION
    language_model: str = COMPACT_LANGUAGE
    # The encoders' layers that feed each coupling layer.
    vision_taps: tuple[int, ...] = (3, 6, 9)
    language_taps: tuple[int, ...] = (2, 4, 6)
    image_size: int = 98
    action_tokens: int = 5
    noise_draws: int = 2  # for each training sample: the expert costs less than the images that it reads
    sampling_steps: int = 5
    # For finding a named thing that may be anywhere. docs/hosts.md lists what it changes.
    grounded: bool = False
    patch_noise: float = 0.0  # in training, against memorising; the features' own spread is 1
    sampling_noise: float = 1.0  # Less gives steadier actions than the demonstrator's own.

    def __post_init__(self) -> None:
        taps = [*self.vision_taps, *self.language_taps]
        if not 0 < len(self.vision_taps) == len(self.language_taps) or any(type(t) is not int or t < 1 for t in taps):
            raise RobolitError(
                "vision_taps and language_taps must each name a layer, from 1, for every coupling layer."
            )
        for name in ("image_size", "action_tokens", "noise_draws", "sampling_steps"):
            if getattr(self, name) < 1:
                raise RobolitError(f"The host option {name} must be at least 1.")
        for name in ("patch_noise", "sampling_noise"):
            if not getattr(self, name) >= 0:
                raise RobolitError(f"The host option {name} must be at least 0.")


_SMALL_ONLY = {"grounded": True, "patch_noise": 0.9, "sampling_noise": 0.3}


def _plain(options: Options) -> dict[str, Any]:
    """Without the options of `small`, which are no part of these runs' identity."""
    return {name: value for name, value in asdict(options).items() if name not in _SMALL_ONLY}


_SMALL = Options(vision_taps=(2, 3), language_taps=(2, 4), action_tokens=2, noise_draws=1)
SIZES = {
    "full": Size(
        _plain(Options()),
        InterfaceConfig(latents=8, width=128, heads=4, groups=3, goal_tokens=4, mlp_width=256),
        steps=10_000,
        batch_size=64,
        lr=1e-3,
        weight_decay=0.05,
    ),
    "small": Size(
        asdict(_SMALL) | _SMALL_ONLY,
        InterfaceConfig(latents=4, width=64, heads=4, groups=2, goal_tokens=2, mlp_width=128),
        steps=4_000,
        batch_size=64,
        lr=3e-3,
        weight_decay=0.2,
        muon=True,
        horizon_seconds=0.6,
    ),
    "tiny": Size(
        _plain(Options(TINY, TINY, vision_taps=(1, 2), language_taps=(1, 2), image_size=28)),
        InterfaceConfig(latents=6, width=32, heads=2, groups=2, goal_tokens=2, mlp_width=32),
        steps=200,
        batch_size=16,
        lr=3e-3,
    ),
}
