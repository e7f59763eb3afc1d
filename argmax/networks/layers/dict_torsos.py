"""Torsos for Dict and Tuple observations. Each gets an observation as one flat vector, and cuts it into its parts."""

from collections.abc import Sequence

from argmax.engine.chainer_loader import F, Link, Variable, chainer
from argmax.envs.encoding.parts import Part

BRANCH_WIDTH = 128  # how many features each image gives, and how many all the other parts give together


def extract_part(x: Variable, part: Part) -> Variable:
    """Cut one Dict or Tuple entry out of a batch of flattened observations, in the shape it was flattened from."""
    return F.reshape(F.reshape(x, (len(x), -1))[:, part.span], (len(x), *part.flattened_from))


def extract_input(x: Variable, part: Part) -> Variable:
    """Cut one Dict or Tuple entry out of a batch of flattened observations, with an image's channels first."""
    values = extract_part(x, part)
    if part.channels_last:
        *others, y_axis, x_axis, channels = range(values.ndim)
        values = F.transpose(values, (*others, channels, y_axis, x_axis))
    return F.reshape(values, (len(x), *part.shape))


class PartsByName(chainer.Chain):
    """A torso that cuts flattened observations into their parts, and calls a user's link with a dictionary of them."""

    def __init__(self, link: Link, parts: Sequence[Part]) -> None:
        super().__init__()
        self.parts = parts
        with self.init_scope():
            self.link = link

    def forward(self, x: Variable) -> Variable:
        return self.link({part.name: extract_input(x, part) for part in self.parts})


class ImageBranch(chainer.Chain):
    """Turns one image among an observation's parts into features, by convolutions and one hidden layer."""

    def __init__(self, part: Part, convolutions: Link, layer: Link) -> None:
        super().__init__()
        self.part = part
        with self.init_scope():
            self.convolutions = convolutions
            self.layer = layer

    def forward(self, x: Variable) -> Variable:
        return self.layer(F.reshape(self.convolutions(extract_input(x, self.part)), (len(x), -1)))


class BranchedTorso(chainer.Chain):
    """A torso with a branch for each image in an observation and one for all other parts, whose features it joins.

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
