"""Parts that a user might write. Configs name them as `tests.ideas:Name`."""

import numpy as np

from argmax import F, L, chainer
from argmax.agents import Head


def soft_target(nets, batch):
    q = nets.target(batch.next_observations).legal(batch.next_masks)
    return batch.rewards + batch.discounts * F.logsumexp(q, axis=1)


class PredictReward(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.out = L.Linear(None, 1)

    def forward(self, nets, batch):
        return (self.out(nets.online(batch.observations).features)[:, 0] - batch.rewards) ** 2


def shrink(nets, factor=0.8):
    for parameter in nets.online.params():
        parameter.array *= factor


class Jitter:
    def choose(self, q, masks, step, rng):
        return (q + rng.normal(size=q.shape) / (1 + step / 1_000)).argmax(axis=1)


def whole_idea(every_updates=1000):
    """An agent's arguments."""
    return {
        "target": soft_target,
        "losses": {"reward": {"name": PredictReward(), "weight": 0.1}},
        "hooks": {"shrink": {"name": shrink, "every_updates": every_updates}},
        "exploration": {"name": Jitter()},
    }


class Forgetful:
    """Repeats each random action for a while. It has state, and does not hand it over."""

    def __init__(self, repeats=3):
        self.repeats = repeats
        self.held = {}

    def choose(self, q, masks, step, rng):
        for row in range(len(q)):
            action, left = self.held.get(row, (0, 0))
            self.held[row] = (action, left - 1) if left else (rng.integers(q.shape[1]), self.repeats - 1)
        return [self.held[row][0] for row in range(len(q))]

    def end_episode(self, row):
        self.held.pop(row, None)


class Sticky(Forgetful):
    def get_state(self):
        return self.held

    def set_state(self, state):
        self.held = state


def renew_output(nets):
    """Draws from both generators, resets part of the optimizer, and freezes a layer."""
    layer = nets.online.output
    chainer.initializers.HeNormal(0.1)(layer.W.array)
    layer.b.array += layer.xp.asarray(nets.rng.normal(0, 0.01, layer.b.shape), np.float32)
    nets.reset_optimizer(layer)
    if nets.updates == 14:
        nets.online.hidden[0].disable_update()


def add_noise(nets, observations, size=0.05):
    return observations + nets.schedule(size, 0, 200) * nets.normal(observations.shape)


def capped(nets, batch, errors):
    return F.clip(abs(errors), 0.1, 0.5)


class TwoEstimates(Head):
    """Learns each value twice, and acts on the smaller."""

    def __init__(self, atoms=2):
        self.atoms = atoms

    def q(self, output):
        return F.min(output, axis=2)

    def td_loss(self, prediction, targets):
        return F.mean((prediction - targets) ** 2, axis=1)


class Surprise(chainer.Link):
    """A bonus: how far the next observation is from the running mean of them all."""

    def __init__(self, rate=0.1):
        super().__init__()
        self.rate = rate
        self.add_persistent("mean", np.zeros(4, np.float32))

    def forward(self, nets, batch):
        x = batch.next_observations.array
        self.mean += self.rate * (x.mean(axis=0) - self.mean)
        nets.log("first", self.mean[0])
        return abs(x - self.mean).mean(axis=1)
