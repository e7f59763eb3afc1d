"""Losses between a prediction and its target. Each gives one loss a sample, and its gradient by the prediction."""

from argmax.agents.action_arrays import log_softmax
from argmax.engine.arrays import Array, array_module


def huber(error: Array, limit: float) -> tuple[Array, Array]:
    """Squared within the limit and linear beyond it, so that its gradient is the clipped error."""
    xp = array_module(error)
    clipped = xp.minimum(xp.maximum(error, -limit), limit)
    return clipped * (error - 0.5 * clipped), clipped


def squared(error: Array) -> tuple[Array, Array]:
    return error * error, 2 * error


def cross_entropy(logits: Array, target: Array) -> tuple[Array, Array]:
    """Both are (batch, atoms); `target` holds probabilities."""
    log_probabilities = log_softmax(logits)
    return -(target * log_probabilities).sum(axis=1), array_module(logits).exp(log_probabilities) - target


def quantile_huber(quantiles: Array, fractions: Array, target: Array, limit: float) -> tuple[Array, Array]:
    """Summed over the predicted quantiles and averaged over the target's samples (Dabney et al., 2017).

    `quantiles` and `target` are (batch, atoms), and `fractions` broadcasts to that.
    """
    error = quantiles[:, :, None] - target[:, None, :]
    loss, gradient = huber(error, limit)
    asymmetry = array_module(error).abs(fractions[..., None] - (error > 0))
    scale = 1 / (limit * target.shape[1])
    return (asymmetry * loss).sum(axis=2).sum(axis=1) * scale, (asymmetry * gradient).sum(axis=2) * scale
