"""Asks Optuna for the next point to try, whether to prune a trial, and how much each key matters.

Each question goes to a new study that is made from the trials. So `trials.json` is all that a resume needs, and it does
not depend on Optuna's version.
"""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator
from typing import Any

from argmax.experiments.tuning.trials import Trial, ranked
from argmax.experiments.tuning.tuning_file import Point, Range, SearchSpace
from argmax.importing import require_extra

RANDOM_TRIALS = 8  # trials at random points, before the scores so far guide the search
FINISHED_BEFORE_PRUNING = 4
PROGRESS_BEFORE_PRUNING = 50  # percent of the first seed's run
# How often each sampler is asked for a point that has not been tried.
TPE_ATTEMPTS = 10
RANDOM_ATTEMPTS = 1000
DIGITS = 3  # significant digits that a sampled number keeps, where its range is wide
TOP_SHARE = 0.25  # the share of the trials that `importance` counts as the best


class OptunaAdviser:
    """Makes a hyperparameter search's decisions with Optuna. It keeps no trials: each call is given those so far."""

    def __init__(self, space: SearchSpace) -> None:
        self._optuna = require_extra("optuna", "tune", "argmax tune")
        self._space = space
        self._distributions = {key: self._distribution(values) for key, values in space.items()}

    def next_point(self, trials: list[Trial]) -> Point | None:
        """Sample a point that no trial has tried, by TPE or else at random. Returns None if none can be found.

        No point is repeated, since the same point and seeds would only give the same score again.
        """
        tried = {json.dumps(trial.values, sort_keys=True) for trial in trials}
        samplers = self._optuna.samplers
        tpe = samplers.TPESampler(seed=len(trials), n_startup_trials=RANDOM_TRIALS)
        for sampler, attempts in ((tpe, TPE_ATTEMPTS), (samplers.RandomSampler(len(trials)), RANDOM_ATTEMPTS)):
            with self._study(trials, sampler) as study:
                for _ in range(attempts):
                    point = self._as_point(study.ask(self._distributions).params)
                    if json.dumps(point, sort_keys=True) not in tried:
                        return point
        return None

    def should_prune(self, trial: Trial, trials: list[Trial]) -> bool:
        """Whether a trial's best score so far is below the median that the finished trials had at the same progress."""
        pruner = self._optuna.pruners.MedianPruner(FINISHED_BEFORE_PRUNING, PROGRESS_BEFORE_PRUNING)
        with self._study(trials) as study:
            return bool(pruner.prune(study, self._optuna_trial(trial)))

    def importance(self, trials: list[Trial]) -> dict[str, float]:
        """Each tuned key's importance by PED-ANOVA (Watanabe et al., 2023), as shares that add up to 1.

        The method looks only at which trials are among the best. Pruned and failed trials count as the worst. The
        result is empty if the trials are too few to tell.
        """
        best = ranked(trials)
        ended = [trial for trial in trials if trial.status != "running"]
        if len(ended) < RANDOM_TRIALS or len({trial.score for trial in ended}) < 2 or len(best) < 2:
            return {}
        places = {trial.number: len(best) - place for place, trial in enumerate(best)}
        scored = [x.model_copy(update={"status": "finished", "scores": [places.get(x.number, 0)]}) for x in ended]
        share = min(TOP_SHARE, (len(best) - 0.5) / len(ended))
        with self._study(scored) as study:
            evaluator = self._optuna.importance.PedAnovaImportanceEvaluator(target_quantile=share)
            return dict(self._optuna.importance.get_param_importances(study, evaluator=evaluator))

    @contextlib.contextmanager
    def _study(self, trials: list[Trial], sampler: Any = None) -> Iterator[Any]:
        """A new Optuna study that holds `trials`. Optuna's log is quiet within the block, or it would announce it."""
        logs = self._optuna.logging
        verbosity = logs.get_verbosity()
        logs.set_verbosity(logs.ERROR)
        try:
            with warnings.catch_warnings(action="ignore", category=self._optuna.exceptions.ExperimentalWarning):
                study = self._optuna.create_study(direction="maximize", sampler=sampler)
                study.add_trials(map(self._optuna_trial, trials))
                yield study
        finally:
            logs.set_verbosity(verbosity)

    def _optuna_trial(self, trial: Trial) -> Any:
        """Convert a trial to Optuna's `FrozenTrial`.

        A failed trial becomes one that was pruned at once, which the sampler avoids. It would ignore a failure, and try
        there again.
        """
        states = self._optuna.trial.TrialState
        state = {"running": states.RUNNING, "finished": states.COMPLETE}.get(trial.status, states.PRUNED)
        return self._optuna.trial.create_trial(
            state=state,
            params={key: self._as_parameter(key, value) for key, value in trial.values.items()},
            distributions=self._distributions,
            value=trial.score if trial.status == "finished" else None,
            intermediate_values={} if trial.status == "failed" else trial.curve,
        )

    def _distribution(self, values: Range | list[Any]) -> Any:
        """Optuna's distribution for one key. Choices go by index, since Optuna takes no lists or dicts as values."""
        kinds = self._optuna.distributions
        if isinstance(values, list):
            return kinds.CategoricalDistribution(range(len(values)))
        kind = kinds.IntDistribution if values.is_whole else kinds.FloatDistribution
        return kind(values.low, values.high, log=values.log)

    def _as_parameter(self, key: str, value: Any) -> Any:
        values = self._space[key]
        return [json.dumps(x) for x in values].index(json.dumps(value)) if isinstance(values, list) else value

    def _as_point(self, parameters: dict[str, Any]) -> Point:
        return {
            key: values[parameters[key]] if isinstance(values, list) else _rounded(parameters[key], values)
            for key, values in self._space.items()
        }


def _rounded(value: float, within: Range) -> float:
    """Round a sampled number to as few digits as still tell the values in its range apart, staying in the range."""
    if within.is_whole:
        return value
    scale = min(value, within.high - within.low) if within.log else within.high - within.low
    return min(max(round(value, DIGITS - 1 - math.floor(math.log10(scale))), within.low), within.high)
