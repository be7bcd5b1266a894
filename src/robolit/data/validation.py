"""Reads and checks datasets, for `robolit data check` and for training alike."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from robolit.data.config import DataOptions
from robolit.data.findings import Findings
from robolit.data.goals.finding import Goal, find_goal
from robolit.data.lerobot import checks
from robolit.data.lerobot.dataset import Dataset, read_dataset
from robolit.data.lerobot.joining import join
from robolit.data.lerobot.metadata import Metadata
from robolit.data.motion_checks import check_motion
from robolit.errors import RobolitError, require_at_least
from robolit.options import as_words, check_types, listed

type Sources = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class ValidatedDataset:
    options: DataOptions
    findings: Findings
    parts: list[tuple[Dataset, Metadata]]
    dataset: Dataset | None  # all of them together, if they could be read
    goal: Goal | None


def validate_dataset(
    sources: Sources, options: DataOptions, horizon: Callable[[Dataset], int], with_images: bool
) -> ValidatedDataset:
    findings, parts, dataset, goal = Findings(), [], None, None
    if not listed(sources):
        raise RobolitError("Name at least one dataset.")
    for source in listed(sources):
        with findings.noting():
            part = read_dataset(meta := Metadata.open(source), options, findings)
            parts.append((part, meta))
            if with_images:
                checks.check_footage(part, meta, findings)
            for check in (checks.check_layout, checks.check_statistics, checks.check_timestamps):
                check(part, meta, findings)
    if len(parts) == len(listed(sources)):
        with findings.noting():
            dataset = join([part for part, _ in parts])
            check_motion([part for part, _ in parts], dataset, findings)
            checks.check_contents(dataset, horizon(dataset), findings)
            if np.isfinite(dataset.states).all():
                goal = find_goal(dataset, options, findings)
    return ValidatedDataset(options, findings, parts, dataset, goal)


def check(data: Sources, *, horizon: int | None = None, **options: Any) -> dict[str, Any]:
    """What was found in the datasets, their "errors" and "warnings", and, if they are "trainable", the "command".

    The options are the fields of `DataOptions`.
    """
    require_at_least(1, horizon=horizon)
    check_types(chosen := DataOptions(**options))
    found = validate_dataset(data, chosen, lambda dataset: horizon or max(1, round(dataset.fps)), with_images=True)
    errors, warnings = (list(dict.fromkeys(lines)) for lines in (found.findings.errors, found.findings.warnings))
    report: dict[str, Any] = {"trainable": not errors, "errors": errors, "warnings": warnings, "command": None}
    if dataset := found.dataset:
        report |= {
            "formats": [meta.info["codebase_version"] for _, meta in found.parts],
            "episodes": len(dataset.episodes),
            "frames": len(dataset.states),
            "fps": dataset.fps,
            "cameras": dataset.cameras,
            "state": dataset.state_names,
            "action": dataset.action_names,
            "instructions": list(dict.fromkeys(dataset.instructions)),
            "goal": found.goal and found.goal.description,
        }
    if not errors:
        usual = DataOptions()
        given = {x.name: value for x in fields(chosen) if (value := getattr(chosen, x.name)) != getattr(usual, x.name)}
        given = {"data": listed(data)} | given | {"horizon": horizon, "out": "runs/lit"}
        report["command"] = shlex.join(["robolit", "train", *as_words(given)])
    return report
