"""How far the latest update moved the weights. It is read from the optimizer's moments, so an update pays nothing."""

import math

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Parameter
from argmax.engine.optimizers.optimizer import Optimizer
from argmax.engine.optimizers.update_rules import ADAMS, step_sizes
from argmax.training.health import names


def weight_size(optimizer: Optimizer) -> float:
    """The root mean square of the weights that learn. Call this inside `with device`."""
    return _root_mean_square([parameter.array for parameter in _learning(optimizer)])


def update_signs(optimizer: Optimizer, updates: int, first_size: float) -> dict[str, float]:
    """The weights' size, by itself and beside `first_size`, and the latest update's size beside the weights'.

    Weight decay is left out of the update. Call this inside `with device`, after `updates` updates.
    """
    size = weight_size(optimizer)
    signs = {names.WEIGHT_SIZE: size, names.WEIGHT_GROWTH: size / first_size} if first_size else {}
    rate = float(optimizer.rate(updates - 1))
    ages = [(parameter, optimizer.age(parameter)) for parameter in _learning(optimizer)]
    steps = [_latest_step(optimizer, parameter, rate, age) for parameter, age in ages if age]
    if size and steps:  # a reset leaves no trace of the latest update
        signs[names.UPDATE_SIZE] = _root_mean_square(steps) / size
    return signs


def _learning(optimizer: Optimizer) -> list[Parameter]:
    return [parameter for parameter in optimizer.parameters if parameter.update_rule.enabled]


def _latest_step(optimizer: Optimizer, parameter: Parameter, rate: float, age: int) -> Array:
    """What the latest update added to a parameter, up to its sign. `age` is how many went into its moments."""
    settings = optimizer.settings
    moments = optimizer.moments(parameter)
    if settings.name in ADAMS:
        adam_rate, *momentum_rate, eps = map(float, step_sizes(settings, rate, age))
        return moments["m"] * (adam_rate / (moments["v"] ** 0.5 + eps) + sum(momentum_rate))
    if settings.name == "rmsprop":  # it keeps no gradient, so this is its step for a gradient of the usual size
        size = moments["ms"] ** 0.5
        return rate * size / (size + (settings.eps or 0))
    return moments["v" if settings.name == "sgd" else "delta"]


def _root_mean_square(arrays: list[Array]) -> float:
    # In one order, since a resumed run may lay its arrays out differently, and in float64, which no square overflows.
    total = sum(float((array.astype("float64", order="C") ** 2).sum()) for array in arrays)
    return math.sqrt(total / max(sum(array.size for array in arrays), 1))
