"""BBF's cycles (Schwarzer et al., 2023): when the resets come, and how n and γ move after each."""

from dataclasses import dataclass

import numpy as np

from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.schedule import NEVER, UpdateSchedule
from argmax.engine.plan.formulas import Term
from argmax.engine.schedules import Schedule, geometric


@dataclass(frozen=True)
class Cycles:
    """Its methods are schedules: each takes the number of updates so far."""

    config: AgentConfig
    last_reset: int  # the update after which it comes; 0 if there is none

    @staticmethod
    def of(config: AgentConfig) -> "Cycles":
        resets = config.agent.resets
        if resets is None or resets.until is None:
            return Cycles(config, NEVER if resets else 0)
        whole_cycles = UpdateSchedule.of(config).updates_by(resets.until) // resets.every_updates
        return Cycles(config, max(whole_cycles - 1, 0) * resets.every_updates)

    @property
    def moving(self) -> dict[str, Schedule]:
        """Those of `n_step` and `gamma` that move."""
        agent = self.config.agent
        found: dict[str, Schedule] = {}
        if len(agent.horizons) > 1 and not agent.rollout:
            found["n_step"] = self.n_step
        if agent.anneal and agent.anneal.gamma not in (None, agent.gamma):
            found["gamma"] = self.gamma
        return found

    def resets_so_far(self, updates: Term) -> Term:
        resets = self.config.agent.resets
        return np.floor((np.minimum(updates, float(self.last_reset)) + 0.5) / resets.every_updates) if resets else 0

    def since_reset(self, updates: Term) -> Term:
        resets = self.config.agent.resets
        return updates - self.resets_so_far(updates) * resets.every_updates if resets else updates

    def n_step(self, updates: Term) -> Term:
        agent = self.config.agent
        if not (agent.anneal and agent.anneal.n_step):
            return agent.n_step
        return np.floor(
            geometric(agent.anneal.n_step, agent.n_step, agent.anneal.updates, self.since_reset(updates)) + 0.5
        )

    def gamma(self, updates: Term) -> Term:
        agent = self.config.agent
        if not agent.anneal or agent.anneal.gamma is None:
            return agent.gamma
        return 1 - geometric(1 - agent.anneal.gamma, 1 - agent.gamma, agent.anneal.updates, self.since_reset(updates))
