"""Pairs each group of runs with its baseline, and says in a word whether it is better."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from argmax.errors import ArgmaxError, did_you_mean
from argmax.reports.comparing import significance
from argmax.reports.comparing.significance import LEVEL, Difference, Evidence
from argmax.reports.grouping import labels_in_order
from argmax.reports.results import RunGroups, RunResult, scores_of

BETTER = "better"
WORSE = "worse"
CANNOT_TELL = "cannot tell"
TOO_FEW_SEEDS = "too few seeds"
NOT_COMPARED = "not compared"


class Pair(NamedTuple):
    """A group's runs on one task, and its baseline's. `baseline` is None, with no runs, if the task has none for it."""

    task: str
    label: str
    baseline: str | None
    runs: list[RunResult]
    baseline_runs: list[RunResult]

    @property
    def scores(self) -> tuple[list[float], list[float]]:
        """The scores of the group's finished runs, and of the baseline's."""
        return scores_of(self.runs), scores_of(self.baseline_runs)


class Verdict(NamedTuple):
    """A word for a comparison, and the p behind it, which allows for the other comparisons in its table."""

    word: str
    p: float | None = None


class TaskComparison(NamedTuple):
    """A group against its baseline on one task. The numbers are None unless both have a scored run."""

    pair: Pair
    difference: Difference | None
    probability: float | None
    verdict: Verdict


class OverallComparison(NamedTuple):
    """A group against its baseline on all the tasks that both have finished, with a pair for each."""

    pairs: list[Pair]
    probability: float
    verdict: Verdict


def choose_baseline(groups: RunGroups, name: str | None) -> str | None:
    """The baseline: `name`, which must be a variant, an agent or a group's label, or else the one a sweep marked."""
    firsts = [runs[0] for by_label in groups.values() for runs in by_label.values()]
    if name is None:
        return next((run.variant.name for run in firsts if run.variant and run.variant.is_baseline), None)
    choices = list(dict.fromkeys([*map(_name_of, firsts), *labels_in_order(groups)]))
    if name not in choices:
        listed = ", ".join(f"'{choice}'" for choice in choices)
        raise ArgmaxError(f"no group is called '{name}'.{did_you_mean(name, choices)} The baseline may be: {listed}.")
    return name


def pair_with_baseline(groups: RunGroups, baseline: str) -> list[Pair]:
    """A pair for each group on each task, other than the baseline's own.

    If the baseline is a variant or an agent that has several groups, as with a grid, each other group is set beside
    the one with the same settings.
    """
    pairs = []
    for task, by_label in groups.items():
        named = [label for label, runs in by_label.items() if _name_of(runs[0]) == baseline]
        own = [baseline] if baseline in by_label else named
        for label, runs in by_label.items():
            if label not in own:
                as_baseline = baseline + label.removeprefix(_name_of(runs[0]))
                match = max((x for x in own if f"{as_baseline}, ".startswith(f"{x}, ")), key=len, default=None)
                pairs.append(Pair(task, label, match, runs, by_label[match] if match else []))
    return pairs


def compare_by_task(pairs: Sequence[Pair]) -> list[TaskComparison]:
    """Compare each pair's mean scores. The verdicts allow for the number of pairs."""
    differences = {at: significance.difference_of_means(*x.scores) for at, x in enumerate(pairs) if all(x.scores)}
    verdicts = dict(zip(differences, judge([(x.value, x.evidence) for x in differences.values()]), strict=True))
    return [
        TaskComparison(pair, differences[at], significance.probability_of_improvement(*pair.scores), verdicts[at])
        if at in differences
        else TaskComparison(pair, None, None, Verdict(NOT_COMPARED))
        for at, pair in enumerate(pairs)
    ]


def compare_over_tasks(pairs: Sequence[Pair]) -> list[OverallComparison]:
    """Compare each group with its baseline over all their tasks, if both have scores on two or more."""
    by_group = defaultdict(list)
    for pair in pairs:
        if all(pair.scores):
            by_group[pair.label, pair.baseline].append(pair)
    shared = [found for found in by_group.values() if len(found) > 1]
    tests = [significance.improvement_over_tasks([pair.scores for pair in found]) for found in shared]
    verdicts = judge([(probability - 0.5, evidence) for probability, evidence in tests])
    return [OverallComparison(found, test[0], x) for found, test, x in zip(shared, tests, verdicts, strict=True)]


def judge(tests: Sequence[tuple[float, Evidence]]) -> list[Verdict]:
    """A verdict for each test, which is a gain and the evidence for it. At most 5% of such lists have a false one."""
    usable = [at for at, (_, evidence) in enumerate(tests) if evidence.least_p <= LEVEL]
    verdicts = [Verdict(TOO_FEW_SEEDS)] * len(tests)
    for at, p in zip(usable, significance.holm([tests[at][1].p for at in usable]), strict=True):
        gain, evidence = tests[at]
        if p < LEVEL:
            verdicts[at] = Verdict(BETTER if gain > 0 else WORSE, p)
        else:
            verdicts[at] = Verdict(TOO_FEW_SEEDS if evidence.least_p * len(usable) > LEVEL else CANNOT_TELL, p)
    return verdicts


def _name_of(run: RunResult) -> str:
    """What the label of a run's group starts with: its variant's name, or else its agent's."""
    return run.variant.name if run.variant else str(run.config.get("agent.name"))
