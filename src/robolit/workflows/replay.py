"""Replays LIBERO's demonstrations in the simulator into a LeRobot dataset."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from robolit.benchmarks.libero import tasks
from robolit.benchmarks.libero.assets import find_assets
from robolit.benchmarks.libero.demonstrations import Demonstration, read_demonstrations
from robolit.errors import RobolitError, require_at_least
from robolit.evaluation.contract import check_rendering
from robolit.workflows.recording import Part, Recording, already_recorded, record


class _Replayer:
    def __init__(self, task: tasks.Task, assets: Path, size: int, render: str) -> None:
        from robolit.benchmarks.libero.loading import import_libero
        from robolit.benchmarks.libero.scene import Scene

        self.instruction = task.instruction
        self.scene = Scene(import_libero(assets), task.definition, size, draft=render == "draft")

    def play(self, name: str, demonstration: Demonstration) -> Recording | None:
        self.scene.start(demonstration.start, seed=int(name.removeprefix("demo_")))
        images, states = [], []
        for action in demonstration.actions:
            # Before the action, as a policy sees them. LIBERO's own files store them after it.
            images.append(self.scene.images(tasks.CAMERAS))
            states.append(self.scene.state())
            success = self.scene.step(action)
        return Recording(self.instruction, images, np.stack(states), demonstration.actions) if success else None

    def close(self) -> None:
        self.scene.close()


def _read(files: Sequence[str | Path], episodes: int | None) -> dict[tasks.Task, list[Demonstration]]:
    found = {}
    for file in files:
        task, demonstrations = read_demonstrations(Path(file))
        if task in found:
            raise RobolitError(f"{file} is a second file of the task {task.name}. Name each task once.")
        found[task] = demonstrations[:episodes]
    if not found:
        raise RobolitError("Name at least one LIBERO <task>_demo.hdf5 file.")
    return {task: found[task] for task in sorted(found, key=lambda task: f"{task.suite}-{task.name}")}


def replay(
    files: Sequence[str | Path],
    out: str | Path,
    *,
    size: int = 128,
    render: str = "stock",
    episodes: int | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Replays the first `episodes` demonstrations of each file, keeps those that succeed, and counts the rest."""
    require_at_least(1, episodes=episodes, workers=workers)
    check_rendering(render, size)
    found, digest = _read(files, episodes), hashlib.sha256()
    for task, demonstrations in found.items():
        for demo in demonstrations:
            digest.update(task.name.encode() + demo.start.tobytes() + demo.actions.tobytes())
    source = {"simulator": "libero", "render": render, "size": size, "demonstrations": digest.hexdigest()[:16]}
    if done := already_recorded(Path(out), source):
        return done
    assets = find_assets()
    parts = [
        Part(task.name, partial(_Replayer, task, assets, size, render), {demo.name: demo for demo in demonstrations})
        for task, demonstrations in found.items()
    ]
    return record(Path(out), source, tasks.ROBOT, parts, workers, suites=sorted({task.suite for task in found}))
