"""Munchausen reinforcement learning (Vieillard et al., 2020)."""

from dataclasses import dataclass

from argmax.agents.algorithms.extension import Extension
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.objective import Objective
from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.sections import MunchausenSettings
from argmax.engine.chainer_loader import F, Variable


@dataclass(frozen=True)
class MunchausenTarget:
    """Munchausen DQN's target: a soft Bellman backup, with the action's scaled log-probability added to the reward."""

    settings: MunchausenSettings
    double: bool  # the next step's policy is the online network's

    def __call__(self, nets: Nets, batch: Batch) -> Variable:
        temperature = self.settings.temperature
        bonus_network = nets.online if self.settings.online_bonus else nets.target
        values = bonus_network(batch.observations)
        log_policy = values.log_policy(temperature, batch.masks)
        log_chance = values.head.sum_over_dimensions(F.select_item, log_policy, batch.actions)
        bonus = F.clip(temperature * log_chance, self.settings.floor, None)

        chooser = nets.online if self.double else nets.target
        next_log_policy = chooser(batch.next_observations).log_policy(temperature, batch.next_masks)
        next_policy = F.exp(next_log_policy)
        entropy = -F.sum(next_policy * next_log_policy, axis=1)

        rewards = batch.rewards + batch.discounts * temperature * entropy + self.settings.alpha * bonus
        return nets.target(batch.next_observations).backup(next_policy, rewards, batch.discounts)


class MunchausenTargets(Extension):
    """The extension for `agent.munchausen`, which uses Munchausen targets unless `agent.target` names another."""

    @staticmethod
    def is_on(config: AgentConfig) -> bool:
        return config.agent.munchausen is not None and config.agent.target is None

    def extend_objective(self, objective: Objective) -> None:
        assert self.settings.munchausen
        objective.target = MunchausenTarget(self.settings.munchausen, self.settings.double)
