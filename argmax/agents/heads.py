"""What a network's output means: for each action its value, or its distribution of returns."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from argmax.agents import td_losses
from argmax.agents.action_arrays import softmax
from argmax.agents.settings import AgentConfig
from argmax.agents.targets import bellman_target, categorical_projection
from argmax.engine.arrays import Array, array_module
from argmax.engine.devices import Device
from argmax.networks.q_network import midpoints


class Loss(NamedTuple):
    values: Array  # one a sample
    gradient: Array  # of each, by its own prediction
    errors: Array  # whose size sets the priorities


class Head(ABC):
    """An `output` has all actions, on axis 1. A `prediction` is one action's part of it."""

    takes_fractions = False  # as the network's second input

    def __init__(self, config: AgentConfig, device: Device) -> None:
        self._settings, self.atoms = config.agent, config.network.outputs_per_action

    @abstractmethod
    def q_values(self, output: Array) -> Array: ...

    @abstractmethod
    def output_gradient(self, output: Array, q_gradient: Array) -> Array:
        """Carries a gradient by the Q-values back to the output. The result broadcasts to it."""

    def values(self, output: Array) -> Array:
        """The output in the form that can be averaged over actions, and that `target` takes."""
        return output

    def target(self, reward: Array, discount: Array, next_value: Array) -> Array:
        return bellman_target(reward, discount, next_value)

    @abstractmethod
    def loss(self, prediction: Array, target: Array, fractions: Array | None) -> Loss: ...


class ScalarHead(Head):
    def q_values(self, output: Array) -> Array:
        return output

    def output_gradient(self, output: Array, q_gradient: Array) -> Array:
        return q_gradient

    def loss(self, prediction: Array, target: Array, fractions: Array | None) -> Loss:
        error, settings = prediction - target, self._settings
        pair = td_losses.squared(error) if settings.loss == "mse" else td_losses.huber(error, settings.error_clip)
        return Loss(*pair, error)


class CategoricalHead(Head):
    """Logits over evenly spaced returns."""

    def __init__(self, config: AgentConfig, device: Device) -> None:
        super().__init__(config, device)
        support, spacing = np.linspace(config.network.v_min, config.network.v_max, self.atoms, retstep=True)
        self._support, self._spacing = device.xp.asarray(support.astype(np.float32)), float(spacing)

    def q_values(self, output: Array) -> Array:
        return (softmax(output) * self._support).sum(axis=2)

    def output_gradient(self, output: Array, q_gradient: Array) -> Array:
        return q_gradient[:, :, None] * softmax(output) * (self._support - self.q_values(output)[:, :, None])

    def values(self, output: Array) -> Array:
        return softmax(output)

    def target(self, reward: Array, discount: Array, next_value: Array) -> Array:
        returns = bellman_target(reward, discount, self._support[None])
        return categorical_projection(returns, next_value, self._support, self._spacing)

    def loss(self, prediction: Array, target: Array, fractions: Array | None) -> Loss:
        loss, gradient = td_losses.cross_entropy(prediction, target)
        xp = array_module(target)
        divergence = loss + (target * xp.log(xp.maximum(target, 1e-30))).sum(axis=1)  # KL: 0 once it is learned
        return Loss(loss, gradient, divergence)


class QuantileHead(Head):
    """Quantiles at fixed, evenly spaced fractions."""

    def __init__(self, config: AgentConfig, device: Device) -> None:
        super().__init__(config, device)
        self._midpoints = device.xp.asarray(midpoints(self.atoms))

    def q_values(self, output: Array) -> Array:
        return output.sum(axis=2) / self.atoms

    def output_gradient(self, output: Array, q_gradient: Array) -> Array:
        return q_gradient[:, :, None] / self.atoms

    def loss(self, prediction: Array, target: Array, fractions: Array | None) -> Loss:
        fractions = self._midpoints if fractions is None else fractions
        loss, gradient = td_losses.quantile_huber(prediction, fractions, target, self._settings.error_clip)
        return Loss(loss, gradient, loss)


class ImplicitHead(QuantileHead):
    """Quantiles at whichever fractions the network is given."""

    takes_fractions = True


HEADS: dict[str, type[Head]] = {
    "scalar": ScalarHead,
    "categorical": CategoricalHead,
    "quantile": QuantileHead,
    "implicit": ImplicitHead,
}
