"""Tables for two Atari protocols: runs beside the published scores of Atari-100k, and Atari-5's estimate."""

import itertools
import logging

import numpy as np

from argmax.config.measures import may_change_returns
from argmax.reports import statistics
from argmax.reports.results import RunGroups, RunResult, as_human_normalized, published_scores
from argmax.reports.tables import Cell, ReportTable

STEPS = 100_000  # in a run of Atari-100k
PUBLISHED_FILE = "atari_100k.csv"
FEWEST_GAMES = 4  # for an interval over games
_AVERAGES = (np.median, np.mean)
_ATARI_100K_PRESETS = ("der", "drq", "spr", "bbf")  # their runs are meant for the table, whatever their length
_FORBIDDEN_KEYS = (
    "env.atari.sticky_actions",
    "env.atari.full_action_space",
    "eval.env.atari.sticky_actions",
    "eval.env.atari.full_action_space",
    "init_from",  # these two bring experience beyond the run's own steps
    "demos.path",
)
"""Config keys that take a run out of the Atari-100k protocol if they are set."""
_GAME_LENGTH_LIMITS = {"eval.max_steps": 27_000, "env.atari.max_frames": 108_000, "eval.env.atari.max_frames": 108_000}
"""Each config key that can cut an evaluation's game short, with its value under the Atari-100k protocol."""
ATARI_5 = {"battle_zone": 0.3820, "double_dunk": 0.0679, "name_this_game": 0.3108, "phoenix": 0.1241, "qbert": 0.0805}
"""The five games of Atari-5, each with its weight in the estimate (Aitchison et al., 2023)."""

ScoresByAgent = dict[str, dict[str, float]]
"""Scores by agent (a group's label, or a published agent's name), and then by game."""

logger = logging.getLogger(__name__)


def atari_100k_scores(groups: RunGroups) -> ScoresByAgent:
    """Each group's mean score on each game of Atari-100k, over the finished runs that kept to that protocol."""
    ours: ScoresByAgent = {}
    for task in sorted(groups):
        for label, runs in groups[task].items():
            comparable = _comparable_runs(runs)
            if scores := [score for run in comparable if (score := _final_score(run)) is not None]:
                ours.setdefault(label, {})[task] = float(np.mean(scores))
    return ours


def beside_atari_100k(ours: ScoresByAgent) -> ReportTable:
    """A table of our Atari-100k scores beside the published ones, with a row for each game.

    The last two rows are the human-normalized median and mean over the games that all our groups have, if any.
    """
    columns = ours | _published_by_agent()
    games = sorted({game for scores in ours.values() for game in scores})
    rows: list[list[Cell]] = [[game, *(scores.get(game) for scores in columns.values())] for game in games]
    if shared := _shared_games(ours):
        normalized = [_normalized(scores, shared) for scores in columns.values()]
        of_games = f"of {len(shared)} games" if len(shared) > 1 else "of 1 game"
        rows.append([f"human-normalized median {of_games}", *np.median(normalized, axis=1).tolist()])
        rows.append([f"human-normalized mean {of_games}", *np.mean(normalized, axis=1).tolist()])
    return ReportTable(["game", *columns], rows)


def atari_100k_intervals(ours: ScoresByAgent) -> ReportTable | None:
    """A table of each agent's human-normalized median and mean on Atari-100k, with 95% bootstrap intervals.

    Further rows give each of our groups minus each published agent. The games are resampled, so one seed a game will
    do, and a difference takes the same games from both sides. Returns None if our groups share too few games.
    """
    games = _shared_games(ours)
    if len(games) < FEWEST_GAMES:
        logger.info("Atari-100k's intervals need %d games, and these runs share %d.", FEWEST_GAMES, len(games))
        return None
    theirs = _published_by_agent()
    normalized = {label: _normalized(scores, games) for label, scores in (ours | theirs).items()}
    rows: list[list[Cell]] = []
    for label, scores in normalized.items():
        median, mean = (statistics.average_over_tasks(average, scores) for average in _AVERAGES)
        rows.append([label, len(games), *median.tolist(), *mean.tolist()])
    for label, other in itertools.product(ours, theirs):
        median, mean = (
            statistics.paired_difference(average, normalized[label], normalized[other]) for average in _AVERAGES
        )
        rows.append([f"{label} minus {other}", len(games), *median.tolist(), *mean.tolist()])
    return ReportTable(
        ["group", "games", "median", "median's low", "median's high", "mean", "mean's low", "mean's high"], rows
    )


def _published_by_agent() -> ScoresByAgent:
    columns: ScoresByAgent = {}
    for game, by_agent in published_scores(PUBLISHED_FILE).items():
        for agent, score in by_agent.items():
            columns.setdefault(f"published {agent}", {})[game] = score
    return columns


def _shared_games(ours: ScoresByAgent) -> list[str]:
    return sorted(set.intersection(*map(set, ours.values())))


def _normalized(scores: dict[str, float], games: list[str]) -> np.ndarray:
    return np.array([as_human_normalized(game, scores[game]) for game in games])


def atari_5(groups: RunGroups) -> ReportTable | None:
    """A table of the Atari-5 estimate for each group that has finished all five games, or None if no group has."""
    rows: list[list[Cell]] = []
    for label in dict.fromkeys(label for game in ATARI_5 for label in groups.get(game, {})):
        runs = {game: groups.get(game, {}).get(label, []) for game in ATARI_5}
        scores = {game: [run.score for run in runs[game] if run.game and run.score is not None] for game in ATARI_5}
        missing = [game for game in ATARI_5 if not scores[game]]
        if 0 < len(missing) <= 2:  # with fewer of the games, the group was hardly meant for Atari-5
            logger.warning("%s has no Atari-5 estimate: it has no finished run on %s.", label, " or ".join(missing))
        if not missing:
            normalized = [as_human_normalized(game, np.array(scores[game])) for game in ATARI_5]
            rows.append([label, sum(map(len, normalized)), *statistics.table_cells(median_of_57, normalized)])
    return ReportTable(["group", "runs", "estimated median of 57 games, %", "low", "high"], rows) if rows else None


def median_of_57(scores: statistics.TaskScores) -> np.ndarray:
    """Atari-5's estimate of the median human-normalized score on all 57 games, in percent.

    `scores` has the human-normalized scores on the five games, in the order of `ATARI_5`.
    """
    logs = [np.log10(1 + np.maximum(100 * game.mean(axis=-1), 0)) for game in scores]
    return np.asarray(10 ** sum(weight * log for weight, log in zip(ATARI_5.values(), logs, strict=True)) - 1)


def _comparable_runs(runs: list[RunResult]) -> list[RunResult]:
    """The finished runs that kept to the Atari-100k protocol. Warns of any other that seems to be meant for it."""
    found = []
    for run in (run for run in runs if run.training_game in published_scores(PUBLISHED_FILE) and run.is_finished):
        departure = _protocol_departure(run)
        if departure is None:
            found.append(run)
        elif run.steps == STEPS or run.config.get("agent.name") in _ATARI_100K_PRESETS:
            logger.warning("%s is not set beside Atari-100k's scores, because of its %s.", run.path, departure)
    return found


def _protocol_departure(run: RunResult) -> str | None:
    """The first way in which a run departs from the Atari-100k protocol, or None if there is none."""
    if run.steps != STEPS:
        return f"length, which is {run.steps:,} steps and not {STEPS:,}"
    if not run.game:
        return "eval.env.id"
    for key in ("env.wrappers", "eval.env.wrappers"):
        if names := [wrapper["name"] for wrapper in run.config.get(key) or [] if may_change_returns(wrapper["name"])]:
            return f"{key}, since {names[0]} may change the game's returns"
    for key in _FORBIDDEN_KEYS:
        if run.config.get(key):
            return key
    if run.config.get("eval.env.atari.protocol") == "sticky":
        return "eval.env.atari.protocol"
    for key, whole in _GAME_LENGTH_LIMITS.items():
        if (limit := run.config.get(key)) and limit < whole:
            return f"{key}, which cuts a game off at {limit:,} and not {whole:,}"
    return None


def _final_score(run: RunResult) -> float | None:
    """The score of a run's last policy. Atari-100k's published scores are of the last policy, never of the best."""
    return run.score if run.last_score is None else run.last_score
