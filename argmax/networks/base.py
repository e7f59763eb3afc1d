"""The stages that every built-in network has."""

from typing import NamedTuple

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Variable
from argmax.networks.layers.normalization import Normalizer, RewardScale, Scaled
from argmax.networks.layers.recurrent import RecurrentLayer, split_state, unroll
from argmax.networks.layers.torso_end import TorsoEnd
from argmax.networks.settings import NetworkSettings


class Trunk(NamedTuple):
    """The parts of a network that are made before its hidden layers, whose sizes depend on them.

    Attributes:
        features: How many numbers the torso gives for an observation.
        scale: What observations that are bytes are multiplied by.
    """

    torso: Link
    features: int
    scale: float = 1.0
    normalizer: Normalizer | None = None
    reward_scale: RewardScale | None = None
    memory: RecurrentLayer | None = None


class QNetworkBase(Scaled):
    """A network in three stages: `encode` makes features, any `memory` adds the past, and `head_forward` ends it."""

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
        """What the torso makes of some observations. It has no past in it."""
        raise NotImplementedError

    def project(self, latent: Variable) -> Variable:
        """(batch, features): a latent through the weights of the hidden layer that follows it, if one does.

        That layer's noise, normalization and ReLU are left out.
        """
        flat, layer = F.reshape(latent, (len(latent), -1)), self._layer_after_latent()
        return flat if layer is None else F.linear(flat, layer.linear.W, layer.linear.b)

    def encode(self, x: Variable) -> Variable:
        raise NotImplementedError

    def head_forward(self, features: Variable, fractions: Variable | Array = None) -> Variable:
        raise NotImplementedError

    def forward(self, x: Variable, fractions: Variable | Array = None) -> Variable:
        """With a memory, each observation is taken as an episode's first."""
        if self.memory is None:
            return self.head_forward(self.encode(x), fractions)
        return self.step(x, self.xp.zeros((len(x), sum(self.memory.state_sizes)), np.float32), fractions)[0]

    def step(self, x: Variable, state: Variable, fractions: Variable | Array = None) -> tuple[Variable, Variable]:
        """For a network with a memory: the output, and the next state."""
        (features,), parts = unroll(self.memory, self.encode(x), split_state(self.memory, state))
        return self.head_forward(features, fractions), F.concat(parts) if len(parts) > 1 else parts[0]

    def _layer_after_latent(self) -> Link | None:
        raise NotImplementedError


def state_size(network: Link) -> int:
    """The numbers that a network carries from one step to the next."""
    return sum(network.memory.state_sizes) if isinstance(network, QNetworkBase) and network.memory is not None else 0
