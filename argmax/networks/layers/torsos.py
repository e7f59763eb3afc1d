"""Torsos: links that turn observations into features."""

from collections.abc import Callable
from typing import Any, NamedTuple

from argmax.engine.chainer_loader import F, L, Link, Variable, chainer

HE = chainer.initializers.HeNormal()


class Convolutions(NamedTuple):
    """What the `network` section says of a torso's convolutions."""

    width: int = 1
    padded: bool = False
    spectral_norm: bool = False
    channel_norm: bool = False


PLAIN = Convolutions()


class Identity(chainer.Link):
    """An MLP's torso: all of its layers are hidden ones."""

    def forward(self, x: Variable) -> Variable:
        return x


class ChannelNorm(L.LayerNormalization):
    """Layer normalization of each pixel's channels."""

    def forward(self, x: Variable) -> Variable:
        pixels = F.transpose(x, (0, 2, 3, 1))
        normalized = super().forward(F.reshape(pixels, (-1, x.shape[1])))
        return F.transpose(F.reshape(normalized, pixels.shape), (0, 3, 1, 2))


def _activated(x: Variable, norm: Link | None) -> Variable:
    return F.relu(x if norm is None else norm(x))


def _convolution(inputs: int | None, outputs: int, is_spectral: bool, **options: Any) -> Link:
    """With `is_spectral`, its filters are divided by their largest singular value (Miyato et al., 2018)."""
    layer = L.Convolution2D(inputs, outputs, **options)
    return layer.add_hook(chainer.link_hooks.SpectralNormalization()) if is_spectral else layer


class NatureTorso(chainer.Chain):
    """The three convolutions of Mnih et al. (2015)."""

    def __init__(self, settings: Convolutions = PLAIN) -> None:
        super().__init__()
        narrow, wide, spectral = 32 * settings.width, 64 * settings.width, settings.spectral_norm
        pads = (2, 2, 1) if settings.padded else (0, 0, 0)
        with self.init_scope():
            self.conv1 = _convolution(None, narrow, spectral, ksize=8, stride=4, pad=pads[0], initialW=HE)
            self.conv2 = _convolution(narrow, wide, spectral, ksize=4, stride=2, pad=pads[1], initialW=HE)
            self.conv3 = _convolution(wide, wide, spectral, ksize=3, pad=pads[2], initialW=HE)
            self.norm1, self.norm2, self.norm3 = (
                ChannelNorm(size) if settings.channel_norm else None for size in (narrow, wide, wide)
            )

    def forward(self, x: Variable) -> Variable:
        x = _activated(self.conv1(x), self.norm1)
        x = _activated(self.conv2(x), self.norm2)
        return _activated(self.conv3(x), self.norm3)


class MinAtarTorso(chainer.Chain):
    """The one convolution of Young and Tian (2019)."""

    def __init__(self, settings: Convolutions = PLAIN) -> None:
        super().__init__()
        channels, pad = 16 * settings.width, int(settings.padded)
        with self.init_scope():
            self.conv = _convolution(None, channels, settings.spectral_norm, ksize=3, pad=pad, initialW=HE)
            self.norm = ChannelNorm(channels) if settings.channel_norm else None

    def forward(self, x: Variable) -> Variable:
        return _activated(self.conv(x), self.norm)


class ImpalaStage(chainer.ChainList):
    """A convolution, a pooling, and two residual blocks. Spectral normalization is for the blocks alone."""

    def __init__(self, channels: int, is_spectral: bool = False) -> None:
        super().__init__(*(_convolution(None, channels, is_spectral and at > 0, ksize=3, pad=1) for at in range(5)))

    def forward(self, x: Variable) -> Variable:
        x = F.max_pooling_2d(self[0](x), ksize=3, stride=2, pad=1, cover_all=False)
        for first, second in ((self[1], self[2]), (self[3], self[4])):
            x = x + second(F.relu(first(F.relu(x))))
        return x


class ImpalaTorso(chainer.ChainList):
    """The 15 convolutions of Espeholt et al. (2018)."""

    def __init__(self, settings: Convolutions = PLAIN) -> None:
        super().__init__(*(ImpalaStage(size * settings.width, settings.spectral_norm) for size in (16, 32, 32)))

    def forward(self, x: Variable) -> Variable:
        for stage in self:
            x = stage(x)
        return F.relu(x)


class Torso(NamedTuple):
    make: Callable[[Convolutions], Link]
    hidden: list[int]  # the layers that usually follow it
    smallest_side: int  # of an image; 0 if it needs none
    inner_weights: int  # at a width of 1, without those that take the image. They grow with the width's square


TORSOS = {
    "mlp": Torso(lambda settings: Identity(), [128, 128], 0, 0),
    "nature": Torso(NatureTorso, [512], 36, 69_632),
    "impala": Torso(ImpalaTorso, [256], 1, 96_768),
    "minatar": Torso(MinAtarTorso, [128], 3, 0),
}
