"""The figures. They are made without pyplot, so they need no display and leave no global state."""

import io
import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from argmax.agents.agent import Agent
from argmax.engine.arrays import to_numpy
from argmax.envs.encoding.parts import first_image
from argmax.errors import ArgmaxError
from argmax.loading import as_agent
from argmax.reports import statistics
from argmax.reports.results import Groups, Result

POINTS = 60  # on a curve
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
LEGEND_POINTS = 8  # the size of its text
LETTER_WIDTH, LINE_HEIGHT, SAMPLE_WIDTH = 0.066, 0.175, 0.6  # in a legend, in inches
Styles = dict[str, dict[str, str]]


class Measure(NamedTuple):
    """What a figure of curves shows."""

    curve: Callable[[Result], np.ndarray]  # a run's (step, value) pairs
    name: Callable[[Result], str]


def logged(key: str) -> Measure:
    return Measure(lambda run: run.logged.get(key, np.empty((0, 2))), lambda _: key)


TRAINING = Measure(lambda run: run.curve, lambda run: run.axis_names[1])
EVALUATIONS = Measure(lambda run: run.evaluations, lambda run: run.evaluation_name)


class Picture(Figure):
    """A Matplotlib figure that a notebook shows by itself."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def add_legend(self, lines: Mapping[str, Any]) -> None:
        """Below the panels. The figure grows by its height, so that no number of groups takes room from the curves."""
        width, height = self.get_size_inches()
        labels = [wrapped(label, int((width - SAMPLE_WIDTH) / LETTER_WIDTH)) for label in lines]
        longest = max(len(line) for label in labels for line in label.split("\n"))
        columns = min(max(int(width / (SAMPLE_WIDTH + LETTER_WIDTH * longest)), 1), len(labels))
        options = {"ncols": columns, "fontsize": LEGEND_POINTS, "frameon": False, "handlelength": 2.6}
        legend = self.legend(list(lines.values()), labels, loc="outside lower center", **options)
        for text in legend.get_texts():
            text.set_parse_math(False)
        rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
        self.set_size_inches(width, height + LINE_HEIGHT * (rows + 1))

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def styles_for(labels: Iterable[str]) -> Styles:
    looks = itertools.cycle(itertools.product(("-", "--", ":", "-."), COLOURS))
    return {
        label: {"linestyle": dashes, "color": colour}
        for label, (dashes, colour) in zip(sorted(set(labels)), looks, strict=False)
    }


def in_panels(count: int) -> tuple[Picture, list[Any]]:
    """A figure with that many axes, up to three in a row."""
    rows = math.ceil(count / 3)
    columns = math.ceil(count / rows)
    figure = Picture(4.6 * columns, 3.3 * rows) if count > 1 else Picture(8, 4.2)
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def wrapped(text: str, width: int) -> str:
    return textwrap.fill(text, width, break_on_hyphens=False)


def having(groups: Groups, measure: Measure) -> Groups:
    """The tasks in which some run has such a curve."""
    return {
        task: by_label
        for task, by_label in groups.items()
        if any(len(measure.curve(run)) for runs in by_label.values() for run in runs)
    }


def curves(groups: Groups, styles: Styles, measure: Measure) -> Picture:
    """A panel for each task: each group's mean, with its 95% interval over the seeds."""
    figure, panels = in_panels(len(groups))
    lines, seeds = {}, defaultdict(set)
    for axes, (task, by_label) in zip(panels, groups.items(), strict=True):
        # Steps and updates cannot share an axis. Where a task has both kinds of run, those with steps are drawn.
        first = min((run for runs in by_label.values() for run in runs), key=lambda run: run.unit != "step")
        for label, runs in by_label.items():
            found = [measure.curve(run) for run in runs if run.unit == first.unit]
            if found := [curve for curve in found if len(curve)]:
                steps, values = on_common_steps(found)
                bands = statistics.with_interval(statistics.mean, [values])
                lines[label] = _band(axes, steps, bands, styles[label], len(by_label))
                seeds[label].add(len(found))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        dress(axes, wrapped(task, 44), first.axis_names[0], measure.name(first))
    if lines:
        figure.add_legend({f"{label} ({_counted(seeds[label])})": lines[label] for label in sorted(lines)})
    return figure


def one_run(run: Result) -> Picture:
    """Its training return as a line, and its evaluations as dots."""
    figure = Picture(6, 3.3)
    axes, lines = figure.subplots(), {}
    if len(run.curve):
        dots = "o-" if run.unit == "updates" or len(run.curve) == 1 else "-"
        (lines["training"],) = axes.plot(*on_common_steps([run.curve]), dots, color=COLOURS[0])
    if len(run.evaluations) and run.unit == "step":
        (lines["evaluation"],) = axes.plot(*run.evaluations.T, "o", color=COLOURS[1])
        figure.add_legend(lines)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    x, y = run.axis_names
    dress(axes, run.task, x, "return" if "evaluation" in lines else y)
    return figure


def _counted(seeds: set[int]) -> str:
    """From a group's numbers of seeds on its tasks."""
    least, most = min(seeds), max(seeds)
    return f"{least} to {most} seeds" if least < most else f"{most} seed{'s' * (most > 1)}"


def on_common_steps(curves: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and (steps, runs) values, as far as every run has got. Long curves are averaged over equal stretches."""
    first, last = max(curve[0, 0] for curve in curves), min(curve[-1, 0] for curve in curves)
    edges = np.linspace(0, last, POINTS + 1)
    steps = np.unique(np.concatenate([curve[:, 0] for curve in curves]).clip(min(first, last), last))
    if len(steps) <= POINTS:
        return steps, np.transpose([np.interp(steps, *curve.T) for curve in curves])
    steps, columns = np.unique(np.clip(edges[1:], min(first, last), None)), []
    for curve in curves:
        stretch = np.searchsorted(edges, curve[:, 0])
        means = np.array([curve[stretch == number].mean(axis=0) for number in np.unique(stretch)])
        columns.append(np.interp(steps, *means.T))
    return steps, np.transpose(columns)


def aggregates(scores: Mapping[str, statistics.Scores], styles: Styles) -> Picture:
    """The three aggregates with their intervals, and the performance profiles."""
    labels, lines = list(scores), {}
    names = [wrapped(label, 40) for label in labels]
    bars_height = 1.1 + len(labels) * (0.13 + 0.15 * max(name.count("\n") + 1 for name in names))
    figure = Picture(11, bars_height + 3.5)
    grid = figure.add_gridspec(2, len(statistics.AGGREGATES), height_ratios=[bars_height - 0.8, 2.7])
    for column, (name, statistic) in enumerate(statistics.AGGREGATES.items()):
        axes = figure.add_subplot(grid[0, column])
        axes.tick_params(labelleft=column == 0)
        axes.use_sticky_edges = False
        for row, label in enumerate(labels):
            value, low, high = statistics.with_interval(statistic, scores[label])
            axes.barh(row, high - low, 0.6, low, color=styles[label]["color"], alpha=0.5)
            axes.vlines(value, row - 0.3, row + 0.3, color="black")
        axes.set_yticks(range(len(labels)), names, parse_math=False, fontsize=LEGEND_POINTS)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        dress(axes, name, "human-normalized score", "")
    pooled, axes = np.concatenate([task for tasks in scores.values() for task in tasks]), figure.add_subplot(grid[1, :])
    thresholds = np.linspace(min(pooled.min(), 0), pooled.max(), 100)
    for label in labels:
        shares = statistics.with_interval(lambda tasks: statistics.profile(tasks, thresholds), scores[label])
        lines[label] = _band(axes, thresholds, shares, styles[label], len(labels))
    dress(axes, "Performance profile", "human-normalized score", "share of runs above it")
    figure.add_legend(lines)
    return figure


def plot_filters(agent: Agent | str | PathLike[str]) -> Picture:
    """A mosaic of the first convolution: a strip for each filter, with its input channels side by side."""
    agent = as_agent(agent)
    image = first_image(agent.core.policy.observations)
    weights = [
        p.array
        for p in agent.core.policy.network.params(False)
        if image and p.ndim == 4 and p.shape[1] == image.shape[0]
    ]
    filters = to_numpy(weights[0]) if weights else None
    if filters is None:
        raise ArgmaxError("this network has no convolution, so it has no filters to show.")
    count, channels, height, width = filters.shape
    columns = max(round(math.sqrt(count / channels * 1.5)), 1)
    rows, limit = math.ceil(count / columns), np.abs(filters).max()
    tiles = np.full((rows * columns, height + 2, channels * (width + 1) + 2), np.nan)
    tiles[:count, :height, :-2] = (
        np.pad(filters, [(0, 0)] * 3 + [(0, 1)], constant_values=np.nan)
        .transpose(0, 2, 1, 3)
        .reshape(count, height, -1)
    )
    figure = Picture(8, 5)
    axes = figure.subplots()
    mosaic = np.block([list(row) for row in tiles.reshape(rows, columns, *tiles.shape[1:])])
    figure.colorbar(axes.imshow(mosaic, cmap="coolwarm", vmin=-limit, vmax=limit, interpolation="nearest"), shrink=0.7)
    axes.set_title(f"{count} filters of {height}×{width}, each with its {channels} channels side by side")
    axes.set_axis_off()
    return figure


def _band(axes: Any, x: np.ndarray, values: np.ndarray, style: dict[str, str], among: int) -> Any:
    """The more bands it lies `among`, the fainter it is."""
    middle, low, high = values
    axes.fill_between(x, low, high, color=style["color"], alpha=min(0.18, 0.7 / among), linewidth=0)
    if len(x) == 1:
        axes.vlines(x, low, high, color=style["color"], alpha=0.4)
    return axes.plot(x, middle, marker="o" if len(x) == 1 else None, **style)[0]


def dress(axes: Any, title: str, x: str, y: str) -> None:
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
