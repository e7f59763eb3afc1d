"""Rectified Adam (Liu et al., 2020) as a Chainer optimizer, which Chainer lacks."""

import math
from typing import Any

from argmax.engine.arrays import array_module
from argmax.engine.chainer_loader import chainer

# The paper's rho is the effective number of gradients in the mean square. Up to this value, a step is plain momentum.
RHO_THRESHOLD = 5.0


class _RAdamRule(chainer.optimizer.UpdateRule):
    """RAdam's update of one parameter, in eager Chainer."""

    def init_state(self, parameter: Any) -> None:
        for name in ("m", "v"):
            self.state[name] = array_module(parameter.array).zeros_like(parameter.array)

    def update_core(self, parameter: Any) -> None:
        settings = self.hyperparam
        gradient = parameter.grad
        mean = self.state["m"]
        square = self.state["v"]
        mean += (1 - settings.beta1) * (gradient - mean)
        square += (1 - settings.beta2) * (gradient * gradient - square)
        step = settings.alpha * mean / (1 - settings.beta1**self.t)
        beta2_power = settings.beta2**self.t
        rho_max = 2 / (1 - settings.beta2) - 1
        rho = rho_max - 2 * self.t * beta2_power / (1 - beta2_power)
        if rho > RHO_THRESHOLD:
            rectifier = math.sqrt((rho - 4) * (rho - 2) * rho_max / ((rho_max - 4) * (rho_max - 2) * rho))
            step *= rectifier * math.sqrt(1 - beta2_power) / (square**0.5 + settings.eps)
        parameter.array -= step


class RAdam(chainer.optimizer.GradientMethod):
    """Rectified Adam as a Chainer optimizer. It takes Adam's settings: `alpha`, `beta1`, `beta2` and `eps`."""

    def __init__(self, **settings: float) -> None:
        super().__init__()
        for name, value in settings.items():
            setattr(self.hyperparam, name, value)

    def create_update_rule(self) -> _RAdamRule:
        return _RAdamRule(self.hyperparam)
