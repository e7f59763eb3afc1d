"""Output layers for a torso that gives features for each of several places, where each place has an action."""

from collections.abc import Callable

from argmax.engine.chainer_loader import F, Link, Variable, chainer

MakeLinear = Callable[[int, int], Link]
"""A function that makes a fully connected layer from its numbers of inputs and of outputs."""

MIXED_SHARE = 0.05  # so small that the shared weights learn first whatever they can


class PlaceOutputs(chainer.Chain):
    """Gives each action `outputs` numbers from its own place's features, by the same weights for all the places.

    What is learned of one action then holds for the others. Nothing says that a game's actions are in the order of the
    places, or are places at all, so a fully connected layer adds a small share, which grows where it is needed.

    If the game `can_pass`, as in Go, one more action comes last, which reads the mean of the places' features.
    """

    def __init__(self, features: int, places: int, outputs: int, linear: MakeLinear, can_pass: bool = False) -> None:
        super().__init__()
        self.places = places
        with self.init_scope():
            self.shared = linear(features // places, outputs)
            self.mixed = linear(features, (places + can_pass) * outputs)
            self.passing = PlaceMean(features, places, outputs, linear) if can_pass else None

    def forward(self, x: Variable) -> Variable:
        shared = F.reshape(self.shared(F.reshape(x, (len(x) * self.places, -1))), (len(x), -1))
        if self.passing is not None:
            shared = F.concat([shared, self.passing(x)])
        return shared + self.mixed(x) * MIXED_SHARE


class PlaceMean(chainer.Chain):
    """Gives `outputs` numbers from the mean of the places' features, as a dueling network's value."""

    def __init__(self, features: int, places: int, outputs: int, linear: MakeLinear) -> None:
        super().__init__()
        self.places = places
        with self.init_scope():
            self.shared = linear(features // places, outputs)

    def forward(self, x: Variable) -> Variable:
        return self.shared(F.mean(F.reshape(x, (len(x), self.places, -1)), axis=1))
