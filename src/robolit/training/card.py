"""All that it takes to rebuild a policy and feed it, apart from its weights."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from robolit.data.limits import Limits
from robolit.data.normalization import QuantileNormalizer
from robolit.hosts import HostSpec, TrainableHost, host_class
from robolit.method import RECIPES, InterfaceConfig, Policy, Recipe
from robolit.policy.lora import add_lora
from robolit.training.identity import settled


@dataclass(frozen=True)
class PolicyCard:
    host: str
    host_options: dict[str, Any]
    recipe: str
    show_language: bool
    interface: InterfaceConfig
    horizon: int
    execute_steps: int  # of each chunk, before looking again
    fps: float
    cameras: dict[str, tuple[int, int]]  # height and width in the dataset
    state_names: list[str]
    state_range: QuantileNormalizer
    action_range: QuantileNormalizer
    origin: dict[str, str]  # the "simulator" and "render" of simulated data
    instructions: list[str]  # those trained on, for simulated data
    lora_rank: int = 0
    goal_names: tuple[str, ...] = ()  # and their range, where the goal is not the state
    goal_range: QuantileNormalizer | None = None
    limits: Limits | None = None
    extra_parameters: int = 0  # of the expert, in place of an interface

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "PolicyCard":
        typed: dict[str, Any] = {
            "interface": InterfaceConfig(**stored["interface"]),
            "cameras": {name: tuple(size) for name, size in stored["cameras"].items()},
            "state_range": QuantileNormalizer(**stored["state_range"]),
            "action_range": QuantileNormalizer(**stored["action_range"]),
            "goal_names": tuple(stored.get("goal_names", ())),
            "goal_range": QuantileNormalizer(**stored["goal_range"]) if "goal_range" in stored else None,
            "limits": Limits(**stored["limits"]) if "limits" in stored else None,
        }
        return cls(**stored | typed)

    def to_json(self) -> dict[str, Any]:
        return settled(self) | {"interface": asdict(self.interface)}

    def identity(self) -> dict[str, Any]:
        """As stored JSON. The limits follow from the dataset, and take no part in training."""
        return json.loads(json.dumps(replace(self, limits=None).to_json()))

    @property
    def stages(self) -> Recipe:
        recipe = RECIPES[self.recipe]
        return recipe.showing_language() if self.show_language else recipe

    def build(
        self, assets: Path | None = None, start: Callable[[TrainableHost], None] | None = None
    ) -> tuple[Policy, TrainableHost]:
        """`start` may set the host's weights, before any adapters change their names."""
        state_size, action_size = len(self.state_range.low), len(self.action_range.low)
        spec = HostSpec(
            tuple(self.cameras), state_size, action_size, self.horizon, self.interface, self.extra_parameters
        )
        host = host_class(self.host)(spec, self.host_options, assets)
        if start:
            start(host)
        adapted = add_lora(host, self.lora_rank) if self.lora_rank else []
        return Policy(host, self.stages, self.interface, len(self.goal_names) or state_size, fixed=adapted), host
