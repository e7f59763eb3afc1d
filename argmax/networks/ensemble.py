"""An ensemble of Q-networks with randomized priors (Osband et al., 2016 and 2018).

The members share the torso, and each has hidden layers and an output of its own. A layer holds all the members'
weights, and runs them as one product. Between the layers, arrays are (batch, members, features).
"""

import itertools
import math
from typing import cast

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, L, Link, Variable, chainer
from argmax.engine.frontend.link_copies import copy_link
from argmax.engine.frontend.links import fresh_values
from argmax.errors import ArgmaxError
from argmax.networks.base import LinearWeights, QNetworkBase, Trunk
from argmax.networks.branches import Branches, advantages
from argmax.networks.layers.normalization import ScaledNetwork, as_float
from argmax.networks.layers.torso_end import TorsoEnd
from argmax.networks.layers.torsos import Identity
from argmax.networks.q_network import OUTPUT_GAIN
from argmax.networks.settings import NetworkSettings


class SharedInputLinear(L.Linear):
    """The first linear layer of every ensemble member. All take the same input, so together they are one wide layer."""

    def __init__(self, inputs: int, outputs: int, members: int, gain: float) -> None:
        super().__init__(inputs, members * outputs, initialW=chainer.initializers.HeNormal(gain))
        self.members = members

    def forward(self, x: Variable) -> Variable:
        return F.reshape(super().forward(x), (len(x), self.members, -1))


class PerMemberLinear(chainer.Link):
    """A linear layer for every ensemble member, each of which takes that member's own features."""

    def __init__(self, inputs: int, outputs: int, members: int, gain: float) -> None:
        super().__init__()
        self.members = members
        he_normal = chainer.initializers.Normal(gain * math.sqrt(2 / inputs))
        with self.init_scope():
            self.W = chainer.Parameter(he_normal, (members, inputs, outputs))
            self.b = chainer.Parameter(0.0, (members, outputs))

    def forward(self, x: Variable) -> Variable:
        by_member = F.matmul(F.transpose(x, (1, 0, 2)), self.W)
        return F.transpose(by_member, (1, 0, 2)) + self.b


def _linear(
    inputs: int, outputs: int, members: int, is_first: bool, gain: float = 1.0
) -> SharedInputLinear | PerMemberLinear:
    if is_first:
        return SharedInputLinear(inputs, outputs, members, gain)
    return PerMemberLinear(inputs, outputs, members, gain)


class EnsembleLayerNorm(chainer.Link):
    """Layer normalization for an ensemble, which normalizes each member's features separately."""

    def __init__(self, features: int, members: int) -> None:
        super().__init__()
        with self.init_scope():
            self.gamma = chainer.Parameter(1.0, (members, features))
            self.beta = chainer.Parameter(0.0, (members, features))

    def forward(self, x: Variable) -> Variable:
        features = x.shape[2]
        ones = self.xp.ones(features, np.float32)
        zeros = self.xp.zeros(features, np.float32)
        normalized = F.layer_normalization(F.reshape(x, (-1, features)), ones, zeros)
        return F.reshape(normalized, x.shape) * self.gamma + self.beta


class EnsembleHiddenLayer(chainer.Chain):
    """One hidden layer of every ensemble member: a linear layer, layer normalization if it is on, and a ReLU."""

    def __init__(self, inputs: int, outputs: int, is_first: bool, settings: NetworkSettings) -> None:
        super().__init__()
        with self.init_scope():
            self.linear = _linear(inputs, outputs, settings.members, is_first)
            self.norm = EnsembleLayerNorm(outputs, settings.members) if settings.layer_norm else None

    def forward(self, x: Variable) -> Variable:
        return F.relu(self.linear(x) if self.norm is None else self.norm(self.linear(x)))


class EnsembleQNetwork(QNetworkBase):
    """An ensemble of Q-networks on a shared torso. Its output is (batch, actions, members).

    Each member's Q-values include those of its prior, if priors are on. A prior is a fixed random network with a torso
    of its own. In a recurrent network it has no torso, and reads the recurrent layer's output.
    """

    def __init__(
        self,
        trunk: Trunk,
        actions: int,
        atoms: int,
        settings: NetworkSettings,
        branches: Branches | None = None,
        is_prior: bool = False,
    ) -> None:
        is_after_memory = is_prior and settings.memory
        super().__init__(trunk, TorsoEnd(None, False) if is_after_memory else TorsoEnd(settings.pool, settings.min_max))
        self.branches = branches
        self.prior_scale = 0.0 if is_prior else settings.prior_scale
        sizes = [trunk.memory.outputs if trunk.memory else trunk.features, *(settings.hidden or ())]
        gain = 1.0 if is_prior else OUTPUT_GAIN
        layers = [
            EnsembleHiddenLayer(inputs, outputs, at == 0, settings)
            for at, (inputs, outputs) in enumerate(itertools.pairwise(sizes))
        ]
        value_hidden = None
        prior = None
        if settings.dueling and settings.separate_streams:
            if not layers:
                raise ArgmaxError("network.separate_streams needs a layer in network.hidden, for each stream to have.")
            value_hidden = EnsembleHiddenLayer(sizes[-2], sizes[-1], len(layers) == 1, settings)
        if self.prior_scale:
            prior_torso = Identity() if trunk.memory else _reinitialized_copy(trunk.torso)
            prior = EnsembleQNetwork(Trunk(prior_torso, sizes[0]), actions, atoms, settings, branches, is_prior=True)
        with self.init_scope():
            self.hidden = chainer.ChainList(*layers)
            self.output = _linear(sizes[-1], actions, settings.members, not layers, gain)
            self.value = _linear(sizes[-1], 1, settings.members, not layers, gain) if settings.dueling else None
            self.value_hidden = value_hidden
            self.prior = prior

    @staticmethod
    def copies_of_layers(settings: NetworkSettings) -> int:
        return settings.members * (2 if settings.prior_scale else 1)

    def latent(self, x: Variable) -> Variable:
        return self.torso_end(ScaledNetwork.forward(self, as_float(x, self.scale)))

    def encode(self, x: Variable) -> Variable:
        """Scale and normalize observations, and run the torso on them only if a recurrent layer comes next.

        Otherwise the torso is left to `head_forward`, since the prior needs the torso's input.
        """
        x = as_float(x, self.scale)
        x = x if self.normalizer is None else self.normalizer(x)
        return x if self.memory is None else self._features(x)

    def head_forward(self, features: Variable, fractions: Variable | Array | None = None) -> Variable:
        h = self._features(features) if self.memory is None else features
        for layer in self.hidden:
            shared = h
            h = layer(h)
        out = self.output(h)
        if self.value is not None:
            out = self._centred(out) + self.value(h if self.value_hidden is None else self.value_hidden(shared))
        out = F.transpose(out, (0, 2, 1))
        if self.prior is None:
            return out
        with chainer.no_backprop_mode(), chainer.using_config("train", False):  # so that nothing changes a prior
            prior = self.prior(features) * self.prior_scale
        return out + prior

    def _centred(self, out: Variable) -> Variable:
        """A (batch, members, actions) output as each member's advantages."""
        if self.branches is None:
            return out - F.mean(out, axis=2, keepdims=True)
        return F.transpose(advantages(F.transpose(out, (0, 2, 1)), self.branches), (0, 2, 1))

    def _features(self, x: Variable) -> Variable:
        return F.reshape(self.torso_end(self.torso(x)), (len(x), -1))

    def _linear_after_latent(self) -> LinearWeights | None:
        return cast(EnsembleHiddenLayer, self.hidden[0]).linear if len(self.hidden) and self.memory is None else None


def _reinitialized_copy(torso: Link) -> Link:
    """A copy of the torso, with new weights from its own initializers."""
    twin = copy_link(torso)
    for parameter in twin.params():
        if (fresh := fresh_values(parameter)) is not None:
            parameter.array = fresh
    return twin
