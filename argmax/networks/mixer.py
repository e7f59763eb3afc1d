"""QMIX's mixing network (Rashid et al., 2018), which turns the utilities of a team's players into the team's value."""

from argmax.engine.chainer_loader import F, L, Variable, chainer
from argmax.envs.encoding.parts import Part
from argmax.networks.layers.normalization import Normalizer
from argmax.networks.layers.torsos import HE

HYPER_UNITS = 64  # in the hidden layer of the hypernetwork
MIXING_UNITS = 32
SLOPE = 0.2  # of a mixing unit below 0


class QMixer(chainer.Chain):
    """A small network over the players' utilities, whose weights a hypernetwork computes from the global state.

    No weight is negative, so the team's best action is each player's own best. The paper's ELU is a leaky ReLU here,
    which still passes a gradient where returns are far below 0, and with which `rescale` is exact.
    """

    def __init__(self, players: int, state_size: int) -> None:
        super().__init__()
        shape = (state_size,)
        whole_state = Part(None, 0, shape, shape, channels_last=False, byte_scale=None, is_quantity=True)
        with self.init_scope():
            self.normalizer = Normalizer(shape, [whole_state])
            self.hidden = L.Linear(state_size, HYPER_UNITS, initialW=HE)
            self.weights = L.Linear(HYPER_UNITS, (players + 1) * MIXING_UNITS, initial_bias=1.0)
            self.biases = L.Linear(HYPER_UNITS, MIXING_UNITS + 1)

    def forward(self, utilities: Variable, states: Variable) -> Variable:
        """The team's value, as (steps,), from utilities of shape (steps, players) and states of (steps, state_size).

        In training mode, the states are first merged into the statistics by which they are normalized.
        """
        if chainer.config.train:
            self.normalizer.update_statistics(states)
        features = F.relu(self.hidden(self.normalizer(states)))
        weights = F.reshape(abs(self.weights(features)), (len(states), -1, MIXING_UNITS))
        biases = self.biases(features)
        # Means in the place of sums keep the value near the utilities' own size, for any number of players.
        mixed = F.leaky_relu(F.mean(utilities[:, :, None] * weights[:, :-1], axis=1) + biases[:, :-1], SLOPE)
        return F.mean(mixed * weights[:, -1], axis=1) + biases[:, -1]

    def rescale(self, ratio: float) -> None:
        """Make the value `ratio` times what it was, for utilities that are `ratio` times what they were."""
        for parameter in self.biases.params():
            parameter.array *= ratio
