"""Q-networks, as plain Chainer links."""

from argmax.networks.layers.noisy import NoisyLinear
from argmax.networks.layers.pooling import adaptive_pooling_2d

__all__ = ["NoisyLinear", "adaptive_pooling_2d"]
