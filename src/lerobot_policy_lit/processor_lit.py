"""The processors, for a caller that builds them from the configuration and not from the checkpoint's files."""

from typing import Any

from lerobot_policy_lit.configuration_lit import LitConfig
from robolit.policy.lerobot_files import processors
from robolit.training.card import PolicyCard


def make_lit_pre_post_processors(config: LitConfig, dataset_stats: Any = None) -> tuple[Any, Any]:
    """With the percentiles that the policy was trained with, never a dataset's stored ones."""
    return processors(PolicyCard.from_json(config.robolit["policy"]), config.device)
