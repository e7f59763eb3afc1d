"""Torsos: links that turn observations into features."""

from collections.abc import Callable
from typing import Any, NamedTuple

from argmax.engine.chainer_loader import F, L, Link, Variable, chainer

HE = chainer.initializers.HeNormal()


class ConvolutionOptions(NamedTuple):
    """The keys of the `network` section that shape a built-in torso's convolutions."""

    width: float = 1.0
    padded: bool = False
    spectral_norm: bool = False
    channel_norm: bool = False
    input_scale: float = 1.0

    def channels(self, usual: int) -> int:
        """The channels of a convolution that has `usual` of them at a width of 1."""
        return int(usual * self.width)


DEFAULT_OPTIONS = ConvolutionOptions()


class Identity(chainer.Link):
    """A link that returns its input. It is the torso of an MLP, all of whose layers are hidden ones."""

    def forward(self, x: Variable) -> Variable:
        return x


class ChannelNorm(L.LayerNormalization):
    """Layer normalization of each pixel's channels."""

    def forward(self, x: Variable) -> Variable:
        pixels = F.transpose(x, (0, 2, 3, 1))
        normalized = super().forward(F.reshape(pixels, (-1, x.shape[1])))
        return F.transpose(F.reshape(normalized, pixels.shape), (0, 3, 1, 2))


def _scaled(x: Variable, factor: float) -> Variable:
    return x if factor == 1 else x * factor


def _activated(x: Variable, norm: Link | None) -> Variable:
    return F.relu(x if norm is None else norm(x))


def _convolution(inputs: int | None, outputs: int, is_spectral: bool, **options: Any) -> Link:
    """A 2D convolution, with spectral normalization of its filters (Miyato et al., 2018) if `is_spectral`."""
    layer = L.Convolution2D(inputs, outputs, **options)
    return layer.add_hook(chainer.link_hooks.SpectralNormalization()) if is_spectral else layer


class NatureTorso(chainer.Chain):
    """The torso of the Nature DQN: the three convolutions of Mnih et al. (2015)."""

    def __init__(self, options: ConvolutionOptions = DEFAULT_OPTIONS) -> None:
        super().__init__()
        narrow = options.channels(32)
        wide = options.channels(64)
        spectral = options.spectral_norm
        pads = (2, 2, 1) if options.padded else (0, 0, 0)
        self.input_scale = options.input_scale
        with self.init_scope():
            self.conv1 = _convolution(None, narrow, spectral, ksize=8, stride=4, pad=pads[0], initialW=HE)
            self.conv2 = _convolution(narrow, wide, spectral, ksize=4, stride=2, pad=pads[1], initialW=HE)
            self.conv3 = _convolution(wide, wide, spectral, ksize=3, pad=pads[2], initialW=HE)
            self.norm1 = ChannelNorm(narrow) if options.channel_norm else None
            self.norm2 = ChannelNorm(wide) if options.channel_norm else None
            self.norm3 = ChannelNorm(wide) if options.channel_norm else None

    def forward(self, x: Variable) -> Variable:
        x = _activated(self.conv1(_scaled(x, self.input_scale)), self.norm1)
        x = _activated(self.conv2(x), self.norm2)
        return _activated(self.conv3(x), self.norm3)


class MinAtarTorso(chainer.Chain):
    """The torso for MinAtar's small images: the one convolution of Young and Tian (2019)."""

    def __init__(self, options: ConvolutionOptions = DEFAULT_OPTIONS) -> None:
        super().__init__()
        channels = options.channels(16)
        pad = int(options.padded)
        self.input_scale = options.input_scale
        with self.init_scope():
            self.conv = _convolution(None, channels, options.spectral_norm, ksize=3, pad=pad, initialW=HE)
            self.norm = ChannelNorm(channels) if options.channel_norm else None

    def forward(self, x: Variable) -> Variable:
        return _activated(self.conv(_scaled(x, self.input_scale)), self.norm)


class ImpalaStage(chainer.ChainList):
    """One stage of the Impala torso: a convolution, a max pooling, and two residual blocks.

    With `is_spectral`, the blocks' convolutions alone are spectrally normalized.
    """

    def __init__(self, channels: int, is_spectral: bool = False) -> None:
        super().__init__(*(_convolution(None, channels, is_spectral and at > 0, ksize=3, pad=1) for at in range(5)))

    def forward(self, x: Variable) -> Variable:
        x = F.max_pooling_2d(self[0](x), ksize=3, stride=2, pad=1, cover_all=False)
        for first, second in ((self[1], self[2]), (self[3], self[4])):
            x = x + second(F.relu(first(F.relu(x))))
        return x


class ImpalaTorso(chainer.ChainList):
    """The residual torso of Impala: the 15 convolutions of Espeholt et al. (2018), in three stages."""

    def __init__(self, options: ConvolutionOptions = DEFAULT_OPTIONS) -> None:
        super().__init__(*(ImpalaStage(options.channels(size), options.spectral_norm) for size in (16, 32, 32)))

    def forward(self, x: Variable) -> Variable:
        for stage in self:
            x = stage(x)
        return F.relu(x)


class TorsoSpec(NamedTuple):
    """How to make one of the built-in torsos, and what must be known of it beforehand.

    Attributes:
        hidden: The default widths of the hidden layers after the torso.
        smallest_side: The least height and width of an image that the torso takes. 0 if it needs no image.
        inner_weights: How many weights the convolutions after the first have, at a `network.width` of 1. The number
            grows with the square of the width.
    """

    make: Callable[[ConvolutionOptions], Link]
    hidden: list[int]
    smallest_side: int
    inner_weights: int


TORSOS = {
    "mlp": TorsoSpec(lambda options: Identity(), [128, 128], 0, 0),
    "nature": TorsoSpec(NatureTorso, [512], 36, 69_632),
    "impala": TorsoSpec(ImpalaTorso, [256], 1, 96_768),
    "minatar": TorsoSpec(MinAtarTorso, [128], 3, 0),
}
