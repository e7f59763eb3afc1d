"""Rectified Adam (Liu et al., 2020) as a Chainer optimizer, which Chainer lacks."""

import math
from typing import Any

from argmax.engine.arrays import array_module
from argmax.engine.chainer_loader import chainer

LEAST_SAMPLES = 5.0  # in the mean square, for it to be divided by


class _Rule(chainer.optimizer.UpdateRule):
    def init_state(self, parameter: Any) -> None:
        for name in ("m", "v"):
            self.state[name] = array_module(parameter.array).zeros_like(parameter.array)

    def update_core(self, parameter: Any) -> None:
        settings, gradient, mean, square = self.hyperparam, parameter.grad, self.state["m"], self.state["v"]
        mean += (1 - settings.beta1) * (gradient - mean)
        square += (1 - settings.beta2) * (gradient * gradient - square)
        step, unseen = settings.alpha * mean / (1 - settings.beta1**self.t), settings.beta2**self.t
        most = 2 / (1 - settings.beta2) - 1
        if (samples := most - 2 * self.t * unseen / (1 - unseen)) > LEAST_SAMPLES:
            rectifier = math.sqrt((samples - 4) * (samples - 2) * most / ((most - 4) * (most - 2) * samples))
            step *= rectifier * math.sqrt(1 - unseen) / (square**0.5 + settings.eps)
        parameter.array -= step


class RAdam(chainer.optimizer.GradientMethod):
    def __init__(self, **settings: float) -> None:
        super().__init__()
        for name, value in settings.items():
            setattr(self.hyperparam, name, value)

    def create_update_rule(self) -> _Rule:
        return _Rule(self.hyperparam)
