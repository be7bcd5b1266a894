"""The paper's ablations, as reported (arXiv 2609.12641): MolmoAct2 on LIBERO-Plus, one seed, no intervals."""

from typing import Any

from robolit.analysis import statistics

REPORTED = {
    "baseline": 0.6362,
    "baseline-pose": 0.6545,
    "staged": 0.6546,
    "latents-only": 0.6570,
    "direct-vision": 0.6774,
    "no-stage1": 0.6823,
    "no-pose": 0.6886,
    "lit": 0.7192,
}
MIN_RECIPES = 4


def beside_the_paper(success: dict[str, dict[str, float]]) -> dict[str, Any] | None:
    """Where enough of its recipes are compared: their reported figures, and how well the two orders agree."""
    reported = {name: REPORTED[name] for name in success if name in REPORTED}
    if len(reported) < MIN_RECIPES:
        return None
    agreement = statistics.rank_correlation(list(reported.values()), [success[name]["estimate"] for name in reported])
    return {"reported": reported, "rank_correlation": vars(agreement[0]) if agreement else None}
