"""The optimizers: their settings, their update rules as formulas, and the names of Chainer's own versions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import chainer
from argmax.engine.optimizers.radam import LEAST_SAMPLES, RAdam
from argmax.engine.plan.formulas import Term


def decays(parameter: Any) -> bool:
    """Whether weight decay applies to it. An ensemble's biases and scales are matrices, so their names count too."""
    return bool(parameter.ndim > 1 and parameter.name not in ("b", "beta", "gamma"))


# A rule takes the settings, the `step_sizes`, the weight, its gradient and its state.
# It gives the new weight and state.


def _adam(s: Any, rate: Term, w: Term, g: Term, mean: Term, square: Term) -> tuple[Term, ...]:
    mean = mean + (1 - s.beta1) * (g - mean)
    square = square + (1 - s.beta2) * (g * g - square)
    return w - rate * mean / (np.sqrt(square) + s.eps), mean, square


def _radam(s: Any, rate: Term, plain_rate: Term, w: Term, g: Term, mean: Term, square: Term) -> tuple[Term, ...]:
    w, mean, square = _adam(s, rate, w, g, mean, square)
    return w - plain_rate * mean, mean, square


def _rmsprop(s: Any, rate: Term, w: Term, g: Term, square: Term) -> tuple[Term, ...]:
    square = s.smoothing * square + (1 - s.smoothing) * g * g
    return w - rate * g / (np.sqrt(square) + s.eps), square


def _rmsprop_graves(s: Any, rate: Term, w: Term, g: Term, square: Term, mean: Term, step: Term) -> tuple[Term, ...]:
    square = s.smoothing * square + (1 - s.smoothing) * g * g
    mean = s.smoothing * mean + (1 - s.smoothing) * g
    variance = np.maximum(square - mean * mean, 0.0)  # rounding can take it below zero
    step = s.momentum * step - rate * g / np.sqrt(variance + s.eps)
    return w + step, square, mean, step


def _sgd(s: Any, rate: Term, w: Term, g: Term, step: Term) -> tuple[Term, ...]:
    step = s.momentum * step - rate * g
    return w + step, step


def step_sizes(settings: Any, rate: Term, update: Term) -> tuple[Term, ...]:
    """The rate with Adam's bias correction folded in. Updates count from 1.

    RAdam has two, of which one is 0: that of Adam's step, and that of the plain momentum which its first updates use.
    """
    if settings.name not in ("adam", "adamw", "radam"):
        return (rate,)
    first, second = (1 - np.exp(update * math.log(beta)) if beta else 1.0 for beta in (settings.beta1, settings.beta2))
    adams = rate * np.sqrt(second) / first
    if settings.name != "radam":
        return (adams,)
    most = 2 / (1 - settings.beta2) - 1
    if most <= LEAST_SAMPLES:
        return 0.0, rate / first
    samples = most - 2 * update * (1 - second) / second
    enough = np.maximum(samples, LEAST_SAMPLES)
    rectifier = np.sqrt((enough - 4) * (enough - 2) * most / ((most - 4) * (most - 2) * enough))
    return (samples > LEAST_SAMPLES) * rectifier * adams, (samples <= LEAST_SAMPLES) * rate / first


@dataclass(frozen=True)
class Method:
    rule: Callable[..., tuple[Term, ...]]
    state: tuple[str, ...]  # under Chainer's names
    chainer_class: Callable[..., Any]
    chainer_arguments: dict[str, str]  # Chainer's name for each of our settings


_ADAMS_ARGUMENTS = {"lr": "alpha", "beta1": "beta1", "beta2": "beta2", "eps": "eps"}
METHODS = {
    "adam": Method(_adam, ("m", "v"), chainer.optimizers.Adam, _ADAMS_ARGUMENTS),
    "adamw": Method(_adam, ("m", "v"), chainer.optimizers.Adam, _ADAMS_ARGUMENTS),
    "radam": Method(_radam, ("m", "v"), RAdam, _ADAMS_ARGUMENTS),
    "rmsprop": Method(_rmsprop, ("ms",), chainer.optimizers.RMSprop, {"lr": "lr", "smoothing": "alpha", "eps": "eps"}),
    "rmsprop_graves": Method(
        _rmsprop_graves,
        ("n", "g", "delta"),
        chainer.optimizers.RMSpropGraves,
        {"lr": "lr", "smoothing": "alpha", "momentum": "momentum", "eps": "eps"},
    ),
    "sgd": Method(_sgd, ("v",), chainer.optimizers.MomentumSGD, {"lr": "lr", "momentum": "momentum"}),
}
