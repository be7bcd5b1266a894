"""The LeRobot plugin. LeRobot imports it by this name, and can then load what `robolit train` saves."""

from lerobot_policy_lit.configuration_lit import LitConfig

__all__ = ["LitConfig"]
