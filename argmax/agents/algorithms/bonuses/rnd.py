"""Random network distillation (Burda et al., 2019): an observation is as novel as it is hard to predict."""

from collections.abc import Sequence
from typing import cast

from argmax.agents.algorithms.bonuses.running_moments import RunningMoments
from argmax.agents.learning.batch import Batch
from argmax.agents.learning.nets import Nets
from argmax.engine.chainer_loader import F, L, Variable, chainer
from argmax.envs.encoding.parts import Part
from argmax.networks.layers.dict_torsos import extract_input
from argmax.networks.layers.torsos import HE, TORSOS, Identity, NatureTorso

WIDTH = 128  # of each hidden layer
OUTPUTS = 64
INPUT_CLIP = 5.0  # in standard deviations
LARGEST_BONUS = 0.1  # for an error of one deviation or more. The sum of many must stay below a goal's reward of 1
RECENT_RATE = 0.01  # the mean error is that of about the last 100 updates


class Embedding(chainer.Chain):
    """The form of both of RND's networks: convolutions for each large image, and then `depth` hidden layers."""

    def __init__(self, shapes: Sequence[tuple[int, ...]], depth: int) -> None:
        super().__init__()
        layers = [part for _ in range(depth) for part in (L.Linear(None, WIDTH, initialW=HE), F.relu)]
        with self.init_scope():
            self.torsos = chainer.ChainList(*(NatureTorso() if len(shape) == 3 else Identity() for shape in shapes))
            self.layers = chainer.Sequential(*layers, L.Linear(WIDTH, OUTPUTS))

    def forward(self, inputs: Sequence[Variable]) -> Variable:
        features = [F.reshape(torso(x), (len(x), -1)) for torso, x in zip(self.torsos, inputs, strict=True)]
        return chainer.as_variable(self.layers(F.concat(features)))


class RandomNetworkDistillation(chainer.Chain):
    """The bonus `rnd`: a predictor's error against a fixed random network, on the observation that a step led to.

    The recent mean error is subtracted. Otherwise every step would pay, and the agent would avoid any goal that ends
    the episode. The deviation is that of the whole run, so the bonuses fade as the errors do.

    Args:
        parts: The parts of an observation.
        history: How many frames an image stacks.
    """

    def __init__(self, parts: Sequence[Part], history: int = 1) -> None:
        super().__init__()
        self.parts = tuple(parts)
        self.shapes = tuple(_seen_shape(part, history) for part in parts)
        with self.init_scope():
            self.inputs = chainer.ChainList(*map(RunningMoments, self.shapes))
            self.errors = RunningMoments()
            self.recent_errors = RunningMoments(rate=RECENT_RATE)
            self.random = Embedding(self.shapes, depth=1)
            self.predictor = Embedding(self.shapes, depth=2)
        self.random.disable_update()

    def forward(self, nets: Nets, batch: Batch) -> tuple[Variable, Variable]:
        """Each step's bonus, and the predictor's loss."""
        inputs = []
        for part, shape, moments in zip(self.parts, self.shapes, cast(list[RunningMoments], self.inputs), strict=True):
            x = extract_input(batch.next_observations, part)
            x = x[:, -shape[0] :] if len(shape) == 3 else F.reshape(x, (len(x), -1))
            moments.update(x, batch.weights)
            inputs.append(F.clip(moments.standardize(x), -INPUT_CLIP, INPUT_CLIP))
        with chainer.no_backprop_mode():
            wanted = self.random(inputs)
        errors = F.mean(F.square(self.predictor(inputs) - wanted), axis=1)
        self.errors.update(errors, batch.weights)
        self.recent_errors.update(errors, batch.weights)
        nets.log("deviation", self.errors.deviation)
        novelty = (errors - self.recent_errors.mean) / self.errors.deviation
        return LARGEST_BONUS * F.clip(novelty, -1.0, 1.0), errors


def _seen_shape(part: Part, history: int) -> tuple[int, ...]:
    """The shape in which RND takes a part: the newest frame of a large image, and anything else flat."""
    if not part.is_image or min(part.shape[1:]) < TORSOS["nature"].smallest_side:
        return (part.size,)
    channels, *sides = part.shape
    return (channels if channels % history else channels // history, *sides)
