"""The tables and the figure of a report's comparisons."""

from collections.abc import Sequence

import numpy as np

from argmax.reports import plots
from argmax.reports.comparing.significance import seeds_needed
from argmax.reports.comparing.verdicts import BETTER, TOO_FEW_SEEDS, WORSE, OverallComparison, Pair, TaskComparison
from argmax.reports.results import RunResult
from argmax.reports.study_plots import PaperFigure
from argmax.reports.tables import Cell, ReportTable

LABEL_LETTERS = 24  # in one line of a group's label beside the figure
ROW_HEIGHT = 0.13  # in inches, for each line of a label


def by_task_table(comparisons: Sequence[TaskComparison]) -> ReportTable:
    """A table with a row for each group on each task: its verdict, and the numbers behind it."""
    needed = seeds_needed(sum(comparison.difference is not None for comparison in comparisons))
    rows: list[list[Cell]] = []
    for pair, difference, probability, verdict in comparisons:
        notes = [f"needs at least {needed} seeds each"] if verdict.word == TOO_FEW_SEEDS else []
        if difference and len({score for scores in pair.scores for score in scores}) == 1:
            notes.append("every run has the same score")
        names: list[Cell] = [pair.task, pair.label, pair.baseline or "", verdict.word]
        estimate = [difference.value, difference.low, difference.high] if difference else [None] * 3
        note = "; ".join([*notes, *_caveats([pair])])
        rows.append([*names, *estimate, probability, verdict.p, *map(len, pair.scores), note])
    numbers = ["difference", "low", "high", "probability of improvement", "p", "seeds", "baseline seeds"]
    return ReportTable(["task", "group", "baseline", "verdict", *numbers, "note"], rows)


def over_tasks_table(comparisons: Sequence[OverallComparison]) -> ReportTable:
    """A table with a row for each group: its verdict over all the tasks that it shares with its baseline."""
    rows: list[list[Cell]] = [
        [
            pairs[0].label,
            pairs[0].baseline,
            verdict.word,
            probability,
            verdict.p,
            len(pairs),
            "; ".join(_caveats(pairs)),
        ]
        for pairs, probability, verdict in comparisons
    ]
    return ReportTable(["group", "baseline", "verdict", "probability of improvement", "p", "tasks", "note"], rows)


def differences_figure(
    comparisons: Sequence[TaskComparison], baseline: str, styles: plots.Styles, width: float | None
) -> PaperFigure | None:
    """A figure of each group's difference from the baseline, with a panel for each task. None if there is no interval.

    A marker is filled where the verdict is better or worse. `width` is in inches, or None for the usual one.
    """
    drawn = [(x.pair, x.difference, x.verdict) for x in comparisons if x.difference and x.difference.low is not None]
    if not drawn:
        return None
    tasks = list(dict.fromkeys(pair.task for pair, _, _ in drawn))
    labels = [label for label in styles if any(pair.label == label for pair, _, _ in drawn)]
    names = [plots.wrapped(label, LABEL_LETTERS) for label in labels]
    row_height = 0.04 + ROW_HEIGHT * max(name.count("\n") + 1 for name in names)
    figure = PaperFigure(len(tasks), width, panel_height=0.75 + row_height * len(labels))
    panels = dict(zip(tasks, figure.axes, strict=True))
    for pair, (value, low, high, _), verdict in drawn:
        style = styles[pair.label]
        row = labels.index(pair.label)
        fill = style["color"] if verdict.word in (BETTER, WORSE) else "white"
        panels[pair.task].plot(np.array([low, high]), [row, row], color=style["color"], linewidth=1.2)
        panels[pair.task].plot(value, row, style["marker"], color=style["color"], markerfacecolor=fill, markersize=5)
    for number, (task, axes) in enumerate(panels.items()):
        axes.axvline(0, color="black", linewidth=0.6, zorder=1)
        axes.set_yticks(range(len(labels)), names, parse_math=False)
        axes.tick_params(labelleft=number % figure.columns == 0)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        figure.label_panel(axes, task, plots.wrapped(f"difference from {baseline}", 28), "")
    return figure


def _caveats(pairs: Sequence[Pair]) -> list[str]:
    """What a reader must know before trusting a comparison of these pairs, as short phrases."""
    if any(pair.baseline is None for pair in pairs):
        return ["no baseline was run and scored in the same way"]
    notes = []
    ours = sum(len(pair.runs) - len(pair.scores[0]) for pair in pairs)
    theirs = sum(len(pair.baseline_runs) - len(pair.scores[1]) for pair in pairs)
    for count, whose in ((ours, "its"), (theirs, "the baseline's")):
        if count:
            notes.append(f"{count} of {whose} runs not scored")
    lengths = [(_length_text(pair.runs), _length_text(pair.baseline_runs)) for pair in pairs]
    notes += [f"trained for {own}, the baseline for {other}" for own, other in lengths if own != other][:1]
    return notes


def _length_text(runs: list[RunResult]) -> str:
    return f"{runs[0].length:,} {runs[0].axis_names[0]}"
