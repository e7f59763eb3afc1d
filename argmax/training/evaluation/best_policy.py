"""A run's latest evaluation, and its best policy so far."""

import json
import logging
from typing import Any

from argmax.agents.agent import Agent
from argmax.config.schema import RunConfig
from argmax.errors import ArgmaxError
from argmax.storage.policy_file import read_policy
from argmax.storage.run_folder import RunFolder
from argmax.training.evaluation.evaluator import Report
from argmax.training.evaluation.held_out import FQE_VALUE

logger = logging.getLogger(__name__)


class BestPolicy:
    """The best policy is the one with the highest mean return or, where no episodes are played, fitted Q value.

    Attributes:
        latest: The latest evaluation's `step`, `updates`, `mean_return` and `holdout`. A checkpoint keeps it.
        best: The notes in `best.npz`, if an evaluation chose it.
    """

    def __init__(self, agent: Agent, config: RunConfig, folder: RunFolder, latest: dict[str, Any] | None) -> None:
        self._agent = agent
        self._config = config
        self._folder = folder
        self.latest: dict[str, Any] = latest or {"step": None, "mean_return": None}
        self.best = self._stored_best()

    @property
    def is_current(self) -> bool:
        """Whether the latest evaluation is of the agent as it is now."""
        agent = self._agent
        return (self.latest["step"], self.latest.get("updates", agent.updates)) == (agent.steps, agent.updates)

    def add(self, report: Report) -> bool:
        """Gives whether the agent is the best so far, in which case it is saved as that."""
        agent, mean_return = self._agent, report.played and report.played.mean_return
        self.latest = {"step": agent.steps, "updates": agent.updates, "mean_return": mean_return}
        self.latest["holdout"] = report.held_out
        name, score = ("mean_return", mean_return) if report.played else ("fqe_value", report.held_out.get(FQE_VALUE))
        if score is None or (self.best and score < self.best.get(name, score)):
            return False
        policy = agent._policy(updates=agent.updates, **{name: score})
        self._folder.write_policy(self._folder.best, policy)
        self.best = policy.notes
        return True

    def summary(self) -> dict[str, Any]:
        best = self.best or {}
        found = {
            "eval_mean_return": self.latest["mean_return"],
            "best_mean_return": best.get("mean_return"),
            "best_step": best.get("steps"),
        }
        if self._config.demos:
            found["best_updates"] = best.get("updates")
        if self.latest.get("holdout"):
            found |= {"best_fqe_value": best.get("fqe_value"), "holdout": self.latest["holdout"]}
        return found

    def _stored_best(self) -> dict[str, Any] | None:
        """The file has the last word: it may be newer than the checkpoint."""
        if not self._folder.best.exists():
            return None
        try:
            policy = read_policy(self._folder.best)
        except ArgmaxError as error:
            logger.warning("%s The next evaluation replaces it.", error)
            return None
        if not policy.notes.keys() & {"mean_return", "fqe_value"}:
            return None
        then, now = policy.config.get("eval", {}).get("env"), self._config.eval.model_dump(mode="json")["env"]
        if self._config.eval.episodes and json.dumps(then, sort_keys=True) != json.dumps(now, sort_keys=True):
            logger.warning("eval.env has changed, so the scores so far do not compare. The next one replaces best.npz.")
            return None
        return policy.notes
