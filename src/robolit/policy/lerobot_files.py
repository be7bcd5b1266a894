"""The parts of a checkpoint that LeRobot reads: its configuration and its two processors."""

from types import SimpleNamespace
from typing import Any

import torch

from robolit.policy.config import PolicyConfig

POLICY_TYPE = "lit"
STATE, ACTION, IMAGES = "observation.state", "action", "observation.images."
NORMALIZATION = {"VISUAL": "IDENTITY", "STATE": "QUANTILES", "ACTION": "QUANTILES"}


def lerobot_config(policy: PolicyConfig) -> dict[str, Any]:
    """LeRobot's own fields of config.json."""
    cameras = {IMAGES + name: {"type": "VISUAL", "shape": [3, *size]} for name, size in policy.image_sizes.items()}
    # With their names, LeRobot puts a robot's motors in the order that was trained.
    names = policy.limits.names if policy.limits else []
    motors = names if all(name.endswith((".pos", ".vel")) for name in names) else []
    return {
        "type": POLICY_TYPE,
        "input_features": cameras | {STATE: {"type": "STATE", "shape": [policy.state_size]}},
        "output_features": {ACTION: {"type": "ACTION", "shape": [policy.action_size]}},
        "normalization_mapping": NORMALIZATION,
        "chunk_size": policy.horizon,
        "n_action_steps": policy.execute_steps,
        "push_to_hub": False,
    } | ({"action_feature_names": motors} if motors else {})


def processors(policy: PolicyConfig, device: str) -> tuple[Any, Any]:
    """LeRobot's pipelines before and after the policy, with its percentiles."""
    from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
    from lerobot.processor.factory import make_default_pre_post_processors

    stored = lerobot_config(policy)
    features = {
        side: {key: PolicyFeature(FeatureType(f["type"]), tuple(f["shape"])) for key, f in stored[side].items()}
        for side in ("input_features", "output_features")
    }
    modes = {kind: NormalizationMode(mode) for kind, mode in NORMALIZATION.items()}
    statistics = {
        key: {"q01": torch.tensor(limits.low), "q99": torch.tensor(limits.high)}
        for key, limits in ((STATE, policy.state_range), (ACTION, policy.action_range))
    }
    config = SimpleNamespace(device=device, normalization_mapping=modes, **features)
    return make_default_pre_post_processors(config, statistics)
