"""What the figures allow one to say, in plain words."""

from typing import Any

from robolit.analysis import statistics
from robolit.analysis.statistics import ALPHA, Interval, Outcomes
from robolit.analysis.tables import has_many
from robolit.evaluation.contract import CLEAN

NEGLIGIBLE = 0.05  # A difference is worth finding from five points on.
ONE_SEED = "; with one training seed, this is about these policies, not their recipes"


def _claim(words: str, *compared: Outcomes) -> str:
    """A sentence that is quoted alone must still say how far it reaches."""
    return words + ONE_SEED * any(len(outcomes[0]) == 1 for outcomes in compared) + "."


def _points(interval: Interval) -> str:
    return (
        f"{100 * interval.estimate:+.1f} points, 95% interval {100 * interval.low:+.1f} to {100 * interval.high:+.1f}"
    )


def _direction(first: Outcomes, second: Outcomes) -> tuple[int, Interval]:
    """1 or -1 where the second is surely better or worse. On one axis the test must agree with the interval."""
    interval = statistics.difference(first, second)
    if len(first) == 1 and statistics.p_value(first[0], second[0]) >= ALPHA:
        return 0, interval
    return (interval.low > 0) - (interval.high < 0), interval


def _against(name: str, rival: str, own: Outcomes, theirs: Outcomes, where: str) -> str:
    direction, interval = _direction(theirs, own)
    if direction:
        word = "better" if direction > 0 else "worse"
        return _claim(f"{name} does {word} than {rival}{where} ({_points(interval)})", own, theirs)
    opening = f"{name} against {rival}{where} ({_points(interval)})"
    if interval.low > -NEGLIGIBLE and interval.high < NEGLIGIBLE:
        return _claim(f"{opening}: any difference is under {100 * NEGLIGIBLE:.0f} points", own, theirs)
    effect, over_episodes = max(abs(interval.estimate), NEGLIGIBLE), statistics.difference_over_episodes(theirs, own)
    if interval.high - interval.low > 1.5 * (over_episodes.high - over_episodes.low):
        return f"{opening}: not enough seeds to tell; they differ too much for more episodes to help."
    more = statistics.more_needed(interval, sum(matrix.shape[1] for matrix in own), effect)
    return f"{opening}: not enough episodes to tell; about {more:,} more needed to find {100 * effect:.0f} points."


def verdict(document: dict[str, Any], overall: dict[str, Outcomes]) -> list[str]:
    """Sentences on a comparison. `overall` holds each policy's outcomes on the axes that count."""
    where = "" if document["overall"]["axes"] == [CLEAN] else " under shift"
    first, *others = overall
    sentences = []
    if not others:
        rate = document["overall"]["success"][first]
        sentences.append(
            f"{first} succeeds in {rate['estimate']:.1%} of episodes{where} "
            f"(95% interval {rate['low']:.1%} to {rate['high']:.1%})."
        )
    undecided = [name for name in others if has_many(document) and not _direction(overall[first], overall[name])[0]]
    if undecided:
        sentences.append(f"The intervals do not separate these from {first}{where}: {', '.join(undecided)}.")
    for name in others:
        if name not in undecided:
            sentences.append(_against(name, first, overall[name], overall[first], where))
        entries = {axis: row["differences"][name] for axis, row in document["axes"].items()}
        for word, sign in (("better", 1), ("worse", -1)):
            sure = [
                axis for axis, entry in entries.items() if entry["p_adjusted"] < ALPHA and sign * entry["estimate"] > 0
            ]
            if sure and len(entries) > 1:
                words = f"Corrected for {len(entries)} axes, {name} does {word} on {', '.join(sure)}"
                sentences.append(_claim(words, overall[name], overall[first]))
    twin, *augmented = document["augmented"]["overall"]["success"] if "augmented" in document else [first]
    sentences += [_against(name, twin, overall[name], overall[twin], where) for name in augmented]
    if agreement := (document["paper"] or {}).get("rank_correlation"):
        words = (
            f"The rank correlation with the paper's order of these recipes is {agreement['estimate']:+.2f} "
            f"(95% interval {agreement['low']:+.2f} to {agreement['high']:+.2f})"
        )
        sentences.append(_claim(words, *(overall[name] for name in document["paper"]["reported"])))
    for blind in (policy["name"] for policy in document["policies"] if policy["blind"]):
        for name in (policy["name"] for policy in document["policies"] if not policy["blind"]):
            direction, interval = _direction(overall[blind], overall[name])
            if direction <= 0:
                surely = "" if interval.estimate <= 0 else ", on this evidence,"
                words = f"{name} does no better{surely} than {blind}{where} ({_points(interval)}), which uses no camera"
                sentences.append(_claim(words, overall[name], overall[blind]))
    return sentences
