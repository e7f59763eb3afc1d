"""The figures. They are made without pyplot, so they need no display and leave no global state."""

import io
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from argmax.agents.agent import Agent
from argmax.engine.arrays import to_numpy
from argmax.envs.parts import first_image
from argmax.errors import ArgmaxError
from argmax.experiments import statistics
from argmax.experiments.results import Groups, Result
from argmax.playing.loading import as_agent

POINTS = 60  # on a curve
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito's
Styles = dict[str, dict[str, str]]


class Picture(Figure):
    """A Matplotlib figure that a notebook shows by itself."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


def styles_for(labels: Iterable[str]) -> Styles:
    looks = itertools.cycle(itertools.product(("-", "--", ":", "-."), COLOURS))
    return {
        label: {"linestyle": dashes, "color": colour}
        for label, (dashes, colour) in zip(sorted(set(labels)), looks, strict=False)
    }


def learning_curves(groups: Groups, styles: Styles) -> Picture:
    """A panel for each task: the mean training return, with its 95% interval over the seeds."""
    columns = min(len(groups), 3)
    rows = math.ceil(len(groups) / columns)
    figure = Picture(max(4.4 * columns, 6), 3.3 * rows)
    for number, (task, by_label) in enumerate(groups.items(), 1):
        axes, lines = figure.add_subplot(rows, columns, number), {}
        # Steps and updates cannot share an axis. Where a task has both kinds of run, those with steps are drawn.
        first = min((run for runs in by_label.values() for run in runs), key=lambda run: run.by_updates)
        for label, runs in by_label.items():
            if with_episodes := [run for run in runs if len(run.curve) and run.by_updates == first.by_updates]:
                steps, returns = on_common_steps(with_episodes)
                name = f"{label} ({len(with_episodes)} seed{'s' * (len(with_episodes) > 1)})"
                lines[name] = _band(axes, steps, statistics.with_interval(statistics.mean, [returns]), styles[label])
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        dress(axes, task, *first.axis_names, lines)
    return figure


def on_common_steps(runs: Sequence[Result]) -> tuple[np.ndarray, np.ndarray]:
    """Steps, and (steps, runs) returns: means over equal stretches, as far as every run has got."""
    edges = np.linspace(0, min(run.curve[-1, 0] for run in runs), POINTS + 1)
    first = max(run.curve[0, 0] for run in runs)
    steps, columns = np.unique(np.clip(edges[1:], min(first, edges[-1]), None)), []
    for run in runs:
        stretch = np.searchsorted(edges, run.curve[:, 0])
        means = np.array([run.curve[stretch == number].mean(axis=0) for number in np.unique(stretch)])
        columns.append(np.interp(steps, *means.T))
    return steps, np.transpose(columns)


def aggregates(scores: Mapping[str, statistics.Scores], styles: Styles) -> Picture:
    """The three aggregates with their intervals, and the performance profiles."""
    figure, labels, lines = Picture(10, 4.6 + 0.3 * len(scores)), list(scores), {}
    parts: Any = figure.subfigures(2, 1, height_ratios=[1.1 + 0.3 * len(scores), 3.5])
    for axes, (name, statistic) in zip(
        parts[0].subplots(1, 3, sharey=True), statistics.AGGREGATES.items(), strict=True
    ):
        axes.use_sticky_edges = False
        for row, label in enumerate(labels):
            value, low, high = statistics.with_interval(statistic, scores[label])
            axes.barh(row, high - low, 0.6, low, color=styles[label]["color"], alpha=0.5)
            axes.vlines(value, row - 0.3, row + 0.3, color="black")
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        dress(axes, name, "human-normalized score", "", {})
    pooled, axes = np.concatenate([task for tasks in scores.values() for task in tasks]), parts[1].subplots()
    thresholds = np.linspace(min(pooled.min(), 0), pooled.max(), 100)
    for label in labels:
        shares = statistics.with_interval(lambda tasks: statistics.profile(tasks, thresholds), scores[label])
        lines[label] = _band(axes, thresholds, shares, styles[label])
    dress(axes, "Performance profile", "human-normalized score", "share of runs above it", lines)
    return figure


def plot_filters(agent: Agent | str | PathLike[str]) -> Picture:
    """A mosaic of the first convolution: a strip for each filter, with its input channels side by side."""
    agent = as_agent(agent)
    image = first_image(agent._observations)
    weights = [p.array for p in agent.network.params(False) if image and p.ndim == 4 and p.shape[1] == image.shape[0]]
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


def _band(axes: Any, x: np.ndarray, values: np.ndarray, style: dict[str, str]) -> Any:
    middle, low, high = values
    axes.fill_between(x, low, high, color=style["color"], alpha=0.18, linewidth=0)
    return axes.plot(x, middle, marker="o" if len(x) == 1 else None, **style)[0]


def dress(axes: Any, title: str, x: str, y: str, lines: Mapping[str, Any]) -> None:
    axes.set_title(title, parse_math=False)
    axes.set(xlabel=x, ylabel=y)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(lines.values(), lines.keys(), fontsize=8, frameon=False).get_texts() if lines else ():
        text.set_parse_math(False)
