"""`History`: a run's log as curves, with the facts about them that several of the doctor's rules need."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.config.schema import RunConfig
from argmax.playing.intervals import margin_of_error
from argmax.storage.run_folder import Failure
from argmax.training.health import names

NEARLY_RANDOM = 0.8  # the lowest ε at which training's returns may stand in for random play's
TRAINING_PARTS = 10  # a run with no evaluations is scored by its training returns, in this many parts
FEWEST_FOR_A_MARGIN = 5  # with fewer episodes, the interval can hold both random play's score and a perfect one
UNKNOWN_MARGIN = 0.25  # of a score from too few episodes to give one, as a share of its size


class Score(NamedTuple):
    """A mean return, with half the width of its 95% interval, and the step or update at which it was measured."""

    mean: float
    margin: float
    at: float = 0

    def is_above(self, other: "Score", margins: float = 1.0) -> bool:
        """Whether it is higher than `other` by more than this many times the margin of error of their difference."""
        return self.mean - other.mean > margins * math.hypot(self.margin, other.margin)


class History:
    """The numbers in a run's log, as far as the run has come.

    Args:
        is_game: Whether the task has several players, whose rewards the training returns add up.
        measure_changed_at: The `step` and `updates` up to which the evaluations measured something else, if any did.

    Attributes:
        unit: The log's key for the run's progress: `step`, or `updates` for a run that takes no steps.
        is_finished: Whether the run has ended, other than by a signal or an error.
        is_evaluated: Whether its scores are those of evaluations, and not of its training episodes.
        failure: The error that has stopped the run, if one has.
    """

    def __init__(self, config: RunConfig, is_game: bool, measure_changed_at: Mapping[str, int] | None) -> None:
        self.config = config
        self.is_game = is_game
        self.unit = "step" if config.length.unit == "steps" else "updates"
        self.is_finished = False
        self.is_evaluated = bool(config.eval.episodes) or is_game
        self.failure: Failure | None = None
        self.position = 0
        self.updates = 0
        self._scored_after = (measure_changed_at or {}).get(self.unit, -1)
        self._curves: dict[str, dict[int, float]] = defaultdict(dict)

    def add(self, row: Mapping[str, Any]) -> None:
        """Add a line of the log, or more entries of its last line."""
        self.position = int(row.get(self.unit) or 0)
        self.updates = int(row.get("updates") or self.updates)
        is_outdated = self.position <= self._scored_after or not self.config.eval.episodes  # as a resume may set
        for name, value in row.items():
            if value is not None and math.isfinite(value) and not (is_outdated and name.startswith("eval_")):
                self._curves[name][self.position] = value

    def curve(self, name: str) -> Mapping[int, float]:
        """The values that the log has under a name, by their step or update, in the run's order."""
        return self._curves.get(name, {})

    def values(self, name: str) -> list[float]:
        """The values that the log has under a name, in the run's order."""
        return list(self.curve(name).values())

    def latest(self, name: str) -> float | None:
        """The last value that the log has under a name, if it has any."""
        return next(reversed(self._curves.get(name, {}).values()), None)

    def place(self, position: float) -> str:
        """A position in the run for a message, such as "step 5,000"."""
        return f"{self.unit.removesuffix('s')} {position:,.0f}"

    @property
    def is_half_done(self) -> bool:
        """Whether the run has gone far enough for its returns to be held against it."""
        return self.position >= self.config.length.amount / 2 > 0

    @property
    def floor(self) -> Score | None:
        """Random play's score. If that was not measured, it is that of any training episodes at an ε near 1."""
        if (mean := self.latest(names.RANDOM_RETURN)) is not None:
            margin = self.latest(names.RANDOM_MARGIN)
            return Score(mean, UNKNOWN_MARGIN * abs(mean) if margin is None else margin)
        epsilons = self.curve("epsilon")
        early = [mean for at, mean in self.curve("return").items() if epsilons.get(at, 0) >= NEARLY_RANDOM]
        return _pooled(early) if early and (self.is_trained_as_scored or not self.is_evaluated) else None

    @property
    def is_trained_as_scored(self) -> bool:
        """Whether training's returns compare with the evaluations'."""
        is_cut_short = max(self.values("episode_length"), default=0) > self.config.eval.max_steps
        return self.config.eval.env is None and not (self.is_game or is_cut_short)

    @property
    def scores(self) -> list[Score]:
        """The evaluations' scores or, if a run of one player has none, those of its training episodes."""
        return self.evaluations if self.is_evaluated else self.training_scores

    @property
    def evaluations(self) -> list[Score]:
        """The score of each evaluation that played episodes."""
        count = self.config.eval.episodes
        spreads = self.curve("eval_std_return")
        per_spread = margin_of_error([-1.0, 1.0], count) if count >= FEWEST_FOR_A_MARGIN else None
        return [
            Score(mean, UNKNOWN_MARGIN * abs(mean) if per_spread is None else per_spread * spreads.get(at, 0), at)
            for at, mean in self.curve("eval_mean_return").items()
        ]

    @property
    def training_scores(self) -> list[Score]:
        """The mean training return in each of a few equal parts of the log."""
        curve = np.array(list(self.curve("return").items()))
        parts = np.array_split(curve, min(TRAINING_PARTS, max(len(curve) // 3, 1))) if len(curve) else []
        return [_pooled(part[:, 1].tolist())._replace(at=part[-1, 0]) for part in parts]

    @property
    def beats_random(self) -> bool | None:
        """Whether the latest policies clearly score more than random play. None if there is no way to tell."""
        scores = self.scores
        floor = self.floor
        if floor is None or not scores:
            return None
        is_constant = all(score.mean == floor.mean for score in scores)
        if is_constant and (self.is_game or not self.evaluations):  # as where the players' returns cancel
            return None
        late = scores[-math.ceil(len(scores) / 3) :]
        mean = Score(float(np.mean([one.mean for one in late])), math.hypot(*(one.margin for one in late)) / len(late))
        if mean.is_above(floor) or scores[-1].is_above(floor):
            return True
        # Where chance decides much of a return, the many training episodes show a gain that a few evaluations cannot.
        training = self.training_scores[-1:] if self.is_trained_as_scored and mean.mean > floor.mean else []
        return any(score.is_above(floor) for score in training)


def _pooled(means: list[float]) -> Score:
    mean = float(np.mean(means))
    return Score(mean, margin_of_error(means) if len(means) > 2 else UNKNOWN_MARGIN * abs(mean))
