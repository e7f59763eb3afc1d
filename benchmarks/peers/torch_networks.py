"""Argmax's built-in networks in PyTorch. The layers have the same names, so that weights can be copied across."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import work

COSINES = 64  # in the embedding of a fraction


@dataclass(frozen=True)
class Shape:
    """Which network to build, for stacks of 4 frames of 84 × 84 pixels."""

    torso: str = "nature"
    atoms: int = 1  # numbers for each action
    dueling: bool = False
    noisy: bool = False
    implicit: bool = False  # it takes fractions, and gives a quantile for each
    layer_norm: bool = False
    kind: str = "plain"  # or "recurrent" or "ensemble"
    hidden: int = 512
    width: int = 1  # of the Impala torso
    padded: bool = False  # the Nature torso
    spectral_norm: bool = False
    pool: int | None = None
    min_max: bool = False
    separate_streams: bool = False


class NatureTorso(nn.Module):
    """The three convolutions of the Nature DQN."""

    channels = 64
    hidden = 512

    def __init__(self, padded: bool = False) -> None:
        super().__init__()
        self.features = self.channels * (11 if padded else 7) ** 2
        self.conv1 = nn.Conv2d(4, 32, 8, 4, 2 if padded else 0)
        self.conv2 = nn.Conv2d(32, 64, 4, 2, 2 if padded else 0)
        self.conv3 = nn.Conv2d(64, 64, 3, 1, 1 if padded else 0)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv3(self.conv2(self.conv1(x).relu_()).relu_()).relu_()


class SpectralConv(nn.Conv2d):
    """A convolution with spectral normalization.

    Each call takes one step of the power iteration, as Chainer's does, and keeps that step only if the layer learns.
    """

    def __init__(self, inputs: int, channels: int, size: int, padding: int) -> None:
        super().__init__(inputs, channels, size, padding=padding)
        self.register_buffer("W_u", torch.randn(channels))

    def forward(self, x: Tensor) -> Tensor:
        matrix = self.weight.flatten(1)
        with torch.no_grad():
            right = functional.normalize(self.W_u @ matrix, dim=0)
            left = functional.normalize(matrix @ right, dim=0)
        if self.weight.requires_grad and torch.is_grad_enabled():
            self.W_u.copy_(left)
        return functional.conv2d(x, self.weight / (left @ matrix @ right), self.bias, padding=1)


class ImpalaStage(nn.ModuleList):
    """One stage of the Impala torso: a convolution, a pooling, and two residual blocks."""

    def __init__(self, inputs: int, channels: int, spectral_norm: bool) -> None:
        inner = SpectralConv if spectral_norm else nn.Conv2d
        blocks = [inner(channels, channels, 3, padding=1) for _ in range(4)]
        super().__init__([nn.Conv2d(inputs, channels, 3, padding=1), *blocks])

    def forward(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self[0](x), 3, stride=2, padding=1)
        for first, second in ((self[1], self[2]), (self[3], self[4])):
            x = second(first(x.relu()).relu_()).add_(x)
        return x


class ImpalaTorso(nn.Sequential):
    """Impala's residual torso of three stages."""

    def __init__(self, shape: Shape) -> None:
        narrow = 16 * shape.width
        wide = 32 * shape.width
        sizes = ((4, narrow), (narrow, wide), (wide, wide))
        super().__init__(*(ImpalaStage(*pair, shape.spectral_norm) for pair in sizes), nn.ReLU(inplace=True))
        self.channels = wide
        self.features = wide * (shape.pool or 11) ** 2


def min_max_scaled(x: Tensor) -> Tensor:
    """Scale each sample's feature maps together to between 0 and 1."""
    lowest = x.amin((1, 2, 3), keepdim=True)
    return (x - lowest) / (x.amax((1, 2, 3), keepdim=True) - lowest + 1e-5)


class Noisy(nn.Linear):
    """A linear layer with factorized noise, as two products: at this batch size, faster than a noisy matrix."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, 0.5 / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, 0.5 / math.sqrt(inputs)))
        self.register_buffer("noise", torch.zeros(inputs + outputs))

    def draw(self) -> None:
        """Sample new noise for the layer."""
        normal = torch.randn_like(self.noise)
        torch.mul(normal.sign(), normal.abs().sqrt(), out=self.noise)

    def forward(self, x: Tensor) -> Tensor:
        before, after = self.noise.to(x.dtype).split([self.in_features, self.out_features])
        return super().forward(x) + functional.linear(x * before, self.weight_sigma, self.bias_sigma) * after


class QNetwork(nn.Module):
    """A feed-forward Q-network, which gives float32 of (batch, actions) or of (batch, actions, atoms).

    With `bf16`, its layers run under autocast.
    """

    def __init__(self, shape: Shape, bf16: bool = False) -> None:
        super().__init__()
        linear = Noisy if shape.noisy else nn.Linear
        self.bf16 = bf16
        self.shape = shape
        self.torso = ImpalaTorso(shape) if shape.torso == "impala" else NatureTorso(shape.padded)
        self.embedding = nn.Linear(COSINES, self.torso.features) if shape.implicit else None
        self.hidden = linear(self.torso.features, shape.hidden)
        self.value_hidden = linear(self.torso.features, shape.hidden) if shape.separate_streams else None
        self.norm = nn.LayerNorm(shape.hidden, eps=1e-6) if shape.layer_norm else nn.Identity()
        self.output = linear(shape.hidden, work.ACTIONS * shape.atoms)
        self.value = linear(shape.hidden, shape.atoms) if shape.dueling else None
        self.register_buffer("frequencies", math.pi * torch.arange(COSINES), persistent=False)

    def forward(self, x: Tensor, fractions: Tensor | None = None) -> Tensor:
        return self.with_features(x, fractions)[0]

    def latent(self, x: Tensor) -> Tensor:
        """The torso's feature maps for the observations, pooled and scaled if the shape says so."""
        h = self.torso(x)
        h = functional.adaptive_max_pool2d(h, self.shape.pool) if self.shape.pool else h
        return min_max_scaled(h) if self.shape.min_max else h

    def project(self, latent: Tensor) -> Tensor:
        """SPR's projection of feature maps: the hidden layer, without its noise or its ReLU."""
        return functional.linear(latent.flatten(1), self.hidden.weight, self.hidden.bias)

    def with_features(
        self, x: Tensor, fractions: Tensor | None = None, latent: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The network's output, and the features that its last layer is fed.

        `fractions` are (batch, atoms). If `latent` is given, it stands for `self.latent(x)`.
        """
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            h = (self.latent(x) if latent is None else latent).flatten(1)
            if fractions is not None:
                embedded = self.embedding(torch.cos(fractions.reshape(-1, 1) * self.frequencies)).relu_()
                h = (embedded.view(*fractions.shape, -1) * h[:, None]).flatten(0, 1)
            shared = h
            h = self.norm(self.hidden(shared)).relu_()
            out = self.output(h).view(len(h), work.ACTIONS, -1)
            if self.value is not None:
                stream = h if self.value_hidden is None else self.value_hidden(shared).relu_()
                out = out - out.mean(1, keepdim=True) + self.value(stream)[:, None]
        out = out.squeeze(2) if fractions is None else out.view(len(x), -1, work.ACTIONS).transpose(1, 2)
        return out.float(), h.float()


class RecurrentNetwork(nn.Module):
    """A Q-network with an LSTM, which gives Q-values for the steps after the burn-in.

    Its input has the first step of every sequence, then the second of each, and so on.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.torso = NatureTorso()
        self.hidden = nn.Linear(self.torso.features, self.torso.hidden)
        self.memory = nn.LSTM(self.torso.hidden, work.MEMORY)
        self.memory.bias_hh_l0.requires_grad_(False).zero_()  # a second bias, which Argmax does without
        self.output = nn.Linear(work.MEMORY, work.ACTIONS)
        self.value = nn.Linear(work.MEMORY, 1) if shape.dueling else None

    def forward(self, x: Tensor, states: Tensor, burn_in: int) -> Tensor:
        cell, hidden = (part[None].contiguous() for part in states.chunk(2, 1))
        state = hidden, cell
        if burn_in:
            with torch.no_grad():
                _, state = self.memory(self._encode(x[: burn_in * len(states)]), state)
        h = self.memory(self._encode(x[burn_in * len(states) :]), state)[0].flatten(0, 1)
        out = self.output(h)
        return out if self.value is None else out - out.mean(1, keepdim=True) + self.value(h)

    def _encode(self, x: Tensor) -> Tensor:
        return self.hidden(self.torso(x).flatten(1)).relu_().view(-1, work.SEQUENCES, self.torso.hidden)


class MembersLinear(nn.Module):
    """A linear layer for each member of an ensemble, computed as one batched product."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(work.MEMBERS, inputs, outputs) / math.sqrt(inputs))
        self.bias = nn.Parameter(torch.zeros(work.MEMBERS, outputs))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias[:, None], x, self.weight)


class Ensemble(nn.Module):
    """Q-networks with a fixed random prior. Gives (batch, actions, members), with each layer as one product."""

    def __init__(self, is_prior: bool = False) -> None:
        super().__init__()
        self.torso = NatureTorso()
        self.hidden = nn.Linear(self.torso.features, work.MEMBERS * work.MEMBERS_WIDTH)
        self.output = MembersLinear(work.MEMBERS_WIDTH, work.ACTIONS)
        self.prior = None if is_prior else Ensemble(is_prior=True).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        h = self.hidden(self.torso(x).flatten(1)).relu_().view(len(x), work.MEMBERS, -1)
        out = self.output(h.transpose(0, 1)).permute(1, 2, 0)
        return out if self.prior is None else out + work.PRIOR_SCALE * self.prior(x)


class Transition(nn.Module):
    """SPR's transition model, which predicts the next feature maps from the present ones and an action."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels + work.ACTIONS, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.register_buffer("planes", torch.eye(work.ACTIONS), persistent=False)

    def forward(self, latent: Tensor, actions: Tensor) -> Tensor:
        planes = self.planes[actions][:, None, None].expand(-1, *latent.shape[2:], -1)
        both = torch.cat([latent.permute(0, 2, 3, 1), planes], 3).permute(0, 3, 1, 2)  # so it stays channels-last
        return min_max_scaled(self.second(self.first(both).relu_()).relu_())


class SelfPrediction(nn.Module):
    """The weights that SPR's loss has of its own: the transition model and the predictor."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.transition = Transition(channels)
        self.predictor = nn.Linear(hidden, hidden)


def make_network(shape: Shape, bf16: bool) -> nn.Module:
    """The plain, recurrent or ensemble network that `shape` describes."""
    if shape.kind == "ensemble":
        return Ensemble()
    return RecurrentNetwork(shape) if shape.kind == "recurrent" else QNetwork(shape, bf16)
