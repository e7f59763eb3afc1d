"""Draws a random PyTorch module: some layers on images, some on a sequence, and some on a vector."""

import random

import torch
from torch import nn

from tests.pytorch.modules import Case, floats

ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.SiLU, nn.ELU, nn.LeakyReLU, nn.Mish, nn.Softplus, nn.CELU]
ACTIVATIONS += [nn.Hardswish, nn.Hardsigmoid, nn.LogSigmoid, nn.PReLU, nn.Softsign, lambda: nn.GELU("tanh")]


class Sum(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Swap(nn.Module):
    def forward(self, x):
        return x.transpose(1, 2)


def spatial_layer(draw, shape):
    """A layer for (batch, channel, ...) with one or two further axes."""
    channels = shape[1]
    side = min(shape[2:])

    def kind(name):
        return getattr(nn, f"{name}{len(shape) - 2}d")

    size = draw.randint(1, min(side, 5))
    window = {"kernel_size": size, "stride": draw.randint(1, 2), "padding": draw.randint(0, size // 2)}
    groups = draw.choice([count for count in (1, 1, 2, channels) if channels % count == 0])
    mode = draw.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
    layers = [
        lambda: kind("Conv")(channels, groups * draw.randint(1, 3), **window, groups=groups, padding_mode=mode),
        lambda: kind("Conv")(channels, 4, size, padding="same", dilation=draw.randint(1, 2), bias=draw.random() < 0.5),
        lambda: Sum(kind("Conv")(channels, channels, 3, padding=1), draw.choice(ACTIVATIONS)()),
        lambda: kind("MaxPool")(**window, ceil_mode=draw.random() < 0.5),
        lambda: kind("AvgPool")(**window, ceil_mode=draw.random() < 0.5, count_include_pad=draw.random() < 0.5),
        lambda: kind(draw.choice(["AdaptiveAvgPool", "AdaptiveMaxPool"]))(draw.randint(min(side, 3), side)),
        lambda: kind("BatchNorm")(channels, momentum=draw.random(), affine=draw.random() < 0.7),
        lambda: nn.GroupNorm(groups, channels) if side > 2 else nn.Identity(),
        draw.choice(ACTIVATIONS),
    ]
    return draw.choice(layers)()


def last_axis_layer(draw, shape):
    """A layer for (batch, features), or for (batch, steps, features)."""
    width = shape[-1]
    layers = [
        lambda: nn.Linear(width, draw.choice([4, 6, 8]), bias=draw.random() < 0.8),
        lambda: Sum(nn.Linear(width, 5).requires_grad_(draw.random() < 0.5), nn.ReLU(), nn.Linear(5, width)),
        lambda: nn.LayerNorm(width, elementwise_affine=draw.random() < 0.7),
        lambda: nn.RMSNorm(width),
        draw.choice(ACTIVATIONS),
    ]
    if len(shape) == 3:
        options = {"batch_first": True, "norm_first": draw.random() < 0.5, "activation": draw.choice(["relu", "gelu"])}
        layers += [lambda: nn.TransformerEncoderLayer(width, draw.randint(1, 2), 8, 0.0, **options)] * 2
    return draw.choice(layers)()


def random_case(seed):
    """A module that the seed fixes, on observations of one, two or three axes."""
    draw = random.Random(seed)
    shape = [(7,), (3, 9), (2, 9, 10)][seed % 3]

    def make():
        module = nn.Sequential()

        def shape_now():
            return module.eval()(torch.zeros(2, *shape)).shape

        def add(layer, count):
            for _ in range(count):
                module.append(layer(draw, shape_now()))

        if len(shape) > 1:
            add(spatial_layer, 4)
            module.extend([nn.Flatten(2), Swap(), nn.Linear(shape_now()[1], 6)])
            add(last_axis_layer, 2)
        module.extend([nn.Flatten(), nn.Linear(shape_now()[1:].numel(), 8)])
        add(last_axis_layer, 5 if len(shape) == 1 else 1)
        return module.append(nn.Linear(shape_now()[1], 3)).train()

    return Case(make, floats(*shape))
