"""The extension for `agent.bonus`."""

from argmax.agents.algorithms.bonuses.rewards import AddBonuses
from argmax.agents.algorithms.bonuses.rnd import RandomNetworkDistillation
from argmax.agents.algorithms.bonuses.rollouts import BonusReturns, BonusRolloutLearner
from argmax.agents.algorithms.bonuses.window import WindowSteps
from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.checked_plug import CheckedPlug
from argmax.agents.learning.learner import Learner, LearnerParts
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.envs.encoding.parts import parts_of
from argmax.errors import ArgmaxError
from argmax.plugs import slots
from argmax.replay.spec import ReplaySpec


class Bonuses(Extension):
    """The extension for `agent.bonus`, which adds a plug's bonus to each reward that an update learns from."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.has_bonus

    def check(self) -> None:
        assert self.settings.bonus
        if self.settings.bonus.name == "rnd" and self.config.has_no_environment:
            raise ArgmaxError(
                "agent.bonus: rnd rewards what the data shows least of, and a run with no environment can never go and "
                "look. Set agent.bonus to null, or add env.id."
            )

    def extend_objective(self, objective: Objective) -> None:
        settings = self.settings.bonus
        assert settings
        key = slots.BONUS.key
        plug = self.make_plug(key, settings.plug, {"rnd": self._rnd})
        self.networks.add_plugs({key: plug})
        objective.bonus = AddBonuses(CheckedPlug(key, plug, ()), settings.weight, self.settings.burn_in)

    def extend_replay(self, spec: ReplaySpec) -> ReplaySpec:
        if self.settings.rollout:
            return spec.with_columns(BonusReturns())
        horizon = spec.sampling.window.horizon
        return spec.with_columns(WindowSteps(horizon, not self.config.network.memory)) if horizon > 1 else spec

    def make_learner(self, parts: LearnerParts) -> Learner | None:
        assert isinstance(parts.objective.bonus, AddBonuses)
        return BonusRolloutLearner(parts, self.policy, parts.objective.bonus) if self.settings.rollout else None

    def _rnd(self) -> RandomNetworkDistillation:
        observations = self.policy.observations
        return RandomNetworkDistillation(parts_of(observations), observations.history)
