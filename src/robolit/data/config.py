"""How a dataset is to be read: options of `robolit train` and `robolit data check`. Imports nothing heavy."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator


def _as_text(episodes: Any) -> Any:
    if isinstance(episodes, str):
        return episodes
    return ",".join(map(str, episodes)) if isinstance(episodes, Iterable) else str(episodes)


Episodes = Annotated[str, BeforeValidator(_as_text)]  # In Python or in a file, a number or a list of them will do.


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """Which of a dataset's features are used, and how its goal is found."""

    cameras: tuple[str, ...] = ()
    """Use only these. Default: every colour camera."""
    state: tuple[str, ...] = ()
    """The features that make up the state. Default: observation.state, or else all observation.state.*."""
    action: tuple[str, ...] = ()
    """The same for the action. Default: action, or else all action.*."""
    instruction: str | None = None
    """For the episodes that have none."""
    episodes: Episodes | None = None
    """Use only these episodes, such as 0-39,45."""
    exclude_episodes: Episodes | None = None
    """Leave these episodes out. They are not read, so they may be damaged."""
    goal: Any = "pose"
    """Where the robot is one horizon later: pose, of its end effector; joints, its whole state; or
    package.module:function."""
    pose: tuple[str, ...] = ()
    """Each arm's position and rotation, as FEATURE, FEATURE[0:7] or POSITION+ROTATION. Default: found by name."""
    rotation: str | None = None
    """The pose's form: axis-angle, quat-xyzw, quat-wxyz, 6d, or euler-xyz with any axes (capitals turn with it)."""
    gripper: tuple[str, ...] = ()
    """What joins the pose in the goal, as FEATURE or FEATURE[6:7]. Default: channels named like a gripper."""
    units: Literal["radians", "degrees", "normalized"] | None = None
    """Of the pose's angles, or of the joints. normalized is LeRobot's -100 to 100. Default: what the numbers show."""
    urdf: Path | None = None
    """Compute the pose from the joints, with this robot's kinematics. Those of the SO-100 and SO-101 are built in."""
    calibration: tuple[Path, ...] = ()
    """LeRobot's calibration file of each arm, in the state's order."""
    joints: dict[str, Any] = field(default_factory=dict)
    """Where names differ: the URDF's joint for each of the state's channels."""
    tip: tuple[str, ...] = ()
    """The URDF's link whose pose is wanted. Default: the end of the arm."""
    locked: tuple[str, ...] = ()
    """The URDF's joints that stood still and were not recorded, as JOINT for zero, or JOINT=RADIANS (or metres)."""
