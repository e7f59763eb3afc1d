"""`argmax.report`, which turns run folders into figures, tables and one HTML page that holds them all."""

import html
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from argmax.errors import ArgmaxError, did_you_mean
from argmax.files import as_path
from argmax.reports import atari_tables, plots, run_tables, statistics, study_plots
from argmax.reports.comparing.section import comparison_section
from argmax.reports.comparing.verdicts import choose_baseline
from argmax.reports.grouping import group, labels_in_order, split_by_measure
from argmax.reports.pages import Page
from argmax.reports.rescoring import rescored
from argmax.reports.results import RunGroups, find_results, human_normalized, runs_not_begun, score_name, scores_of
from argmax.reports.tables import Cell, ReportTable
from argmax.settings.base import Settings
from argmax.settings.validation import validate
from argmax.settings.values import ONE_OR_LIST, PositiveCount, Real

Folder = str | os.PathLike[str]

BY_TASK = (
    "<h2>By task</h2><p>Scores are the mean return {}, and curves are means over seeds. "
    "Bands and intervals are 95% Student's t intervals over seeds. Two seeds are drawn as thin lines.</p>"
)
BY_UPDATES = (
    "<p>A run on logged data alone goes by updates, and with no environment its evaluations are fitted Q values.</p>"
)
NOT_BEGUN = "No run has begun in {}, so the report leaves that out. If they failed, their logs there say why."
ACROSS_GAMES = (
    "<h2>Across Atari games</h2><p>0 is random play and 1 is a human tester, under no-op starts, as tabulated in "
    "DeepMind's DQN Zoo. Intervals are 95% stratified bootstrap intervals (Agarwal et al., 2021).</p>"
)
ATARI_100K = (
    "<h2>Beside Atari-100k</h2><p>The last policies of the runs of 100,000 steps with no sticky actions. The published "
    "scores are means of 100 episodes at ε = 0.001, over many runs, from which one run can differ widely. DER is "
    "from van Hasselt et al. (2019), DrQ(ε) and SPR from Agarwal et al. (2021), and BBF from Schwarzer et al. "
    "(2023).</p>"
)
OVER_GAMES = (
    "<p>These 95% intervals come from resampling the games, so they need only one seed a game. A difference takes the "
    "same games from both sides. Where its interval holds 0, these runs do not show which side is better.</p>"
)
ATARI_5 = (
    "<h2>Atari-5</h2><p>The median human-normalized score on all 57 games, as estimated from five (Aitchison et al., "
    "2023). The formula was fitted to fully trained agents, so it says little of short runs.</p>"
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Report:
    """A report that has been written. Printing it gives its main tables, and a notebook shows them.

    Attributes:
        path: The report's folder, whose `index.html` has all of it.
        tables: The main tables by the names of their files: `table`, and any of `comparison` and `overall`.
    """

    path: Path
    tables: dict[str, ReportTable]

    def rows(self, name: str = "table") -> list[dict[str, Cell]]:
        """The rows of one of `tables`, each as a dictionary by column."""
        if name not in self.tables:
            raise ArgmaxError(f"this report has no table '{name}'. It has: {', '.join(self.tables)}.")
        return [dict(zip(self.tables[name].header, row, strict=True)) for row in self.tables[name].rows]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Report {self.path / 'index.html'}>"

    def __str__(self) -> str:
        return "\n".join(table.text() for table in self.tables.values())

    def _repr_html_(self) -> str:
        return "\n".join(table.html() for table in self.tables.values())


class ReportOptions(Settings):
    """The validated options of `report`."""

    baseline: str | None
    episodes: PositiveCount | None
    keys: Annotated[list[str], ONE_OR_LIST]
    width: Annotated[Real, Field(ge=2, le=20)] | None


def report(
    runs: Folder | Iterable[Folder],
    out: Folder,
    *,
    baseline: str | None = None,
    episodes: int | None = None,
    keys: str | Sequence[str] = (),
    width: float | None = None,
    trust: bool = False,
) -> Report:
    """Write tables, figures and a page that compare runs, as the command `argmax report` does.

    Args:
        runs: One or several folders with runs anywhere inside, or what `argmax.sweep` or `argmax.train` returned.
        out: The folder to write.
        baseline: The variant or the group that the others are compared with. By default, the sweep's baseline.
        episodes: Score each finished run by its best policy in this many new episodes, and not by its last evaluation.
        keys: Names in the runs' logs, each of which gets a figure.
        width: The figures' width in inches. By default, a paper's column for one task, and its page for several.
        trust: With `episodes`, import the code that the policies name.
    """
    options = validate(ReportOptions, {"baseline": baseline, "episodes": episodes, "keys": keys, "width": width})
    several = runs if isinstance(runs, Iterable) and not isinstance(runs, str | bytes) else [runs]
    if not (folders := [as_path(folder, "runs") for folder in several]):
        raise ArgmaxError("runs is empty. Give at least one folder.")
    folder = as_path(out, "out")
    results = find_results(folders)
    if options.keys:
        _require_logged(options.keys, {key for result in results for key in result.logged})
    waiting, unknown = runs_not_begun(folders, results)
    notes = [NOT_BEGUN.format(", ".join(map(str, unknown)))] if unknown else []
    groups = group([*results, *waiting])
    options = options.model_copy(update={"baseline": choose_baseline(groups, options.baseline)})
    if options.episodes is not None:
        for found in (found for by_label in groups.values() for found in by_label.values()):
            found[:] = [rescored(run, options.episodes, trust) for run in found]
    try:
        return _write(groups, folder, options, notes)
    except OSError as error:
        raise ArgmaxError(f"cannot write the report to {folder}: {error.strerror}.") from error


def _write(by_game: RunGroups, out: Path, options: ReportOptions, notes: list[str]) -> Report:
    """Write every file of a report. Each of `notes` is a warning, which also stands at the top of the page."""
    groups = split_by_measure(by_game)
    if mixed := [task for task in by_game if task not in groups]:
        notes.append(
            f"The runs on {', '.join(mixed)} were not all scored in the same way. Each way is shown apart, and left "
            "out of any aggregates over games. To compare them, give them the same eval.env and other keys of eval."
        )
    for note in notes:
        logger.warning("%s", note)
    normalized = human_normalized(groups)
    styles = plots.styles_for(labels_in_order(groups))
    table = _scores_table(groups, with_last=options.episodes is not None)
    page = Page("Argmax report", out)
    page.save_text("curves.csv", run_tables.curves(groups).csv())
    compared, comparisons = comparison_section(groups, options.baseline, styles, options.width, page)
    parts = [*(f"<p><strong>{html.escape(note)}</strong></p>" for note in notes), *compared]
    parts += _by_task_section(groups, table, styles, options, page)
    if normalized:
        figure = page.save_figure(study_plots.aggregates(normalized, styles, options.width), "aggregates")
        parts += [ACROSS_GAMES, figure, page.save_table(_aggregates_table(normalized), "aggregates")]
    if ours := atari_tables.atari_100k_scores(by_game):  # which has a measure of its own, and picks the runs for it
        parts += [ATARI_100K, page.save_table(atari_tables.beside_atari_100k(ours), "atari100k")]
        if intervals := atari_tables.atari_100k_intervals(ours):
            parts += [OVER_GAMES, page.save_table(intervals, "atari100k_intervals")]
    if estimates := atari_tables.atari_5(groups):
        parts += [ATARI_5, page.save_table(estimates, "atari5")]
    parts += ["<h2>By run</h2>", page.save_table(run_tables.runs(groups), "runs")]
    page.finish(parts)
    return Report(out, {"table": table, **comparisons})


def _by_task_section(
    groups: RunGroups, table: ReportTable, styles: plots.Styles, options: ReportOptions, page: Page
) -> list[str]:
    """Save the table of scores and each figure of curves, and return their part of the page."""
    scored = "in each finished run's final evaluation"
    if options.episodes is not None:
        scored = f"of each finished run's best policy, in {options.episodes:,} new episodes"
    parts = [BY_TASK.format(scored)]
    if any(runs[0].unit == "updates" for by_label in groups.values() for runs in by_label.values()):
        parts.append(BY_UPDATES)
    parts.append(page.save_table(table, "table"))
    curve_kinds = {"evaluations": plots.EVALUATIONS, "curves": plots.TRAINING}
    curve_kinds |= {"key-" + re.sub(r"[^\w.-]", "-", key): plots.logged(key) for key in options.keys}
    for name, kind in curve_kinds.items():
        if drawn := study_plots.tasks_with_curves(groups, kind):
            parts.append(page.save_figure(study_plots.curves(drawn, styles, kind, options.width), name))
    return parts


def _require_logged(keys: Sequence[str], logged: set[str]) -> None:
    for key in keys:
        if key not in logged:
            raise ArgmaxError(
                f"no run has logged '{key}'.{did_you_mean(key, logged)} Their logs have: {', '.join(sorted(logged))}."
            )


def _scores_table(groups: RunGroups, with_last: bool) -> ReportTable:
    rows: list[list[Cell]] = []
    for task, by_label in groups.items():
        for label, runs in by_label.items():
            scores = scores_of(runs)
            estimate = statistics.mean_cells(scores)
            steps = max(run.steps for run in runs)
            rows.append([task, label, steps, len(scores), len(runs) - len(scores), *estimate])
            if with_last:
                last = [run.last_score for run in runs if run.last_score is not None]
                rows[-1].append(float(np.mean(last)) if last else None)
    header = ["task", "group", "steps", "seeds", "not scored", score_name(groups), "low", "high"]
    if with_last:
        header.append("last policy")
    return ReportTable(header, rows)


def _aggregates_table(normalized: Mapping[str, statistics.TaskScores]) -> ReportTable:
    rows: list[list[Cell]] = [
        [label, name, len(scores), sum(map(len, scores)), *statistics.table_cells(statistic, scores)]
        for label, scores in normalized.items()
        for name, statistic in statistics.AGGREGATES.items()
    ]
    return ReportTable(["group", "aggregate", "games", "runs", "score", "low", "high"], rows)
