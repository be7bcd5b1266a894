"""Everything that knows an older stored format. Each function turns a stored document into today's.

Format 1 named a run's parts without storing what they were, so their meanings are written out here, for good.
"""

from pathlib import Path
from typing import Any

from robolit.errors import RobolitError

FORMAT_VERSION = 2

_BACKBONE, _WITH_GOAL = ["visual", "semantic"], ["semantic", "goal"]
# What the expert saw in each stage, and whether Stage 2 had the pose loss.
_RECIPES: dict[str, tuple[list[str], list[str], bool]] = {
    "baseline": ([], _BACKBONE, False),
    "baseline-pose": ([], _BACKBONE, True),
    "staged": (["semantic"], _BACKBONE, False),
    "latents-only": ([], ["latents"], False),
    "direct-vision": (_WITH_GOAL, [*_BACKBONE, "latents"], True),
    "no-stage1": ([], ["latents"], True),
    "no-pose": (_WITH_GOAL, ["latents"], False),
    "lit": (_WITH_GOAL, ["latents"], True),
    "blind": ([], ["semantic"], False),
}
_POSE = {"name": "pose", "function": {"$part": "robolit.method.losses:goal_error"}, "weight": 0.3}
_NONE = {"$part": "robolit.data.augmentation:Augmentation", "name": "none", "imitates": []}
_MILD: dict[str, Any] = {"$part": "robolit.data.augmentation:Jitter", "name": "mild"}
_MILD |= {"imitates": ["camera", "noise", "light"]}
_MILD |= {"brightness": [0.8, 1.2], "contrast": [0.8, 1.2], "saturation": [0.5, 1.5], "hue_turns": [-0.05, 0.05]}
_MILD |= {"sharpness": [0.5, 1.5], "degrees": [-3.0, 3.0], "zoom": [0.95, 1.05], "shift": [-0.04, 0.04]}


def _is_current(stored: dict[str, Any], path: Path) -> bool:
    if (found := stored.get("format_version")) is None:
        raise RobolitError(f"{path} has no format_version, so robolit did not write it. Move it away.")
    if found not in (1, FORMAT_VERSION):
        raise RobolitError(f"{path} is in format {found}, and this robolit reads up to {FORMAT_VERSION}. Upgrade it.")
    return found == FORMAT_VERSION


def _policy(card: dict[str, Any], size: str | None = None) -> dict[str, Any]:
    first, second, has_pose = _RECIPES[name := card["recipe"]]
    shown = ["semantic"] * (card["show_language"] and "semantic" not in second)
    recipe = {"name": name, "stage1": {"expert_sees": first, "images": False} if first else None}
    recipe["stage2"] = {"expert_sees": shown + second, "images": name != "blind", "losses": [_POSE] * has_pose}
    options = dict(card["host_options"])
    if card["host"] == "compact":  # An option chose between its two designs.
        size = "small" if options.pop("grounded", False) else "tiny" if options["vision_model"] == "tiny" else "full"
        options = {"patch_noise": 0.0, "sampling_noise": 1.0} | options
    size = size or ("tiny" if options.get("backbone") == "tiny" else "full")
    changed = {"recipe": recipe, "host_options": options, "size": size, "image_sizes": card["cameras"]}
    return {name: value for name, value in card.items() if name != "cameras"} | changed


def current_checkpoint(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The `robolit` entry of a checkpoint's config.json."""
    if _is_current(stored, path):
        return stored
    augmentation = _MILD if stored["training"].get("augment") else _NONE
    training = stored["training"] | {"augmentation": augmentation["name"], "seen_axes": augmentation["imitates"]}
    return stored | {"format_version": FORMAT_VERSION, "policy": _policy(stored["policy"]), "training": training}


def current_run(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """A run's run.json."""
    if _is_current(stored, path):
        return stored
    plan, given = stored["plan"], {name: value for name, value in stored["options"].items() if value is not None}
    first, last = plan["stages"][0], plan["stages"][-1]
    settled = given | {name: plan[name] for name in plan if name != "stages"} | {"warm_up": 0.04} | last
    settled |= {f"stage1_{name}": first.get(name, 0.04) for name in ("steps", "batch_size", "lr", "warm_up")}
    settled |= {"stage1_steps": "auto"} if plan.get("stage1_auto") else {}
    settled |= {"steps": last["first_step"] + last["steps"], "augmentation": _MILD if plan["augment"] else _NONE}
    settled |= {"cache": "features" if plan["cache_features"] else "frames"}
    policy = _policy(stored["policy"], given.get("size")) | {"match_parameters": given.get("match_parameters", False)}
    if policy["host"] != "compact" and policy["size"] == "full":
        settled = {"cache_gb": 100.0, "precision": "auto"} | settled
    # Each section takes its own fields from the flat options.
    config = dict.fromkeys(("data", "stages", "optim", "runtime"), settled) | {"policy": policy}
    kept = {name: stored[name] for name in ("id", "dataset", "stage1_from", "versions")}
    return kept | {"format_version": FORMAT_VERSION, "config": config, "options": given}


def has_older_family(manifest: dict[str, Any]) -> bool:
    """Whether the `family` in a protocol.json is a digest of format 1, which today's configs cannot give again."""
    return manifest.get("versions", {}).get("robolit", "").startswith(("0.1.", "0.2.", "0.3."))
