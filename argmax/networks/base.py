"""`QNetworkBase`: the stages that every built-in Q-network has, from observations to the head's output."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Parameter, Variable
from argmax.networks.layers.normalization import Normalizer, RewardScale, ScaledNetwork
from argmax.networks.layers.recurrent import RecurrentLayer, Restart, Unrolled, split_state, unroll
from argmax.networks.layers.torso_end import TorsoEnd
from argmax.networks.settings import NetworkSettings


class LinearWeights(Protocol):
    """A fully connected layer of any kind, as far as its weight matrix and its bias."""

    W: Parameter
    b: Parameter


class Trunk(NamedTuple):
    """The parts of a network that are made before its hidden layers, whose sizes depend on them.

    Attributes:
        features: How many numbers the torso gives for an observation.
        scale: The factor that turns `uint8` observations into the network's floats.
        places: For a torso of a board, how many places its features describe, one after another.
    """

    torso: Link
    features: int
    scale: float = 1.0
    normalizer: Normalizer | None = None
    reward_scale: RewardScale | None = None
    memory: RecurrentLayer | None = None
    places: int | None = None


class QNetworkBase(ScaledNetwork):
    """The base of the built-in Q-networks, which run in three stages.

    `encode` turns observations into features, the recurrent layer `memory` adds the past if there is one, and
    `head_forward` turns the features into the output that the head reads.
    """

    def __init__(self, trunk: Trunk, end: TorsoEnd) -> None:
        super().__init__(trunk.torso, trunk.normalizer, trunk.reward_scale)
        self.scale = trunk.scale
        self.torso_end = end
        with self.init_scope():
            self.memory = trunk.memory.link if trunk.memory else None

    @staticmethod
    def layers_before_memory(settings: NetworkSettings) -> list[int]:
        """The widths of the hidden layers that come between the torso and the recurrent layer."""
        return []

    @staticmethod
    def copies_of_layers(settings: NetworkSettings) -> int:
        """How many times the network holds each hidden layer."""
        return 1

    def latent(self, x: Variable) -> Variable:
        """The torso's output for a batch of observations, after any pooling and scaling and before any recurrence."""
        raise NotImplementedError

    def project(self, latent: Variable) -> Variable:
        """Multiply the torso's output, `latent`, by the next hidden layer's weights, to give (batch, features).

        The layer's bias is added, but its noise, normalization and ReLU are left out. If no hidden layer follows the
        torso, the latent is only flattened.
        """
        flat = F.reshape(latent, (len(latent), -1))
        linear = self._linear_after_latent()
        return flat if linear is None else F.linear(flat, linear.W, linear.b)

    def encode(self, x: Variable) -> Variable:
        """Turn observations into the input of the recurrent layer, or of `head_forward` if there is no such layer."""
        raise NotImplementedError

    def head_forward(self, features: Variable, fractions: Variable | Array | None = None) -> Variable:
        """Run the network's last layers on features from `encode` or from the recurrent layer, to give its output.

        `fractions` are the (batch, atoms) quantile fractions of an implicit head. By default they are evenly spaced.
        """
        raise NotImplementedError

    def forward(self, x: Variable, fractions: Variable | Array | None = None) -> Variable:
        """The network's output for a batch of observations. A recurrent network takes each as an episode's first."""
        if self.memory is None:
            return self.head_forward(self.encode(x), fractions)
        return self.step(x, self.xp.zeros((len(x), sum(self.memory.state_sizes)), np.float32), fractions)[0]

    def step(
        self, x: Variable, state: Variable, fractions: Variable | Array | None = None
    ) -> tuple[Variable, Variable]:
        """Run a recurrent network for one step, and give its output and its next state, as (batch, state size)."""
        assert self.memory is not None
        (features,), parts = unroll(self.memory, self.encode(x), split_state(self.memory, state))
        return self.head_forward(features, fractions), F.concat(parts) if len(parts) > 1 else parts[0]

    def split_state(self, state: Variable) -> Sequence[Variable]:
        """Split a recurrent network's (batch, state size) state into the arrays that `unroll` takes."""
        assert self.memory is not None
        return split_state(self.memory, state)

    def unroll(self, x: Variable, state: Sequence[Variable], restart: Restart | None = None) -> Unrolled:
        """Encode sequences of observations, and run the recurrent layer along them from `state`.

        `x` has the first step of every sequence, then the second of each, and so on. The result is the layer's output
        at each step, and its last state. Any `restart(step, state)` is called after each step, and gives the state to
        go on from.
        """
        assert self.memory is not None
        return unroll(self.memory, self.encode(x), state, restart)

    def output_layers(self) -> list[Link]:
        """The linear layers whose results add up to the network's output: its own, and any randomized prior's."""
        layers = [layer for layer in self.children() if layer.name in ("output", "value")]
        priors = [layer for layer in self.children() if layer.name == "prior" and isinstance(layer, QNetworkBase)]
        return layers + [layer for prior in priors for layer in prior.output_layers()]

    def _linear_after_latent(self) -> LinearWeights | None:
        raise NotImplementedError


def state_size(network: Link) -> int:
    """How many numbers a network carries from one step to the next: 0 unless it has a recurrent layer."""
    return sum(network.memory.state_sizes) if isinstance(network, QNetworkBase) and network.memory is not None else 0
