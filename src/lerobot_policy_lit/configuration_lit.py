"""The policy type `lit`, as LeRobot reads it from a checkpoint's config.json."""

from dataclasses import dataclass, field
from typing import Any, NoReturn

from lerobot.configs.policies import PreTrainedConfig
from lerobot.configs.types import NormalizationMode
from lerobot.policies.rtc.configuration_rtc import RTCConfig


def refuse_training() -> NoReturn:
    """Ends LeRobot's command, and names ours."""
    raise SystemExit(
        "A lit policy is trained in two stages, which lerobot-train cannot do. "
        "Use `robolit train --data DATASET --out RUN`, then --policy.path=RUN/checkpoints/STEP."
    )


@PreTrainedConfig.register_subclass("lit")
@dataclass
class LitConfig(PreTrainedConfig):
    """Each field is an option `--policy.NAME`.

    Attributes:
        robolit: What `robolit train` stored about the policy.
        n_action_steps: How many of a chunk's `chunk_size` actions are executed.
        absent_cameras: Those that the policy must do without.
        limit_scale: A multiple of the demonstrations' largest step and lead; inf lifts every limit. Default: the
            environment's ROBOLIT_LIMIT_SCALE, or 1. A checkpoint cannot set it.
        trust_code: Lets the checkpoint import the outside code that it names. A checkpoint cannot set it.
    """

    robolit: dict[str, Any] = field(default_factory=dict)
    normalization_mapping: dict[str, NormalizationMode] = field(default_factory=dict)
    chunk_size: int = 1
    n_action_steps: int = 1
    push_to_hub: bool = False
    action_feature_names: list[str] | None = None
    absent_cameras: list[str] = field(default_factory=list)
    rtc_config: RTCConfig | None = None
    limit_scale: float | None = None
    trust_code: bool = False

    def __post_init__(self) -> None:
        if not self.robolit:  # --policy.type=lit, with no checkpoint.
            refuse_training()
        super().__post_init__()
        if not 1 <= self.n_action_steps <= self.chunk_size:
            raise ValueError(f"n_action_steps must be from 1 to {self.chunk_size}, not {self.n_action_steps}.")

    @property
    def observation_delta_indices(self) -> list[int] | None:
        """The steps of a history, up to the present. Most policies see only the present."""
        return list(range(1 - self.n_obs_steps, 1)) if self.n_obs_steps > 1 else None

    @property
    def action_delta_indices(self) -> list[int]:
        """A chunk's steps, from the present."""
        return list(range(self.chunk_size))

    @property
    def reward_delta_indices(self) -> None:
        """It uses no reward."""
        return None

    def validate_features(self) -> None:
        """`robolit train` wrote them."""

    def get_optimizer_preset(self) -> NoReturn:
        """Refuses: only `robolit train` trains it."""
        refuse_training()

    def get_scheduler_preset(self) -> NoReturn:
        """Refuses: only `robolit train` trains it."""
        refuse_training()
