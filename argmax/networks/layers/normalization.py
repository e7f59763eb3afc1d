"""The layers that hold the scale of observations and rewards, so that it is saved and exported with the weights."""

from collections.abc import Sequence
from enum import IntEnum
from typing import TypeVar

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.engine.frontend.functions import greater, write
from argmax.envs.encoding.parts import Part
from argmax.networks.layers.dict_torsos import extract_part

CLIP_DEVIATIONS = 10.0  # normalized observations are clipped at this many standard deviations from the mean
RELATIVE_ROUNDING = 4e-6  # a deviation below this share of the mean is float32's noise, which should not be magnified
VARIANCE_EPSILON = 1e-30  # added to the variance, so that nothing is divided by 0
CONSTANT_SPREAD = 1e-6  # a number whose deviation is below this share of its mean has been constant, but for rounding
CONSTANT_CLIP_DEVIATIONS = 2.0  # such a number is clipped at this many of its own deviations, which may be 0
SMALLEST_WIDTH = 1e-20  # keeps a deviation of 0 from being divided by

T = TypeVar("T")
Numbers = TypeVar("Numbers", Variable, np.ndarray)


def as_float(x: Variable, scale: float) -> Variable:
    """Turn `uint8` observations into float32 times `scale`. Floats are taken as scaled already, and are returned."""
    if x.dtype != np.uint8:
        return x
    return F.cast(x, np.float32) * scale if scale != 1 else F.cast(x, np.float32)


class Normalizer(chainer.Link):
    """Normalizes observations by a running mean and standard deviation for each number, or for each image channel.

    A number that has been constant is held at that constant, since the network has learned nothing of other values. It
    comes through as soon as the statistics have seen it vary, on however small a scale.

    Late in a run, float32 drops the steps of a mean that is far above its deviation. That needs no compensated sum: the
    variance is taken about the mean as it stands, so it takes up the drift, and the results stay near 1 in size.

    Attributes:
        is_frozen: Whether `update_statistics` leaves the statistics as they are.
    """

    mean: Array
    variance: Array
    batches: Array  # (1,): how many batches the statistics cover

    def __init__(self, shape: tuple[int, ...], parts: Sequence[Part]) -> None:
        super().__init__()
        self.parts = tuple(part for part in parts if part.is_quantity)
        self.is_frozen = False
        self.add_persistent("mean", np.zeros(shape, np.float32))
        self.add_persistent("variance", np.ones(shape, np.float32))
        self.add_persistent("batches", np.zeros(1, np.float32))

    def forward(self, x: Variable) -> Variable:
        mean = chainer.as_variable(self.mean)
        variance = chainer.as_variable(self.variance)
        noise = mean * RELATIVE_ROUNDING
        width = F.sqrt(noise * noise + variance + VARIANCE_EPSILON)
        varies = greater(variance, constant_variance(mean))
        # The share of the full range that each number may take up: exactly 1 if it varies, and next to 0 if not.
        share = varies + (1 - varies) * F.sqrt(variance) / width * (CONSTANT_CLIP_DEVIATIONS / CLIP_DEVIATIONS)
        return F.clip((x - mean) / (width * share + SMALLEST_WIDTH), -CLIP_DEVIATIONS, CLIP_DEVIATIONS) * share

    def update_statistics(self, x: Variable) -> None:
        """Merge a batch of observations into the running mean and variance, with equal weight for every batch."""
        if self.is_frozen:
            return
        batches = chainer.as_variable(self.batches) + 1
        share = 1 / batches
        for part in self.parts:
            mean = self.mean.reshape(-1)[part.span].reshape(part.flattened_from)
            variance = self.variance.reshape(-1)[part.span].reshape(part.flattened_from)
            offsets = extract_part(x, part) - mean
            shift = _pooled(offsets, part)
            spread = _pooled((offsets - shift) * (offsets - shift), part)
            # A constant's first move sets its scale. Thinned out over the past, it would be clipped for a long time.
            squares = shift * shift + spread
            floor = constant_variance(chainer.as_variable(mean))
            past = greater(floor, chainer.as_variable(variance)) * greater(squares, floor) * squares + variance
            write(variance, (1 - share) * (share * shift * shift + past) + share * spread)
            write(mean, share * shift + mean)
        write(self.batches, batches)


def constant_variance(mean: Numbers) -> Numbers:
    """The largest variance that rounding alone gives to a constant of this size."""
    spread = mean * CONSTANT_SPREAD
    variance: Numbers = spread * spread + VARIANCE_EPSILON
    return variance


def _pooled(values: Variable, part: Part) -> Variable:
    """The mean of one Dict or Tuple entry's values, or a whole observation's, over the batch and any pixels."""
    last = values.ndim - (2 if part.channels_last else 1)  # an image's axis of columns
    return F.mean(values, axis=(0, last - 1, last) if part.is_image else (0,), keepdims=True)[0]


class Fit(IntEnum):
    """Where a `RewardScale`'s factor comes from. Policy files hold these numbers."""

    NONE = 0
    THIS_TASK = 1
    OTHER_TASK = 2  # it came with `init_from`, and has not met this task's rewards yet
    PROVISIONAL = 3  # it replaced another task's, for rewards that are far smaller so far


class RewardScale(chainer.Link):
    """Holds the reward factor that `agent.reward_scale: auto` has fitted. Q-values are learned in scaled rewards."""

    factor: Array  # (1,): what the rewards are multiplied by
    is_fitted: Array  # (1,): a `Fit`, which is 0 until the factor has been fitted to rewards

    def __init__(self) -> None:
        super().__init__()
        self.add_persistent("factor", np.ones(1, np.float32))
        self.add_persistent("is_fitted", np.zeros(1, np.float32))


class ScaledNetwork(chainer.Chain):
    """A torso with an optional `Normalizer` before it and an optional `RewardScale` beside it.

    It is the base of the built-in networks. By itself, it wraps a user's link that gives the Q-values.
    """

    def __init__(self, torso: Link, normalizer: Normalizer | None, reward_scale: RewardScale | None) -> None:
        super().__init__()
        with self.init_scope():
            self.torso = torso
            self.normalizer = normalizer
            self.reward_scale = reward_scale

    def forward(self, x: Variable) -> Variable:
        return self.torso(x if self.normalizer is None else self.normalizer(x))


def layer_of(network: Link, kind: type[T]) -> T | None:
    """The first of a network's direct children that is of the class `kind`, such as `Normalizer`, or None."""
    return next((layer for layer in network.children() if isinstance(layer, kind)), None)


def reward_factor(network: Link, setting: float | str) -> Array | float | None:
    """The factor that turns rewards into a network's units, where `setting` is `agent.reward_scale`. None means 1."""
    if (layer := layer_of(network, RewardScale)) is not None:
        return layer.factor
    return None if setting == 1 else float(setting)
