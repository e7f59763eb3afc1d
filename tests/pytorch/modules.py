"""Twelve PyTorch modules of the kinds that people use as Q-networks, each with the space that it is written for."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.nn import functional

ACTIONS = 3


def mlp():
    return nn.Sequential(nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, ACTIONS))


class Nature(nn.Module):
    """Mnih et al.'s network, on bytes that it scales itself."""

    def __init__(self, actions=ACTIONS, side=36, hidden=32):
        super().__init__()
        side = ((side - 8) // 4 + 1 - 4) // 2 + 1 - 2
        self.convolutions = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU())
        )
        self.hidden = nn.Linear(64 * side * side, hidden)
        self.output = nn.Linear(hidden, actions)

    def forward(self, x):
        return self.output(torch.relu(self.hidden(self.convolutions(x / 255.0).flatten(1))))


class Dueling(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.2))
        self.value = nn.Linear(16, 1)
        self.advantage = nn.Linear(16, ACTIONS)

    def forward(self, x):
        h = self.body(x)
        advantage = self.advantage(h)
        return self.value(h) + advantage - advantage.mean(dim=1, keepdim=True)


class Residual(nn.Module):
    """Batch normalization, pooling and sums in place, on images whose channels the environment puts last."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding="same"), nn.BatchNorm2d(8, momentum=0.3))
        self.output = nn.Linear(8, ACTIONS)

    def forward(self, x):
        x = functional.max_pool2d(self.stem(x), 3, 2, 1)
        h = self.block(x)
        h += x
        return self.output(functional.adaptive_avg_pool2d(h.relu_(), 1).view(len(x), -1))


class Separable(nn.Module):
    """Depthwise convolutions, group and instance normalization, and a layout that it changes itself."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, groups=2, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.SiLU()),
            *(nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), nn.Conv2d(4, 6, 2, dilation=2)),
            *(nn.InstanceNorm2d(6, affine=True), nn.PReLU(6), nn.Dropout2d(0.1), nn.AdaptiveMaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(24, ACTIONS)),
        )

    def forward(self, x):
        return self.layers(x.permute(0, 3, 1, 2))


class Temporal(nn.Module):
    """Causal 1-D convolutions over a window of prices."""

    def __init__(self):
        super().__init__()
        self.first = nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 8, 3, dilation=2))
        self.norm = nn.BatchNorm1d(8)
        self.second = nn.Conv1d(8, 8, 2, stride=2)
        self.output = nn.Linear(16, ACTIONS)

    def forward(self, x):
        h = functional.elu(self.norm(self.first(functional.pad(x.transpose(1, 2), (4, 0)))))
        h = functional.max_pool1d(functional.leaky_relu(self.second(h), 0.1), 2)
        return self.output(torch.cat([h.max(dim=2).values, h[:, :, -1]], dim=1))


def table():
    """An embedding of a Discrete observation."""
    return nn.Sequential(nn.Embedding(20, 8, padding_idx=0), nn.Mish(), nn.Linear(8, ACTIONS))


class Transformer(nn.Module):
    """An encoder over a sequence, with a learned first token and fixed positions."""

    def __init__(self, actions=ACTIONS, length=5, inputs=4, width=16, heads=2, layers=1, dropout=0.1):
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.register_buffer("positions", torch.sin(torch.arange((length + 1) * width).view(-1, width)))
        layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers)
        self.output = nn.Linear(width, actions)

    def forward(self, x):
        tokens = torch.cat([self.token.expand(x.size(0), -1, -1), self.embed(x)], dim=1)
        return self.output(self.encoder(tokens + self.positions)[:, 0])


class Entities(nn.Module):
    """Attention over a set, in which a mask made from the observation marks the absent members."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(4, 8)
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
        self.norm = nn.RMSNorm(8)
        self.actions = nn.Parameter(torch.randn(ACTIONS, 8))

    def forward(self, x):
        is_absent = x[:, :, 0] > 0.5
        is_absent[:, 0] = False
        h = self.embed(x)
        h = self.norm(h + self.attention(h, h, h, key_padding_mask=is_absent)[0])
        h = functional.scaled_dot_product_attention(h, h, h, is_causal=True)
        pooled = h.masked_fill(is_absent[..., None], 0).sum(1) / (~is_absent).sum(1, keepdim=True)
        return torch.einsum("bd,ad->ba", functional.normalize(pooled), self.actions)


class MultiInput(nn.Module):
    """A Dict of an image, a vector and a category."""

    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU6(), nn.Flatten())
        self.vector = nn.Linear(4, 8)
        self.kind = nn.Embedding(5, 4)
        self.output = nn.Linear(36 + 8 + 4, ACTIONS)

    def forward(self, x):
        parts = [self.image(x["image"]), torch.sigmoid(self.vector(x["vector"])), self.kind(x["kind"])]
        return self.output(torch.cat(parts, dim=-1))


class Siamese(nn.Module):
    """A frozen layer, a layer that is used under two names, and a gradient that is stopped."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(3, 8).requires_grad_(False)
        self.left = nn.Linear(8, 8)
        self.right = self.left
        self.output = nn.Linear(8, ACTIONS)

    def forward(self, x):
        state, goal = x.chunk(2, dim=1)
        here = functional.softplus(self.left(self.frozen(state)))
        there = functional.selu(self.right(self.frozen(goal)))
        return self.output((here - there).abs() * here.detach().clamp(max=0.7))


class History(nn.Module):
    """Recurrent layers that read a window of steps within each observation."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 6, batch_first=True)
        self.gru = nn.GRU(6, 4, batch_first=True, bidirectional=True)
        self.output = nn.Linear(8 + 6, ACTIONS)

    def forward(self, x):
        steps, (_, cell) = self.lstm(x)
        return self.output(torch.cat([self.gru(steps)[0][:, -1], cell[-1]], dim=1))


def floats(*shape):
    return spaces.Box(-1, 1, shape, np.float32)


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


def _as_they_are(batch):
    return torch.as_tensor(np.array(batch))


def _scaled_with_channels_first(batch):
    return _as_they_are(batch).permute(0, 3, 1, 2) / 255


def _by_name(batch):
    parts = {name: _as_they_are([one[name] for one in batch]) for name in ("vector", "kind")}
    return parts | {"image": _scaled_with_channels_first([one["image"] for one in batch])}


class Case(NamedTuple):
    """A module's maker and its observation space. `argument` turns a list of observations into what `forward` takes."""

    make: Callable
    space: spaces.Space
    argument: Callable = _as_they_are

    def module(self, seed=0):
        torch.manual_seed(seed)
        return self.make()

    def observations(self, count, seed=0):
        self.space.seed(seed)
        return [self.space.sample() for _ in range(count)]


ACTION_SPACE = spaces.Discrete(ACTIONS)
CASES = {
    "mlp": Case(mlp, floats(6)),
    "nature": Case(Nature, pixels(4, 36, 36)),
    "dueling": Case(Dueling, floats(6)),
    "residual": Case(Residual, pixels(10, 10, 3), _scaled_with_channels_first),
    "separable": Case(Separable, floats(10, 10, 2)),
    "temporal": Case(Temporal, floats(8, 3)),
    "table": Case(table, spaces.Discrete(20)),
    "transformer": Case(Transformer, floats(5, 4)),
    "entities": Case(Entities, floats(5, 4)),
    "multi_input": Case(
        MultiInput, spaces.Dict(image=pixels(8, 8, 3), vector=floats(4), kind=spaces.Discrete(5)), _by_name
    ),
    "siamese": Case(Siamese, floats(6)),
    "history": Case(History, floats(3, 4)),
}
