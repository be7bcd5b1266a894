"""From a dataset to a trained run, or on from where that run stopped."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator

from robolit.data.dataset import open_dataset
from robolit.data.goals import check_goal
from robolit.data.samples import Samples
from robolit.errors import RobolitError
from robolit.progress import note
from robolit.provenance import library_versions
from robolit.storage import claim, differences, digest, read_json
from robolit.training.card import PolicyCard
from robolit.training.checkpoint import FORMAT_VERSION, Checkpoint
from robolit.training.config import TrainConfig
from robolit.training.images import Images
from robolit.training.plan import check_config, horizon_for, make_card, make_plan, settled, size_for
from robolit.training.run import MANIFEST, Run, find_checkpoint
from robolit.training.trainer import Trainer


@dataclass(frozen=True)
class TrainResult:
    run: Path
    checkpoint: Path
    steps: int
    held_out: dict[str, float]


def _stage1_of(source: str | Path, card: PolicyCard, held_out: list[int]) -> Checkpoint:
    """The finished Stage 1 of another run, if it is the Stage 1 that this run would train."""
    folder = Path(source).expanduser()
    if not (folder / MANIFEST).exists():
        raise RobolitError(f"--from-stage1 takes a run's folder, and {source} has no {MANIFEST}.")
    first = read_json(folder / MANIFEST)["plan"]["stages"][0]
    if first["number"] != 1 or first["steps"] not in Run(folder).saved_steps():
        raise RobolitError(f"{source} has no finished Stage 1.")
    checkpoint = find_checkpoint(folder, first["steps"])
    theirs = checkpoint.card
    if theirs.stages.stage1 != card.stages.stage1:
        raise RobolitError(f"{source} is a {theirs.recipe} run, whose Stage 1 is not that of {card.recipe}.")
    ours = replace(card, recipe=theirs.recipe, show_language=theirs.show_language)
    changed = differences(checkpoint.description["policy"], json.loads(json.dumps(asdict(ours))))
    if not set(held_out) <= set(checkpoint.training["held_out_episodes"]):
        changed.append("it trained on episodes that this run holds out")
    if changed:
        raise RobolitError(f"The Stage 1 of {source} does not fit this run: {'; '.join(changed)[:500]}.")
    return checkpoint


def _resume(trainer: Trainer, stage1: Checkpoint | None) -> Checkpoint | None:
    run = trainer.run
    if not run.saved_steps():
        if not stage1:
            return None
        stage1.load_into(trainer.policy, prefixes=("host.", "goal_encoder."))
        trainer.save(stage=1, step=stage1.training["step"], optimizer={})
    checkpoint = find_checkpoint(run.folder)
    if checkpoint.training["run"] != trainer.run_id or checkpoint.training["step"] != run.saved_steps()[-1]:
        raise RobolitError(f"{checkpoint.folder} was saved by another run, or at another step. Move it away.")
    checkpoint.load_into(trainer.policy)
    note(f"Going on from step {checkpoint.training['step']:,} of {trainer.plan.steps:,}.")
    return checkpoint


def train(data: str | Path, out: str | Path, **options: Any) -> TrainResult:
    """Trains a policy in the folder `out`, or resumes it. The options are the fields of `TrainConfig`."""
    config = TrainConfig(str(data), Path(out).expanduser(), **options)
    check_config(config)
    run = Run(config.out)
    accelerator = Accelerator(cpu=config.device == "cpu", log_with=config.tracker, project_dir=run.folder)
    if accelerator.num_processes > 1:
        raise RobolitError("robolit trains in one process. Run it without `accelerate launch --multi_gpu`.")

    dataset = open_dataset(data)
    check_goal(dataset, config.goal)
    size = size_for(config, dataset)
    samples = Samples(dataset, horizon_for(config, size, dataset), config.held_out)
    card = make_card(config, size, samples)
    stage1 = None
    if config.from_stage1:
        held_out = [dataset.episodes[position].index for position in samples.held_out_episodes]
        stage1 = _stage1_of(config.from_stage1, card, held_out)
        config = replace(config, stage1_steps=stage1.training["step"])
    plan = make_plan(config, size, dataset, on_cpu=accelerator.device.type == "cpu")
    note(
        f"{len(dataset.episodes):,} episodes ({len(samples.held_out_episodes)} held out), {len(dataset.states):,} "
        f"frames at {dataset.fps:g} Hz, cameras: {', '.join(dataset.cameras) or 'none'}. "
        f"Horizon {card.horizon}, recipe {card.recipe}, on {accelerator.device}."
    )

    # All that can be refused is tried before the folder is made, and before Stage 1 spends its time.
    torch.manual_seed(plan.seed)
    try:
        policy, host = card.build()
    except ValueError as error:
        raise RobolitError(f"The host could not be built: {error}") from None
    host.fit(samples.states, samples.actions)
    policy.to(accelerator.device)
    wordiest = max(range(len(dataset.instructions)), key=lambda row: len(dataset.instructions[row]))
    host.encode(samples.batch(np.array([wordiest]), accelerator.device).observation, with_images=False)
    images = None
    if card.stages.stage2.images:
        images = Images(dataset, host, plan.augment, plan.cache_features, plan.frame_stride)
        images.check_size(config.cache_gb)

    identity = {
        "format_version": FORMAT_VERSION,
        "dataset": dataset.fingerprint,
        "plan": settled(plan),
        "policy": asdict(card),
        "stage1_from": stage1.training["run"] if stage1 else None,
    }
    run_id = digest(identity)
    # Runs of one family differ in their seed alone.
    family = digest(identity | {"plan": settled(replace(plan, seed=0)), "stage1_from": None})
    given = json.loads(json.dumps(asdict(config), default=str))
    with claim(run.folder, MANIFEST, identity, id=run_id, options=given, versions=library_versions()):
        trainer = Trainer(
            accelerator, policy, host, card, plan, samples, images, run, run_id, family, config.save_every, config.keep
        )
        resumed = _resume(trainer, stage1)
        wandb = {"id": run_id, "name": run.folder.name, "dir": str(run.folder), "resume": "allow", "config": identity}
        accelerator.init_trackers("robolit", init_kwargs={"wandb": wandb})
        try:
            trainer.train(resumed)
        finally:
            accelerator.end_training()
    return TrainResult(run.folder, run.checkpoint(plan.steps), plan.steps, run.last_held_out())
