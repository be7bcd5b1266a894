"""`--robot.type=tabletop`. The simulator is loaded only when LeRobot makes that robot."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from lerobot.robots import RobotConfig


@RobotConfig.register_subclass("tabletop")
@dataclass(kw_only=True)
class TabletopRobotConfig(RobotConfig):
    """The simulated tabletop, for a rehearsal without hardware. `seed` chooses its scenes."""

    seed: int = 0


def __getattr__(name: str) -> Any:
    if name != "TabletopRobot":  # LeRobot looks for the class beside its configuration.
        raise AttributeError(name)
    return resolve_name("robolit.benchmarks.tabletop.robot:TabletopRobot")
