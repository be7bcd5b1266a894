"""Recipes times seeds at one budget: each trained, scored and inspected, and all compared in one report."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from robolit.analysis.comparison import Comparison, compare
from robolit.benchmarks import find_benchmark, usual_benchmark
from robolit.config import PolicyOptions
from robolit.data.validation import Sources
from robolit.errors import RobolitError
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.results import MANIFEST
from robolit.evaluation.worker import WORKER_BYTES, available_cores, default_workers
from robolit.hosts import host_class
from robolit.options import check_types, shard_of
from robolit.progress import note
from robolit.storage import LOCK, read_json
from robolit.training.experiment import Experiment
from robolit.training.resolve import checked, family, recipe_of
from robolit.training.robust import usual_host
from robolit.workflows.eval_plan import check_evaluation
from robolit.workflows.jobs import LANE_BYTES, TABLETOP_SIMULATORS, run_chains
from robolit.workflows.study_config import SET_BY_THE_STUDY, StudyConfig
from robolit.workflows.study_entries import Entry

REPORT = "report.html"


@dataclass(frozen=True)
class StudyResult:
    """A study's report, and the comparison in it."""

    report: Path
    comparison: Comparison
    missing: list[str]  # policies that other shards have yet to score


def _check(config: StudyConfig, training: dict[str, Any], out: Path) -> None:
    check_types(config)
    if not config.recipes:
        raise RobolitError("A study takes at least one of --recipes.")
    for name in training.keys() & SET_BY_THE_STUDY.keys():
        raise RobolitError(f"A study sets each policy's {name} itself. Did you mean {SET_BY_THE_STUDY[name]}?")
    inside = [path for part in ("runs", "results") for path in out.glob(f"{part}/*/*")]
    if out.is_file() or (not inside and any(out.glob("*"))) or any(path.suffix == ".json" for path in inside):
        raise RobolitError(f"{out} holds other files than a study's. Choose another --out.")


def _parts(chosen: Any, usual: Any) -> dict[str, Any]:
    """The recipe and the augmentation in RECIPE, RECIPE+AUGMENTATION, a recipe itself, or a pair."""
    recipe, *rest = (
        chosen.split("+", 1) if isinstance(chosen, str) else chosen if isinstance(chosen, tuple) else [chosen]
    )
    augmentation = rest[0] if rest else usual
    return {"recipe": recipe, "augmentation": "mild" if augmentation == "augment" else augmentation}


def _entries(data: Sources, out: Path, config: StudyConfig, training: dict[str, Any]) -> list[Entry]:
    """Seed by seed, so that a study that is cut short still compares every recipe."""
    named = (recipe_of(checked({"recipe": _parts(chosen, None)["recipe"]})) for chosen in config.recipes)
    if "host" not in training and "cnn" in map(usual_host, named):  # A study has one host.
        training = training | {"host": "cnn"}
    if config.match_parameters and host_class(training.get("host", PolicyOptions.host)).grows:
        training = training | {"match_parameters": True}
    training |= {"episodes": config.train_episodes} if config.train_episodes is not None else {}
    usual, recipes = training.get("augmentation") or ("mild" if config.augment else "none"), dict[str, Entry]()
    for chosen in config.recipes:
        options = training | _parts(chosen, usual)
        entry = Entry(out, Experiment.of(data, None, options), config.first_seed, options, {})
        first = recipes.setdefault(entry.name, entry).experiment.config
        if family(first, "") != family(entry.experiment.config, ""):
            raise RobolitError(f"Two different recipes are both called {entry.results.parent.name}. Rename one.")
    evaluation = config.evaluation(usual_benchmark(first.policy.origin, shifted=True))
    check_evaluation(EvalConfig(out, **evaluation))
    entries = [
        replace(entry, seed=config.first_seed + index, evaluation=evaluation | ({"videos": 0} if index else {}))
        for index in range(config.seeds)
        for entry in recipes.values()
    ]
    for place, entry in enumerate(entries):
        entry.check(sibling=entries[place % len(recipes)])
    if len({(x.config.policy.host, x.config.policy.size, x.config.stages.steps) for x in entries}) > 1:
        raise RobolitError(
            "These recipes would differ in --host, --size or --steps, and a study has one of each. Set it."
        )
    return entries


def _gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def _run(todo: list[Entry], entries: list[Entry], config: StudyConfig) -> None:
    training, simulator_bytes = todo[0].experiment.config, find_benchmark(todo[0].evaluation["benchmark"]).worker_bytes
    is_light = simulator_bytes < WORKER_BYTES
    gpus = _gpus() if training.runtime.device != "cpu" else []
    on_cores = (
        default_workers(LANE_BYTES + WORKER_BYTES * (not is_light)) if training.policy.host in ("cnn", "compact") else 1
    )
    lanes = min(config.jobs or len(gpus) or on_cores, len(todo))
    simulators = max(1, min(available_cores(), default_workers()) // lanes)
    workers = config.workers or max(simulators, TABLETOP_SIMULATORS * is_light)
    run_chains({entry.name: entry.steps_left(entries, workers) for entry in todo}, lanes, gpus)


def study(data: Sources, out: str | Path, **options: Any) -> StudyResult:
    """Trains, scores and compares recipes over several seeds, or does what is missing of that.

    Args:
        data: One or more LeRobot datasets, as folders or Hub ids.
        out: Where the runs, the results and the report go.
        options: The fields of `StudyConfig`, and the options of `train`. Each of the `recipes` is a name such as
            `lit+augment`, a `Recipe`, or a pair of a recipe and an augmentation.
    """
    own = {field.name: options.pop(field.name) for field in fields(StudyConfig) if field.name in options}
    config, out = StudyConfig(**own), Path(out).expanduser()
    _check(config, options, out)
    entries = _entries(data, out, config, options)
    shard = shard_of(entries, config.shard)
    todo = [entry for entry in shard if not entry.is_done]
    steps = entries[0].config.stages.steps
    note(f"{len(shard)} policies of {steps:,} steps each, of which {len(shard) - len(todo)} are done.")
    if todo:
        _run(todo, entries, config)

    with FileLock(out / LOCK):
        missing = [entry.name for entry in entries if not entry.is_scored]
        order = list(dict.fromkeys(entry.results.parent for entry in entries))
        scored = [entry.results for entry in entries if entry.name not in missing]
        # Seeds that were checked to be alike differ in family if they ran on other devices or releases.
        families = {(folder.parent, read_json(folder / MANIFEST)["policy"]["family"]) for folder in scored}
        mixed = len(families) > len({folder.parent for folder in scored})
        comparison = compare(sorted(scored, key=lambda folder: order.index(folder.parent)), pool_by_name=mixed)
        if missing:
            remark = f"Partial: {len(missing)} of the study's {len(entries)} policies are left to other shards."
            comparison.document["notes"].insert(0, remark)
            comparison.document["partial"] = True
        comparison.save(out / REPORT)
    return StudyResult((out / REPORT).resolve(), comparison, missing)
