"""Plain Chainer: slow, and the reference that the compiled engine is tested against."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, Link, Variable
from argmax.engine.base import Engine, Inference, Training
from argmax.engine.chainer_loader import chainer
from argmax.engine.devices import Device
from argmax.engine.links import global_random
from argmax.engine.optimizers import METHODS, OptimizerSettings
from argmax.engine.schedules import Schedule


def run_link(link: Link, inputs: Sequence[Array], train: bool) -> Variable:
    with chainer.using_config("train", train), chainer.using_config("enable_backprop", train):
        return chainer.as_variable(link(*(chainer.Variable(array, requires_grad=False) for array in inputs)))


class EagerTraining:
    def __init__(self, link: Link, inputs: Sequence[Array], random: np.random.BitGenerator) -> None:
        self._link, self._inputs, self._random = link, inputs, random
        self._output: Any = None

    def forward(self) -> Array:
        with global_random(self._random):
            self._output = run_link(self._link, self._inputs, train=True)
        return self._output.array

    def backward(self, gradient: Array) -> None:
        self._link.cleargrads()
        self._output.grad = gradient.astype(self._output.dtype, copy=False)
        self._output.backward()


class EagerEngine(Engine):
    name = "eager"

    def __init__(self, link: Link, device: Device, optimizer: OptimizerSettings, rate: Schedule, seed: int) -> None:
        super().__init__(link, device, optimizer, rate, seed)
        method = METHODS[optimizer.name]
        arguments = {theirs: getattr(optimizer, ours) for ours, theirs in method.chainer_arguments.items()}
        self._optimizer = getattr(chainer.optimizers, method.chainer_class)(**arguments).setup(link)
        self._rate_name = method.chainer_arguments["lr"]
        self._squared_norm: Array = 0.0
        if optimizer.l2:
            self._optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(optimizer.l2), timing="pre")
        self._optimizer.add_hook(self._measure_gradient, name="measure", timing="pre")
        if optimizer.max_grad_norm:
            self._optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(optimizer.max_grad_norm))

    def inference(self, link: Link, inputs: Sequence[Array]) -> Inference:
        return lambda: run_link(link, inputs, train=False).array

    def training(self, inputs: Sequence[Array]) -> Training:
        return EagerTraining(self.online, inputs, self.random)

    def step(self) -> None:
        setattr(self._optimizer.hyperparam, self._rate_name, float(self.rate(self._optimizer.t)))
        with np.errstate(divide="ignore"):  # Chainer's clipping divides by a norm that may be 0, harmlessly
            self._optimizer.update()

    def gradient_norm(self) -> float:
        return math.sqrt(float(self._squared_norm))

    def _measure_gradient(self, optimizer: Any) -> None:
        self._squared_norm = sum((parameter.grad**2).sum() for parameter in self.online.params(False))

    def _moments(self, parameter: Any) -> Mapping[str, Array]:
        parameter.update_rule._init_states(parameter)  # Chainer otherwise waits for the first update
        return {name: parameter.update_rule.state[name] for name in METHODS[self.optimizer.name].state}

    def _get_updates(self) -> int:
        return int(self._optimizer.t)

    def _set_updates(self, count: int) -> None:
        for counter in (self._optimizer, *(parameter.update_rule for parameter in self.online.params())):
            counter.t = count

    def _blend_target(self, tau: float) -> None:
        for target, source in zip(self.target.params(False), self.online.params(False), strict=True):
            target.array[...] = source.array if tau == 1 else target.array + tau * (source.array - target.array)
