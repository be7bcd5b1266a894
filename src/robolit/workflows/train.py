"""From a dataset to a trained run, or on from where that run stopped."""

import os
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator, InitProcessGroupKwargs, init_empty_weights
from accelerate.utils import parse_flag_from_env, patch_environment

from robolit.config import RuntimeConfig, TrainConfig
from robolit.data.frame_cache import check_space
from robolit.data.validation import Sources
from robolit.errors import RobolitError, require_at_least
from robolit.hosts import TrainableHost, host_class
from robolit.method import Policy
from robolit.policy.checkpoint import Checkpoint
from robolit.policy.instructions import sentence_model_files
from robolit.policy.run import MANIFEST, Run, find_checkpoint
from robolit.progress import note, send_to
from robolit.storage import cache_root, claim, require_space, write_json
from robolit.training.estimate import StageEstimate, estimate
from robolit.training.experiment import Experiment, trains_on_cpu
from robolit.training.images import Images
from robolit.training.parallel import ParallelConfig
from robolit.training.resolve import family
from robolit.training.start import start_from
from robolit.training.trainer import Trainer

PATIENCE = timedelta(hours=6)  # for another machine that is still filling its cache


@dataclass(frozen=True)
class TrainResult:
    """A finished run's folder, its last checkpoint, and its figures on the held-out episodes."""

    run: Path
    checkpoint: Path
    steps: int
    held_out: dict[str, float]


def _build(config: TrainConfig, source: str | None = None) -> tuple[Policy, TrainableHost]:
    try:
        return config.policy.build(start=partial(start_from, source) if source else None)
    except ValueError as error:
        raise RobolitError(f"The host could not be built: {error}") from None


def dry_run(data: Sources, devices: int = 1, **options: Any) -> list[StageEstimate]:
    """Each stage's parameters, and its memory on each of `devices` GPUs. It loads no weights and writes nothing."""
    require_at_least(1, devices=devices)
    config = Experiment.of(data, None, options, footage=False).config.changed(cache="frames")
    layout = ParallelConfig.of(config, devices, has_bf16=True)
    with init_empty_weights():
        policy, host = _build(config)
    estimates = []
    for stage in config.schedule():
        policy.enter(stage.number, config.stages.train_backbone)
        estimates.append(estimate(policy, host, config.policy.interface, stage, layout))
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
    trainer.family = checkpoint.training["family"]
    note(f"Going on from step {checkpoint.training['step']:,} of {trainer.config.stages.steps:,}.")
    return checkpoint


def _accelerator(runtime: RuntimeConfig, host: str) -> Accelerator:
    """Only for the processes, the device and the trackers: torch wraps the policy, also where there is no GPU."""
    handlers = [InitProcessGroupKwargs(backend=None, timeout=PATIENCE)]
    cpu = trains_on_cpu(runtime.device, host)
    return Accelerator(cpu=cpu, log_with=runtime.tracker, project_dir=runtime.out, kwargs_handlers=handlers)


def _images(experiment: Experiment, host: TrainableHost, history: int) -> Images:
    """With fewer frames than were settled, if the user has left that open and the cache would pass its limit."""
    data, limit = experiment.config.data, experiment.config.runtime.cache_gb
    make = partial(Images, experiment.samples.dataset, host, data.augmentation, data.cache == "features")
    if history and experiment.given.get("frame_stride", 1) > 1:
        raise RobolitError(f"{host.spec.host} also sees the frames just before each one. Drop --frame-stride.")
    images = make(1 if history else data.frame_stride)
    if (stride := images.stride_within(limit)) == images.stride:
        return images
    size = (
        f"The frame cache would take {sum(x.size for x in images.caches) / 1e9:.3g} GB, above the limit of {limit:g}."
    )
    if history:
        raise RobolitError(f"{size} Raise --cache-gb, or give a smaller image_size in --host-options.")
    if experiment.stored or host.sees_future or {"cache_gb", "frame_stride"} & experiment.given.keys():
        raise RobolitError(f"{size} Raise --cache-gb, or keep fewer frames with --frame-stride {stride}.")
    note(f"{size} So one frame in {stride} is trained on; --cache-gb raises the limit.")
    return make(stride)


def _require_room(config: TrainConfig, policy: Policy, images: Images | None) -> None:
    """For the cache, and for the checkpoints that will be there while the next one is written."""
    run, runtime = Run(config.runtime.out), config.runtime
    if not (left := config.stages.steps - max(run.saved_steps(), default=0)):
        return
    policy.enter(2, config.stages.train_backbone)
    weights = sum(tensor.nbytes for tensor in policy.state_dict().values())
    if config.policy.reader != "none":  # This also downloads it, before any time is spent.
        weights += sum(file.stat().st_size for file in sentence_model_files(config.policy.reader))
    optimizer = 2 * sum(parameter.nbytes for parameter in policy.parameters() if parameter.requires_grad)
    held = min(runtime.keep + 1 - min(len(run.saved_steps()), runtime.keep), left // runtime.save_every + 1)
    needs = {run.folder: held * (weights + optimizer) + weights * bool(config.policy.recipe.stage1)}
    check_space(caches := images.caches if images else [])
    needs[cache_root()] = sum(cache.missing for cache in caches)
    require_space(needs, "Make room, lower --keep, or choose another --out.")


def train(data: Sources, out: str | Path, **options: Any) -> TrainResult:
    """Trains a policy, or resumes it.

    Args:
        data: One or more LeRobot datasets, as folders or Hub ids.
        out: The run's folder. If it holds a run, that run goes on with its stored settings.
        options: The fields of the sections in `robolit.config`, as in `robolit train --help`. A host, recipe, goal or
            augmentation may be the object itself.
    """
    if parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"):
        raise RobolitError("robolit does not train under DeepSpeed. Launch it with --multi_gpu, and pass --fsdp.")
    options |= {"fsdp": True} if parse_flag_from_env("ACCELERATE_USE_FSDP") else {}
    experiment = Experiment.of(data, Path(out), options, processes=int(os.environ.get("WORLD_SIZE", 1)))
    # Under accelerate's own FSDP, transformers would load pretrained weights in the first process alone.
    with patch_environment(accelerate_use_fsdp="false"):
        return _train(experiment)


def _train(experiment: Experiment) -> TrainResult:
    config, samples, recipe = experiment.config, experiment.samples, experiment.config.policy.recipe
    dataset, run, accelerator = (
        samples.dataset,
        Run(config.runtime.out),
        _accelerator(config.runtime, config.policy.host),
    )
    device, main = accelerator.device, accelerator.is_main_process
    if not main:
        send_to(lambda event: None)
    has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu" and host_class(config.policy.host).bf16_on_cpu:
        has_bf16 = torch.cpu._is_avx512_bf16_supported()
    layout = ParallelConfig.of(config, accelerator.num_processes, has_bf16)
    for stage in config.schedule():
        layout.parts(stage.batch_size, with_images=stage.number == 2 and recipe.stage2.images)
    several = f" in {layout.processes} processes" * (layout.processes > 1)
    note(
        f"{len(dataset.episodes):,} episodes ({len(samples.held_out_episodes)} held out), {len(dataset.states):,} "
        f"frames at {dataset.fps:g} Hz, cameras: {', '.join(dataset.cameras) or 'none'}. "
        f"Horizon {config.policy.horizon}, recipe {recipe.name}, on {device}{several}."
    )
    for remark in experiment.remarks:
        note(remark)

    # All that can be refused is tried before the folder is made, and before Stage 1 spends its time.
    torch.manual_seed(config.stages.seed)
    policy, host = _build(config, None if run.saved_steps() else config.stages.start_from)
    host.fit(samples.states, samples.actions)
    if not host.reads_language and (tasks := len(set(dataset.instructions))) > 1:
        note(f"Warning: {config.policy.host} reads no language, so it cannot be told which of the {tasks} tasks to do.")
    if host.history > policy.history:
        note(f"Left out: the history of frames, which the transforms of {recipe.name} cannot change.")
    policy.to(device)
    wordiest = max(range(len(dataset.instructions)), key=lambda row: len(dataset.instructions[row]))
    host.encode(samples.batch(np.array([wordiest]), device).observation, with_images=False)
    if images := _images(experiment, host, policy.history) if recipe.stage2.images else None:
        experiment = experiment.with_config(frame_stride=images.stride)
    _require_room(config := experiment.config, policy, images)

    manifest = experiment.manifest()
    run_id = manifest["id"]
    with claim(run.folder, MANIFEST, {"id": run_id}, **manifest) if main else nullcontext():
        if main and experiment.stored and config.runtime.keep != experiment.stored["config"]["runtime"].get("keep", 2):
            write_json(run.folder / MANIFEST, manifest)
        accelerator.wait_for_everyone()
        identity = (run_id, family(config, dataset.fingerprint))
        trainer = Trainer(accelerator, layout, config, policy, host, samples, images, *identity)
        resumed = _resume(trainer, experiment.stage1)
        accelerator.wait_for_everyone()  # Before the main process tidies the folder.
        wandb = {"id": run_id, "name": run.folder.name, "dir": str(run.folder), "resume": "allow"}
        accelerator.init_trackers("robolit", init_kwargs={"wandb": wandb | {"config": manifest["config"]}})
        try:
            trainer.train(resumed)
        finally:
            for tracker in accelerator.trackers:
                tracker.finish()
    return TrainResult(run.folder, run.checkpoint(config.stages.steps), config.stages.steps, run.last_held_out())
