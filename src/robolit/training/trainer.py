"""The training loop. Both stages and every recipe go through it."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from robolit.config import StageSchedule, TrainConfig
from robolit.data.samples import Samples
from robolit.errors import RobolitError
from robolit.hosts import TrainableHost
from robolit.method import Policy
from robolit.policy.checkpoint import OPTIMIZER, Checkpoint, save_checkpoint
from robolit.policy.run import Run, find_checkpoint
from robolit.progress import note, progress
from robolit.seeds import seed_for
from robolit.storage import append_line
from robolit.training import health, stopping
from robolit.training.batches import Batches
from robolit.training.held_out import describe, measure
from robolit.training.images import Images
from robolit.training.optimizer import build_optimizer, optimizer_tensors, restore_optimizer, schedule
from robolit.training.parallel import ParallelConfig, gathered, recomputing, whole
from robolit.training.step import accumulate

LOG_EVERY = 50
MAX_GRADIENT_NORM = 1.0


@dataclass
class Trainer:
    """Trains a policy from where its run stands to the end."""

    accelerator: Accelerator
    layout: ParallelConfig
    config: TrainConfig
    policy: Policy
    host: TrainableHost
    samples: Samples
    images: Images | None
    run_id: str
    family: str
    stage1_losses: list[float] = field(default_factory=list)  # held out, where they decide when it ends

    @property
    def run(self) -> Run:
        """The folder that it writes to."""
        return Run(self.config.runtime.out)

    @property
    def stages(self) -> list[StageSchedule]:
        """As they stand: a Stage 1 that is watched may end early."""
        return self.config.schedule(stopping.stage1_length(self.config.schedule()[0].steps, self.stage1_losses))

    def train(self, resumed: Checkpoint | None) -> None:
        """Goes on from `resumed`, whose weights the policy has, or from the start."""
        step = resumed.training["step"] if resumed else 0
        self.stage1_losses = list(resumed.training.get("stage1_losses", [])) if resumed else []
        if self.accelerator.is_main_process:
            self.run.rewind(step)
            self._prune()
        for position in range(len(self.stages)):
            stage = self.stages[position]
            if step < stage.last_step:
                if self.layout.sharded and step < stage.first_step:
                    self._reload()
                with recomputing(self.host, self.layout.checkpointing):
                    self._train_stage(stage, resumed if step > stage.first_step else None)

    def _reload(self) -> None:
        """FSDP settles which parameters learn when it first runs, so each stage shards a policy of its own."""
        self.policy.to_empty(device="meta")
        self.policy, self.host = find_checkpoint(self.run.folder).restore(trusted=True)
        self.policy.to(self.accelerator.device)
        if self.images:
            self.images.host = self.host

    def _train_stage(self, stage: StageSchedule, resumed: Checkpoint | None) -> None:
        chosen, optim, accelerator = self.config.stages, self.config.optim, self.accelerator
        self.policy.enter(stage.number, chosen.train_backbone)
        images = self.images if self.policy.stage.images else None
        if images:
            if not resumed:
                images.calibrate()
            images.fill()
        seed, transforms = seed_for(chosen.seed, stage.number), self.policy.recipe.transforms
        batches = Batches(
            self.samples,
            images,
            stage.batch_size,
            seed,
            accelerator.device,
            transforms,
            stage.steps,
            self.policy.history,
        )
        model = self.layout.distribute(self.policy, accelerator.device).train()
        optimizer = build_optimizer(
            self.policy, stage.lr, optim.backbone_lr, optim.weight_decay, optim.muon, self.layout.bf16
        )
        if resumed:
            restore_optimizer(optimizer, resumed.tensors(OPTIMIZER))
        learning = [parameter for parameter in self.policy.parameters() if parameter.requires_grad]
        count = sum(map(torch.numel, learning))
        title = f"Stage {stage.number}" if len(self.stages) > 1 else "Training"
        watched = chosen.stage1_steps == "auto" and stage.number == 1
        note(f"{title}: {'up to ' * watched}{stage.steps:,} steps of {stage.batch_size}, {count:,} parameters learn")

        done = resumed.training["step"] - stage.first_step if resumed else 0
        losses: dict[str, list[float]] = defaultdict(list)
        logged = time.monotonic()
        with progress(title, stage.steps, done) as advance:
            for index in range(done, stage.steps):
                step = stage.first_step + index + 1
                # A stage whose end is not known cannot decay towards it.
                schedule(optimizer, index, stage.steps, stage.warm_up, 1.0 if watched else optim.final_lr)
                seed = seed_for(chosen.seed, "step", step)
                parts = accumulate(model, self.policy, batches, index, seed, self.layout, accelerator)
                norm = whole(torch.nn.utils.clip_grad_norm_(learning, MAX_GRADIENT_NORM))
                self._require_finite(step, loss=sum(parts.values()), gradient=norm.item())
                optimizer.step()
                optimizer.zero_grad()
                for name, value in parts.items():
                    losses[f"{name}_loss"].append(value)
                advance(status=f"action loss {fmean(losses['action_loss']):.4f}")

                figures = {}
                if watched and step % stopping.interval(stage.steps) == 0:
                    figures["held_out"] = self._measure(step, batches)
                    self.stage1_losses.append(figures["held_out"]["action_loss"])
                ending = step == (self.stages[0] if watched else stage).last_step
                saving = step % self.config.runtime.save_every == 0 or ending
                if saving and not figures:
                    figures["held_out"] = self._measure(step, batches)
                if ending:
                    figures["health"] = self._check_health(figures["held_out"])
                if figures or step % LOG_EVERY == 0:
                    figures["train"] = {name: fmean(values) for name, values in losses.items()}
                    self.log(stage.number, step, time.monotonic() - logged, figures)
                    losses, logged = defaultdict(list), time.monotonic()
                if saving:
                    # A stage that has ended has no more use for its optimiser.
                    self.save(stage.number, step, {} if ending else optimizer_tensors(optimizer))
                if ending:
                    break

    def _check_health(self, held_out: dict[str, float]) -> dict[str, float]:
        if self.layout.sharded:  # FSDP gathers its weights only for `forward`.
            note("Under FSDP no health is checked here. `robolit inspect` does it.")
            return {}
        with self.layout.autocast(self.accelerator.device):
            checks = health.check_health(self.policy, self.samples, held_out)
        for check in checks:
            note(f"Health: {check}")
        return {check.name: check.figure for check in checks}

    def _measure(self, step: int, batches: Batches) -> dict[str, float]:
        at_once = self.layout.parts(batches.size, with_images=batches.images is not None)[0].stop
        with self.layout.autocast(self.accelerator.device):
            held_out = measure(self.policy, batches.held_out(at_once))
        self.policy.train()
        self._require_finite(step, **held_out)
        note(f"Step {step:,}: {describe(held_out)}")
        return held_out

    def _require_finite(self, step: int, **figures: float) -> None:
        for name, value in figures.items():
            if not math.isfinite(value):
                saved = self.run.saved_steps()
                kept = (
                    f"The last good checkpoint is {self.run.checkpoint(saved[-1])}" if saved else "None was saved yet"
                )
                raise RobolitError(
                    f"Training stopped: the {name.replace('_', ' ')} is {value} at step {step}. {kept}. "
                    "Try a lower --lr, in a new --out."
                )

    def log(self, stage: int, step: int, seconds: float, figures: dict[str, dict[str, float]]) -> None:
        """Appends a line to the run's metrics, and sends it to any tracker."""
        if not self.accelerator.is_main_process:
            return
        record: dict[str, Any] = {"stage": stage, "step": step, "seconds": round(seconds, 3)}
        append_line(self.run.metrics, record | figures)
        flat = {f"stage{stage}/{part}/{name}": value for part in figures for name, value in figures[part].items()}
        self.accelerator.log(flat, step=step)

    def save(self, stage: int, step: int, optimizer: dict[str, Tensor]) -> None:
        """Whole, however the weights were sharded, so that it loads on one device."""
        weights, optimizer = (gathered(tensors, self.accelerator) for tensors in (self.policy.state_dict(), optimizer))
        if self.accelerator.is_main_process:
            self._write(stage, step, weights, optimizer)
        self.accelerator.wait_for_everyone()

    def _write(self, stage: int, step: int, weights: dict[str, Tensor], optimizer: dict[str, Tensor]) -> None:
        self._require_finite(step, **{"sum_of_the_weights": sum(tensor.sum().item() for tensor in weights.values())})
        imitators: Any = (self.config.data.augmentation, *self.config.policy.recipe.transforms)
        training = {
            "run": self.run_id,
            "family": self.family,
            "stage": stage,
            "step": step,
            "steps": self.config.stages.steps,
            "seed": self.config.stages.seed,
            "augment": self.config.data.augment,
            "augmentation": self.config.data.augmentation.name,
            "seen_axes": list(dict.fromkeys(axis for part in imitators for axis in part.imitates)),
            "dataset": self.samples.dataset.fingerprint,
            "held_out_episodes": self.samples.held_out_indices,
        } | ({"precision": "bf16"} if self.layout.bf16 else {})
        training |= {"stage1_losses": self.stage1_losses} if self.stage1_losses else {}
        save_checkpoint(self.run.checkpoint(step), self.config.policy, training, self.host, weights, optimizer)
        self._prune()

    def _prune(self) -> None:
        self.run.prune(self.config.runtime.keep, stage1_step=self.stages[-1].first_step)
