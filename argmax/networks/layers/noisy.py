"""Noisy layers (Fortunato et al., 2018), and drawing their noise."""

import math

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.engine.frontend.functions import Random, Stepwise, write


class NoisyLinear(chainer.Link):
    """A linear layer whose weights are `W + W_sigma * outer(noise out, noise in)`.

    It holds its noise, which is zero until an agent draws some: while it explores, and for each update. `W_sigma` and
    `b_sigma` start at `scale` divided by the square root of `in_size`.
    """

    noise: Array  # (in_size + out_size,): the inputs' noise, and then the outputs'

    def __init__(self, in_size: int, out_size: int, scale: float = 0.5) -> None:
        super().__init__()
        bound = 1 / math.sqrt(in_size)
        with self.init_scope():
            self.W = chainer.Parameter(chainer.initializers.Uniform(bound), (out_size, in_size))
            self.b = chainer.Parameter(chainer.initializers.Uniform(bound), (out_size,))
            self.W_sigma = chainer.Parameter(scale * bound, (out_size, in_size))
            self.b_sigma = chainer.Parameter(scale * bound, (out_size,))
        self.add_persistent("noise", np.zeros(in_size + out_size, np.float32))

    def forward(self, x: Variable) -> Variable:
        """Apply the layer. The noise multiplies the inputs and the outputs, so the noisy matrix is never formed."""
        inputs = self.W.shape[1]
        x = F.reshape(x, (len(x), inputs))
        spread = F.linear(x * self.noise[:inputs], self.W_sigma, self.b_sigma)
        return F.linear(x, self.W, self.b) + spread * self.noise[inputs:]


def noisy_layers(link: Link) -> list[NoisyLinear]:
    """Every `NoisyLinear` within a link."""
    return [layer for layer in link.links() if isinstance(layer, NoisyLinear)]


def draw_noise(link: Link, seed: int, count: Variable) -> None:
    """Give each noisy layer in a link new noise, which follows from `seed` and the counter `count` alone."""
    layers = noisy_layers(link)
    if not layers:
        return
    normal = Random(seed, (sum(layer.noise.size for layer in layers),), is_normal=True).of(count)
    noise = Stepwise(np.sign, np.float32).of(normal) * F.sqrt(abs(normal))
    start = 0
    for layer in layers:
        write(layer.noise, noise[start : start + layer.noise.size])
        start += layer.noise.size


def clear_noise(link: Link) -> None:
    """Set the noise of each noisy layer in a link to zero, so that the layers use their mean weights."""
    for layer in noisy_layers(link):
        write(layer.noise, layer.xp.zeros_like(layer.noise))
