"""From the options that were given to a settled `TrainConfig`.

An option's value comes from the last of these that has one: its field's default, the host's size, the preset, and
the user. What is still open then follows from the dataset and the other options.
"""

import math
import re
from dataclasses import fields, replace
from typing import Any

import numpy as np
from torch import nn

from robolit.config import OPTION_TYPES, SECTIONS, DataConfig, PolicyOptions, TrainConfig
from robolit.data.augmentation import NONE, augmentation_of
from robolit.data.config import DataOptions
from robolit.data.lerobot.dataset import Dataset
from robolit.data.limits import Limits
from robolit.data.samples import Samples
from robolit.errors import RobolitError, require_extra, unknown
from robolit.hosts import Size, TrainableHost, host_class
from robolit.hosts.base import with_changes
from robolit.method import Recipe
from robolit.options import converted
from robolit.parts import to_json
from robolit.policy.config import PolicyConfig
from robolit.registry import AUGMENTATIONS, GOALS, RECIPES, reference
from robolit.storage import digest
from robolit.training.matching import matched_to_lit

# Encoding frames is the slow part on a CPU, and neighbours look alike: past this many, skip some.
ENCODE_ALL_UP_TO_FRAMES = 20_000
MIN_ENCODED_FPS = 7

type Options = dict[str, Any]


def checked(options: Options) -> Options:
    """The options in their types. Our parts stay names; others are looked up, so that a run stores what they are."""
    if not isinstance(options.get("augment"), bool | None):
        raise RobolitError("augment is True or False. To say how, pass a name or a function as augmentation.")
    given = converted(options, OPTION_TYPES)
    for name, registry in (("recipe", RECIPES), ("augmentation", AUGMENTATIONS), ("goal", GOALS)):
        if name in given and not registry.is_ours(given[name]):
            given[name] = registry.get(given[name])
    if not isinstance(given.get("host", ""), str):
        given["host"] = reference(host_class(given["host"]))
    if "augmentation" in given and given.get("augment") is (augmentation_of(given["augmentation"]) == NONE):
        raise RobolitError("--augmentation and --augment disagree. Drop --augment or --no-augment.")
    mount = given.get("wrist_mount")
    if mount and not (len(mount) == 7 and np.isfinite(mount).all() and 0 < abs(mount[6]) < 180):
        raise RobolitError("--wrist-mount takes x y z, an axis-angle, and a vertical field of view under 180 degrees.")
    if "tracker" in given:
        require_extra(given["tracker"], given["tracker"])
    return given


def recipe_of(given: Options) -> Recipe:
    """The recipe that the options name, before any of them changes it."""
    if not isinstance(recipe := RECIPES.get(given.get("recipe", PolicyOptions.recipe)), Recipe):
        raise RobolitError(f"A recipe is a name or a robolit.method.Recipe, not {recipe!r:.80}.")
    if not re.fullmatch(r"\w[\w.-]*", recipe.name):
        raise RobolitError(
            f"A recipe's name is also a folder's: letters, digits, dots and dashes, not {recipe.name!r}."
        )
    for term in (term for stage in (recipe.stage1, recipe.stage2) if stage for term in stage.losses):
        if isinstance(term.function, nn.Module) and list(term.function.parameters()):
            raise RobolitError(f"The loss {term.name} has parameters, which would not learn. Put them in a host.")
    return recipe


def _preset(host: type[TrainableHost], given: Options) -> Options:
    if (name := given.get("preset")) is None:
        return {}
    if name not in host.presets:
        offered = ", ".join(host.presets) or "none"
        raise RobolitError(f"The host {given.get('host', PolicyOptions.host)} has no preset {name}. It has: {offered}.")
    preset = dict(host.presets[name])
    if recipe_of(given).stage1 and "stage1_steps" in preset:  # The authors do not match budgets.
        share = preset["stage1_steps"] / (preset["stage1_steps"] + preset["steps"])
        chosen = given.get("stage1_steps")
        preset["steps"] += chosen if isinstance(chosen, int) else preset["stage1_steps"]
        preset["stage1_steps"] = max(1, round(share * given.get("steps", preset["steps"])))
    for general in given.keys() & {"batch_size", "lr", "warm_up"}:
        preset.pop(f"stage1_{general}", None)
    return preset


def layered(given: Options, dataset: Dataset) -> tuple[Options, Size]:
    """The options over the defaults of their host's size and preset, and that size."""
    host = host_class(given.get("host", PolicyOptions.host))
    usual = "small" if dataset.origin.get("simulator") == "tabletop" and "small" in host.sizes else "full"
    if (name := given.get("size", usual)) not in host.sizes:
        raise unknown("size", name, host.sizes)
    size, options = host.sizes[name], dict[str, Any](size=name)
    options["horizon"] = max(1, round(size.horizon_seconds * dataset.fps))
    for layer in (converted(size.defaults, OPTION_TYPES), converted(_preset(host, given), OPTION_TYPES), given):
        merged = {key: options.get(key, {}) | layer.get(key, {}) for key in ("host_options", "interface")}
        options |= {"augment": True} if "augmentation" in layer else {}
        options |= layer | merged
    return options, size


def _section[T](kind: type[T], options: Options) -> T:
    return kind(**{x.name: options[x.name] for x in fields(kind) if x.name in options})  # type: ignore[arg-type]


def data_options(given: Options) -> DataOptions:
    """Those of the options that say how the dataset is read."""
    return _section(DataOptions, given)


def _needs_instructions(chosen: PolicyOptions) -> bool:
    return chosen.reader != "none" or chosen.host == "cnn"


def _policy(chosen: PolicyOptions, size: Size, samples: Samples) -> PolicyConfig:
    dataset, recipe = samples.dataset, recipe_of(vars(chosen))
    if chosen.pose_weight is not None:
        recipe = recipe.with_pose_weight(chosen.pose_weight)
    if chosen.show_language:
        recipe = recipe.showing_language()
    fitted = (transform.fit(samples) for transform in recipe.transforms)  # type: ignore[attr-defined]
    if (chosen.execute_steps or 0) > chosen.horizon:
        raise RobolitError(f"--execute-steps is {chosen.execute_steps}, but a chunk has {chosen.horizon} actions.")
    if chosen.backbone and "backbone" not in (offered := to_json(size.options)):
        raise RobolitError(f"{chosen.host} takes no --backbone. Its --host-options are: {', '.join(offered)}.")
    changes = chosen.host_options | ({"backbone": chosen.backbone} if chosen.backbone else {})
    settled = {
        "recipe": replace(recipe, transforms=tuple(filter(None, fitted))),
        "host_options": to_json(with_changes("host option", size.options, changes)),
        "interface": with_changes("interface size", size.interface, chosen.interface),
        "execute_steps": chosen.execute_steps or math.ceil(size.executed_share * chosen.horizon),
    }
    policy = PolicyConfig(
        **vars(chosen) | settled,
        fps=dataset.fps,
        image_sizes=dataset.cameras,
        state_names=dataset.state_names,
        state_range=samples.state_range,
        action_range=samples.action_range,
        goal_names=tuple(samples.goal_names),
        goal_range=samples.goal_range,
        origin=dataset.origin,
        instructions=sorted(set(dataset.instructions)) if dataset.origin or _needs_instructions(chosen) else [],
        limits=Limits.of(dataset, samples.units),
    )
    return matched_to_lit(policy) if chosen.match_parameters else policy


def cached_for(config: TrainConfig, given: Options, samples: Samples, on_cpu: bool) -> TrainConfig:
    """The config with what is to be cached, and at which stride, settled for a CPU or for a GPU."""
    options, _ = layered(given, dataset := samples.dataset)
    data, host = _section(DataConfig, options), host_class(config.policy.host)
    wants_features = data.cache == "features" or (data.cache == "auto" and on_cpu and not config.stages.train_backbone)
    features = wants_features and host.frame_encoder is not TrainableHost.frame_encoder
    if features and data.cache == "auto" and config.policy.recipe.transforms:
        features = False  # A transform may change the pixels.
    stride = min(math.ceil(len(dataset.states) / ENCODE_ALL_UP_TO_FRAMES), max(1, round(dataset.fps / MIN_ENCODED_FPS)))
    frame_stride = data.frame_stride or (stride if features else 1)
    return config.changed(cache="features" if features else "frames", frame_stride=frame_stride)


def _with_stage1(config: TrainConfig, share: float) -> TrainConfig:
    stages, optim = config.stages, config.optim
    usual = {"stage1_steps": max(1, round(share * stages.steps)), "stage1_batch_size": stages.batch_size}
    usual |= {"stage1_lr": optim.lr, "stage1_warm_up": optim.warm_up}  # type: ignore[dict-item]
    chosen = vars(stages) | vars(optim) if config.policy.recipe.stage1 else {}
    return config.changed(**{name: value for name, value in usual.items() if chosen.get(name) is None})


def _require_coherent(config: TrainConfig, samples: Samples) -> None:
    data, policy, stages, host = config.data, config.policy, config.stages, host_class(config.policy.host)
    first_steps, auto = config.schedule()[-1].first_step, stages.stage1_steps == "auto"
    refusals = {
        "--from-stage1 already sets the backbone and the expert. Drop it, or --start-from.": (
            stages.start_from and stages.from_stage1
        ),
        "The features of a backbone that is being trained cannot be cached. Drop --cache.": (
            stages.train_backbone and data.cache == "features"
        ),
        f"The transforms of {policy.recipe.name} need frames, not cached features. Drop --cache.": (
            policy.recipe.transforms and data.cache == "features"
        ),
        f"{policy.host} learns from the frames that follow each one. Drop --frame-stride.": (
            host.sees_future and (data.frame_stride or 1) > 1
        ),
        f"The expert of {policy.host} has a fixed size. Drop --match-parameters.": (
            policy.match_parameters and not host.grows
        ),
        "--stage1-steps auto watches held-out episodes, and there are none. Give a number.": (
            auto and not samples.held_out_episodes
        ),
        f"Stage 1 takes {first_steps} of the {stages.steps} steps and leaves none. Raise --steps.": (
            first_steps >= stages.steps
        ),
    }
    for message in (message for message, applies in refusals.items() if applies):
        raise RobolitError(message)


def resolve(given: Options, samples: Samples, on_cpu: bool) -> TrainConfig:
    """Settles every option of a new run.

    Args:
        given: The user's options, from `checked`.
        samples: The dataset, at the horizon that `layered` gives.
        on_cpu: Whether it will train on a CPU, unsharded, where caching features pays.
    """
    options, size = layered(given, samples.dataset)
    sections: dict[str, Any] = {name: _section(kind, options) for name, kind in SECTIONS.items()}
    sections["policy"] = _policy(sections["policy"], size, samples)
    config = _with_stage1(TrainConfig(**sections), size.stage1_share)
    if config.policy.lora_rank:
        require_extra("lora", "peft")
        config = config.changed(train_backbone=True, backbone_lr=config.optim.lr)
    _require_coherent(config, samples)
    augmentation = augmentation_of(config.data.augmentation)
    augmentation = augmentation.fit(samples) if config.data.augment and config.policy.recipe.stage2.images else NONE
    return cached_for(config.changed(augmentation=augmentation, augment=augmentation != NONE), given, samples, on_cpu)


def identity(config: TrainConfig, fingerprint: str) -> dict[str, Any]:
    """All that decides a run's weights, as JSON. How its dataset was read shows in the `fingerprint` and the policy."""
    apart = {*(field.name for field in fields(DataOptions)), "data", "from_stage1", "preset"} - {"goal"}
    sections = (to_json(section) for section in (config.data, config.stages, config.optim))
    settings = {name: value for section in sections for name, value in section.items() if name not in apart}
    return settings | config.policy.identity() | {"dataset": fingerprint}


def family(config: TrainConfig, fingerprint: str) -> str:
    """What runs share that differ in their seed alone."""
    return digest(identity(config, fingerprint) | {"seed": 0})
