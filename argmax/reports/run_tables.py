"""Each run's summary and curves as tables, small enough to keep when its folder is gone."""

from collections.abc import Iterator

import numpy as np

from argmax.reports.plots import on_common_steps
from argmax.reports.results import RunGroups, RunResult, score_name
from argmax.reports.tables import Cell, ReportTable

RUN_COLUMNS = ["task", "group", "seed"]  # the first columns of both tables, which name a run


def runs(groups: RunGroups) -> ReportTable:
    """A table with a row for each run: its steps, its scores, its best step, its time, its device and its episodes."""
    rows: list[list[Cell]] = []
    for names, run in _named_runs(groups):
        facts = [run.summary.get(key) for key in ("best_step", "seconds", "device")]
        rows.append([*names, run.steps, *(_rounded(value) for value in (run.score, run.last_score, *facts))])
        rows[-1].append(run.distinct_episodes)
    header = ["steps", score_name(groups), "last policy", "best step", "seconds", "device", "episodes that differ"]
    return ReportTable([*RUN_COLUMNS, *header], rows)


def curves(groups: RunGroups) -> ReportTable:
    """A table of the points of each run's curves: every evaluation, and the training return averaged as in figures."""
    rows: list[list[Cell]] = []
    for names, run in _named_runs(groups):
        if run.unit == "updates":
            kinds = {f"{run.axis_names[1]} by update": run.evaluations}
        else:
            training = np.column_stack(on_common_steps([run.curve])) if len(run.curve) else run.curve
            kinds = {"training": training, "evaluation": run.evaluations}
        for kind, curve in kinds.items():
            rows += [[*names, kind, round(step), _rounded(value)] for step, value in curve.tolist()]
    return ReportTable([*RUN_COLUMNS, "kind", "step", "return"], rows)


def _named_runs(groups: RunGroups) -> Iterator[tuple[list[Cell], RunResult]]:
    """Each run in order of task, group and seed, as a pair: those three as table cells, and the run."""
    for task, by_label in groups.items():
        for label, results in by_label.items():
            for run in sorted(results, key=lambda run: run.config.get("seed", 0)):
                yield [task, label, run.config.get("seed")], run


def _rounded(value: Cell) -> Cell:
    """A cell with any float rounded to three decimals, or to six significant digits if that keeps more."""
    if not isinstance(value, float):
        return value
    return round(value, 3) if abs(value) >= 100 else float(f"{value:.6g}")
