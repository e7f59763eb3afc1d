"""The reports' figures. They are made without pyplot, so they need no display and leave no global state."""

import io
import itertools
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import matplotlib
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
from argmax.reports.results import RunResult

CURVE_POINTS = 60  # the most that a drawn curve has
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's palette
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)), (0, (2.2, 2.2)))
MARKERS = "os^DvPX<>*ph"
EMBEDDED_FONTS: Any = {"pdf.fonttype": 42, "ps.fonttype": 42}  # TrueType, since publishers refuse Type 3
LEGEND_FONT_SIZE = 7  # in points
# Sizes in a legend, in inches. A handle is the sample of a line beside its label.
LETTER_WIDTH = 0.062
LEGEND_MARGIN = 0.1
HANDLE_WIDTH = 0.6

Styles = dict[str, dict[str, Any]]
"""Matplotlib's `color`, `linestyle` and `marker` for each group's label, in the order of a legend."""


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

    def add_legend(self, lines: Mapping[str, Line2D], title: str = "") -> None:
        """Add a legend of `lines`, which are keyed by label, below the panels.

        The figure grows by the legend's height, so that no number of labels takes room from the curves.
        """
        width, height = self.get_size_inches()
        labels = [wrapped(label, int((width - HANDLE_WIDTH) / LETTER_WIDTH)) for label in lines]
        options: dict[str, Any] = {"loc": "outside lower center", "title": title, "frameon": False}
        options |= {"fontsize": LEGEND_FONT_SIZE, "title_fontsize": LEGEND_FONT_SIZE}
        options |= {"handlelength": 3.2, "columnspacing": 1.2}
        columns = max(int(width), 1)
        while True:
            columns = math.ceil(len(labels) / math.ceil(len(labels) / columns))  # the fewest that add no row
            # The texts are set afterwards, since Matplotlib may drop a label that starts with an underscore.
            legend = self.legend(list(lines.values()), ["label"] * len(labels), ncols=columns, **options)
            for text, label in zip(legend.get_texts(), labels, strict=True):
                text.set(text=label, parse_math=False)
            size = np.divide(legend.get_window_extent().size, self.dpi)
            if columns == 1 or size[0] < width - LEGEND_MARGIN:
                break
            legend.remove()
            columns -= 1
        self.set_size_inches(width, height + size[1] + LEGEND_MARGIN)

    def savefig(self, *args: Any, **kwargs: Any) -> None:
        """Save the figure as Matplotlib does, but with TrueType fonts embedded in a PDF or a PostScript file."""
        with matplotlib.rc_context(EMBEDDED_FONTS):
            super().savefig(*args, **kwargs)

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


def styles_for(labels: Iterable[str]) -> Styles:
    """Give each label a colour, a line style and a marker, in order. The last two tell 60 labels apart in grey."""
    looks = zip(*map(itertools.cycle, (COLOURS, DASHES, MARKERS)), strict=False)
    return {
        label: {"color": colour, "linestyle": dashes, "marker": marker}
        for label, (colour, dashes, marker) in zip(dict.fromkeys(labels), looks, strict=False)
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


def label_axes(axes: Axes, title: str, x: str, y: str) -> None:
    """Give axes a title and axis labels, all as plain text, and the reports' faint grid and open frame."""
    axes.set_title(title, parse_math=False)
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y, parse_math=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
