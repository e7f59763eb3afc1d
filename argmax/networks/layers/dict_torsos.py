"""Torsos for a Dict or a Tuple. They take the flat vector that every network does, and cut it into its parts."""

from collections.abc import Sequence

from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.envs.encoding.parts import Part

BRANCH_WIDTH = 128  # features from each image, and from all the other parts together


def cut_out(x: Variable, part: Part) -> Variable:
    """One part of a batch of observations, in the shape that it was flattened from."""
    return F.reshape(F.reshape(x, (len(x), -1))[:, part.span], (len(x), *part.flattened_from))


def shaped(x: Variable, part: Part) -> Variable:
    """One part of a batch of observations, as a network would get it by itself."""
    values = cut_out(x, part)
    if part.channels_last:
        *others, y_axis, x_axis, channels = range(values.ndim)
        values = F.transpose(values, (*others, channels, y_axis, x_axis))
    return F.reshape(values, (len(x), *part.shape))


class ByName(chainer.Chain):
    """Calls a user's link with a dictionary of the parts."""

    def __init__(self, link: Link, parts: Sequence[Part]) -> None:
        super().__init__()
        self.parts = parts
        with self.init_scope():
            self.link = link

    def forward(self, x: Variable) -> Variable:
        return self.link({part.name: shaped(x, part) for part in self.parts})


class ImageBranch(chainer.Chain):
    def __init__(self, part: Part, convolutions: Link, layer: Link) -> None:
        super().__init__()
        self.part = part
        with self.init_scope():
            self.convolutions = convolutions
            self.layer = layer

    def forward(self, x: Variable) -> Variable:
        return self.layer(F.reshape(self.convolutions(shaped(x, self.part)), (len(x), -1)))


class Branches(chainer.Chain):
    """Joins the features of each image with those of the other parts.

    Every branch ends in a layer of the same width, so that a few numbers are not lost beside an image's thousands.
    """

    def __init__(self, images: Sequence[ImageBranch], other_parts: Sequence[Part], others: Link | None) -> None:
        super().__init__()
        self.other_parts = other_parts
        with self.init_scope():
            self.images = chainer.ChainList(*images)
            self.others = others

    def forward(self, x: Variable) -> Variable:
        features = [branch(x) for branch in self.images]
        if self.others is not None:
            features.append(self.others(F.concat([x[:, part.span] for part in self.other_parts])))
        return F.concat(features)
