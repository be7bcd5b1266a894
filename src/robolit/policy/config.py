"""All that it takes to rebuild a policy and feed it, apart from its weights."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robolit.config import PolicyOptions
from robolit.data.hand.frame import HandFrame
from robolit.data.limits import Limits
from robolit.data.normalization import QuantileNormalizer
from robolit.hosts import TrainableHost, host_class
from robolit.method import InterfaceConfig, Policy, Recipe
from robolit.parts import to_json
from robolit.policy.lora import add_lora


@dataclass(frozen=True, kw_only=True)
class PolicyConfig(PolicyOptions):
    """The policy's options, settled, and the robot that it was trained for. A host is given this as its `spec`."""

    host: str
    recipe: Recipe  # with its pose weight and `show_language` applied, and its transforms fitted
    interface: InterfaceConfig  # type: ignore[assignment]
    fps: float
    image_sizes: dict[str, tuple[int, int]]  # each camera's height and width in the dataset
    state_names: list[str]
    state_range: QuantileNormalizer
    action_range: QuantileNormalizer
    goal_names: tuple[str, ...] = ()  # and their range, where the goal is not the state
    goal_range: QuantileNormalizer | None = None
    origin: dict[str, str]  # the "simulator" and "render" of simulated data
    instructions: list[str]  # those trained on, for simulated data, a reader or the cnn host
    limits: Limits | None = None
    extra_parameters: int = 0  # A host that `grows` enlarges its expert by at least this many.

    @property
    def cameras(self) -> tuple[str, ...]:
        """The dataset's cameras, whether or not the recipe looks through them."""
        return tuple(self.image_sizes)

    @property
    def state_size(self) -> int:
        """Numbers in a state."""
        return len(self.state_range.low)

    @property
    def action_size(self) -> int:
        """Numbers in an action."""
        return len(self.action_range.low)

    @property
    def hand_frame(self) -> HandFrame | None:
        """The frame that the policy sees and acts in, if that is not the robot's."""
        return next((part for part in self.recipe.transforms if isinstance(part, HandFrame)), None)

    def identity(self) -> dict[str, Any]:
        """As JSON, without the limits, which take no part in training, and the options that others have absorbed."""
        absorbed = ("limits", "backbone", "pose_weight", "match_parameters")
        return {name: value for name, value in to_json(self).items() if name not in absorbed}

    def build(
        self, assets: Path | None = None, start: Callable[[TrainableHost], None] | None = None, trusted: bool = True
    ) -> tuple[Policy, TrainableHost]:
        """A new policy, and its host.

        Args:
            assets: A checkpoint's `host` folder. With it nothing is downloaded, and the weights are left to load.
            start: Sets the host's weights, before any adapters change their names.
            trusted: Whether an outside host may be imported.
        """
        kind = host_class(self.host, trusted).design_for(self.size)
        host = kind(self, kind.typed_options(self.host_options), assets)
        if start:
            start(host)
        adapted = add_lora(host, self.lora_rank) if self.lora_rank else []
        goal_size = self.hand_frame.goal_size if self.hand_frame else len(self.goal_names) or self.state_size
        return Policy(host, self.recipe, self.interface, goal_size, adapted, self.cameras, self.state_size), host
