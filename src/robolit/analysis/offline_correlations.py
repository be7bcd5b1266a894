"""Whether what `inspect` measures offline ranks policies as their success under shift does."""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from robolit.analysis import statistics
from robolit.analysis.inspection.edit_names import INSTRUCTION, is_harmless
from robolit.evaluation.contract import CLEAN

type Figures = dict[str, Any]  # of one run, as `robolit inspect` gives them

MIN_POLICIES = 6


def _mean(values: Iterable[float]) -> float | None:
    return fmean(found) if (found := list(values)) else None


def _over_edits(key: str) -> Callable[[Figures], float | None]:
    return lambda run: _mean(x for edit, x in run[key].items() if is_harmless(edit))


def _health(check: str) -> Callable[[Figures], float | None]:
    return lambda run: run["health"].get(check, {}).get("figure")


OFFLINE_FIGURES: dict[str, Callable[[Figures], float | None]] = {
    "chunk error, unedited": lambda run: run["chunk_error"].get(CLEAN),
    "chunk error under edits": _over_edits("chunk_error"),
    "chunk change under edits": _over_edits("chunk_change"),
    "chunk change for another instruction": lambda run: run["chunk_change"].get(INSTRUCTION),
    "attention shift under edits": _over_edits("attention_shift"),
    "held-out action loss": lambda run: run["held_out"].get("action_loss"),
    "goal error over copying": lambda run: _mean(
        error["decoded"] / error["copied"] for error in run["goal_error"].values() if error["copied"]
    ),
    "the expert uses the latents": _health("uses_latents"),
    "the latents use the image": _health("uses_image"),
}


def correlations(policies: Sequence[tuple[Figures, float]]) -> dict[str, dict[str, float]]:
    """For each figure that varies over enough of these (figures, success) pairs."""
    found = {}
    for name, figure in OFFLINE_FIGURES.items():
        pairs = [(x, success) for run, success in policies if (x := figure(run)) is not None and math.isfinite(x)]
        if len(pairs) >= MIN_POLICIES and (result := statistics.rank_correlation(*zip(*pairs, strict=True))):
            interval, p_value = result
            found[name] = {"policies": len(pairs), **vars(interval), "p_value": p_value}
    for entry, adjusted in zip(found.values(), statistics.holm([x["p_value"] for x in found.values()]), strict=True):
        entry["p_adjusted"] = adjusted
    return found
