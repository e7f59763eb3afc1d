"""Figures that compare groups of runs. They have the size and the type of a paper's figures, and read well in grey."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, ScalarFormatter

from argmax.reports import statistics
from argmax.reports.plots import CurveKind, ReportFigure, Styles, label_axes, on_common_steps, wrapped
from argmax.reports.results import RunGroups, RunResult

# In inches. The first two fit the two-column templates of ICML, AAAI and IEEE.
COLUMN_WIDTH = 3.25
PAGE_WIDTH = 6.75
NARROWEST_PANEL = 2.1
TITLE_LETTER_WIDTH = 0.08
# In points.
LABEL_FONT_SIZE = 8
TICK_FONT_SIZE = 7
MARKERS_ON_A_LINE = 5


class PaperFigure(ReportFigure):
    """A figure with `count` panels in rows, which goes into a paper with no scaling.

    `width` is in inches. With None it is a column's for one panel, and a page's for more.
    """

    def __init__(self, count: int, width: float | None, panel_height: float | None = None) -> None:
        width = width or (COLUMN_WIDTH if count == 1 else PAGE_WIDTH)
        rows = math.ceil(count / max(int(width / NARROWEST_PANEL), 1))
        self.columns = math.ceil(count / rows)
        super().__init__(width, rows * (panel_height or 0.85 + 0.45 * width / self.columns))
        for number in range(count):
            self.add_subplot(rows, self.columns, number + 1)

    def label_panel(self, axes: Axes, title: str, x: str, y: str) -> None:
        """Give a panel its title and its axes' labels, in a paper's type sizes."""
        letters = int((self.get_figwidth() / self.columns - 0.4) / TITLE_LETTER_WIDTH)
        label_axes(axes, wrapped(title, letters), x, wrapped(y, 28))
        for text in (axes.title, axes.xaxis.label, axes.yaxis.label):
            text.set_fontsize(LABEL_FONT_SIZE)
        axes.tick_params(labelsize=TICK_FONT_SIZE, length=2.5, pad=2)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        for axis in (axes.xaxis, axes.yaxis):
            if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
                formatter.set_powerlimits((-3, 6))
            axis.get_offset_text().set_fontsize(TICK_FONT_SIZE)


def tasks_with_curves(groups: RunGroups, kind: CurveKind) -> RunGroups:
    """The part of `groups` for the tasks in which at least one run has a curve of the given kind."""
    return {
        task: by_label
        for task, by_label in groups.items()
        if any(len(kind.curve(run)) for runs in by_label.values() for run in runs)
    }


def curves(groups: RunGroups, styles: Styles, kind: CurveKind, width: float | None = None) -> PaperFigure:
    """A figure of learning curves with a panel for each task: each group's mean, with its 95% interval over seeds.

    Two seeds are drawn as thin lines in place of an interval.
    """
    figure = PaperFigure(len(groups), width)
    lines = {}
    seeds = defaultdict(set)
    for axes, (task, by_label) in zip(figure.axes, groups.items(), strict=True):
        # Steps and updates cannot share an axis. Where a task has both kinds of run, those with steps are drawn.
        first = min((run for runs in by_label.values() for run in runs), key=lambda run: run.unit != "step")
        drawn = {
            label: on_common_steps(found)
            for label, runs in by_label.items()
            if (found := _curves_to_draw([run for run in runs if run.unit == first.unit], kind))
        }
        for number, (label, (steps, values)) in enumerate(drawn.items()):
            bands = statistics.mean_bands(values)
            if values.shape[1] == 2:  # their interval would be 13 times as wide as the gap between them
                axes.plot(steps, values, color=styles[label]["color"], linewidth=0.4, alpha=0.5)
                bands[1:] = bands[0]
            lines[label] = _draw_band(axes, steps, bands, styles[label], number, len(drawn))
            seeds[label].add(values.shape[1])
        if drawn:
            _keep_to_range(axes, np.concatenate([values.ravel() for _, values in drawn.values()]))
        figure.label_panel(axes, task, first.axis_names[0], kind.axis_label(first))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    counts = {label: _seed_count_text(seeds[label]) for label in styles if label in lines}
    if len(counts) > 1 and len(set(counts.values())) == 1:
        figure.add_legend({label: lines[label] for label in counts}, title=f"{next(iter(counts.values()))} each")
    elif counts:
        figure.add_legend({f"{label} ({count})": lines[label] for label, count in counts.items()})
    return figure


def aggregates(scores: Mapping[str, statistics.TaskScores], styles: Styles, width: float | None = None) -> PaperFigure:
    """A figure of each group's IQM, median and mean with their intervals, and the groups' performance profiles.

    `scores` has the human-normalized scores of each group, by label.
    """
    labels = [label for label in styles if label in scores]
    names = [wrapped(label, 24) for label in labels]
    bars_height = 0.8 + len(labels) * (0.04 + 0.13 * max(name.count("\n") + 1 for name in names))
    figure = PaperFigure(len(statistics.AGGREGATES) + 1, width, max(bars_height, 2.0))
    *panels, profiles = figure.axes
    for number, (axes, (name, statistic)) in enumerate(zip(panels, statistics.AGGREGATES.items(), strict=True)):
        axes.use_sticky_edges = False
        for row, label in enumerate(labels):
            value, low, high = statistics.with_interval(statistic, scores[label])
            axes.barh(row, high - low, 0.6, low, color=styles[label]["color"], alpha=0.5)
            axes.vlines(value, row - 0.3, row + 0.3, color="black", linewidth=1)
        axes.set_yticks(range(len(labels)), names, parse_math=False)
        axes.tick_params(labelleft=number % figure.columns == 0)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        figure.label_panel(axes, name, "human-normalized score", "")
    pooled = np.concatenate([task for tasks in scores.values() for task in tasks])
    thresholds = np.linspace(min(pooled.min(), 0), pooled.max(), 100)
    lines = {}
    for number, label in enumerate(labels):
        shares = statistics.with_interval(lambda tasks: statistics.profile(tasks, thresholds), scores[label])
        lines[label] = _draw_band(profiles, thresholds, shares, styles[label], number, len(labels))
    figure.label_panel(profiles, "Performance profile", "human-normalized score", "share of runs above it")
    figure.add_legend(lines)
    return figure


def _curves_to_draw(runs: list[RunResult], kind: CurveKind) -> list[np.ndarray]:
    """A group's curves. Once some of its runs have finished, only theirs, so that a failed run cuts no curve short.

    Nor does a run that `eval.stop_at` or a callback ended early: its curve stays at its last value.
    """
    with_curves = [run for run in runs if len(kind.curve(run))]
    finished = [kind.curve(run) for run in with_curves if run.is_finished]
    if not finished:
        return [kind.curve(run) for run in with_curves]
    end = max(curve[-1, 0] for curve in finished)
    return [np.vstack([curve, [end, curve[-1, 1]]]) if curve[-1, 0] < end else curve for curve in finished]


def _keep_to_range(axes: Axes, values: np.ndarray) -> None:
    """Narrow the y axis to what the runs reached. A few seeds' band can be far wider, and flatten the curves."""
    values = values[np.isfinite(values)]
    if len(values) and (margin := 0.05 * np.ptp(values)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, values.min() - margin), min(high, values.max() + margin))


def _seed_count_text(seeds: set[int]) -> str:
    """A legend's note such as "3 seeds" or "2 to 5 seeds", from the number of seeds that a group has on each task."""
    least = min(seeds)
    most = max(seeds)
    if least < most:
        return f"{least} to {most} seeds"
    return f"{most} seeds" if most > 1 else "1 seed"


def _draw_band(
    axes: Axes, x: np.ndarray, values: np.ndarray, style: Mapping[str, Any], number: int, count: int
) -> Line2D:
    """Draw a line in a shaded interval, from `values` as (middle, low, high), and return the line.

    It is band `number` of the `count` that share the axes. The more there are, the fainter each is, and each has its
    markers at other points.
    """
    middle, low, high = values
    axes.fill_between(x, low, high, color=style["color"], alpha=min(0.18, 0.6 / count), linewidth=0)
    if len(x) == 1:
        axes.vlines(x, low, high, color=style["color"], alpha=0.4)
    gap = max(len(x) // MARKERS_ON_A_LINE, 1)
    marked = (gap * (2 * number + 1) // (2 * count), gap)
    return axes.plot(x, middle, linewidth=1.1, markersize=3.5, markevery=marked, **style)[0]
