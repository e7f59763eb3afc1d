"""The built-in Q-network: a torso, hidden layers, and an output for each action."""

import functools
import math
from typing import cast

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, L, Link, Variable, chainer
from argmax.errors import ArgmaxError
from argmax.networks.base import LinearWeights, QNetworkBase, Trunk
from argmax.networks.branches import Branches, advantages
from argmax.networks.layers.noisy import NoisyLinear
from argmax.networks.layers.normalization import ScaledNetwork, as_float
from argmax.networks.layers.places import PlaceMean, PlaceOutputs
from argmax.networks.layers.torso_end import TorsoEnd
from argmax.networks.settings import NetworkSettings

COSINES = 64  # how many cosines an implicit head embeds each quantile fraction in
OUTPUT_GAIN = 0.1  # Q-values start near zero, so that the first targets are mostly reward


def midpoints(count: int) -> np.ndarray:
    """The middles of `count` equal parts of [0, 1]."""
    return ((np.arange(count) + 0.5) / count).astype(np.float32)


def _linear(inputs: int, outputs: int, settings: NetworkSettings, gain: float = 1.0) -> L.Linear | NoisyLinear:
    if settings.noisy:
        return NoisyLinear(inputs, outputs, settings.noise_scale)
    return L.Linear(inputs, outputs, initialW=chainer.initializers.HeNormal(gain))


class HiddenLayer(chainer.Chain):
    """A fully connected layer, noisy if the settings say so, followed by any layer normalization and a ReLU."""

    def __init__(self, inputs: int, outputs: int, settings: NetworkSettings) -> None:
        super().__init__()
        with self.init_scope():
            self.linear = _linear(inputs, outputs, settings)
            self.norm = L.LayerNormalization(outputs) if settings.layer_norm else None

    def forward(self, x: Variable) -> Variable:
        return F.relu(self.linear(x) if self.norm is None else self.norm(self.linear(x)))


class FractionEmbedding(chainer.Chain):
    """IQN's layer that multiplies features by a cosine embedding of each quantile fraction (Dabney et al., 2018)."""

    frequencies: Array

    def __init__(self, features: int) -> None:
        super().__init__()
        with self.init_scope():
            self.linear = L.Linear(COSINES, features)
        self.add_persistent("frequencies", (math.pi * np.arange(COSINES)).astype(np.float32))

    def forward(self, features: Variable, fractions: Variable | Array) -> Variable:
        """Combine (batch, features) with (batch, fractions) quantile fractions, into (batch * fractions, features)."""
        cosines = F.cos(F.reshape(fractions, (-1, 1)) * self.frequencies)
        embedded = F.reshape(F.relu(self.linear(cosines)), (*fractions.shape, -1))
        return F.reshape(embedded * F.expand_dims(features, 1), (fractions.size, -1))


def layers_in_torso(settings: NetworkSettings) -> int:
    """How many hidden layers count as part of the torso: 1 for an MLP that has any, and otherwise 0.

    An MLP's raw observation is too narrow to be a latent, or to carry a quantile fraction's embedding.
    """
    return int(settings.torso == "mlp" and bool(settings.hidden))


class QNetwork(QNetworkBase):
    """The built-in Q-network. It gives (batch, actions) for a scalar head, and otherwise (batch, actions, atoms)."""

    output: Link
    value: Link | None

    def __init__(
        self, trunk: Trunk, actions: int, atoms: int, settings: NetworkSettings, branches: Branches | None = None
    ) -> None:
        super().__init__(trunk, TorsoEnd(settings.pool, settings.min_max))
        kind = settings.head_kind
        self.actions = actions
        self.atoms = atoms
        self.branches = branches
        self.has_atom_axis = kind.has_atom_axis
        hidden = settings.hidden or []
        inputs = [trunk.features, *hidden]  # of each hidden layer, and then of the output
        self.embed_after = layers_in_torso(settings)  # how many of the hidden layers `encode` runs
        self.layers_in_torso = layers_in_torso(settings)
        if trunk.memory:
            self.embed_after = len(self.layers_before_memory(settings))
            inputs[self.embed_after] = trunk.memory.outputs
        per_action = 1 if kind.takes_fractions else self.atoms
        with self.init_scope():
            self.hidden = chainer.ChainList(
                *(HiddenLayer(inputs[at], size, settings) for at, size in enumerate(hidden))
            )
            self.embedding = FractionEmbedding(inputs[self.embed_after]) if kind.takes_fractions else None
            linear = functools.partial(_linear, settings=settings, gain=OUTPUT_GAIN)
            places = None if hidden or trunk.memory else trunk.places  # those layers mix the places' features
            if places and actions in (places, places + 1):
                self.output = PlaceOutputs(inputs[-1], places, per_action, linear, can_pass=actions > places)
                self.value = PlaceMean(inputs[-1], places, per_action, linear) if settings.dueling else None
            else:
                self.output = linear(inputs[-1], actions * per_action)
                self.value = linear(inputs[-1], per_action) if settings.dueling else None
            has_streams = settings.dueling and settings.separate_streams
            self.value_hidden = self._value_stream(inputs, settings) if has_streams else None

    @staticmethod
    def layers_before_memory(settings: NetworkSettings) -> list[int]:
        return (settings.hidden or [])[:1]

    def latent(self, x: Variable) -> Variable:
        h = ScaledNetwork.forward(self, as_float(x, self.scale))
        if self.layers_in_torso:
            h = self.hidden[0](F.reshape(h, (len(x), -1)))
        return self.torso_end(h)

    def encode(self, x: Variable) -> Variable:
        h = F.reshape(self.latent(x), (len(x), -1))
        for layer in list(self.hidden)[self.layers_in_torso : self.embed_after]:
            h = layer(h)
        return h

    def head_forward(self, features: Variable, fractions: Variable | Array | None = None) -> Variable:
        batch = len(features)
        h = features
        if self.embedding is not None:
            if fractions is None:
                fractions = self.xp.asarray(np.tile(midpoints(self.atoms), (batch, 1)))
            h = self.embedding(h, fractions)
        for layer in list(self.hidden)[self.embed_after :]:
            shared = h
            h = layer(h)

        out = F.reshape(self.output(h), (len(h), self.actions, -1))
        if self.value is not None:  # Wang et al. (2016)
            centred = advantages(out, self.branches)
            stream = h if self.value_hidden is None else self.value_hidden(shared)
            out = centred + F.expand_dims(self.value(stream), 1)
        if self.embedding is not None:
            return F.transpose(F.reshape(out, (batch, -1, self.actions)), (0, 2, 1))
        return out if self.has_atom_axis else F.reshape(out, (batch, self.actions))

    def _value_stream(self, inputs: list[int], settings: NetworkSettings) -> HiddenLayer:
        """The dueling value stream's own hidden layer, which has the shape of the network's last hidden layer."""
        if len(self.hidden) <= self.embed_after:
            raise ArgmaxError(
                "network.separate_streams gives each stream a last hidden layer of its own, and there is none after "
                "the torso and any memory. Add one to network.hidden. An mlp's first layer counts as its torso."
            )
        return HiddenLayer(inputs[-2], inputs[-1], settings)

    def _linear_after_latent(self) -> LinearWeights | None:
        layers = list(self.hidden)[self.layers_in_torso : None if self.memory is None else self.embed_after]
        return cast(HiddenLayer, layers[0]).linear if layers else None
