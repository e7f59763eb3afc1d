"""Q-networks, as plain Chainer links."""

from argmax.networks.noisy import NoisyLinear
from argmax.networks.pooling import adaptive_pooling_2d

__all__ = ["NoisyLinear", "adaptive_pooling_2d"]
