"""95% intervals and tests for success rates.

Outcomes come as one (seeds, episodes) matrix of 0 and 1 for each axis. Axes count equally, whatever their sizes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

type Outcomes = Sequence[np.ndarray]

ALPHA = 0.05
SMALLEST_P = 1e-9
Z = float(special.ndtri(1 - ALPHA / 2))
Z_POWER = float(special.ndtri(0.8))


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    estimate: float
    low: float
    high: float

    @property
    def below(self) -> float:
        """From the lower end up to the estimate."""
        return self.estimate - self.low

    @property
    def above(self) -> float:
        """From the estimate up to the upper end."""
        return self.high - self.estimate


def wilson(rate: float, count: float) -> Interval:
    """Wilson's score interval. `count` may be an effective size, and so a fraction, which SciPy's does not take."""
    centre, spread = rate + Z**2 / (2 * count), Z * math.sqrt(rate * (1 - rate) / count + (Z / (2 * count)) ** 2)
    low, high = ((centre + sign * spread) / (1 + Z**2 / count) for sign in (-1, 1))
    return Interval(rate, 0.0 if rate == 0 else low, 1.0 if rate == 1 else high)


def mcnemar(first: np.ndarray, second: np.ndarray) -> float:
    """The exact two-sided p-value, from the episodes on which the two disagree."""
    lost, gained = int((first > second).sum()), int((first < second).sum())
    return min(1.0, 2 * float(special.bdtr(min(lost, gained), lost + gained, 0.5))) if lost + gained else 1.0


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values corrected for their number by Holm's method, in the order given."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted[np.argsort(order)].tolist()


def _mean(outcomes: Outcomes) -> float:
    return float(np.mean([matrix.mean() for matrix in outcomes]))


def _effective(counts: Sequence[int]) -> float:
    """The size of a plain sample that is as good as equally weighted samples of these sizes (Kish)."""
    return len(counts) ** 2 / sum(1 / count for count in counts)


def _over_episodes(outcomes: Outcomes) -> Interval:
    return wilson(_mean(outcomes), _effective([matrix.size for matrix in outcomes]))


def difference_over_episodes(first: Outcomes, second: Outcomes) -> Interval:
    """Second minus first on the same episodes: Newcombe (1998), method 10."""
    a, b = _over_episodes(first), _over_episodes(second)
    both = _mean([x.mean(axis=0) * y.mean(axis=0) for x, y in zip(first, second, strict=True)])
    covariance = both - a.estimate * b.estimate
    if covariance > 0:
        covariance = max(0.0, covariance - 0.5 / _effective([matrix.shape[1] for matrix in first]))
    spread = math.sqrt(a.estimate * (1 - a.estimate) * b.estimate * (1 - b.estimate))
    correlation = covariance / spread if spread else 0.0

    def margin(x: float, y: float) -> float:
        return math.sqrt(max(0.0, x * x - 2 * correlation * x * y + y * y))

    estimate = b.estimate - a.estimate
    return Interval(estimate, estimate - margin(b.below, a.above), estimate + margin(b.above, a.below))


def _margin_over_seeds(signed: Sequence[tuple[int, Outcomes]], alpha: float) -> float:
    """For a signed sum of policies' rates, with seeds and episodes as crossed random effects.

    The spread between a policy's seeds already holds the luck of single episodes, so of the spread between
    episodes only the part that all seeds share is added to it.
    """
    axes = len(signed[0][1])
    per_episode = [sum(sign * outcomes[axis].mean(axis=0) for sign, outcomes in signed) for axis in range(axes)]
    shared = sum(np.var(values, ddof=1) / np.size(values) for values in per_episode if np.size(values) > 1) / axes**2
    terms = []
    for _, outcomes in signed:
        if (seeds := len(outcomes[0])) == 1:
            continue
        terms.append((np.mean([matrix.mean(axis=1) for matrix in outcomes], axis=0).var(ddof=1) / seeds, seeds - 1))
        for matrix in (matrix for matrix in outcomes if matrix.shape[1] > 1):
            residuals = matrix - matrix.mean(axis=0) - matrix.mean(axis=1, keepdims=True) + matrix.mean()
            shared -= (residuals**2).sum() / ((seeds - 1) * (matrix.shape[1] - 1)) / matrix.size / axes**2
    if not terms:
        return 0.0
    variance = sum(term for term, _ in terms)
    freedom = variance**2 / sum(term**2 / count for term, count in terms) if variance > 1e-15 else 1  # Welch
    # Each part takes its own quantile: with pooled degrees of freedom, three seeds cover only 90%.
    over_seeds = special.stdtrit(freedom, alpha / 2) * math.sqrt(variance)
    return math.hypot(over_seeds, special.ndtri(alpha / 2) * math.sqrt(max(0.0, float(shared))))


def _with_seeds(interval: Interval, signed: Sequence[tuple[int, Outcomes]], least: float) -> Interval:
    """Never narrower than the episodes alone allow: a few seeds can agree by chance."""
    margin = _margin_over_seeds(signed, ALPHA)
    low, high = min(interval.low, interval.estimate - margin), max(interval.high, interval.estimate + margin)
    return Interval(interval.estimate, max(least, low), min(1.0, high))


def success(outcomes: Outcomes) -> Interval:
    """With one seed and one axis, Wilson's interval."""
    return _with_seeds(_over_episodes(outcomes), [(1, outcomes)], 0.0)


def difference(first: Outcomes, second: Outcomes) -> Interval:
    """Second minus first."""
    return _with_seeds(difference_over_episodes(first, second), [(-1, first), (1, second)], -1.0)


def p_value(first: np.ndarray, second: np.ndarray) -> float:
    """For one axis: McNemar's or, with several seeds, the level at which the interval just reaches zero."""
    if len(first) == len(second) == 1:
        return mcnemar(first, second)
    episodes = difference_over_episodes([first], [second])
    if (size := abs(episodes.estimate)) < 1e-12:
        return 1.0

    def excess(alpha: float) -> float:
        return _margin_over_seeds([(-1, [first]), (1, [second])], alpha) - size

    over_seeds = optimize.brentq(excess, SMALLEST_P, 1) if excess(SMALLEST_P) > 0 else SMALLEST_P
    towards_zero = episodes.below if episodes.estimate > 0 else episodes.above
    return max(over_seeds, 2 * float(special.ndtr(-Z * size / towards_zero)))


def rank_correlation(first: Sequence[float], second: Sequence[float]) -> tuple[Interval, float] | None:
    """Spearman's, with Bonett and Wright's (2000) interval and the p-value that goes with it. None for a constant."""
    from scipy.stats import spearmanr

    if len(first) < 4 or len(set(first)) < 2 or len(set(second)) < 2:
        return None
    rho, count = float(spearmanr(first, second).statistic), len(first)
    # A perfect order may be luck: it is taken as half a swap of neighbours short of perfect.
    most = 1 - 6 / (count**3 - count)
    centre, error = math.atanh(min(max(rho, -most), most)), math.sqrt((1 + rho**2 / 2) / (count - 3))
    interval = Interval(rho, min(rho, math.tanh(centre - Z * error)), max(rho, math.tanh(centre + Z * error)))
    return interval, 2 * float(special.ndtr(-abs(centre) / error))


def more_needed(interval: Interval, count: int, effect: float) -> int:
    """How many to add to `count`, to find a difference of `effect` four times in five. To two figures."""
    error = (interval.high - interval.low) / (2 * Z)
    more = max(1, math.ceil(count * (((Z + Z_POWER) * error / effect) ** 2 - 1)))
    return round(more, 2 - len(str(more)))
