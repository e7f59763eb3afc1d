"""A run's latest evaluation, and its best policy so far."""

import json
import logging
from typing import Any

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.errors import ArgmaxError
from argmax.settings.fields import keys_with, locate
from argmax.storage.policy_file import read_policy
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import MEAN_RETURN, is_scored, summary_entries
from argmax.training.evaluation.evaluator import PolicyScores

logger = logging.getLogger(__name__)


class BestPolicy:
    """Keeps a run's latest evaluation, and saves the best policy so far as `best.npz`.

    The best policy has the highest mean return or, where no episodes are played, the highest fitted Q value.

    Attributes:
        latest: The latest evaluation's `step`, `updates` and results. A checkpoint keeps it, and a new run passes None.
        best: The metadata in `best.npz`, with its score and step. None until there is a score to compare with.
    """

    def __init__(self, agent: Agent, config: RunConfig, folder: RunFolder, latest: dict[str, Any] | None) -> None:
        self._agent = agent
        self._config = config
        self._folder = folder
        self.latest: dict[str, Any] = latest or {"step": None, "updates": None, "mean_return": None}
        self.best = self._stored_best()

    @property
    def is_current(self) -> bool:
        """Whether the latest evaluation is of the agent as it is now."""
        agent = self._agent
        return (self.latest["step"], self.latest["updates"]) == (agent.steps, agent.updates)

    def add(self, scores: PolicyScores) -> bool:
        """Record an evaluation of the agent. Returns whether it is the best so far, and if so saves `best.npz`."""
        agent = self._agent
        self.latest = {"step": agent.steps, "updates": agent.updates, **scores.as_record()}
        score, value = scores.deciding_score
        if value is None or (self.best and value < self.best.get(score.name, value)):
            return False
        policy = agent.core.saved_policy(updates=agent.updates, **{score.name: value})
        self._folder.write_policy(self._folder.best, policy)
        self.best = policy.notes
        return True

    def summary(self) -> dict[str, Any]:
        """The entries about scores for the run's `summary.json`."""
        return summary_entries(self.latest, self.best or {}, has_dataset=self._agent.core.dataset is not None)

    def _stored_best(self) -> dict[str, Any] | None:
        """The metadata in `best.npz`, or None unless it holds a score that new evaluations can be compared with.

        It is read from the file, which may be newer than the checkpoint.
        """
        if not self._folder.best.exists():
            return None
        try:
            policy = read_policy(self._folder.best)
        except ArgmaxError as error:
            logger.warning("%s The next evaluation replaces it.", error)
            return None
        if not is_scored(policy.notes):
            return None
        if self._config.eval.episodes and (key := self._changed_key(policy.config)):
            logger.warning("%s has changed, so the scores so far do not compare. The next one replaces best.npz.", key)
            return None
        return policy.notes

    def _changed_key(self, stored: dict[str, Any]) -> str | None:
        """The first config key that affects the mean return and differs from `stored`, or None if there is none.

        `stored` is the config that was saved with the best policy.
        """
        current = self._config.model_dump(mode="json")
        for key in keys_with(RunConfig, MEAN_RETURN.changed_by):
            if _value_as_json(stored, key) != _value_as_json(current, key):
                return key
        return None


def _value_as_json(config: dict[str, Any], key: str) -> str:
    section, name = locate(config, key)
    return json.dumps(section.get(name), sort_keys=True)
