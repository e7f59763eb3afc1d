"""The Bellman targets of DQN and Double DQN. `learning/objective.py` has the rest of an update."""

from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.agents.learning.objective import Target
from argmax.engine.chainer_loader import Variable


def dqn_target(nets: Nets, batch: Batch) -> Variable:
    """DQN's Bellman target: the target network both picks the next action and values it (Mnih et al., 2015)."""
    later = nets.target(batch.next_observations)
    return later.backup(later.target_policy(batch.next_masks), batch.rewards, batch.discounts)


def double_q_target(nets: Nets, batch: Batch) -> Variable:
    """Double DQN's Bellman target (van Hasselt et al., 2016).

    The online network picks the next action, and the target network values it.
    """
    best = nets.online(batch.next_observations).target_policy(batch.next_masks)
    return nets.target(batch.next_observations).backup(best, batch.rewards, batch.discounts)


TARGETS: dict[str, Target] = {"dqn": dqn_target, "double_dqn": double_q_target}
