"""The compact host's options, and the sizes that set them."""

from dataclasses import dataclass

from robolit.config import Count, Weight
from robolit.hosts.base import Size
from robolit.hosts.weights import TINY
from robolit.hub import COMPACT_LANGUAGE, COMPACT_VISION
from robolit.method import InterfaceConfig


@dataclass(frozen=True)
class Config:
    """The host's own options, for `--host-options`."""

    vision_model: str = COMPACT_VISION
    language_model: str = COMPACT_LANGUAGE
    # The encoders' layers that feed each coupling layer.
    vision_taps: tuple[Count, ...] = (3, 6, 9)
    language_taps: tuple[Count, ...] = (2, 4, 6)
    image_size: Count = 98
    action_tokens: Count = 5
    noise_draws: Count = 2  # for each training sample: the expert costs less than the images that it reads
    sampling_steps: Count = 5
    patch_noise: Weight = 0.0  # in training, against memorising; the features' own spread is 1
    sampling_noise: Weight = 1.0  # Less gives steadier actions than the demonstrator's own.

    def __post_init__(self) -> None:
        if not 0 < len(self.vision_taps) == len(self.language_taps):
            raise ValueError("vision_taps and language_taps must each name a layer for every coupling layer.")


SIZES = {
    "full": Size(
        Config(),
        InterfaceConfig(latents=8, width=128, heads=4, groups=3, goal_tokens=4, mlp_width=256),
        steps=10_000,
        batch_size=64,
        lr=1e-3,
        weight_decay=0.05,
    ),
    "small": Size(
        Config(
            vision_taps=(2, 3),
            language_taps=(2, 4),
            action_tokens=2,
            noise_draws=1,
            patch_noise=0.9,
            sampling_noise=0.3,
        ),
        InterfaceConfig(latents=4, width=64, heads=4, groups=2, goal_tokens=2, mlp_width=128),
        steps=4_000,
        batch_size=64,
        lr=3e-3,
        weight_decay=0.2,
        muon=True,
        horizon_seconds=0.6,
    ),
    "tiny": Size(
        Config(TINY, TINY, vision_taps=(1, 2), language_taps=(1, 2), image_size=28),
        InterfaceConfig(latents=6, width=32, heads=2, groups=2, goal_tokens=2, mlp_width=32),
        steps=200,
        batch_size=16,
        lr=3e-3,
    ),
}
