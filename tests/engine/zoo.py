"""Links that between them use every rule, in awkward shapes."""

import numpy as np

from argmax import F, L, chainer
from argmax.engine.frontend.links import global_random
from argmax.networks import NoisyLinear
from argmax.networks.layers.torsos import ImpalaStage, NatureTorso


class Net(chainer.ChainList):
    def __init__(self, function, *links):
        super().__init__(*links)
        self.function = function

    def forward(self, x):
        return self.function(x, *self)


def _activations(x, a, b):
    h = a(x)
    parts = [F.tanh(h), F.sigmoid(h), F.elu(h), F.leaky_relu(h), F.softplus(h), F.cos(h), F.sin(h), abs(h), -h]
    return b(F.concat([*parts, F.exp(h * 0.1), F.log(F.square(h) + 1), F.sqrt(h * h + 1), 2 - h, 1 / (h * h + 1)]))


def _shapes(x, a, b):
    h = F.transpose(F.reshape(a(x), (-1, 3, 4)), (0, 2, 1))
    h = h[:, 1:, ::-1] * F.sum(h, axis=1, keepdims=True) / (F.mean(h * h, axis=(1, 2))[:, None, None] + 1)
    return b(F.add(h, h, F.broadcast_to(h[:, :1], h.shape)) - F.expand_dims(F.squeeze(h[:, :, :1], 2), 2))


def _noisy():
    layer = NoisyLinear(5, 7)
    layer.noise[...] = np.linspace(-1, 1, 12)
    return Net(lambda x, a: a(x), layer)


def stack(x, *layers):
    for layer in layers[:-1]:
        x = F.relu(layer(x))
    return layers[-1](x)


ZOO = {
    "mlp": ((7, 5), lambda: Net(stack, L.Linear(33), L.Linear(70), L.Linear(3))),
    "one-row": ((1, 130), lambda: Net(stack, L.Linear(67), L.Linear(1, nobias=True))),
    "wide": ((37, 150), lambda: Net(stack, L.Linear(300), L.Linear(129), L.Linear(18))),
    "round": ((32, 8), lambda: Net(stack, L.Linear(256), L.Linear(136), L.Linear(1000), L.Linear(4))),
    "shared": ((3, 6), lambda: Net(lambda x, a: a(F.relu(a(x))) + x, L.Linear(6, 6))),
    "activations": ((5, 3), lambda: Net(_activations, L.Linear(9), L.Linear(2))),
    "shapes": ((3, 5), lambda: Net(_shapes, L.Linear(12), L.Linear(2))),
    "layer-norm": ((5, 9), lambda: Net(stack, L.Linear(21), L.LayerNormalization(21), L.Linear(2))),
    "noisy": ((4, 5), _noisy),
    "convolutions": (
        (3, 3, 17, 13),
        lambda: Net(
            stack,
            L.Convolution2D(None, 5, (3, 2), (2, 1), (1, 2)),
            L.Convolution2D(None, 35, 2, dilate=2, nobias=True),
            L.Convolution2D(None, 7, 3, stride=3),
            L.Convolution2D(None, 4, 1),
            L.Linear(3),
        ),
    ),
    "zeros": (
        (5, 2, 9, 10),
        lambda: Net(
            stack,
            L.Convolution2D(None, 37, 2),
            L.Convolution2D(None, 70, 3, 2, 1),
            L.Convolution2D(None, 65, 2),
            L.Linear(3),
        ),
    ),
    "large": (  # a last task that is shorter, sums of more than one word, and a matrix that no cache holds
        (19, 2, 12, 11),
        lambda: Net(stack, L.Convolution2D(None, 23, 2), L.Convolution2D(None, 53, 3), L.Linear(71), L.Linear(3)),
    ),
    "narrow": (  # one vector of channels with AVX-512 and then with AVX2, and more tasks than threads
        (7, 3, 30, 32),
        lambda: Net(lambda x, a, b, c: c(b(a(x))), ImpalaStage(16), ImpalaStage(8), L.Linear(2)),
    ),
    "pooling": ((2, 2, 9, 8), lambda: Net(lambda x, a, b: b(F.max_pooling_2d(a(x), 2)), ImpalaStage(4), L.Linear(2))),
    "nature": (
        (3, 4, 84, 84),
        lambda: Net(lambda x, a, b, c: stack(a(x), b, c), NatureTorso(), L.Linear(512), L.Linear(6)),
    ),
}


def make(name):
    """The link, with no parameter at 0, and an input for it."""
    shape, build = ZOO[name]
    random = np.random.default_rng(0)
    x = random.standard_normal(shape, np.float32)
    with global_random(np.random.PCG64(0)):
        link = build()
        link(x)
    for parameter in link.params():
        parameter.array += random.normal(0, 0.01, parameter.shape).astype(np.float32)
    return link, x
