"""The policy type `lit`, as LeRobot reads it from a checkpoint's config.json."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import NormalizationMode
from lerobot.policies.rtc.configuration_rtc import RTCConfig


def refuse_training() -> NoReturn:
    raise SystemExit(
        "A lit policy is trained in two stages, which lerobot-train cannot do. "
        "Use `robolit train --data DATASET --out RUN`, then --policy.path=RUN/checkpoints/STEP."
    )


@PreTrainedConfig.register_subclass("lit")
@dataclass
class LitConfig(PreTrainedConfig):
    robolit: dict[str, Any] = field(default_factory=dict)
    normalization_mapping: dict[str, NormalizationMode] = field(default_factory=dict)
    chunk_size: int = 1
    n_action_steps: int = 1
    push_to_hub: bool = False
    action_feature_names: list[str] | None = None
    absent_cameras: list[str] = field(default_factory=list)
    rtc_config: RTCConfig | None = None

    def __post_init__(self) -> None:
        if not self.robolit:  # --policy.type=lit, with no checkpoint.
            refuse_training()
        super().__post_init__()
        if not 1 <= self.n_action_steps <= self.chunk_size:
            raise ValueError(f"n_action_steps must be from 1 to {self.chunk_size}, not {self.n_action_steps}.")

    @property
    def observation_delta_indices(self) -> None:
        return None

    @property
    def action_delta_indices(self) -> list[int]:
        return list(range(self.chunk_size))

    @property
    def reward_delta_indices(self) -> None:
        return None

    def validate_features(self) -> None:
        """`robolit train` wrote them."""

    def get_optimizer_preset(self) -> NoReturn:
        refuse_training()

    def get_scheduler_preset(self) -> NoReturn:
        refuse_training()
