"""Bellman targets. Termination is a zero discount; an n-step window is a summed reward and a smaller discount."""

from argmax.agents.action_arrays import log_softmax, per_row, pick
from argmax.engine.arrays import Array, array_module


def greedy_value(q_select: Array, values: Array) -> Array:
    """The entry of `values` for the action that `q_select` rates highest.

    With the target network for both, this is DQN's maximum (Mnih et al., 2015). With the online network to select, it
    is Double DQN (van Hasselt et al., 2016). `values` may have a last axis of atoms.
    """
    xp = array_module(values)
    if q_select is values:
        return xp.amax(values, axis=1)
    return pick(values, xp.argmax(q_select, axis=1))


def bellman_target(reward: Array, discount: Array, next_value: Array) -> Array:
    return per_row(reward, next_value) + per_row(discount, next_value) * next_value


def soft_value(q_select: Array, values: Array, temperature: float) -> tuple[Array, Array]:
    """The mean of `values` under the softmax policy of `q_select`, and that policy's entropy times the temperature."""
    log_policy = log_softmax(q_select / temperature)
    policy = array_module(values).exp(log_policy)
    return (per_row(policy, values) * values).sum(axis=1), -temperature * (policy * log_policy).sum(axis=1)


def munchausen_bonus(q: Array, actions: Array, alpha: float, temperature: float, floor: float) -> Array:
    """What Munchausen RL adds to the reward: the clipped, scaled log-policy of the action (Vieillard et al., 2020)."""
    return alpha * array_module(q).maximum(temperature * pick(log_softmax(q / temperature), actions), floor)


def categorical_projection(returns: Array, probabilities: Array, support: Array, spacing: float) -> Array:
    """Shares each return's probability between its two nearest atoms (Bellemare et al., 2017).

    `returns` and `probabilities` are (batch, n); the result is (batch, atoms).
    A return beyond the support goes to its end.
    """
    xp = array_module(returns)
    places = xp.minimum(xp.maximum((returns - support[:1]) / spacing, 0), len(support) - 1)
    shares = xp.maximum(1 - xp.abs(places[:, :, None] - xp.arange(len(support), dtype=places.dtype)), 0)
    return (shares * probabilities[:, :, None]).sum(axis=1)
