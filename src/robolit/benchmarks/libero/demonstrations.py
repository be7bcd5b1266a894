"""LIBERO's HDF5 demonstration files: the actions and start states in them."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from robolit.benchmarks.libero.tasks import ACTION_NAMES, MAX_STEPS, Task, suite_tasks
from robolit.errors import RobolitError, require_extra


@dataclass(frozen=True)
class Demonstration:
    """A flattened simulator state to start from, and the (steps, 7) actions that follow."""

    name: str
    start: np.ndarray
    actions: np.ndarray


def _task(path: Path, definition: str) -> Task:
    # The file's name comes first: the definition that it stores is a path on its makers' machine.
    for name in (path.stem.removesuffix("_demo"), PurePosixPath(definition).stem):
        for suite in MAX_STEPS:
            if Task(suite, name) in suite_tasks(suite):
                return Task(suite, name)
    raise RobolitError(f"{path} names no LIBERO task. Give it its official name, <task>_demo.hdf5.")


def read_demonstrations(path: Path) -> tuple[Task, list[Demonstration]]:
    """A file's task, and its demonstrations in the order of their numbers."""
    require_extra("libero", "h5py")
    import h5py

    if not path.is_file():
        raise RobolitError(f"{path} is not a file. Name LIBERO's <task>_demo.hdf5 files.")
    try:
        with h5py.File(path) as file:
            data = file["data"]
            task = _task(path, str(data.attrs.get("bddl_file_name", "")))
            names = sorted((n for n in data if re.fullmatch(r"demo_\d+", n)), key=lambda n: int(n[5:]))
            found = [Demonstration(n, data[n]["states"][0], data[n]["actions"][()]) for n in names]
    except (OSError, KeyError, IndexError) as error:
        raise RobolitError(
            f"{path} is not a whole LIBERO demonstration file, with data/demo_N/actions and states: {error}"
        ) from None
    if not found:
        raise RobolitError(f"{path} holds no data/demo_N group.")
    for demo in found:
        if demo.actions.shape[1:] != (len(ACTION_NAMES),) or not len(demo.actions):
            raise RobolitError(f"{demo.name} of {path} has actions of shape {demo.actions.shape}, not (T, 7).")
        if not (np.isfinite(demo.actions).all() and np.isfinite(demo.start).all()):
            raise RobolitError(f"{demo.name} of {path} holds NaN or infinity.")
    return task, found
