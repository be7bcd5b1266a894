"""The parts of a checkpoint that LeRobot reads: its configuration and its two processors."""

from types import SimpleNamespace
from typing import Any

import torch

from robolit.training.card import PolicyCard

POLICY_TYPE = "lit"
STATE, ACTION, IMAGES = "observation.state", "action", "observation.images."
NORMALIZATION = {"VISUAL": "IDENTITY", "STATE": "QUANTILES", "ACTION": "QUANTILES"}


def lerobot_config(card: PolicyCard) -> dict[str, Any]:
    cameras = {IMAGES + name: {"type": "VISUAL", "shape": [3, *size]} for name, size in card.cameras.items()}
    # With their names, LeRobot puts a robot's motors in the order that was trained.
    names = card.limits.names if card.limits else []
    motors = names if all(name.endswith((".pos", ".vel")) for name in names) else []
    return {
        "type": POLICY_TYPE,
        "input_features": cameras | {STATE: {"type": "STATE", "shape": [len(card.state_range.low)]}},
        "output_features": {ACTION: {"type": "ACTION", "shape": [len(card.action_range.low)]}},
        "normalization_mapping": NORMALIZATION,
        "chunk_size": card.horizon,
        "n_action_steps": card.execute_steps,
        "push_to_hub": False,
    } | ({"action_feature_names": motors} if motors else {})


def processors(card: PolicyCard, device: str) -> tuple[Any, Any]:
    from lerobot.configs.types import FeatureType, NormalizationMode, PolicyFeature
    from lerobot.processor.factory import make_default_pre_post_processors

    stored = lerobot_config(card)
    features = {
        side: {key: PolicyFeature(FeatureType(f["type"]), tuple(f["shape"])) for key, f in stored[side].items()}
        for side in ("input_features", "output_features")
    }
    modes = {kind: NormalizationMode(mode) for kind, mode in NORMALIZATION.items()}
    statistics = {
        key: {"q01": torch.tensor(limits.low), "q99": torch.tensor(limits.high)}
        for key, limits in ((STATE, card.state_range), (ACTION, card.action_range))
    }
    config = SimpleNamespace(device=device, normalization_mapping=modes, **features)
    return make_default_pre_post_processors(config, statistics)
