"""Recipes times seeds at one budget: each trained, scored and inspected, and all compared in one report."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from robolit.analysis.comparison import Comparison, compare
from robolit.data.validation import Sources
from robolit.errors import RobolitError, require_at_least, unknown
from robolit.evaluation.config import EvalConfig
from robolit.evaluation.worker import WORKER_BYTES, available_cores, default_workers
from robolit.hosts import host_class
from robolit.method import RECIPES
from robolit.options import check_types, shard_of
from robolit.progress import note
from robolit.storage import LOCK
from robolit.training.config import TrainConfig
from robolit.training.job import Job
from robolit.workflows.eval_plan import check_evaluation
from robolit.workflows.jobs import LANE_BYTES, TABLETOP_SIMULATORS, run_chains
from robolit.workflows.study_config import StudyConfig
from robolit.workflows.study_entries import Entry

AUGMENTED, REPORT = "+augment", "report.html"
MAX_SEEDS = 100
SET_BY_THE_STUDY = {"recipe": "recipes", "seed": "first_seed", "from_stage1": "stage1_steps"}


@dataclass(frozen=True)
class StudyResult:
    report: Path
    comparison: Comparison
    missing: list[str]  # policies that other shards have yet to score


def _check(config: StudyConfig, training: dict[str, Any], out: Path) -> None:
    check_types(config)
    require_at_least(1, seeds=config.seeds, jobs=config.jobs, workers=config.workers)
    require_at_least(0, first_seed=config.first_seed, eval_seed=config.eval_seed)
    if not config.recipes or config.seeds > MAX_SEEDS:
        raise RobolitError(f"A study takes at least one of --recipes, and at most {MAX_SEEDS} --seeds.")
    for name in config.recipes:
        if name.removesuffix(AUGMENTED) not in RECIPES:
            raise unknown("recipe", name, [*RECIPES, f"RECIPE{AUGMENTED}"])
    for name in training.keys() & SET_BY_THE_STUDY.keys():
        raise RobolitError(f"A study sets each policy's {name} itself. Did you mean {SET_BY_THE_STUDY[name]}?")
    inside = [path for part in ("runs", "results") for path in out.glob(f"{part}/*/*")]
    if out.is_file() or (not inside and any(out.glob("*"))) or any(path.suffix == ".json" for path in inside):
        raise RobolitError(f"{out} holds other files than a study's. Choose another --out.")


def _entries(data: Sources, out: Path, config: StudyConfig, training: dict[str, Any]) -> list[Entry]:
    """Seed by seed, so that a study that is cut short still compares every recipe."""
    if config.match_parameters and host_class(training.get("host", TrainConfig.host)).grows:
        training = training | {"match_parameters": True}
    recipes: dict[tuple[str, bool], tuple[Job, dict[str, Any]]] = {}
    for name in config.recipes:
        recipe = name.removesuffix(AUGMENTED)
        augment = (config.augment or name != recipe) and RECIPES[recipe].stage2.images
        options = training | {"recipe": recipe, "augment": augment}
        recipes[recipe, augment] = Job.of(data, out, options), options
    simulator = next(iter(recipes.values()))[0].card.origin.get("simulator")
    evaluation = config.evaluation(usual_benchmark="tabletop" if simulator == "tabletop" else "libero-shifts")
    check_evaluation(EvalConfig(out, **evaluation))
    entries = [
        Entry(out, job, config.first_seed + index, options, evaluation | ({"videos": 0} if index else {}))
        for index in range(config.seeds)
        for job, options in recipes.values()
    ]
    if len({entry.steps for entry in entries}) > 1:
        raise RobolitError("This preset gives recipes different budgets, and a study has one. Set it with --steps.")
    return entries


def _gpus() -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = torch.cuda.device_count()
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def _run(todo: list[Entry], entries: list[Entry], config: StudyConfig) -> None:
    training, on_tabletop = todo[0].job.config, todo[0].evaluation["benchmark"] == "tabletop"
    gpus = _gpus() if training.device != "cpu" else []
    on_cores = default_workers(LANE_BYTES + WORKER_BYTES * (not on_tabletop)) if training.host == "compact" else 1
    lanes = min(config.jobs or len(gpus) or on_cores, len(todo))
    simulators = max(1, min(available_cores(), default_workers()) // lanes)
    workers = config.workers or max(simulators, TABLETOP_SIMULATORS * on_tabletop)
    run_chains({entry.name: entry.steps_left(entries, workers) for entry in todo}, lanes, gpus)


def study(data: Sources, out: str | Path, **options: Any) -> StudyResult:
    """Does what is missing in the folder `out`. The options are the fields of `StudyConfig` and `TrainConfig`."""
    own = {field.name: options.pop(field.name) for field in fields(StudyConfig) if field.name in options}
    config, out = StudyConfig(**own), Path(out).expanduser()
    _check(config, options, out)
    entries = _entries(data, out, config, options)
    for entry in entries:
        entry.check()
    shard = shard_of(entries, config.shard)
    todo = [entry for entry in shard if not entry.is_done]
    note(f"{len(shard)} policies of {entries[0].steps:,} steps each, of which {len(shard) - len(todo)} are done.")
    if todo:
        _run(todo, entries, config)

    with FileLock(out / LOCK):
        missing = [entry.name for entry in entries if not entry.is_scored]
        order = list(dict.fromkeys(entry.results.parent for entry in entries))
        scored = [entry.results for entry in entries if entry.name not in missing]
        comparison = compare(sorted(scored, key=lambda folder: order.index(folder.parent)))
        if missing:
            remark = f"Partial: {len(missing)} of the study's {len(entries)} policies are left to other shards."
            comparison.document["notes"].insert(0, remark)
            comparison.document["partial"] = True
        comparison.save(out / REPORT)
    return StudyResult((out / REPORT).resolve(), comparison, missing)
