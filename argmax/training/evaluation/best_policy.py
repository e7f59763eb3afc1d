"""A run's latest evaluation, and its best policy so far."""

import contextlib
import dataclasses
import hashlib
import logging
from collections.abc import Iterator
from typing import Any

from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.config.layers import flatten
from argmax.config.measures import measure_of
from argmax.config.schema import RunConfig
from argmax.engine.engine import Engine
from argmax.engine.frontend.links import set_weights
from argmax.errors import ArgmaxError
from argmax.storage.policy_file import SavedPolicy, read_policy, write_policy
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import is_scored, summary_entries
from argmax.training.driver.signals import Interruption
from argmax.training.evaluation.evaluator import PolicyScores
from argmax.training.evaluation.judges import Holder, Judge, Standing

_NOT_EVALUATED: dict[str, Any] = {"step": None, "updates": None, "mean_return": None}

logger = logging.getLogger(__name__)


class BestPolicy:
    """Keeps a run's latest evaluation, and saves as `best.npz` the policy that a `Judge` finds best.

    The file's notes hold the whole state of the contest: `judged_at`, the step and update of the latest decision; the
    winner's `standing` there; and its score, which is None until the run ends. The file may be newer than the
    checkpoint, so a resumed run passes over the decisions that it holds already.

    Attributes:
        latest: The latest evaluation's `step`, `updates` and results. A checkpoint keeps it, and a new run passes None.
        best: The contents of `best.npz`. None until a policy has been judged.
    """

    def __init__(
        self, agent: Agent, config: RunConfig, folder: RunFolder, judge: Judge | None, latest: dict[str, Any] | None
    ) -> None:
        self._agent = agent
        self._config = config
        self._folder = folder
        self._judge = judge
        self._twin: Policy | None = None  # plays the best policy's weights
        self._twin_shapes: dict[str, tuple[int, ...]] = {}
        self._changed_at: list[int] | None = None  # where the policy last changed after its evaluation
        self.latest = dict(latest or _NOT_EVALUATED)
        self.best = self._stored_best()
        if self.best and judge and not self._is_measured_alike(self.best, judge):
            notes = {name: self.best.notes.get(name, 0) for name in ("steps", "updates")}
            self.best.notes = notes | {judge.score.name: None}
            self.latest = _NOT_EVALUATED | {"measure_changed_at": {"step": agent.steps, "updates": agent.updates}}
        elif self.best and judge and self._was_ended_with_other_episodes(self.best):
            self.best.notes[judge.score.name] = None
            self.latest |= _NOT_EVALUATED

    @property
    def is_current(self) -> bool:
        """Whether the latest evaluation is of the agent as it is now."""
        return [self.latest["step"], self.latest["updates"]] == self._position

    @contextlib.contextmanager
    def watching_for_changes(self) -> Iterator[None]:
        """A block after which the latest evaluation is forgotten, if it was current and the policy has changed."""
        before = _digest(self._agent.core.saved_policy()) if self.is_current else None
        yield
        if before and before != _digest(self._agent.core.saved_policy()):
            self.latest |= _NOT_EVALUATED | {"holdout": None}
            self._changed_at = self._position

    def add(self, scores: PolicyScores, is_last: bool, interrupted: Interruption) -> bool | None:
        """Record an evaluation of the agent, and return whether its policy has become the best.

        With `is_last`, the scores are recorded and the result is False, since `finish` judges the run's last policy. If
        Ctrl-C or SIGTERM interrupts the comparison with the best policy, nothing changes and the result is None.
        """
        wins = False
        if self._judge and not is_last and self._judged_at < self._position:
            wins, standing = self._judge.challenge(scores, self._holder(), interrupted)
            if interrupted:
                return None
            self._write(wins, {self._judge.score.name: None, "standing": list(standing)})
        self.latest |= {"step": self._agent.steps, "updates": self._agent.updates, **scores.as_record()}
        return wins

    def finish(self, interrupted: Interruption) -> None:
        """At the run's end, choose between the best policy so far and the last, and score the winner afresh."""
        judge = self._judge
        if judge is None or not self.is_current:
            return
        notes = self.best.notes if self.best else {}
        if self._judged_at == self._position and notes[judge.score.name] is not None:
            return
        last = judge.score.last_in({"eval_mean_return": self.latest["mean_return"], **self.latest})
        if last is None:  # the checkpoint is from before the run had this score
            return
        holder = self._holder() if _position_in(notes) <= self._position else None  # or a crash has undone its steps
        is_holder_last = _position_in(notes) == self._position and self._changed_at != self._position
        wins = holder is None or is_holder_last or judge.final(holder, interrupted)
        stop_at = self._config.eval.stop_at
        is_last_used = self._judged_at >= self._position or (stop_at is not None and last >= stop_at)
        winner = holder.policy() if holder and not wins else None
        value = judge.reported_score(winner, last, is_last_used, interrupted)
        if not interrupted:
            self._write(wins, {judge.score.name: value})

    def retire_if_unjudged(self) -> None:
        """Let `best.npz` follow the last policy if the run has trained on with its evaluations turned off.

        Nothing says any longer that the earlier best is better. It is kept in the folder `policies`.
        """
        best = self.best
        if self._judge or best is None or self._position in (self._judged_at, _position_in(best.notes)):
            return
        steps, updates = _position_in(best.notes)
        path = self._folder.path / "policies" / f"best-{steps or f'0-{updates}'}.npz"
        path.parent.mkdir(exist_ok=True)
        write_policy(path, best)
        logger.info("With no evaluations, best.npz is the last policy. The best one until now is kept as %s.", path)
        self.best = None

    def summary(self) -> dict[str, Any]:
        """The entries about scores for the run's `summary.json`."""
        notes = self.best.notes if self.best else {}
        latest = self.latest
        if not (self._judge or self.is_current):  # its scores are of an earlier policy, and no new ones will come
            latest = latest | _NOT_EVALUATED | {"holdout": None}
        return summary_entries(latest, notes, has_dataset=self._agent.core.dataset is not None)

    @property
    def _position(self) -> list[int]:
        return [self._agent.steps, self._agent.updates]

    @property
    def _judged_at(self) -> list[int]:
        """The step and update of the latest decision. Empty, and so before any position, if there was none."""
        return list(self.best.notes.get("judged_at", [])) if self.best else []

    def _write(self, challenger_wins: bool, notes: dict[str, Any]) -> None:
        """Save as `best.npz` the current policy if `challenger_wins`, and otherwise the best one so far.

        Either is saved with the run's present config, under which it was scored, and with `notes`.
        """
        policy = self._agent.core.saved_policy(updates=self._agent.updates)
        if self.best and not challenger_wins:
            policy = dataclasses.replace(self.best, config=policy.config)
        counts = {name: policy.notes.get(name, 0) for name in ("steps", "updates")}
        policy.notes = counts | notes | {"judged_at": self._position}
        self._folder.write_policy(self._folder.best, policy)
        self.best = policy

    def _holder(self) -> Holder | None:
        """The best policy, for the judge. None if there is none, or if the network no longer has its layers."""
        best = self.best
        if best is None or _shapes(best) != _shapes(self._agent.core.saved_policy()):
            return None
        standing = best.notes.get("standing")
        return Holder(lambda: self._playable(best), standing and Standing(*standing))

    def _playable(self, saved: SavedPolicy) -> Policy:
        """A copy of the agent's policy with the saved weights and statistics. It is made and compiled only once."""
        core = self._agent.core
        if self._twin is None or _shapes(saved) != self._twin_shapes:
            self._twin = core.policy.frozen_copy(Engine(self._config.engine, core.device, self._config.seed))
            self._twin_shapes = _shapes(saved)
        with core.device:
            core.networks.edits.restore(saved.edits, self._twin.network, self._twin.head)
            set_weights(self._twin.network, saved.weights)
        self._twin.statistics.update(saved.statistics)
        return self._twin

    def _stored_best(self) -> SavedPolicy | None:
        """The contents of `best.npz`, or None unless an evaluation chose that policy."""
        if not self._folder.best.exists():
            return None
        try:
            policy = read_policy(self._folder.best)
        except ArgmaxError as error:
            logger.warning("%s The next evaluation replaces it.", error)
            return None
        return policy if is_scored(policy.notes) else None

    def _was_ended_with_other_episodes(self, policy: SavedPolicy) -> bool:
        """Whether the run is at its end, and the policy got its score there from another number of episodes."""
        is_at_end = self._config.is_finished_at(self._agent.steps, self._agent.updates, None)
        has_ended = is_at_end and self._judged_at == self._position
        return has_ended and flatten(policy.config).get("eval.episodes") != self._config.eval.episodes

    def _is_measured_alike(self, policy: SavedPolicy, judge: Judge) -> bool:
        """Whether a policy was judged by the score that the run has now, under the same settings."""
        then = measure_of(flatten(policy.config), judge.score)
        now = measure_of(flatten(self._config.model_dump(mode="json")), judge.score)
        return judge.score.name in policy.notes and then == now


def _position_in(notes: dict[str, Any]) -> list[int]:
    """The step and the update at which a policy was saved, from its notes."""
    return [notes.get("steps", 0), notes.get("updates", 0)]


def _shapes(policy: SavedPolicy) -> dict[str, tuple[int, ...]]:
    return {path: array.shape for path, array in policy.weights.items()}


def _digest(policy: SavedPolicy) -> bytes:
    """A hash of all in a saved policy that decides its Q-values."""
    digest = hashlib.sha256(repr((policy.edits, policy.probe)).encode())
    for arrays in (policy.weights, *(statistics.arrays() for statistics in policy.statistics.values())):
        for array in arrays.values():
            digest.update(array.tobytes())
    return digest.digest()
