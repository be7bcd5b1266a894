"""The processors, for a caller that builds them from the configuration and not from the checkpoint's files."""

from pathlib import Path
from typing import Any

from lerobot_policy_lit.configuration_lit import LitConfig
from robolit.parts import from_json
from robolit.policy.config import PolicyConfig
from robolit.policy.lerobot_files import processors
from robolit.policy.migration import current_checkpoint


def make_lit_pre_post_processors(config: LitConfig, dataset_stats: Any = None) -> tuple[Any, Any]:
    """With the percentiles that the policy was trained with, never a dataset's stored ones."""
    stored = current_checkpoint(config.robolit, Path(config.pretrained_path or "") / "config.json")
    return processors(from_json(PolicyConfig, stored["policy"]), config.device)
