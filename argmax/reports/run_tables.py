"""Each run's summary and curves as tables, small enough to keep when its folder is gone."""

from collections.abc import Iterator

import numpy as np

from argmax.reports.plots import on_common_steps
from argmax.reports.results import Groups, Result, score_name
from argmax.reports.tables import Cell, ReportTable

NAMES = ["task", "group", "seed"]


def runs(groups: Groups) -> ReportTable:
    rows: list[list[Cell]] = []
    for names, run in _each(groups):
        facts = [run.summary.get(key) for key in ("best_step", "seconds", "device")]
        rows.append([*names, run.steps, *(_rounded(value) for value in (run.score, run.last_score, *facts))])
    return ReportTable([*NAMES, "steps", score_name(groups), "last policy", "best step", "seconds", "device"], rows)


def curves(groups: Groups) -> ReportTable:
    """Every evaluation, and the training return averaged as in the figure."""
    rows: list[list[Cell]] = []
    for names, run in _each(groups):
        training = np.column_stack(on_common_steps([run.curve])) if len(run.curve) else run.curve
        kinds = {"training": training, "evaluation": run.evaluations}
        for kind, curve in (
            {f"{run.axis_names[1]} by update": run.evaluations} if run.unit == "updates" else kinds
        ).items():
            rows += [[*names, kind, round(step), _rounded(value)] for step, value in curve.tolist()]
    return ReportTable([*NAMES, "kind", "step", "return"], rows)


def _each(groups: Groups) -> Iterator[tuple[list[Cell], Result]]:
    for task, by_label in groups.items():
        for label, results in by_label.items():
            for run in sorted(results, key=lambda run: run.config.get("seed", 0)):
                yield [task, label, run.config.get("seed")], run


def _rounded(value: Cell) -> Cell:
    return round(value, 3) if isinstance(value, float) else value
