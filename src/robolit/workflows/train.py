"""From a dataset to a trained run, or on from where that run stopped."""

import json
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, InitProcessGroupKwargs, init_empty_weights
from accelerate.utils import parse_flag_from_env, patch_environment

from robolit.data.validation import Sources
from robolit.errors import RobolitError, require_at_least
from robolit.policy.checkpoint import Checkpoint
from robolit.policy.run import MANIFEST, Run, find_checkpoint
from robolit.progress import note, send_to
from robolit.provenance import library_versions
from robolit.storage import claim, digest
from robolit.training.config import TrainConfig
from robolit.training.estimate import StageEstimate, estimate
from robolit.training.images import Images
from robolit.training.job import Job
from robolit.training.parallel import ParallelConfig
from robolit.training.trainer import Trainer

PATIENCE = timedelta(hours=6)  # for another machine that is still filling its cache


@dataclass(frozen=True)
class TrainResult:
    run: Path
    checkpoint: Path
    steps: int
    held_out: dict[str, float]


def dry_run(data: Sources, devices: int = 1, **options: Any) -> list[StageEstimate]:
    """Each stage's parameters, and its memory on each of `devices` GPUs. It loads no weights and writes nothing."""
    require_at_least(1, devices=devices)
    job = Job.of(data, options.pop("out", ""), options, dry=True)
    plan = job.plan(on_cpu=False)
    layout = ParallelConfig.of(job.config, job.size, devices, has_bf16=True)
    with init_empty_weights():
        policy, host = job.build()
    estimates = []
    for stage in plan.stages:
        policy.enter(stage.number, plan.train_backbone)
        estimates.append(estimate(policy, host, job.card.interface, stage, layout))
    return estimates


def _resume(trainer: Trainer, stage1: Checkpoint | None) -> Checkpoint | None:
    run = trainer.run
    fresh = not run.saved_steps()
    trainer.accelerator.wait_for_everyone()
    if fresh:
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


def _accelerator(config: TrainConfig) -> Accelerator:
    """Only for the processes, the device and the trackers: torch wraps the policy, also where there is no GPU."""
    cpu = config.device == "cpu" or not torch.accelerator.is_available()
    handlers = [InitProcessGroupKwargs(backend=None, timeout=PATIENCE)]
    return Accelerator(cpu=cpu, log_with=config.tracker, project_dir=config.out, kwargs_handlers=handlers)


def train(data: Sources, out: str | Path, **options: Any) -> TrainResult:
    """Trains a policy in the folder `out`, or resumes it. The options are the fields of `TrainConfig`."""
    job = Job.of(data, out, options | ({"fsdp": True} if parse_flag_from_env("ACCELERATE_USE_FSDP") else {}))
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        raise RobolitError("robolit does not train under DeepSpeed. Launch it with --multi_gpu, and pass --fsdp.")
    # Under accelerate's own FSDP, transformers would load pretrained weights in the first process alone.
    with patch_environment(accelerate_use_fsdp="false"):
        return _train(job)


def _train(job: Job) -> TrainResult:
    config, size, samples, card, stage1 = job.config, job.size, job.samples, job.card, job.stage1
    dataset, run = samples.dataset, Run(config.out)
    accelerator = _accelerator(config)
    device, main = accelerator.device, accelerator.is_main_process
    if not main:
        send_to(lambda event: None)
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    layout = ParallelConfig.of(config, size, accelerator.num_processes, has_bf16)
    plan = job.plan(on_cpu=device.type == "cpu" and not layout.sharded)
    for stage in plan.stages:
        layout.parts(stage.batch_size, with_images=stage.number == 2 and card.stages.stage2.images)
    several = f" in {layout.processes} processes" * (layout.processes > 1)
    note(
        f"{len(dataset.episodes):,} episodes ({len(samples.held_out_episodes)} held out), {len(dataset.states):,} "
        f"frames at {dataset.fps:g} Hz, cameras: {', '.join(dataset.cameras) or 'none'}. "
        f"Horizon {card.horizon}, recipe {card.recipe}, on {device}{several}."
    )
    for remark in job.remarks:
        note(remark)

    # All that can be refused is tried before the folder is made, and before Stage 1 spends its time.
    torch.manual_seed(plan.seed)
    policy, host = job.build(config.start_from)
    host.fit(samples.states, samples.actions)
    policy.to(accelerator.device)
    wordiest = max(range(len(dataset.instructions)), key=lambda row: len(dataset.instructions[row]))
    host.encode(samples.batch(np.array([wordiest]), accelerator.device).observation, with_images=False)
    images = None
    if card.stages.stage2.images:
        images = Images(dataset, host, plan.augment, plan.cache_features, plan.frame_stride)
        images.check_size(config.cache_gb or size.cache_gb)

    identity = job.identity(plan)
    run_id, family = digest(identity), job.family(plan)
    given = json.loads(json.dumps(asdict(config), default=str))
    notes = {"id": run_id, "options": given, "versions": library_versions()}
    with claim(run.folder, MANIFEST, identity, **notes) if main else nullcontext():
        accelerator.wait_for_everyone()
        trainer = Trainer(
            accelerator,
            layout,
            policy,
            host,
            card,
            plan,
            samples,
            images,
            run,
            run_id,
            family,
            config.save_every,
            config.keep,
        )
        resumed = _resume(trainer, stage1)
        accelerator.wait_for_everyone()  # Before the main process tidies the folder.
        wandb = {"id": run_id, "name": run.folder.name, "dir": str(run.folder), "resume": "allow", "config": identity}
        accelerator.init_trackers("robolit", init_kwargs={"wandb": wandb})
        try:
            trainer.train(resumed)
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()
    return TrainResult(run.folder, run.checkpoint(plan.steps), plan.steps, run.last_held_out())
