"""A run's folder: `run.json`, `metrics.jsonl` and `checkpoints/<step>`."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from robolit.errors import RobolitError
from robolit.policy.checkpoint import CONFIG, WEIGHTS, Checkpoint
from robolit.policy.migration import current_run
from robolit.storage import PARTIAL, discard, read_json, read_lines, write_lines

MANIFEST = "run.json"


@dataclass(frozen=True)
class Run:
    """A run's folder, which need not exist yet."""

    folder: Path

    def manifest(self) -> dict[str, Any] | None:
        """Its run.json in today's format, if it has one."""
        return current_run(read_json(path), path) if (path := self.folder / MANIFEST).exists() else None

    @property
    def metrics(self) -> Path:
        """The file of its losses and health checks."""
        return self.folder / "metrics.jsonl"

    def checkpoint(self, step: int) -> Path:
        """The folder of the checkpoint at `step`, which counts over both stages."""
        return self.folder / "checkpoints" / f"{step:06d}"

    def saved_steps(self) -> list[int]:
        """The steps of its whole checkpoints, in order."""
        return sorted(int(path.name) for path in self.folder.glob("checkpoints/*") if path.name.isdecimal())

    def rewind(self, step: int) -> None:
        """Drops what an interrupted process left beyond its last checkpoint."""
        write_lines(self.metrics, [record for record in read_lines(self.metrics) if record["step"] <= step])
        for leftover in self.folder.glob(f"checkpoints/*{PARTIAL}"):
            shutil.rmtree(leftover)

    def prune(self, keep: int, stage1_step: int) -> None:
        """Deletes all but the last `keep` checkpoints and the one that ended Stage 1."""
        for step in [step for step in self.saved_steps() if step != stage1_step][:-keep]:
            discard(self.checkpoint(step))

    def last_held_out(self, step: int | None = None) -> dict[str, Any]:
        """The latest figures, or those measured at `step`."""
        records = (record for record in reversed(read_lines(self.metrics)) if step in (None, record["step"]))
        return next((record["held_out"] for record in records if "held_out" in record), {})


def find_checkpoint(path: str | Path, step: int | None = None) -> Checkpoint:
    """`path` is a checkpoint's folder, or a run: then its checkpoint at `step`, or its latest."""
    run = Run(Path(path).expanduser())
    if step is None and any((run.folder / name).exists() for name in (CONFIG, WEIGHTS)):
        return Checkpoint.open(run.folder)
    if not (run.folder / MANIFEST).exists():
        raise RobolitError(f"{path} is not a run: it has no {MANIFEST}. Name the --out of `robolit train`.")
    steps = run.saved_steps()
    if not steps:
        raise RobolitError(f"{path} has no checkpoint. Repeat its `robolit train` command to train it.")
    if step is not None and step not in steps:
        raise RobolitError(f"{path} has no checkpoint at step {step}. It has: {', '.join(map(str, steps))}.")
    return Checkpoint.open(run.checkpoint(steps[-1] if step is None else step))
