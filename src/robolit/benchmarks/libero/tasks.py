"""LIBERO's tasks and protocol constants, read from the installed package without importing it."""

import io
import pickle
import re
import runpy
import zipfile
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from robolit.errors import RobolitError, require_extra, unknown
from robolit.evaluation.contract import Robot

FPS = 20
SETTLING_STEPS = 10
# LeRobot's names for the cameras, and the simulator's.
CAMERAS = {"image": "agentview", "image2": "robot0_eye_in_hand"}
# What other datasets call them.
CAMERA_ALIASES = {
    **dict.fromkeys(("image", "agentview", "agentview_image"), "image"),
    **dict.fromkeys(("image2", "wrist_image", "robot0_eye_in_hand", "robot0_eye_in_hand_image"), "image2"),
}
STATE_NAMES = ("x", "y", "z", "axis_angle1", "axis_angle2", "axis_angle3", "gripper_left", "gripper_right")
ACTION_NAMES = ("dx", "dy", "dz", "daxis_angle1", "daxis_angle2", "daxis_angle3", "gripper")
ROBOT = Robot("LIBERO", FPS, tuple(CAMERAS), STATE_NAMES, ACTION_NAMES, "panda", CAMERA_ALIASES)
MAX_STEPS = {"libero_spatial": 280, "libero_object": 280, "libero_goal": 300, "libero_10": 520, "libero_90": 400}
OFFICIAL_SUITES = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
START_STATES_PER_TASK = 50


def package_root() -> Path:
    """The installed package's folder of task definitions and start states."""
    require_extra("libero", "libero")
    spec = find_spec("libero")
    assert spec and spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations))) / "libero"


class _ArrayUnpickler(pickle.Unpickler):
    """Start states are pickled NumPy arrays; nothing else may come out of their files."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = ("numpy.ndarray", "numpy.dtype", "numpy._core.multiarray._reconstruct", "_codecs.encode")
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in allowed:
            raise RobolitError(f"A LIBERO start-state file asks for {module}.{name}; it should hold arrays.")
        return super().find_class(module, name)


def read_start_states(path: Path) -> np.ndarray:
    """Flattened simulator states, one a row, read without torch and without running the file's code."""
    with zipfile.ZipFile(path) as file:
        (name,) = (name for name in file.namelist() if name.endswith("data.pkl"))
        return np.atleast_2d(_ArrayUnpickler(io.BytesIO(file.read(name))).load())


@dataclass(frozen=True)
class Task:
    """One of LIBERO's tasks."""

    suite: str
    name: str

    @property
    def instruction(self) -> str:
        """Its name in words, without the scene's prefix."""
        return re.sub(r"^[A-Z_]+SCENE\d+_", "", self.name).replace("_", " ")

    @property
    def definition(self) -> Path:
        """Its BDDL file."""
        return package_root() / "bddl_files" / self.suite / f"{self.name}.bddl"

    def start_states(self) -> np.ndarray:
        """The official evaluation start states, one a row."""
        return read_start_states(package_root() / "init_files" / self.suite / f"{self.name}.pruned_init")


@cache
def suite_tasks(suite: str) -> tuple[Task, ...]:
    """In LIBERO's own order, so that a position is the task id that other tools use."""
    if suite not in MAX_STEPS:
        raise unknown("LIBERO suite", suite, MAX_STEPS)
    names = runpy.run_path(str(package_root() / "benchmark" / "libero_suite_task_map.py"))["libero_task_map"]
    return tuple(Task(suite, name) for name in names[suite])
