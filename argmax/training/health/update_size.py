"""How far the latest update moved the weights. It is read from the optimizer's moments, so an update pays nothing."""

import math

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Parameter
from argmax.engine.optimizers.optimizer import Optimizer
from argmax.engine.optimizers.update_rules import ADAMS, step_sizes
from argmax.training.health import names


def update_signs(optimizer: Optimizer, updates: int) -> dict[str, float]:
    """The root mean square of the weights that learn, and the norm of the latest update over the norm of those.

    Weight decay is left out of the update. Call this inside `with device`, after `updates` updates.
    """
    parameters = [one for one in optimizer.parameters if one.update_rule.enabled and one.size]
    weights = sum(_sum_of_squares(parameter.array) for parameter in parameters)
    if not weights:
        return {}
    signs = {names.WEIGHT_SIZE: math.sqrt(weights / sum(parameter.size for parameter in parameters))}
    rate = float(optimizer.rate(updates - 1))
    if moved := [(parameter, age) for parameter in parameters if (age := optimizer.age(parameter))]:
        steps = sum(_sum_of_squares(_latest_step(optimizer, parameter, rate, age)) for parameter, age in moved)
        signs[names.UPDATE_SIZE] = math.sqrt(steps / weights)
    return signs


def _latest_step(optimizer: Optimizer, parameter: Parameter, rate: float, age: int) -> Array:
    """What the latest update added to a parameter, up to its sign. `age` is how many went into its moments."""
    settings = optimizer.settings
    moments = optimizer.moments(parameter)
    if settings.name in ADAMS:
        adam_rate, *momentum_rate, eps = map(float, step_sizes(settings, rate, age))
        return moments["m"] * (adam_rate / (moments["v"] ** 0.5 + eps) + sum(momentum_rate))
    if settings.name == "rmsprop":  # it keeps no gradient, so this is its step for a gradient of the usual size
        size = moments["ms"] ** 0.5
        return rate * size / (size + settings.eps)
    return moments["v" if settings.name == "sgd" else "delta"]


def _sum_of_squares(array: Array) -> float:
    # In a fixed order, since the engines lay out their arrays differently, and in float64, which no square overflows.
    numbers = array.astype("float64", order="C")
    return float((numbers * numbers).sum())
