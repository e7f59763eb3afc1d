"""The layers in which a network keeps the scale of its task, so that this is saved and exported with the weights."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.engine.frontend.functions import write
from argmax.envs.encoding.parts import Part
from argmax.networks.layers.dict_torsos import cut_out

FURTHEST = 10.0  # deviations from the mean
ROUNDING = 4e-6  # of a mean: a deviation below this is float32's noise, which should not be magnified
TINY = 1e-30

T = TypeVar("T")


def as_float(x: Variable, scale: float) -> Variable:
    """Bytes become float32 times `scale`. Floats are taken as scaled already."""
    if x.dtype != np.uint8:
        return x
    return F.cast(x, np.float32) * scale if scale != 1 else F.cast(x, np.float32)


class Normalizer(chainer.Link):
    """Subtracts each number's running mean and divides by its deviation. An image's pixels share those of a channel.

    Attributes:
        is_frozen: The statistics stay as they are.
    """

    def __init__(self, shape: tuple[int, ...], parts: Sequence[Part]) -> None:
        super().__init__()
        self.parts = tuple(part for part in parts if part.is_quantity)
        self.is_frozen = False
        self.add_persistent("mean", np.zeros(shape, np.float32))
        self.add_persistent("variance", np.ones(shape, np.float32))
        self.add_persistent("batches", np.zeros(1, np.float32))

    def forward(self, x: Variable) -> Variable:
        noise = chainer.as_variable(self.mean) * ROUNDING
        return F.clip((x - self.mean) / F.sqrt(noise * noise + self.variance + TINY), -FURTHEST, FURTHEST)

    def take_in(self, x: Variable) -> None:
        """Make the statistics those of all the batches so far, and of this one."""
        if self.is_frozen:
            return
        batches = chainer.as_variable(self.batches) + 1
        share = 1 / batches
        for part in self.parts:
            mean, variance = (a.reshape(-1)[part.span].reshape(part.flattened_from) for a in (self.mean, self.variance))
            offsets = cut_out(x, part) - mean
            shift = _pooled(offsets, part)
            spread = _pooled((offsets - shift) * (offsets - shift), part)
            write(variance, (1 - share) * (share * shift * shift + variance) + share * spread)
            write(mean, share * shift + mean)
        write(self.batches, batches)


def _pooled(values: Variable, part: Part) -> Variable:
    """The mean over the batch and, for an image, over its pixels."""
    last = values.ndim - 1 - part.channels_last
    return F.mean(values, axis=(0, last - 1, last) if part.is_image else (0,), keepdims=True)[0]


class RewardScale(chainer.Link):
    """Holds the factor that `agent.reward_scale: auto` has found. The network's values are in those units."""

    def __init__(self) -> None:
        super().__init__()
        self.add_persistent("factor", np.ones(1, np.float32))
        self.add_persistent("is_fitted", np.zeros(1, np.float32))


class Scaled(chainer.Chain):
    """A network with those of the two layers that its settings ask for. By itself, it is around a whole link."""

    def __init__(self, torso: Link, normalizer: Normalizer | None, reward_scale: RewardScale | None) -> None:
        super().__init__()
        with self.init_scope():
            self.torso = torso
            self.normalizer = normalizer
            self.reward_scale = reward_scale

    def forward(self, x: Variable) -> Variable:
        return self.torso(x if self.normalizer is None else self.normalizer(x))


def layer_of(network: Link, kind: type[T]) -> T | None:
    """The network's normalizer or reward scale, if it has one."""
    return next((layer for layer in network.children() if isinstance(layer, kind)), None)


def reward_factor(network: Link, setting: float | str) -> Array | float | None:
    """What rewards are multiplied by to be in a network's units, under that `agent.reward_scale`. None stands for 1."""
    if (layer := layer_of(network, RewardScale)) is not None:
        return layer.factor
    return None if setting == 1 else float(setting)
