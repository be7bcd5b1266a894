import numpy as np
import pytest
from scipy import special, stats

from robolit.analysis import statistics


def paired(both, first_only, second_only, neither):
    return np.repeat([[1, 1, 0, 0], [1, 0, 1, 0]], [both, first_only, second_only, neither], axis=1)[:, None]


@pytest.mark.parametrize("count", [1, 7, 100, 2000])
def test_wilson_agrees_with_scipy(count):
    for successes in {0, 1, count // 3, count}:
        expected = stats.binomtest(successes, count).proportion_ci(method="wilson")
        found = statistics.success([(np.arange(count) < successes)[None].astype(float)])
        assert (found.low, found.high) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(("lost", "gained"), [(0, 1), (1, 16), (9, 9), (40, 25), (0, 600)])
def test_mcnemar_agrees_with_scipy(lost, gained):
    assert statistics.p_value(*paired(5, lost, gained, 3)) == pytest.approx(stats.binomtest(lost, lost + gained).pvalue)


def test_without_disagreement_nothing_is_shown_and_something_is_left_open():
    first, second = paired(20, 0, 0, 0)
    interval = statistics.difference([first], [second])
    assert statistics.p_value(first, second) == 1 and interval.low < -0.1 and interval.high > 0.1


def test_holm():
    assert statistics.holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize("count", [8, 30])
def test_the_rank_correlations_interval_covers_and_agrees_with_its_p(count):
    random, covered, pearson = np.random.default_rng(0), 0, 0.6
    for _ in range(300):
        pairs = random.multivariate_normal([0, 0], [[1, pearson], [pearson, 1]], count)
        interval, p_value = statistics.rank_correlation(*pairs.T)
        covered += interval.low <= 6 / np.pi * np.arcsin(pearson / 2) <= interval.high
        assert (p_value < 0.05) == (interval.low > 0 or interval.high < 0)
    assert covered >= 0.92 * 300


def test_a_perfect_order_of_few_is_not_certain_and_a_constant_has_none():
    interval, _ = statistics.rank_correlation([1, 2, 3, 4], [1, 4, 9, 16])
    assert interval.low < 0 and interval.estimate == interval.high == 1
    assert statistics.rank_correlation([1, 2, 3, 4], [5, 5, 5, 5]) is None


def test_axes_count_equally_whatever_their_sizes():
    assert statistics.success([np.ones((1, 1000)), np.zeros((1, 10))]).estimate == 0.5


@pytest.mark.parametrize(
    ("seeds", "axes", "episodes", "seed_spread", "levels"),
    [
        (1, 1, 100, 0, (0.3, 0.8)),
        (1, 1, 50, 0, (1.4, 2.5)),
        (1, 7, 30, 0, (0, 0.5)),
        (1, 7, 5, 0, (0.5, 1.2)),
        (3, 1, 100, 0.4, (0.3, 0.8)),
        (3, 7, 30, 0.4, (0, 0.5)),
        (5, 2, 60, 0.15, (0.5, 0.5)),
    ],
)
def test_95_percent_intervals_cover_about_95_percent(seeds, axes, episodes, seed_spread, levels):
    """Episodes differ in how hard they are, for both policies alike; each seed is better or worse throughout."""
    random, trials = np.random.default_rng(0), 1000
    truth = special.ndtr(np.array(levels) / np.sqrt(2 + seed_spread**2))
    covered = np.zeros(2)
    for _ in range(trials):
        ease = random.normal(size=(axes, 1, episodes))
        first, second = (
            1.0
            * (
                level + ease + seed_spread * random.normal(size=(seeds, 1))
                > random.normal(size=(axes, seeds, episodes))
            )
            for level in levels
        )
        rate, gap = statistics.success(list(first)), statistics.difference(list(first), list(second))
        covered += [rate.low <= truth[0] <= rate.high, gap.low <= truth[1] - truth[0] <= gap.high]
    assert (covered / trials > 0.925).all() and (covered / trials < 0.985).all(), covered


def test_seeds_that_disagree_widen_the_interval():
    def rates(*successes):
        return [1.0 * (np.arange(1000) < np.array(successes)[:, None])]

    assert statistics.difference(rates(500, 500, 500), rates(600, 600, 600)).low > 0
    scattered = statistics.difference(rates(500, 500, 500), rates(400, 600, 800))
    assert scattered.low < 0 and statistics.p_value(*rates(500, 500, 500), *rates(400, 600, 800)) > 0.05


def test_the_episodes_asked_for_are_about_enough():
    random, shares = np.random.default_rng(0), [0.6, 0.08, 0.18, 0.14]
    first, second = paired(*(np.array(shares) * 50).astype(int))
    total = 50 + statistics.more_needed(statistics.difference([first], [second]), 50, effect=0.1)
    power = np.mean([statistics.p_value(*paired(*random.multinomial(total, shares))) < 0.05 for _ in range(500)])
    assert 0.7 < power < 0.9
