"""Scores each run's best and last policy in new episodes, which had no part in choosing either."""

import logging
from dataclasses import replace

from argmax.errors import ArgmaxError
from argmax.playing.evaluate import evaluate
from argmax.reports.results import RunResult
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import score_text

logger = logging.getLogger(__name__)


def rescored(result: RunResult, episodes: int, trust: bool) -> RunResult:
    """A run's result with `score` from its best policy and `last_score` from its last, each in new episodes.

    All policies play from the same seeds, which no run's own evaluations use. An unfinished run is returned as it is.
    `trust` allows importing the code that the policies name.
    """
    if not result.is_finished:
        return result
    folder = RunFolder(result.path)
    try:
        played = evaluate(folder.best, episodes, trust=trust)
        best = played.mean_return
        summary = result.summary
        last_is_best = bool(summary["steps"]) and summary.get("best_step") == summary["steps"]
        last = best if last_is_best else evaluate(folder.last, episodes, trust=trust).mean_return
    except ArgmaxError as error:
        raise ArgmaxError(f"cannot score {result.path}: {error}") from None
    logger.info("%s: %s for the best policy, and %s for the last.", result.path, score_text(best), score_text(last))
    return replace(result, score=best, last_score=last, distinct_episodes=played.distinct_episodes)
