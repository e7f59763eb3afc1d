"""Atari runs in the terms of two protocols: beside the published scores of Atari-100k, and as Atari-5's estimate."""

import itertools
import logging

import numpy as np

from argmax.reports import statistics
from argmax.reports.results import Groups, Result, as_human_normalized, published_scores
from argmax.reports.tables import Cell, ReportTable

STEPS = 100_000
PUBLISHED = "atari_100k.csv"
FEWEST_GAMES = 4  # for an interval over games
_AVERAGES = (np.median, np.mean)
_MADE_FOR_IT = ("der", "drq", "spr", "bbf")  # presets whose runs are meant for the table, whatever their length
_DEPARTURES = (
    "env.atari.sticky_actions",
    "env.atari.full_action_space",
    "eval.env.atari.sticky_actions",
    "eval.env.atari.full_action_space",
    "init_from",  # these two bring experience beyond the run's own steps
    "demos.path",
)
_WHOLE_GAME = {"eval.max_steps": 27_000, "env.atari.max_frames": 108_000, "eval.env.atari.max_frames": 108_000}
"""Each key that can cut an evaluation's game short, with its value under the protocol."""
ATARI_5 = {"battle_zone": 0.3820, "double_dunk": 0.0679, "name_this_game": 0.3108, "phoenix": 0.1241, "qbert": 0.0805}
"""The weight of each game (Aitchison et al., 2023)."""

Columns = dict[str, dict[str, float]]
"""Scores by whose they are, and then by game."""

logger = logging.getLogger(__name__)


def atari_100k_scores(groups: Groups) -> Columns:
    """By label, the mean score on each game of Atari-100k, of the runs that kept to its protocol."""
    ours: Columns = {}
    for game in sorted(groups.keys() & published_scores(PUBLISHED).keys()):
        for label, runs in groups[game].items():
            comparable = _of_atari_100k(runs)
            if scores := [score for run in comparable if (score := _final_score(run)) is not None]:
                ours.setdefault(label, {})[game] = float(np.mean(scores))
    return ours


def beside_atari_100k(ours: Columns) -> ReportTable:
    """Our scores and the published ones on each game, and then over the games that all have."""
    columns = ours | _published_columns()
    games = sorted({game for scores in ours.values() for game in scores})
    rows: list[list[Cell]] = [[game, *(scores.get(game) for scores in columns.values())] for game in games]
    if shared := _shared_games(ours):
        normalized = [_normalized(scores, shared) for scores in columns.values()]
        of_games = f"of {len(shared)} game{'s' * (len(shared) > 1)}"
        rows.append([f"human-normalized median {of_games}", *np.median(normalized, axis=1).tolist()])
        rows.append([f"human-normalized mean {of_games}", *np.mean(normalized, axis=1).tolist()])
    return ReportTable(["game", *columns], rows)


def atari_100k_intervals(ours: Columns) -> ReportTable | None:
    """How sure those medians and means are, and ours minus each published one. None for too few games.

    It is the games that are resampled, so one seed a game will do. A difference takes the same games from both sides.
    """
    games = _shared_games(ours)
    if len(games) < FEWEST_GAMES:
        logger.info("Atari-100k's intervals need %d games, and these runs share %d.", FEWEST_GAMES, len(games))
        return None
    theirs = _published_columns()
    normalized = {label: _normalized(scores, games) for label, scores in (ours | theirs).items()}
    rows: list[list[Cell]] = []
    for label, scores in normalized.items():
        median, mean = (statistics.average_over_tasks(average, scores) for average in _AVERAGES)
        rows.append([label, len(games), *median.tolist(), *mean.tolist()])
    for label, other in itertools.product(ours, theirs):
        pair = normalized[label], normalized[other]
        median, mean = (statistics.paired_difference(average, *pair) for average in _AVERAGES)
        rows.append([f"{label} minus {other}", len(games), *median.tolist(), *mean.tolist()])
    return ReportTable(
        ["group", "games", "median", "median's low", "median's high", "mean", "mean's low", "mean's high"], rows
    )


def _published_columns() -> Columns:
    columns: Columns = {}
    for game, by_agent in published_scores(PUBLISHED).items():
        for agent, score in by_agent.items():
            columns.setdefault(f"published {agent}", {})[game] = score
    return columns


def _shared_games(ours: Columns) -> list[str]:
    return sorted(set.intersection(*map(set, ours.values())))


def _normalized(scores: dict[str, float], games: list[str]) -> np.ndarray:
    return np.array([as_human_normalized(game, scores[game]) for game in games])


def atari_5(groups: Groups) -> ReportTable | None:
    """The estimate for each group that has finished the five games. None if no group has."""
    rows: list[list[Cell]] = []
    for label in dict.fromkeys(label for game in ATARI_5 for label in groups.get(game, {})):
        runs = {game: groups.get(game, {}).get(label, []) for game in ATARI_5}
        scores = {game: [run.score for run in its if run.game and run.score is not None] for game, its in runs.items()}
        missing = [game for game, its in scores.items() if not its]
        if 0 < len(missing) <= 2:  # with fewer of the games, the group was hardly meant for this
            logger.warning("%s has no Atari-5 estimate: it has no finished run on %s.", label, " or ".join(missing))
        if not missing:
            normalized = [as_human_normalized(game, np.array(its)) for game, its in scores.items()]
            rows.append([label, sum(map(len, normalized)), *statistics.table_cells(median_of_57, normalized)])
    return ReportTable(["group", "runs", "estimated median of 57 games, %", "low", "high"], rows) if rows else None


def median_of_57(scores: statistics.Scores) -> np.ndarray:
    """Atari-5's estimate of it, in percent, from the human-normalized scores on the five games, in their order."""
    logs = [np.log10(1 + np.maximum(100 * game.mean(axis=-1), 0)) for game in scores]
    return np.asarray(10 ** sum(weight * log for weight, log in zip(ATARI_5.values(), logs, strict=True)) - 1)


def _of_atari_100k(runs: list[Result]) -> list[Result]:
    """Those whose scores can be set beside the published ones. It says why any other that seems meant to cannot."""
    found = []
    for run in (run for run in runs if run.game and run.is_finished):
        departure = _departure(run)
        if departure is None:
            found.append(run)
        elif run.steps == STEPS or run.config.get("agent.name") in _MADE_FOR_IT:
            logger.warning("%s is not set beside Atari-100k's scores, because of its %s.", run.path, departure)
    return found


def _departure(run: Result) -> str | None:
    """The first way in which a run departs from the protocol, or None if it keeps to it."""
    if run.steps != STEPS:
        return f"length, which is {run.steps:,} steps and not {STEPS:,}"
    for key in _DEPARTURES:
        if run.config.get(key):
            return key
    if run.config.get("eval.env.atari.protocol") == "sticky":
        return "eval.env.atari.protocol"
    for key, whole in _WHOLE_GAME.items():
        if (limit := run.config.get(key)) and limit < whole:
            return f"{key}, which cuts a game off at {limit:,} and not {whole:,}"
    return None


def _final_score(run: Result) -> float | None:
    """The published scores are of the last policy, never of the best."""
    return run.score if run.last_score is None else run.last_score
