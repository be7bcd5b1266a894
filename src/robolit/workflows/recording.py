"""Plays demonstrations in worker processes, and writes those that succeed as one LeRobot dataset."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from robolit.data.lerobot.dataset import PROVENANCE
from robolit.errors import RobolitError
from robolit.evaluation.contract import Robot
from robolit.evaluation.pool import WorkerPool
from robolit.evaluation.worker import WorkerCrash, default_workers
from robolit.progress import note, progress
from robolit.storage import PARTIAL, atomic, claim, read_json, write_json

DROPPED = "dropped.json"


class Recording(NamedTuple):
    """One demonstration: each step's RGB images by camera, and its (steps, size) states and actions."""

    instruction: str
    images: list[dict[str, np.ndarray]]
    states: np.ndarray
    actions: np.ndarray


class Player(Protocol):
    """Makes demonstrations, in a worker process."""

    def play(self, name: str, take: Any) -> Recording | None:
        """None if the demonstration failed."""

    def close(self) -> None:
        """Frees its simulator."""


@dataclass(frozen=True)
class Part:
    """Demonstrations of one task. They become a dataset of their own, which is the unit of resuming."""

    task: str
    player: Callable[[], Player]  # called in a worker
    takes: dict[str, Any]


class _Recorder:
    """Lives in a worker."""

    current: "_Recorder"

    def __init__(self, root: Path, robot: Robot, size: int, player: Callable[[], Player]) -> None:
        # Before the player: torch loads Triton, whose LLVM crashes if Mesa's is loaded already.
        from robolit.data.lerobot.writer import DatasetWriter

        names = (robot.state_names, robot.action_names)
        self.writer, self.player = (
            DatasetWriter(root, robot.fps, robot.kind, robot.cameras, robot.frame_size(size), *names),
            player(),
        )


def _open(*arguments: Any) -> None:
    _Recorder.current = _Recorder(*arguments)


def _record(name: str, take: Any) -> bool:
    if recording := _Recorder.current.player.play(name, take):
        _Recorder.current.writer.add_episode(*recording)
    return recording is not None


def _close() -> None:
    _Recorder.current.writer.close()
    _Recorder.current.player.close()


def _join(parts: list[Path], root: Path) -> None:
    from robolit.data.lerobot.writer import join_datasets

    shutil.rmtree(root, ignore_errors=True)
    join_datasets(parts, root)


def _record_parts(parts: dict[Path, Part], robot: Robot, size: int, pool: WorkerPool) -> None:
    pending = [root for root in parts if not root.exists()]
    total, left = (sum(len(parts[root].takes) for root in chosen) for chosen in (parts, pending))

    def record_part(root: Path) -> None:
        part, dropped = parts[root], []
        with pool.borrow() as worker, atomic(root) as draft:
            worker.call(_open, draft, robot, size, part.player)
            for name, take in part.takes.items():
                if not worker.call(_record, name, take):
                    dropped.append(name)
                advance()
            worker.call(_close)
            write_json(draft / DROPPED, {part.task: dropped})

    with progress("Recording", total, done=total - left) as advance:
        pool.map(record_part, pending)


def already_recorded(out: Path, source: dict[str, Any]) -> dict[str, Any] | None:
    """The report of the dataset in `out` if it came from this `source`, or None if `out` is free."""
    if (out / PROVENANCE).is_file() and source.items() <= (done := read_json(out / PROVENANCE)).items():
        note(f"{out} already holds these demonstrations.")
        return done
    if out.is_file() or any(out.glob("*")):
        raise RobolitError(f"{out} holds something else. Choose another --out.")
    return None


def record(
    out: Path, source: dict[str, Any], robot: Robot, parts: list[Part], workers: int | None, **notes: Any
) -> dict[str, Any]:
    """`source` names all that decides the dataset, such as its "size". Returns it with the notes and the counts."""
    out = out.resolve()
    staging = out.with_name(out.name + PARTIAL)
    placed = {staging / f"part{position}": part for position, part in enumerate(parts)}
    with claim(staging, "source.json", source), WorkerPool(min(workers or default_workers(), len(parts))) as pool:
        try:
            _record_parts(placed, robot, source["size"], pool)
            dropped, kept = dict[str, list[str]](), {}
            for root, part in placed.items():
                failed = read_json(root / DROPPED)[part.task]
                dropped.setdefault(part.task, []).extend(failed)
                kept[root] = len(part.takes) - len(failed)
            if not any(kept.values()):
                raise RobolitError("No demonstration ended in success, so there is no dataset.")
            with pool.borrow() as worker:
                worker.call(_join, [root for root, count in kept.items() if count], staging / "joined")
        except WorkerCrash as crash:
            raise RobolitError(f"The simulator crashed: {crash.cause} The same command goes on from here.") from None
        counts = {"kept": sum(kept.values()), "dropped": sum(map(len, dropped.values())), "dropped_by_task": dropped}
        write_json(staging / "joined" / PROVENANCE, report := source | notes | counts)
        (staging / "joined").replace(out)
    shutil.rmtree(staging)
    return report
