"""The tests behind a report's verdicts. Figures marked as SciPy's are from `scipy.stats.ttest_ind`."""

import itertools

import numpy as np
import pytest

from argmax.reports.comparing import significance
from argmax.reports.comparing.significance import difference_of_means, holm, improvement_over_tasks
from argmax.reports.comparing.verdicts import judge
from benchmarks.false_alarms import SCORES, verdicts


def words(*pairs):
    found = [difference_of_means(ours, theirs) for ours, theirs in pairs]
    return [verdict.word for verdict in judge([(difference.value, difference.evidence) for difference in found])]


def test_equal_numbers_of_seeds_get_scipys_welch_interval():
    value, low, high, evidence = difference_of_means([19, 24, 31, 22, 28], [12, 20, 15, 9, 17])
    assert (value, low, high, evidence.p) == pytest.approx((10.2, 3.583348, 16.816652, 0.00751858))


def test_a_few_seeds_that_agree_get_scipys_pooled_interval():
    _, low, high, evidence = difference_of_means([30, 30.5, 31], [12, 40, 15, 9, 33, 21, 28, 5])
    assert (low, high, evidence.p) == pytest.approx((-6.561071, 26.811071, 0.2030897))


def test_a_tie_is_half_an_improvement():
    # 1 ties one of three, and 4 beats two and ties one.
    assert significance.probability_of_improvement([1, 4], [1, 2, 4]) == pytest.approx((0.5 + 2.5) / 6)


def test_holms_rule_keeps_the_order_of_the_p_values():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("ours", "theirs", "word"),
    [
        ([500], [9] * 10, "too few seeds"),
        ([500, 499], [9, 10], "too few seeds"),
        ([500] * 3, [9] * 3, "better"),
        ([-200] * 3, [-110, -105, -120], "worse"),
        ([0.1 + 0.2] * 5, [0.3] * 7, "cannot tell"),
    ],
)
def test_scores_with_little_or_no_spread(ours, theirs, word):
    assert words((ours, theirs)) == [word]


def test_more_comparisons_need_more_seeds():
    """Three coins land heads and three tails, or the reverse, once in 32 tries. For four it is once in 128."""
    assert words(*[([500] * 3, [9] * 3)] * 2) == ["too few seeds"] * 2
    assert words(*[([500] * 4, [9] * 4)] * 6) == ["better"] * 6
    assert [significance.seeds_needed(count) for count in (1, 2, 6, 7)] == [3, 4, 4, 5]


def test_the_shuffles_over_tasks_agree_with_trying_every_one():
    tasks = [([1, 4, 4], [0, 1, 4]), ([900, 700], [100, 800, 300])]

    def share(ours, theirs):
        return np.mean([(a > b) + (a == b) / 2 for a in ours for b in theirs])

    def every_share(ours, theirs):
        return [share(order[: len(ours)], order[len(ours) :]) for order in itertools.permutations(ours + theirs)]

    observed = np.mean([share(*task) for task in tasks])
    possible = np.add.outer(*(every_share(*task) for task in tasks)) / 2
    probability, evidence = improvement_over_tasks(tasks)
    assert probability == pytest.approx(observed)
    assert evidence.p == pytest.approx(np.mean(abs(possible - 0.5) >= observed - 0.5 - 1e-9), abs=0.015)


def test_one_seed_on_each_of_enough_tasks_gives_a_verdict():
    five, seven = (improvement_over_tasks([([2], [1])] * count)[1] for count in (5, 7))
    assert [judge([(1, evidence)])[0].word for evidence in (five, seven)] == ["too few seeds", "better"]


@pytest.mark.parametrize("shape", SCORES)
def test_identical_variants_are_seldom_called_different(shape):
    random = np.random.default_rng(0)
    draw = SCORES[shape]
    found = [verdicts(draw(random, 10), [draw(random, count)]) for count in (3, 10) for _ in range(100)]
    assert 1 <= sum(word != {"cannot tell"} for word in found) <= 16  # 10 are expected
