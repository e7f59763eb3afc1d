"""Q-networks, as plain Chainer links."""

from argmax.networks.noisy import NoisyLinear

__all__ = ["NoisyLinear"]
