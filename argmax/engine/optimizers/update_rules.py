"""Each built-in optimizer's update rule as a formula, and the Chainer optimizer that does the same eagerly."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import Parameter, chainer
from argmax.engine.optimizers.radam import RHO_THRESHOLD, RAdam
from argmax.engine.plan.formulas import Term

ADAMS = ("adam", "adamw", "radam")  # the optimizers that correct their moments for bias


def decays(parameter: Parameter) -> bool:
    """Whether weight decay applies to the parameter: it does to weights, but not to biases or a norm's scales.

    Stacked layers have matrices of biases and of scales, so a parameter's name counts as well as its shape.
    """
    return bool(parameter.ndim > 1 and parameter.name not in ("b", "beta", "gamma"))


# An update rule takes the settings `s`, the `step_sizes`, the weight `w`, its gradient `g` and the rule's state.
# It returns the new weight and the new state.


def _adam(s: Any, rate: Term, eps: Term, w: Term, g: Term, mean: Term, square: Term) -> tuple[Term, ...]:
    mean = mean + (1 - s.beta1) * (g - mean)
    square = square + (1 - s.beta2) * (g * g - square)
    return w - rate * mean / (np.sqrt(square) + eps), mean, square


def _radam(
    s: Any, rate: Term, momentum_rate: Term, eps: Term, w: Term, g: Term, mean: Term, square: Term
) -> tuple[Term, ...]:
    w, mean, square = _adam(s, rate, eps, w, g, mean, square)
    return w - momentum_rate * mean, mean, square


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


def _bias_correction(beta: float, update: Term) -> Term:
    """Adam's `1 - beta ** update`, in a form that works on symbolic formulas too."""
    return 1 - np.exp(update * math.log(beta)) if beta else 1.0


def adam_eps(settings: Any, update: Term) -> Term:
    """What Adam adds to the root of the uncorrected mean square in update number `update`, counted from 1.

    Adding `eps` after the bias correction is the same as adding `eps` × √correction before it.
    """
    if not settings.eps_after_correction:
        return settings.eps
    return settings.eps * np.sqrt(_bias_correction(settings.beta2, update))


def step_sizes(settings: Any, rate: Term, update: Term) -> tuple[Term, ...]:
    """The step sizes of update number `update`, counted from 1: the learning rate, with Adam's bias correction.

    RAdam has two sizes, of which one is always 0: that of Adam's step, and that of the plain momentum which its first
    updates use. Every other optimizer has one. For each kind of Adam, `adam_eps` follows the sizes.
    """
    if settings.name not in ADAMS:
        return (rate,)
    correction1 = _bias_correction(settings.beta1, update)
    correction2 = _bias_correction(settings.beta2, update)
    adam_rate = rate * np.sqrt(correction2) / correction1
    eps = adam_eps(settings, update)
    if settings.name != "radam":
        return adam_rate, eps
    rho_max = 2 / (1 - settings.beta2) - 1
    if rho_max <= RHO_THRESHOLD:
        return 0.0, rate / correction1, eps
    rho = rho_max - 2 * update * (1 - correction2) / correction2
    safe_rho = np.maximum(rho, RHO_THRESHOLD)
    rectifier = np.sqrt((safe_rho - 4) * (safe_rho - 2) * rho_max / ((rho_max - 4) * (rho_max - 2) * safe_rho))
    return (rho > RHO_THRESHOLD) * rectifier * adam_rate, (rho <= RHO_THRESHOLD) * rate / correction1, eps


@dataclass(frozen=True)
class OptimizerSpec:
    """How one kind of optimizer is run, in a compiled update and in eager Chainer.

    Attributes:
        rule: The update rule, as a formula to compile.
        state: The arrays that it keeps for each parameter, by Chainer's names and in the order that `rule` takes them.
        chainer_class: The Chainer optimizer that does the same.
        chainer_arguments: Chainer's name for each of Argmax's settings.
    """

    rule: Callable[..., tuple[Term, ...]]
    state: tuple[str, ...]
    chainer_class: Callable[..., Any]
    chainer_arguments: dict[str, str]


_ADAM_ARGUMENTS = {"lr": "alpha", "beta1": "beta1", "beta2": "beta2", "eps": "eps"}
OPTIMIZERS = {
    "adam": OptimizerSpec(_adam, ("m", "v"), chainer.optimizers.Adam, _ADAM_ARGUMENTS),
    "adamw": OptimizerSpec(_adam, ("m", "v"), chainer.optimizers.Adam, _ADAM_ARGUMENTS),
    "radam": OptimizerSpec(_radam, ("m", "v"), RAdam, _ADAM_ARGUMENTS),
    "rmsprop": OptimizerSpec(
        _rmsprop, ("ms",), chainer.optimizers.RMSprop, {"lr": "lr", "smoothing": "alpha", "eps": "eps"}
    ),
    "rmsprop_graves": OptimizerSpec(
        _rmsprop_graves,
        ("n", "g", "delta"),
        chainer.optimizers.RMSpropGraves,
        {"lr": "lr", "smoothing": "alpha", "momentum": "momentum", "eps": "eps"},
    ),
    "sgd": OptimizerSpec(_sgd, ("v",), chainer.optimizers.MomentumSGD, {"lr": "lr", "momentum": "momentum"}),
}
