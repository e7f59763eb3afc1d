"""The reports' figures. They are made without pyplot, so they need no display and leave no global state."""

import io
import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from argmax.agents.agent import Agent
from argmax.engine.arrays import to_numpy
from argmax.envs.encoding.parts import first_image
from argmax.errors import ArgmaxError
from argmax.loading import as_agent
from argmax.reports import statistics
from argmax.reports.results import RunGroups, RunResult

CURVE_POINTS = 60  # the most that a drawn curve has
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's palette
LEGEND_FONT_SIZE = 8  # in points
# Sizes in a legend, in inches. A handle is the sample of a line beside its label.
LETTER_WIDTH = 0.066
LINE_HEIGHT = 0.175
HANDLE_WIDTH = 0.6

Styles = dict[str, dict[str, str]]
"""Matplotlib's `linestyle` and `color` for each group's label."""


class CurveKind(NamedTuple):
    """Which of a run's curves a figure shows, such as its training return or its evaluations."""

    curve: Callable[[RunResult], np.ndarray]  # a run's (step, value) pairs
    axis_label: Callable[[RunResult], str]  # what the y axis calls those values


def logged(key: str) -> CurveKind:
    """The kind of curve that follows one key of the runs' logs. It is empty for a run that never logged the key."""
    return CurveKind(lambda run: run.logged.get(key, np.empty((0, 2))), lambda _: key)


TRAINING = CurveKind(lambda run: run.curve, lambda run: run.axis_names[1])
EVALUATIONS = CurveKind(lambda run: run.evaluations, lambda run: run.evaluation_name)


class ReportFigure(Figure):
    """A Matplotlib figure, sized in inches, that a notebook can show without pyplot."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def add_legend(self, lines: Mapping[str, Line2D]) -> None:
        """Add a legend of `lines`, which are keyed by label, below the panels.

        The figure grows by the legend's height, so that no number of labels takes room from the curves.
        """
        width, height = self.get_size_inches()
        labels = [wrapped(label, int((width - HANDLE_WIDTH) / LETTER_WIDTH)) for label in lines]
        longest = max(len(line) for label in labels for line in label.split("\n"))
        columns = min(max(int(width / (HANDLE_WIDTH + LETTER_WIDTH * longest)), 1), len(labels))
        options = {"ncols": columns, "fontsize": LEGEND_FONT_SIZE, "frameon": False, "handlelength": 2.6}
        legend = self.legend(list(lines.values()), labels, loc="outside lower center", **options)
        for text in legend.get_texts():
            text.set_parse_math(False)
        rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
        self.set_size_inches(width, height + LINE_HEIGHT * (rows + 1))

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def styles_for(labels: Iterable[str]) -> Styles:
    """Give each label a colour and a line style, in sorted order. The dashes change once the colours run out."""
    looks = itertools.cycle(itertools.product(("-", "--", ":", "-."), COLOURS))
    return {
        label: {"linestyle": dashes, "color": colour}
        for label, (dashes, colour) in zip(sorted(set(labels)), looks, strict=False)
    }


def figure_with_panels(count: int) -> tuple[ReportFigure, list[Axes]]:
    """A new figure and its `count` axes, laid out with up to three in a row."""
    rows = math.ceil(count / 3)
    columns = math.ceil(count / rows)
    figure = ReportFigure(4.6 * columns, 3.3 * rows) if count > 1 else ReportFigure(8, 4.2)
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def wrapped(text: str, width: int) -> str:
    """Text broken into lines of at most `width` characters, with no preference for breaking at hyphens."""
    return textwrap.fill(text, width, break_on_hyphens=False)


def tasks_with_curves(groups: RunGroups, kind: CurveKind) -> RunGroups:
    """The part of `groups` for the tasks in which at least one run has a curve of the given kind."""
    return {
        task: by_label
        for task, by_label in groups.items()
        if any(len(kind.curve(run)) for runs in by_label.values() for run in runs)
    }


def curves(groups: RunGroups, styles: Styles, kind: CurveKind) -> ReportFigure:
    """A figure of learning curves with a panel for each task: each group's mean, with its 95% interval over seeds."""
    figure, panels = figure_with_panels(len(groups))
    lines = {}
    seeds = defaultdict(set)
    for axes, (task, by_label) in zip(panels, groups.items(), strict=True):
        # Steps and updates cannot share an axis. Where a task has both kinds of run, those with steps are drawn.
        first = min((run for runs in by_label.values() for run in runs), key=lambda run: run.unit != "step")
        for label, runs in by_label.items():
            found = [kind.curve(run) for run in runs if run.unit == first.unit]
            if found := [curve for curve in found if len(curve)]:
                steps, values = on_common_steps(found)
                bands = statistics.with_interval(statistics.mean, [values])
                lines[label] = _draw_band(axes, steps, bands, styles[label], len(by_label))
                seeds[label].add(len(found))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        label_axes(axes, wrapped(task, 44), first.axis_names[0], kind.axis_label(first))
    if lines:
        figure.add_legend({f"{label} ({_seed_count_text(seeds[label])})": lines[label] for label in sorted(lines)})
    return figure


def one_run(run: RunResult) -> ReportFigure:
    """A figure of one run, with its training return as a line and its evaluations as dots."""
    figure = ReportFigure(6, 3.3)
    axes = figure.subplots()
    lines = {}
    if len(run.curve):
        dots = "o-" if run.unit == "updates" or len(run.curve) == 1 else "-"
        (lines["training"],) = axes.plot(*on_common_steps([run.curve]), dots, color=COLOURS[0])
    if len(run.evaluations) and run.unit == "step":
        (lines["evaluation"],) = axes.plot(*run.evaluations.T, "o", color=COLOURS[1])
        figure.add_legend(lines)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    x, y = run.axis_names
    label_axes(axes, run.task, x, "return" if "evaluation" in lines else y)
    return figure


def _seed_count_text(seeds: set[int]) -> str:
    """A legend's note such as "3 seeds" or "2 to 5 seeds", from the number of seeds that a group has on each task."""
    least = min(seeds)
    most = max(seeds)
    if least < most:
        return f"{least} to {most} seeds"
    return f"{most} seeds" if most > 1 else "1 seed"


def on_common_steps(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate several runs' (step, value) curves onto the same steps, as far as every run has got.

    Returns the steps, and the values as (steps, runs). Where there would be more than `CURVE_POINTS` steps, each curve
    is first averaged within bins of equal width.
    """
    first = max(curve[0, 0] for curve in curves)
    last = min(curve[-1, 0] for curve in curves)
    edges = np.linspace(0, last, CURVE_POINTS + 1)
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]).clip(min(first, last), last))
    if len(steps) <= CURVE_POINTS:
        return steps, np.transpose([np.interp(steps, *curve.T) for curve in curves])
    steps = np.unique(np.clip(edges[1:], min(first, last), None))
    columns = []
    for curve in curves:
        bins = np.searchsorted(edges, curve[:, 0])
        means = np.array([curve[bins == number].mean(axis=0) for number in np.unique(bins)])
        columns.append(np.interp(steps, *means.T))
    return steps, np.transpose(columns)


def aggregates(scores: Mapping[str, statistics.TaskScores], styles: Styles) -> ReportFigure:
    """A figure of each group's IQM, median and mean with their intervals, above the groups' performance profiles.

    `scores` has the human-normalized scores of each group, by label.
    """
    labels = list(scores)
    names = [wrapped(label, 40) for label in labels]
    bars_height = 1.1 + len(labels) * (0.13 + 0.15 * max(name.count("\n") + 1 for name in names))
    figure = ReportFigure(11, bars_height + 3.5)
    grid = figure.add_gridspec(2, len(statistics.AGGREGATES), height_ratios=[bars_height - 0.8, 2.7])
    for column, (name, statistic) in enumerate(statistics.AGGREGATES.items()):
        axes = figure.add_subplot(grid[0, column])
        axes.tick_params(labelleft=column == 0)
        axes.use_sticky_edges = False
        for row, label in enumerate(labels):
            value, low, high = statistics.with_interval(statistic, scores[label])
            axes.barh(row, high - low, 0.6, low, color=styles[label]["color"], alpha=0.5)
            axes.vlines(value, row - 0.3, row + 0.3, color="black")
        axes.set_yticks(range(len(labels)), names, parse_math=False, fontsize=LEGEND_FONT_SIZE)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        label_axes(axes, name, "human-normalized score", "")
    pooled = np.concatenate([task for tasks in scores.values() for task in tasks])
    axes = figure.add_subplot(grid[1, :])
    thresholds = np.linspace(min(pooled.min(), 0), pooled.max(), 100)
    lines = {}
    for label in labels:
        shares = statistics.with_interval(lambda tasks: statistics.profile(tasks, thresholds), scores[label])
        lines[label] = _draw_band(axes, thresholds, shares, styles[label], len(labels))
    label_axes(axes, "Performance profile", "human-normalized score", "share of runs above it")
    figure.add_legend(lines)
    return figure


def plot_filters(agent: Agent | str | PathLike[str]) -> ReportFigure:
    """Draw the filters of an agent's first convolution: a strip for each, with its input channels side by side."""
    agent = as_agent(agent)
    image = first_image(agent.core.policy.observations)
    weights = [
        parameter.array
        for parameter in agent.core.policy.network.params(include_uninit=False)
        if image and parameter.ndim == 4 and parameter.shape[1] == image.shape[0]
    ]
    filters = to_numpy(weights[0]) if weights else None
    if filters is None:
        raise ArgmaxError("this network has no convolution, so it has no filters to show.")
    count, channels, height, width = filters.shape
    columns = max(round(math.sqrt(count / channels * 1.5)), 1)
    rows = math.ceil(count / columns)
    limit = np.abs(filters).max()
    tiles = np.full((rows * columns, height + 2, channels * (width + 1) + 2), np.nan)
    tiles[:count, :height, :-2] = (
        np.pad(filters, [(0, 0)] * 3 + [(0, 1)], constant_values=np.nan)
        .transpose(0, 2, 1, 3)
        .reshape(count, height, -1)
    )
    figure = ReportFigure(8, 5)
    axes = figure.subplots()
    mosaic = np.block([list(row) for row in tiles.reshape(rows, columns, *tiles.shape[1:])])
    figure.colorbar(axes.imshow(mosaic, cmap="coolwarm", vmin=-limit, vmax=limit, interpolation="nearest"), shrink=0.7)
    axes.set_title(f"{count} filters of {height}×{width}, each with its {channels} channels side by side")
    axes.set_axis_off()
    return figure


def _draw_band(axes: Axes, x: np.ndarray, values: np.ndarray, style: Mapping[str, Any], band_count: int) -> Line2D:
    """Draw a line in a shaded interval, from `values` as (middle, low, high), and return the line.

    The more bands share the axes, as `band_count` says, the fainter each is.
    """
    middle, low, high = values
    axes.fill_between(x, low, high, color=style["color"], alpha=min(0.18, 0.7 / band_count), linewidth=0)
    if len(x) == 1:
        axes.vlines(x, low, high, color=style["color"], alpha=0.4)
    return axes.plot(x, middle, marker="o" if len(x) == 1 else None, **style)[0]


def label_axes(axes: Axes, title: str, x: str, y: str) -> None:
    """Give axes a title and axis labels, all as plain text, and the reports' faint grid and open frame."""
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
