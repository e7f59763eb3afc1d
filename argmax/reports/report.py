"""Turns run folders into figures, tables and one HTML page that holds them all."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from argmax.errors import ArgmaxError, did_you_mean
from argmax.reports import atari_tables, plots, run_tables, statistics
from argmax.reports.pages import save_figure, save_page, save_table, save_text
from argmax.reports.rescoring import rescored
from argmax.reports.results import RunGroups, find_results, group, human_normalized, score_name, split_by_measure
from argmax.reports.tables import Cell, ReportTable

BY_TASK = (
    "<h2>By task</h2><p>Scores are the mean return {}, and curves are means over seeds. "
    "A run on logged data alone goes by updates, and with no environment its evaluations are fitted Q values. "
    "Bands and intervals are 95% bootstrap intervals over seeds, and are too narrow for very few.</p>"
)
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


def write_report(
    folders: Iterable[Path], out: Path, episodes: int | None = None, trust: bool = False, keys: Sequence[str] = ()
) -> ReportTable:
    """Write the report of all runs under `folders` into the folder `out`, and return its table of scores.

    With `episodes`, each finished run is scored by its best policy in that many new episodes, and `trust` lets the
    policies import the code that they name. Each of `keys`, which are names in the runs' logs, gets its own figure.
    """
    results = find_results(folders)
    if keys:
        _require_logged(keys, {key for result in results for key in result.logged})
    groups = group(results)
    scored = "in each finished run's final evaluation"
    if episodes is not None:
        scored = f"of each finished run's best policy, in {episodes:,} new episodes"
        for runs in (runs for by_label in groups.values() for runs in by_label.values()):
            runs[:] = [rescored(run, episodes, trust) for run in runs]
    by_game = groups  # Atari-100k's table has a measure of its own, and picks the runs that keep to it
    groups = split_by_measure(groups)
    if mixed := [task for task in by_game if task not in groups]:
        logger.warning(
            "The runs on %s were not all scored in the same way. Each way is shown apart, and left out of any "
            "aggregates over games.",
            ", ".join(mixed),
        )
    normalized = human_normalized(groups)
    styles = plots.styles_for(label for by_label in groups.values() for label in by_label)
    table = _scores_table(groups, with_last=episodes is not None)
    try:
        out.mkdir(parents=True, exist_ok=True)
        save_text(out / "curves.csv", run_tables.curves(groups).csv())
        parts = [BY_TASK.format(scored), save_table(table, out, "table")]
        curve_kinds = {"evaluations": plots.EVALUATIONS, "curves": plots.TRAINING}
        curve_kinds |= {"key-" + re.sub(r"[^\w.-]", "-", key): plots.logged(key) for key in keys}
        for name, kind in curve_kinds.items():
            if drawn := plots.tasks_with_curves(groups, kind):
                parts.append(save_figure(plots.curves(drawn, styles, kind), out, name))
        parts += ["<h2>By run</h2>", save_table(run_tables.runs(groups), out, "runs")]
        if normalized:
            figure = save_figure(plots.aggregates(normalized, styles), out, "aggregates")
            parts += [ACROSS_GAMES, figure, save_table(_aggregates_table(normalized), out, "aggregates")]
        if ours := atari_tables.atari_100k_scores(by_game):
            parts += [ATARI_100K, save_table(atari_tables.beside_atari_100k(ours), out, "atari100k")]
            if intervals := atari_tables.atari_100k_intervals(ours):
                parts += [OVER_GAMES, save_table(intervals, out, "atari100k_intervals")]
        if estimates := atari_tables.atari_5(groups):
            parts += [ATARI_5, save_table(estimates, out, "atari5")]
        save_page("Argmax report", parts, out)
    except OSError as error:
        raise ArgmaxError(f"cannot write the report to {out}: {error.strerror}.") from error
    return table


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
            scores = np.array([run.score for run in runs if run.score is not None])
            estimate = statistics.table_cells(statistics.mean, [scores]) if len(scores) else [None, None, None]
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
