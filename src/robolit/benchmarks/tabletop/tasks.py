"""The tabletop's things, tasks and protocol constants. Lengths are in metres, and the table's top is at z = 0."""

from dataclasses import dataclass

from robolit.benchmarks.rewording import Wording
from robolit.evaluation.contract import Robot

NAME = "tabletop"
# Any change to what an episode looks like, or to how it plays, raises this.
VERSION = 1
FPS = 10
MAX_STEPS = 80
IMAGE_SIZE = 98
RENDER = "raycast"
CAMERAS = ("front", "wrist")
STATE_NAMES = ("x", "y", "z", "yaw", "opening")
ACTION_NAMES = ("dx", "dy", "dz", "dyaw", "gripper")
ROBOT = Robot("the tabletop", FPS, CAMERAS, STATE_NAMES, ACTION_NAMES, NAME)


@dataclass(frozen=True)
class Thing:
    """An object or a plate, as one MuJoCo primitive."""

    shape: str
    size: tuple[float, ...]  # as MuJoCo counts it: radii and half lengths, the height last
    colour: tuple[float, float, float]


OBJECTS = {
    "red block": Thing("box", (0.02, 0.02, 0.02), (0.85, 0.12, 0.1)),
    "green can": Thing("cylinder", (0.02, 0.024), (0.1, 0.65, 0.2)),
    "blue brick": Thing("box", (0.028, 0.017, 0.018), (0.12, 0.25, 0.9)),
}
PLATE_RADIUS = 0.05
PLATES = {
    "white plate": Thing("cylinder", (PLATE_RADIUS, 0.002), (0.95, 0.95, 0.95)),
    "black plate": Thing("cylinder", (PLATE_RADIUS, 0.002), (0.1, 0.1, 0.11)),
    "yellow plate": Thing("cylinder", (PLATE_RADIUS, 0.002), (0.95, 0.82, 0.1)),
}
# Only on the layout axis, and never named.
DISTRACTORS = {
    "orange ball": Thing("sphere", (0.022,), (0.95, 0.5, 0.1)),
    "purple block": Thing("box", (0.02, 0.02, 0.02), (0.55, 0.2, 0.75)),
    "pink can": Thing("cylinder", (0.02, 0.024), (0.95, 0.55, 0.7)),
    "cyan tile": Thing("box", (0.03, 0.025, 0.006), (0.15, 0.8, 0.85)),
    "grey brick": Thing("box", (0.028, 0.017, 0.018), (0.5, 0.5, 0.5)),
}
THINGS = OBJECTS | PLATES | DISTRACTORS


@dataclass(frozen=True)
class Task:
    """To put one of OBJECTS on one of PLATES."""

    item: str
    plate: str

    @property
    def instruction(self) -> str:
        """The task in words."""
        return f"put the {self.item} on the {self.plate}"

    @property
    def name(self) -> str:
        """The task as results name it."""
        return self.instruction.replace(" ", "_")


TASKS = {task.name: task for task in (Task(item, plate) for item in OBJECTS for plate in PLATES)}

# Model-written.
WORDING = Wording(
    synonyms={"put": ("place", "set", "move"), "on": ("onto", "on top of")},
    descriptions={
        "red block": ("crimson cube", "cube the colour of a tomato"),
        "green can": ("grass-coloured cylinder", "small emerald tin"),
        "blue brick": ("navy oblong", "bar the colour of the sea"),
        "white plate": ("snow-coloured dish", "palest of the discs"),
        "black plate": ("coal-coloured dish", "darkest of the discs"),
        "yellow plate": ("lemon-coloured dish", "golden disc"),
    },
)
