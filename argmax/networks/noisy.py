"""Noisy layers (Fortunato et al., 2018), and drawing their noise."""

import math

import numpy as np

from argmax.engine.arrays import Link, Variable
from argmax.engine.chainer_loader import F, chainer
from argmax.engine.devices import Device


class NoisyLinear(chainer.Link):
    """A linear layer whose weights are `W + W_sigma * outer(noise out, noise in)`.

    It holds its noise, which is zero until an agent draws some: while it explores, and for each update.
    """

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
        """The noise multiplies the inputs and the outputs, so that the noisy matrix is never formed."""
        inputs = self.W.shape[1]
        x = F.reshape(x, (len(x), inputs))
        spread = F.linear(x * self.noise[:inputs], self.W_sigma, self.b_sigma)
        return F.linear(x, self.W, self.b) + spread * self.noise[inputs:]


class Noise:
    """The noise of all of a link's noisy layers. It does nothing if there are none."""

    def __init__(self, link: Link, device: Device, seed: int) -> None:
        self._xp = device.xp
        self._layers = [layer for layer in link.links() if isinstance(layer, NoisyLinear)]
        self._size = sum(layer.noise.size for layer in self._layers)
        self._random = device.random_stream(seed, 2 * self._size) if self._layers else None

    def __bool__(self) -> bool:
        return bool(self._layers)

    def draw(self) -> None:
        if self._random is None:
            return
        xp, uniform = self._xp, self._random.draw()
        radius = xp.sqrt(-2 * xp.log((1 - uniform[: self._size]).astype(np.float32)))
        normal = radius * xp.cos(2 * math.pi * uniform[self._size :].astype(np.float32))  # Box and Muller
        noise = xp.copysign(xp.sqrt(xp.abs(normal)), normal)
        for layer in self._layers:
            layer.noise[...], noise = noise[: layer.noise.size], noise[layer.noise.size :]

    def clear(self) -> None:
        for layer in self._layers:
            layer.noise.fill(0)

    def seek(self, draws: int) -> None:
        if self._random:
            self._random.seek(draws)
