"""The two scores that a run can be judged by, their names in its files, and how a score is shown as text."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from argmax.settings.facts import CHANGES_ESTIMATE, CHANGES_RETURN, Flag

LOGGED_VALUE = "holdout/logged_value"  # the fitted Q value of the policy that made the data
LEAST_DIGITS = 3  # significant digits in the text of a score
MOST_DIGITS = 8  # beyond these, two scores differ only by rounding


class Score(NamedTuple):
    """One way to judge a policy. Higher is better.

    Attributes:
        name: Its key in a policy's notes. After `best_`, it is its key in a summary.
        metric: Its key in a line of the log.
        label: What a table or a message calls it.
        curve_label: What a figure's axis calls it.
        changed_by: The flag that marks each config key whose value changes what this score measures.
    """

    name: str
    metric: str
    label: str
    curve_label: str
    changed_by: Flag

    def last_in(self, summary: Mapping[str, Any]) -> float | None:
        """This score's value at a run's last evaluation, from the run's summary. None if it was not measured."""
        value = {**summary, **summary.get("holdout", {})}.get(self.metric)
        return None if value is None else float(value)


MEAN_RETURN = Score("mean_return", "eval_mean_return", "mean return", "evaluation return", CHANGES_RETURN)
FITTED_VALUE = Score("fqe_value", "holdout/fqe_value", "fitted Q value", "fitted Q value", CHANGES_ESTIMATE)
SCORES = (MEAN_RETURN, FITTED_VALUE)


def score_for(has_environment: bool) -> Score:
    """The score that a run is judged by: mean return if it has an environment, else a value from held-out data."""
    return MEAN_RETURN if has_environment else FITTED_VALUE


def score_text(score: float, beside: Iterable[float] = ()) -> str:
    """A score as text, with at least two decimals and three significant digits, such as 475.20 or 0.000215.

    It gets more digits where it would look the same as another of the numbers `beside` it, such as an interval's end.
    """
    others = [other for other in beside if _with_digits(other, MOST_DIGITS) != _with_digits(score, MOST_DIGITS)]
    digits = LEAST_DIGITS
    while any(_with_digits(other, digits) == _with_digits(score, digits) for other in others):
        digits += 1
    return _with_digits(score, digits)


def _with_digits(number: float, digits: int) -> str:
    """A number with at least two decimals and `digits` significant digits. A huge or a tiny one gets an exponent."""
    if not number or not math.isfinite(number):
        return f"{number:z.2f}"
    scientific = f"{number:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    return f"{number:.{max(digits - 1 - exponent, 2)}f}" if -5 <= exponent < 9 else scientific


def is_scored(notes: Mapping[str, Any]) -> bool:
    """Whether a policy's notes hold a score, as they do if an evaluation chose the policy as its run's best."""
    return any(score.name in notes for score in SCORES)


def summary_entries(latest: Mapping[str, Any], best: Mapping[str, Any], has_dataset: bool) -> dict[str, Any]:
    """The scores in `summary.json`, from the record of the latest evaluation and the notes of the best policy.

    With `has_dataset`, for a run that learns from logged data, they include the best policy's count of updates. The
    best policy's entries are None where `best` lacks them, as its score is until the run has ended.
    """
    entries = {
        "eval_mean_return": latest["mean_return"],
        "best_mean_return": best.get("mean_return"),
        "best_step": best.get("steps"),
    }
    if latest["mean_return"] is not None and latest.get("success_rate") is not None:
        entries["eval_success_rate"] = latest["success_rate"]
    if "measure_changed_at" in latest:  # the log's scores up to there were measured differently
        entries["measure_changed_at"] = latest["measure_changed_at"]
    if has_dataset:
        entries["best_updates"] = best.get("updates")
    if latest.get("holdout"):
        entries |= {"best_fqe_value": best.get("fqe_value"), "holdout": latest["holdout"]}
    return entries


def outdated_until(summary: Mapping[str, Any]) -> dict[str, int]:
    """The last `step` and `updates` at which a run's log may hold a score that was measured in an earlier way.

    It is empty unless a resume changed the measure. A run that ended where that happened was scored again there.
    """
    changed = summary.get("measure_changed_at", {})
    is_rescored = summary.get("finished") and changed == {"step": summary["steps"], "updates": summary.get("updates")}
    return {unit: count - 1 if is_rescored else count for unit, count in changed.items()}


def score_lines(summary: Mapping[str, Any]) -> list[str]:
    """A sentence for each score in a run's summary, with its last and its best value."""
    is_by_updates = summary.get("best_updates") and not summary["best_step"]
    place = f"update {summary['best_updates']:,}" if is_by_updates else f"step {summary['best_step'] or 0:,}"
    lines = []
    for score in SCORES:
        last = score.last_in(summary)
        best = summary.get(f"best_{score.name}")
        if last is not None and best is not None:
            at_best = f"{score_text(best)} at {place} (best.npz)"
            lines.append(f"{score.label} {score_text(last)} at the end (last.npz), {at_best}")
        elif last is not None and f"best_{score.name}" in summary and not summary["finished"]:
            lines.append(f"{score.label} {score_text(last)} in the latest evaluation")
    if "eval_success_rate" in summary:
        lines.append(f"success rate {summary['eval_success_rate']:.3g} in the latest evaluation")
    if (logged := summary.get("holdout", {}).get(LOGGED_VALUE)) is not None:
        lines.append(f"{FITTED_VALUE.label} {score_text(logged)} for the policy that made the data")
    return lines
