"""The LeRobot plugin. LeRobot imports it by this name, and can then load what `robolit train` saves."""

from lerobot_policy_lit.configuration_lit import LitConfig
from lerobot_policy_lit.tabletop import TabletopRobotConfig

__all__ = ["LitConfig", "TabletopRobotConfig"]
