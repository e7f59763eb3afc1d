"""Conservative Q-learning for discrete actions (Kumar et al., 2020)."""

from argmax.agents.heads.action_values import legal
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.engine.chainer_loader import F, Variable


def conservative_penalty(nets: Nets, batch: Batch) -> Variable:
    """Pushes down the value of every action, and pushes up that of the one in the data."""
    q = nets.online(batch.observations).q
    return F.logsumexp(legal(q - F.select_item(q, batch.actions)[:, None], batch.masks), axis=1)
