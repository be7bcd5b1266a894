"""Checks a training configuration, and settles what it leaves to the host and the dataset."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from robolit.data.lerobot.dataset import Dataset
from robolit.data.limits import Limits
from robolit.data.samples import Samples, held_out_episodes
from robolit.errors import RobolitError, require_at_least, require_extra, unknown
from robolit.hosts import Size, TrainableHost, host_class
from robolit.method import RECIPES
from robolit.options import check_types
from robolit.training.card import PolicyCard
from robolit.training.config import TrainConfig
from robolit.training.stopping import MAX_SHARE

STAGE1_SHARE = 0.25
EXECUTED_SHARE = 0.5  # of a chunk
MAX_HORIZON = 1000
# Encoding frames is the slow part on a CPU, and neighbours look alike: past this many, skip some.
ENCODE_ALL_UP_TO_FRAMES = 20_000
MIN_ENCODED_FPS = 7


@dataclass(frozen=True)
class StagePlan:
    number: int
    first_step: int  # counted over the whole run
    steps: int
    batch_size: int
    lr: float
    warm_up: float = TrainConfig.warm_up

    @property
    def last_step(self) -> int:
        return self.first_step + self.steps


@dataclass(frozen=True)
class Plan:
    """With the policy's card and the dataset, all that decides the trained weights."""

    stages: list[StagePlan]
    seed: int
    augment: bool
    train_backbone: bool
    backbone_lr: float
    weight_decay: float
    held_out: float
    cache_features: bool
    frame_stride: int
    muon: bool = False
    final_lr: float = 0.0
    start_from: str | None = None
    stage1_auto: bool = False  # Then Stage 1's steps are a limit.

    @property
    def steps(self) -> int:
        return self.stages[-1].last_step

    def with_stage1_of(self, steps: int) -> "Plan":
        """Stage 2 gets the rest of the budget."""
        first, second = self.stages
        return replace(
            self, stages=[replace(first, steps=steps), replace(second, first_step=steps, steps=self.steps - steps)]
        )


def check_config(config: TrainConfig) -> None:
    counts = (
        "steps",
        "batch_size",
        "stage1_steps",
        "stage1_batch_size",
        "horizon",
        "frame_stride",
        "save_every",
        "keep",
        "execute_steps",
        "micro_batch_size",
    )
    require_at_least(1, **{name: value for name in counts if not isinstance(value := getattr(config, name), str)})
    require_at_least(0, seed=config.seed, lora_rank=config.lora_rank)
    for name in ("lr", "stage1_lr", "backbone_lr", "cache_gb"):
        if (value := getattr(config, name)) is not None and not 0 < value < math.inf:
            raise RobolitError(f"--{name.replace('_', '-')} must be a positive number, not {value}.")
    for name in ("held_out", "warm_up", "stage1_warm_up", "final_lr"):
        if not 0 <= (value := getattr(config, name) or 0) < 1:
            raise RobolitError(f"--{name.replace('_', '-')} is a fraction from 0 to below 1, not {value}.")
    if config.start_from and config.from_stage1:
        raise RobolitError("--from-stage1 already sets the backbone and the expert. Drop it, or --start-from.")
    if (config.horizon or 0) > MAX_HORIZON:
        raise RobolitError(f"--horizon may be at most {MAX_HORIZON}, not {config.horizon}.")
    if config.recipe not in RECIPES:
        raise unknown("recipe", config.recipe, RECIPES)
    if not RECIPES[config.recipe].stage1 and config.from_stage1:
        raise RobolitError(f"The recipe {config.recipe} has no Stage 1, so it cannot use --from-stage1.")
    if (config.train_backbone or config.lora_rank) and config.cache == "features":
        raise RobolitError("The features of a backbone that is being trained cannot be cached. Drop --cache.")
    check_types(config)
    if config.tracker:
        require_extra(config.tracker, config.tracker)
    if config.lora_rank:
        require_extra("lora", "peft")
    if host_class(config.host).sees_future and (config.frame_stride or 1) > 1:
        raise RobolitError(f"{config.host} learns from the frames that follow each one. Drop --frame-stride.")
    if config.match_parameters and not host_class(config.host).grows:
        raise RobolitError(f"The expert of {config.host} has a fixed size. Drop --match-parameters.")
    sizes = host_class(config.host).sizes
    if config.size not in (None, *sizes):
        raise unknown("size", config.size, sizes)


def size_for(config: TrainConfig, dataset: Dataset) -> Size:
    sizes = host_class(config.host).sizes
    name = config.size or ("small" if dataset.origin.get("simulator") == "tabletop" and "small" in sizes else "full")
    if name not in sizes:
        raise unknown("size", name, sizes)
    return sizes[name]


def _changed(kind: str, defaults: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    for name, value in changes.items():
        if name not in defaults:
            raise unknown(kind, name, defaults)
        like = {float: (float, int), tuple: (tuple, list)}.get(type(defaults[name]), (type(defaults[name]),))
        if defaults[name] is not None and type(value) not in like:
            raise RobolitError(f"The {kind} {name} takes a value like {defaults[name]!r}, not {value!r}.")
    return defaults | changes


def horizon_for(config: TrainConfig, dataset: Dataset) -> int:
    return config.horizon or max(1, round(size_for(config, dataset).horizon_seconds * dataset.fps))


def make_card(config: TrainConfig, size: Size, samples: Samples, units: list[str] | None = None) -> PolicyCard:
    dataset = samples.dataset
    try:
        interface = replace(size.interface, **_changed("interface size", asdict(size.interface), config.interface))
    except ValueError as error:
        raise RobolitError(str(error)) from None
    if (config.execute_steps or 0) > samples.horizon:
        raise RobolitError(f"--execute-steps is {config.execute_steps}, but a chunk has {samples.horizon} actions.")
    if config.backbone and "backbone" not in size.options:
        raise RobolitError(f"{config.host} takes no --backbone. Its --host-options are: {', '.join(size.options)}.")
    options = config.host_options | ({"backbone": config.backbone} if config.backbone else {})
    return PolicyCard(
        host=config.host,
        host_options=_changed("host option", size.options, options),
        recipe=config.recipe,
        show_language=config.show_language,
        interface=interface,
        horizon=samples.horizon,
        execute_steps=config.execute_steps or math.ceil(EXECUTED_SHARE * samples.horizon),
        fps=dataset.fps,
        cameras=dataset.cameras,
        state_names=dataset.state_names,
        state_range=samples.state_range,
        action_range=samples.action_range,
        origin=dataset.origin,
        instructions=sorted(set(dataset.instructions)) if dataset.origin else [],
        lora_rank=config.lora_rank,
        goal_names=tuple(samples.goal_names),
        goal_range=samples.goal_range,
        limits=Limits.of(dataset, units),
    )


def make_plan(config: TrainConfig, size: Size, dataset: Dataset, on_cpu: bool) -> Plan:
    steps, batch_size, lr = config.steps or size.steps, config.batch_size or size.batch_size, config.lr or size.lr
    stages, stage1_steps, auto = [], 0, False
    if RECIPES[config.recipe].stage1:
        share, auto = (MAX_SHARE, True) if config.stage1_steps == "auto" else (STAGE1_SHARE, False)
        stage1_steps = config.stage1_steps if isinstance(config.stage1_steps, int) else max(1, round(share * steps))
        if auto and not held_out_episodes(dataset, config.held_out):
            raise RobolitError("--stage1-steps auto watches held-out episodes, and there are none. Give a number.")
        if stage1_steps >= steps:
            raise RobolitError(f"Stage 1 takes {stage1_steps} of the {steps} steps and leaves none. Raise --steps.")
        warm_up = config.warm_up if config.stage1_warm_up is None else config.stage1_warm_up
        own = (config.stage1_batch_size or batch_size, config.stage1_lr or lr, warm_up)
        stages.append(StagePlan(1, 0, stage1_steps, *own))
    stages.append(StagePlan(2, stage1_steps, steps - stage1_steps, batch_size, lr, config.warm_up))

    train_backbone = config.train_backbone or config.lora_rank > 0
    features = config.cache == "features" or (config.cache == "auto" and on_cpu and not train_backbone)
    features = features and host_class(config.host).frame_encoder is not TrainableHost.frame_encoder
    stride = min(math.ceil(len(dataset.states) / ENCODE_ALL_UP_TO_FRAMES), max(1, round(dataset.fps / MIN_ENCODED_FPS)))
    return Plan(
        stages=stages,
        seed=config.seed,
        augment=config.augment and RECIPES[config.recipe].stage2.images,
        train_backbone=train_backbone,
        backbone_lr=lr if config.lora_rank else config.backbone_lr or size.backbone_lr,
        weight_decay=size.weight_decay,
        held_out=config.held_out,
        cache_features=features,
        muon=size.muon,
        final_lr=config.final_lr,
        start_from=config.start_from,
        stage1_auto=auto,
        frame_stride=config.frame_stride or (stride if features else 1),
    )
