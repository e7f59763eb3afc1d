"""A tuning's HTML page: the scores on fresh seeds, the search's history, and how much each key matters."""

import html
import logging
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from argmax.config.layers import value_text
from argmax.experiments.tuning.search import describe_point
from argmax.experiments.tuning.trials import Trial, ranked
from argmax.experiments.tuning.tuning_file import Range, SearchSpace, Tuning
from argmax.reports import plots, statistics, study_plots
from argmax.reports.pages import Page
from argmax.reports.results import RunResult, score_name, scores_of
from argmax.reports.tables import Cell, ReportTable
from argmax.storage.scores import score_text

# The labels of the two configs that are scored on fresh seeds.
WINNER = "best.yaml"
BASE = "base"

MARKERS: dict[str, dict[str, Any]] = {
    "finished": {"marker": "o", "color": plots.COLOURS[0]},
    "pruned": {"marker": "x", "color": "grey"},
    "failed": {"marker": "v", "color": plots.COLOURS[1]},
}
FRESH = (
    "<h2>The winner on fresh seeds</h2><p>Trial {number} won, with {values}. Its own score of {score} is the "
    "highest of many noisy ones, and so is likely too high. These scores are from seeds that the search never used, "
    "with 95% intervals over them.</p>"
)
HISTORY = "<h2>The search</h2><p>A pruned trial is shown with the score that it had when it was stopped.</p>"
IMPORTANCE = (
    "<h2>Each key's importance</h2><p>A key's share is large if the best quarter of the trials keep to a narrow part "
    "of the values that were tried (PED-ANOVA; Watanabe et al., 2023). With a few dozen trials it is a rough guide.</p>"
)
NO_IMPORTANCE = "<h2>Each key's importance</h2><p>There are too few trials with different scores to tell.</p>"

logger = logging.getLogger(__name__)


def write_page(
    out: Path,
    tuning: Tuning,
    trials: list[Trial],
    importance: dict[str, float],
    fresh: dict[str, list[RunResult | None]],
) -> ReportTable:
    """Write a tuning's page, figures and tables into `out`, and return the table of scores on fresh seeds.

    `fresh` has the runs on fresh seeds under `WINNER` and then `BASE`, with None for a run that failed. These are seeds
    that no trial used. `importance` has each tuned key's share, and if it is empty its figure is left out. At least one
    trial must have finished.
    """
    winner = ranked(trials)[0]
    runs = {label: [run for run in results if run and run.score is not None] for label, results in fresh.items()}
    groups = {"Fresh seeds": {label: found for label, found in runs.items() if found}}
    score_label = score_name(groups)
    table = _fresh_scores_table(runs, len(tuning.fresh_seeds), score_label)
    assert winner.score is not None
    values = html.escape(describe_point(winner.values))
    page = Page("Argmax tuning", out)
    parts = [FRESH.format(number=winner.number, values=values, score=score_text(winner.score))]
    parts.append(page.save_table(table, "fresh"))
    parts.append(page.save_figure(study_plots.curves(groups, plots.styles_for(fresh), plots.EVALUATIONS), "fresh"))
    parts += [HISTORY, page.save_figure(_history_figure(trials, score_label), "history")]
    parts += (
        [IMPORTANCE, page.save_figure(_importance_figure(importance), "importance")] if importance else [NO_IMPORTANCE]
    )
    parts.append(page.save_figure(_scores_by_key_figure(tuning.space, trials, score_label), "keys"))
    parts += ["<h2>Every trial</h2>", page.save_table(_trials_table(tuning.space, trials, score_label), "trials")]
    page.finish(parts)
    return table


def _fresh_scores_table(runs: dict[str, list[RunResult]], seeds: int, score_label: str) -> ReportTable:
    rows: list[list[Cell]] = []
    for label, found in runs.items():
        rows.append([label, len(found), seeds - len(found), *statistics.mean_cells(scores_of(found))])
    winner, base = (row[3] for row in rows)  # their mean scores
    if isinstance(winner, float) and isinstance(base, float) and winner <= base:
        logger.warning("On fresh seeds, best.yaml is no better than the base. More trials or more seeds may help.")
    return ReportTable(["config", "fresh seeds", "failed", score_label, "low", "high"], rows)


def _trials_table(space: SearchSpace, trials: list[Trial], score_label: str) -> ReportTable:
    rows: list[list[Cell]] = []
    for trial in [*ranked(trials), *(trial for trial in trials if trial.status != "finished")]:
        values = [value_text(trial.values[key]) for key in space]
        rows.append([trial.number, trial.status, trial.score, len(trial.scores), *values, trial.error or ""])
    return ReportTable(["trial", "status", score_label, "seeds finished", *space, "error"], rows)


def _history_figure(trials: list[Trial], score_label: str) -> plots.ReportFigure:
    figure = plots.ReportFigure(8, 3.6)
    axes = figure.subplots()
    lines = _scatter(axes, trials, [trial.number for trial in trials])
    scores = np.array([trial.score if trial.status == "finished" else np.nan for trial in trials])
    (lines["the best so far"],) = axes.step(range(len(trials)), np.fmax.accumulate(scores), where="post", color="black")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plots.label_axes(axes, "", "trial", score_label)
    figure.add_legend(lines)
    return figure


def _importance_figure(importance: dict[str, float]) -> plots.ReportFigure:
    figure = plots.ReportFigure(8, 0.9 + 0.32 * len(importance))
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(importance)), list(importance.values()), color=plots.COLOURS[0]), fmt=" %.2f")
    axes.set_yticks(range(len(importance)), list(importance), parse_math=False)
    axes.invert_yaxis()
    plots.label_axes(axes, "", "share", "")
    return figure


def _scores_by_key_figure(space: SearchSpace, trials: list[Trial], score_label: str) -> plots.ReportFigure:
    """A figure with a panel for each tuned key, which plots every trial's score against its value of the key."""
    figure, panels = plots.figure_with_panels(len(space))
    for axes, (key, values) in zip(panels, space.items(), strict=True):
        if isinstance(values, Range):
            lines = _scatter(axes, trials, [trial.values[key] for trial in trials])
            axes.set_xscale("log" if values.log else "linear")
        else:
            names = [value_text(value) for value in values]
            lines = _scatter(axes, trials, [names.index(value_text(trial.values[key])) for trial in trials])
            slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len("".join(names)) > 30 else {}
            axes.set_xticks(range(len(names)), [plots.wrapped(name, 24) for name in names], parse_math=False, **slant)
            axes.set_xlim(-0.5, len(names) - 0.5)
        plots.label_axes(axes, key, "", score_label)
    figure.add_legend(lines)
    return figure


def _scatter(axes: Axes, trials: list[Trial], xs: list[Any]) -> dict[str, Line2D]:
    """Plot each trial's score at its position in `xs`, and return the legend's lines by status.

    A failed trial has no score, and lies on the lower edge.
    """
    lines = {}
    for status, style in MARKERS.items():
        points = [(x, trial.score or 0) for x, trial in zip(xs, trials, strict=True) if trial.status == status]
        edge: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False} if status == "failed" else {}
        if points:
            (lines[status],) = axes.plot(*zip(*points, strict=True), linestyle="", alpha=0.8, **style, **edge)
    return lines
