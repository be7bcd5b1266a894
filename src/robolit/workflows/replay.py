"""Replays LIBERO's demonstrations in the simulator into a LeRobot dataset."""

import hashlib
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from robolit.benchmarks.contract import check_rendering
from robolit.benchmarks.libero import tasks
from robolit.benchmarks.libero.assets import find_assets
from robolit.benchmarks.libero.demonstrations import Demonstration, read_demonstrations
from robolit.benchmarks.worker import Worker, WorkerCrash, default_workers
from robolit.data.dataset import PROVENANCE
from robolit.errors import RobolitError, require_at_least
from robolit.progress import note, progress
from robolit.storage import PARTIAL, atomic, claim, read_json, write_json


@dataclass(frozen=True)
class _Part:
    """One task's demonstrations, and the dataset of their own that they become: the unit of resuming."""

    task: tasks.Task
    demonstrations: list[Demonstration]
    root: Path


class _Recorder:
    """Lives in a worker."""

    current: "_Recorder"

    def __init__(self, task: tasks.Task, root: Path, assets: Path, size: int, render: str) -> None:
        # In this order: torch loads Triton, whose LLVM crashes if Mesa's is loaded already.
        from robolit.data.writer import DatasetWriter  # noqa: I001
        from robolit.benchmarks.libero.loading import import_libero
        from robolit.benchmarks.libero.scene import Scene

        self.instruction = task.instruction
        self.scene = Scene(import_libero(assets), task.definition, size, draft=render == "draft")
        self.writer = DatasetWriter(
            root, tasks.FPS, "panda", list(tasks.CAMERAS), size, tasks.STATE_NAMES, tasks.ACTION_NAMES
        )


def _open(*arguments: Any) -> None:
    _Recorder.current = _Recorder(*arguments)


def _record(demonstration: Demonstration) -> bool:
    recorder = _Recorder.current
    recorder.scene.start(demonstration.start, seed=int(demonstration.name.removeprefix("demo_")))
    images, states = [], []
    for action in demonstration.actions:
        # Before the action, as a policy sees them. LIBERO's own files store them after it.
        images.append(recorder.scene.images(tasks.CAMERAS))
        states.append(recorder.scene.state())
        success = recorder.scene.step(action)
    if success:
        recorder.writer.add_episode(recorder.instruction, images, np.stack(states), demonstration.actions)
    return success


def _close() -> None:
    _Recorder.current.writer.close()
    _Recorder.current.scene.close()


def _replay_parts(parts: list[_Part], size: int, render: str, workers: int) -> None:
    pending = [part for part in parts if not part.root.exists()]
    if not pending:
        return
    assets = find_assets()
    total = sum(len(part.demonstrations) for part in parts)
    left = sum(len(part.demonstrations) for part in pending)
    pool = [Worker() for _ in range(min(workers, len(pending)))]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in pool:
        idle.put(worker)

    def replay_part(part: _Part) -> None:
        worker = idle.get()
        try:
            with atomic(part.root) as draft:
                worker.call(_open, part.task, draft.resolve(), assets, size, render)
                dropped = []
                for demonstration in part.demonstrations:
                    if not worker.call(_record, demonstration):
                        dropped.append(demonstration.name)
                    advance()
                worker.call(_close)
                write_json(draft / "dropped.json", {part.task.name: dropped})
        finally:
            idle.put(worker)

    with progress("Replaying", total, done=total - left) as advance:
        threads = ThreadPoolExecutor(len(pool))
        try:
            for finished in as_completed([threads.submit(replay_part, part) for part in pending]):
                finished.result()
        except WorkerCrash as crash:
            cause = str(crash).strip().splitlines()[-1]
            raise RobolitError(f"The simulator crashed: {cause} The same command goes on from here.") from None
        finally:
            for worker in pool:
                worker.kill()
            threads.shutdown(cancel_futures=True)
            for worker in pool:
                worker.close()


def _read_parts(files: Sequence[str | Path], episodes: int | None, staging: Path) -> list[_Part]:
    parts: dict[tasks.Task, _Part] = {}
    for file in files:
        task, demonstrations = read_demonstrations(Path(file))
        if task in parts:
            raise RobolitError(f"{file} is a second file of the task {task.name}. Name each task once.")
        parts[task] = _Part(task, demonstrations[:episodes], staging / f"{task.suite}-{task.name}")
    if not parts:
        raise RobolitError("Name at least one LIBERO <task>_demo.hdf5 file.")
    return sorted(parts.values(), key=lambda part: part.root)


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
    out = Path(out).resolve()
    staging = out.with_name(out.name + PARTIAL)
    parts = _read_parts(files, episodes, staging)
    digest = hashlib.sha256()
    for part in parts:
        for demo in part.demonstrations:
            digest.update(part.task.name.encode() + demo.start.tobytes() + demo.actions.tobytes())
    source = {"simulator": "libero", "render": render, "size": size, "demonstrations": digest.hexdigest()[:16]}

    if (out / PROVENANCE).is_file() and source.items() <= (done := read_json(out / PROVENANCE)).items():
        note(f"{out} already holds this replay.")
        return done
    if out.is_file() or any(out.glob("*")):
        raise RobolitError(f"{out} holds something else. Choose another --out.")

    with claim(staging, "replay.json", source):
        _replay_parts(parts, size, render, workers or default_workers())
        dropped = {task: names for part in parts for task, names in read_json(part.root / "dropped.json").items()}
        kept = {part.root: len(part.demonstrations) - len(dropped[part.task.name]) for part in parts}
        if not any(kept.values()):
            raise RobolitError("No replay ended in success, so there is no dataset. Are these LIBERO's files?")
        report = source | {
            "suites": sorted({part.task.suite for part in parts}),
            "kept": sum(kept.values()),
            "dropped": sum(map(len, dropped.values())),
            "dropped_by_task": dropped,
        }
        from robolit.data.writer import join_datasets

        joined = staging / "joined"
        shutil.rmtree(joined, ignore_errors=True)
        join_datasets([root for root, count in kept.items() if count], joined)
        write_json(joined / PROVENANCE, report)
        joined.replace(out)
    shutil.rmtree(staging)
    return report
