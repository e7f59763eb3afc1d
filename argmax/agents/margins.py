"""Large-margin losses: they ask that the expert's action be worth more than any other, by a margin.

Each takes `lead`, (batch, actions): an action's Q-value plus its margin, minus the expert's Q-value, which is 0 for the
expert's own action. Each gives one loss a sample, and its gradient by `lead`.
"""

from collections.abc import Callable

from argmax.agents.action_arrays import legal, one_hot, pick
from argmax.engine.arrays import Array, array_module

Kind = Callable[[Array, float], tuple[Array, Array]]


def hard(lead: Array, temperature: float) -> tuple[Array, Array]:
    """The largest lead (Piot et al., 2014; Hester et al., 2018)."""
    return lead.max(axis=1), one_hot(lead.argmax(axis=1), lead.shape[1]).astype(lead.dtype)


def soft(lead: Array, temperature: float) -> tuple[Array, Array]:
    """A smooth maximum: `temperature * logsumexp(lead / temperature)`."""
    xp, largest = array_module(lead), lead.max(axis=1)
    powers = xp.exp((lead - largest[:, None]) / temperature)
    total = powers.sum(axis=1)
    return largest + temperature * xp.log(total), powers / total[:, None]


def squared(lead: Array, temperature: float) -> tuple[Array, Array]:
    loss, gradient = hard(lead, temperature)
    return loss * loss, 2 * loss[:, None] * gradient


def summed(lead: Array, temperature: float) -> tuple[Array, Array]:
    """The hinge, summed over all other actions."""
    return array_module(lead).maximum(lead, 0).sum(axis=1), (lead > 0).astype(lead.dtype)


KINDS: dict[str, Kind] = {"hard": hard, "soft": soft, "squared": squared, "sum": summed}


def margin_loss(
    q: Array, actions: Array, margins: Array | float, kind: Kind, temperature: float = 1.0, masks: Array = None
) -> tuple[Array, Array]:
    """One loss a sample, and its gradient by `q`. `margins` broadcasts to `q`; the expert's own is ignored."""
    is_expert = one_hot(actions, q.shape[1]).astype(q.dtype)
    lead = q - pick(q, actions)[:, None] + margins * (1 - is_expert)
    loss, gradient = kind(legal(lead, masks), temperature)
    return loss, gradient - is_expert * gradient.sum(axis=1, keepdims=True)


def conservative_penalty(q: Array, actions: Array, masks: Array = None) -> tuple[Array, Array]:
    """Discrete CQL's `logsumexp(Q) - Q(action)` (Kumar et al., 2020): a soft margin of size 0."""
    return margin_loss(q, actions, 0.0, soft, 1.0, masks)
