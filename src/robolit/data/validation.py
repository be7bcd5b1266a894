"""Reads and checks datasets, for `robolit data check` and for training alike."""

import itertools
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from robolit.config import MAX_HORIZON
from robolit.data.config import DataOptions
from robolit.data.findings import Findings
from robolit.data.goals.finding import Goal
from robolit.data.lerobot import checks
from robolit.data.lerobot.dataset import Dataset, read_dataset
from robolit.data.lerobot.joining import join
from robolit.data.lerobot.metadata import Metadata
from robolit.data.motion_checks import check_motion
from robolit.data.selection import selected
from robolit.errors import RobolitError, require_at_least
from robolit.hub import COMPACT_LANGUAGE, COMPACT_MAX_TOKENS
from robolit.options import as_words, converted, hints, listed
from robolit.registry import GOALS

type Sources = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class ValidatedDataset:
    """What `validate_dataset` found.

    Attributes:
        options: How the datasets were read.
        findings: Their errors and warnings.
        parts: Each dataset that could be read, with its metadata.
        dataset: All of them together, if all could be read and joined.
        goal: What the goal is made of, if that could be settled.
    """

    options: DataOptions
    findings: Findings
    parts: list[tuple[Dataset, Metadata]]
    dataset: Dataset | None
    goal: Goal | None


def _goal(dataset: Dataset, options: DataOptions, findings: Findings) -> Goal:
    finder = GOALS.get(options.goal)
    if not callable(finder) or not isinstance(goal := finder(dataset, options, findings), Goal):
        raise RobolitError("A goal is a name, or a function of (dataset, options, findings) that gives a Goal.")
    if goal.channels:
        if goal.channels.values.shape != (wanted := (len(dataset.states), len(goal.channels.names))):
            raise RobolitError(f"The goal's values must have the shape {wanted}, not {goal.channels.values.shape}.")
        dataset.require_finite("The goal", goal.channels.values)
    return goal


def validate_dataset(
    sources: Sources, options: DataOptions, horizon: Callable[[Dataset], int], with_images: bool
) -> ValidatedDataset:
    """Reads and checks datasets. What is wrong is gathered in the result's `findings`, not raised.

    Args:
        sources: Folders or, as strings, Hub ids.
        options: How to read them.
        horizon: Gives the steps in a chunk, once the dataset's rate is known.
        with_images: Whether the frames are needed, and so checked.
    """
    findings, parts, dataset, goal = Findings(), [], None, None
    if not listed(sources):
        raise RobolitError("Name at least one dataset.")
    listings = []
    for source in listed(sources):
        with findings.noting():
            listings.append(Metadata.open(source))
    if not findings.errors:
        with findings.noting():
            listings = selected(listings, options)
    whole = not findings.errors
    for meta in listings:
        with findings.noting():
            part = read_dataset(meta, options, findings)
            parts.append((part, meta))
            if with_images:
                checks.check_footage(part, meta, findings)
            for check in (checks.check_layout, checks.check_statistics, checks.check_timestamps):
                check(part, meta, findings)
    if whole and len(parts) == len(listings):
        with findings.noting():
            dataset = join([part for part, _ in parts])
            check_motion([part for part, _ in parts], dataset, findings)
            checks.check_contents(dataset, horizon(dataset), findings)
            if np.isfinite(dataset.states).all():
                goal = _goal(dataset, options, findings)
    return ValidatedDataset(options, findings, parts, dataset, goal)


def _check_instructions(dataset: Dataset, findings: Findings) -> None:
    """The default host must be able to read them. Its tokenizer is fetched only if one could be too long."""
    markers = 2  # It adds a token at each end, and spends at most one on a byte.
    if not (long := [x for x in dict.fromkeys(dataset.instructions) if len(x.encode()) + markers > COMPACT_MAX_TOKENS]):
        return
    try:
        tokenizer = Tokenizer.from_file(hf_hub_download(COMPACT_LANGUAGE, "tokenizer.json"))
        tokenizer.no_truncation()
        tokenizer.no_padding()
        counts = [len(tokenizer.encode(text)) for text in long]
    except OSError:  # Each word and mark is at least one.
        counts = [len(re.findall(r"[^\W_]+|\S", text)) + markers for text in long]
    count, text = max(zip(counts, long, strict=True))
    if count > COMPACT_MAX_TOKENS:
        findings.errors.append(
            f"The instruction {text[:40]!r}... has {count} tokens or more; the default host reads at most "
            f"{COMPACT_MAX_TOKENS}. Shorten it in meta/tasks, or train with another --host."
        )


def _unused_run_folder() -> str:
    """Training refuses a folder that holds other work."""
    names = (f"runs/lit-{number}" if number > 1 else "runs/lit" for number in itertools.count(1))
    return next(name for name in names if not Path(name).exists())


def check(data: Sources, *, horizon: int | None = None, **options: Any) -> dict[str, Any]:
    """Says what datasets hold, and whether `robolit train` can train on them with its defaults.

    Args:
        data: Folders or, as strings, Hub ids.
        horizon: Actions in a chunk. Default: one second's.
        **options: The fields of `DataOptions`.

    Returns:
        "trainable", the "errors" and "warnings", the "command" that trains (or None) and, if the tables could be
        read, "formats", "episodes", "frames", "fps", "cameras", "state", "action", "instructions" and "goal".
    """
    require_at_least(1, horizon=horizon)
    if (horizon or 0) > MAX_HORIZON:
        raise RobolitError(f"--horizon may be at most {MAX_HORIZON}, not {horizon}.")
    chosen = DataOptions(**converted(options, hints(DataOptions)))
    found = validate_dataset(data, chosen, lambda dataset: horizon or max(1, round(dataset.fps)), with_images=True)
    if found.dataset:
        _check_instructions(found.dataset, found.findings)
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
        given = {"data": listed(data)} | given | {"horizon": horizon, "out": _unused_run_folder()}
        report["command"] = shlex.join(["robolit", "train", *as_words(given)])
    return report
