"""Named sets of `robolit train` options. Options that are given outright take precedence."""

from typing import Any

from robolit.errors import RobolitError, unknown
from robolit.method import RECIPES

# Beside `stage1_steps`, `steps` is Stage 2's alone, and all that a baseline gets: the authors do not match budgets.
_PAPER: dict[str, Any] = {"steps": 30_000, "stage1_steps": 10_000, "lr": 1e-4, "train_backbone": True, "held_out": 0.0}
_PAPER |= {"gradient_checkpointing": True, "fsdp": True, "save_every": 5000, "cache_gb": 150.0}
_WORLD = _PAPER | {"stage1_batch_size": 512, "stage1_lr": 2e-4, "stage1_warm_up": 0.2, "warm_up": 0.05}
_WORLD |= {"backbone_lr": 1e-4, "final_lr": 0.01, "show_language": True}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "paper": {
        "pi05": _PAPER
        | {"stage1_steps": 20_000, "stage1_batch_size": 512, "stage1_warm_up": 4 / 20}
        | {"batch_size": 128, "micro_batch_size": 16, "warm_up": 5 / 30, "backbone_lr": 1e-4, "final_lr": 0.025}
        | {"horizon": 10, "execute_steps": 10, "augment": False, "show_language": False},
        "molmoact2": _PAPER
        | {"stage1_batch_size": 896, "stage1_lr": 5e-5, "stage1_warm_up": 0.05}
        | {"batch_size": 224, "micro_batch_size": 32, "warm_up": 5 / 30, "backbone_lr": 1e-5, "final_lr": 0.1}
        | {"horizon": 10, "execute_steps": 10, "augment": True, "show_language": True}
        | {"host_options": {"setup": "single franka robotic arm in libero", "control": "delta end-effector pose"}},
        "fastwam": _WORLD
        | {"batch_size": 128, "micro_batch_size": 16, "horizon": 32, "execute_steps": 10, "augment": False}
        | {"host_options": {"shift": 1.0}},
        "imagewam": _WORLD
        | {"steps": 34_720, "batch_size": 80, "micro_batch_size": 10}
        | {"horizon": 16, "execute_steps": 12, "augment": True},
    },
    "small-gpu": {
        "smolvla": {"steps": 20_000, "batch_size": 64, "micro_batch_size": 32, "gradient_checkpointing": True},
    },
}


def with_preset(options: dict[str, Any]) -> dict[str, Any]:
    """The options, with their `preset`'s values wherever they have none."""
    if (name := options.get("preset")) is None:
        return options
    if name not in PRESETS:
        raise unknown("preset", name, PRESETS)
    if (host := options.get("host", "compact")) not in PRESETS[name]:
        raise RobolitError(f"The preset {name} is for --host {' or '.join(PRESETS[name])}, not {host}.")
    given = {key: value for key, value in options.items() if value is not None}
    preset, recipe = dict(PRESETS[name][host]), RECIPES.get(options.get("recipe", "lit"))
    if recipe and recipe.stage1 and "stage1_steps" in preset:
        share = preset["stage1_steps"] / (preset["stage1_steps"] + preset["steps"])
        chosen = given.get("stage1_steps")
        preset["steps"] += chosen if isinstance(chosen, int) else preset["stage1_steps"]
        preset["stage1_steps"] = max(1, round(share * given.get("steps", preset["steps"])))
    for general in given.keys() & {"batch_size", "lr", "warm_up"}:
        preset.pop(f"stage1_{general}", None)
    merged = {key: preset.get(key, {}) | given.get(key, {}) for key in ("host_options", "interface")}
    return preset | given | merged
