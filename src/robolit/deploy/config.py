"""The options of `robolit trial`. Light to import, since --help reads it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class TrialConfig:
    """What a trial is made of, apart from its policies and its robot."""

    out: Path
    """The results folder. The same command resumes it."""
    tasks: tuple[str, ...]
    """The instructions, each in quotes."""
    data: tuple[str, ...] = ()
    """For a LeRobot checkpoint, the datasets that it was trained on. They give its rate and its limits."""
    conditions: tuple[str, ...] = ("as-trained", "lighting", "camera", "distractors")
    """The ways in which you will set the scene. Any names will do."""
    episodes: int = 5
    """Scenes for each task in each condition. Every policy attempts each."""
    seconds: float = 30.0
    """The most that an attempt may take, in the robot's steps."""
    absent: tuple[str, ...] = ()
    """Cameras that the policies must do without."""
    limit_scale: float = 1.0
    """A multiple of the demonstrations' largest step, and of their lead over the state. inf lifts every limit."""
    trust_code: bool = False
    """Let the checkpoints import the outside code that they name."""
    device: str | None = None
    """Default: a GPU if there is one."""
