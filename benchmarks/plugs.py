"""A plug of each kind, as a user would write it. `peers/torch_losses.py` has the same in PyTorch."""

from typing import Any

import numpy as np

from argmax import F, L, chainer
from argmax.agents import Head
from benchmarks import work


def soft_target(nets: Any, batch: Any) -> Any:
    """A target that values the next observation by the log-sum-exp of its Q-values."""
    return batch.rewards + batch.discounts * F.logsumexp(nets.target(batch.next_observations).q, axis=1)


class TwoEstimates(Head):
    """A head that learns each value twice, and acts on the smaller."""

    atoms = 2

    def q(self, output: Any) -> Any:
        return F.min(output, axis=2)

    def td_loss(self, prediction: Any, targets: Any) -> Any:
        return F.mean((prediction - targets) ** 2, axis=1)


def add_noise(nets: Any, observations: Any) -> Any:
    """An augmentation that adds Gaussian noise to the observations."""
    return observations + 0.05 * nets.normal(observations.shape)


def capped_priority(nets: Any, batch: Any, errors: Any) -> Any:
    """A priority that is the TD error's size, clipped to between 0.1 and 0.5."""
    return F.clip(abs(errors), 0.1, 0.5)


class Jitter:
    """An explorer that adds noise to the Q-values."""

    def choose(self, q: np.ndarray, masks: np.ndarray | None, step: int, rng: np.random.Generator) -> np.ndarray:
        return (q + rng.normal(size=q.shape)).argmax(axis=1)


def shrink(nets: Any) -> None:
    """A hook that multiplies the online network's weights by `work.SHRINK`."""
    for parameter in nets.online.params():
        parameter.array *= work.SHRINK


class OwnNatureNetwork(chainer.Chain):
    """The Nature DQN's network, written as a user's own link."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(None, 32, 8, 4)
            self.conv2 = L.Convolution2D(None, 64, 4, 2)
            self.conv3 = L.Convolution2D(None, 64, 3)
            self.hidden = L.Linear(None, 512)
            self.output = L.Linear(None, work.ACTIONS)

    def forward(self, x: Any) -> Any:
        for layer in (self.conv1, self.conv2, self.conv3, self.hidden):
            x = F.relu(layer(x))
        return self.output(x)
