"""DQN and Double DQN as their papers give them, in plain Chainer. They share no code with Argmax's agents."""

import gymnasium
import numpy as np
import pytest

from argmax import F, L, chainer
from argmax.agents import DQN, DoubleDQN

GAMMA = 0.9
SYNC_EVERY = 25
FIRST_UPDATE = 30
UPDATES = 200
BATCH = 16


class Network(chainer.Chain):
    def __init__(self):
        super().__init__()
        random = np.random.default_rng(0)
        with self.init_scope():
            self.hidden = L.Linear(3, 24, initialW=random.normal(0, 0.6, (24, 3)))
            self.output = L.Linear(24, 4, initialW=random.normal(0, 0.3, (4, 24)))

    def forward(self, x):
        return self.output(F.relu(self.hidden(x)))


class Textbook:
    """Algorithm 1 of Mnih et al. (2015), and with `double` equation 4 of van Hasselt et al. (2016)."""

    def __init__(self, double):
        self.double = double
        self.online = Network()
        self.target = Network()
        self.optimizer = chainer.optimizers.Adam(alpha=3e-3, eps=1e-4).setup(self.online)
        self.optimizer.add_hook(chainer.optimizer_hooks.GradientClipping(0.8))

    def update(self, states, actions, rewards, next_states, terminals):
        next_q = self.target(next_states).array
        if self.double:
            future = next_q[np.arange(len(states)), self.online(next_states).array.argmax(axis=1)]
        else:
            future = next_q.max(axis=1)
        targets = np.where(terminals, rewards, rewards + GAMMA * future).astype(np.float32)
        chosen = F.select_item(self.online(states), actions)
        self.online.cleargrads()
        F.mean(F.huber_loss(chosen, targets, delta=1, reduce="no")).backward()
        self.optimizer.update()


def weights(link):
    return np.concatenate([chainer.backend.CpuDevice().send(parameter.array).ravel() for parameter in link.params()])


@pytest.mark.parametrize("kind", [DQN, DoubleDQN])
def test_the_same_batches_give_the_same_weights(kind, device):
    steps = FIRST_UPDATE + UPDATES - 1
    random = np.random.default_rng(1)
    states = random.standard_normal((steps + 1, 3), np.float32)
    actions = random.integers(4, size=steps)
    rewards = random.normal(size=steps)
    terminals = random.random(steps) < 0.1
    agent = kind(
        gymnasium.spaces.Box(-np.inf, np.inf, (3,)),
        gymnasium.spaces.Discrete(4),
        network=Network(),
        device=device,
        engine="compiled",
        gamma=GAMMA,
        batch_size=BATCH,
        learning_starts=FIRST_UPDATE,
        train_every=1,
        target_sync_every=SYNC_EVERY,
        optimizer={"lr": 3e-3, "eps": 1e-4, "max_grad_norm": 0.8},
    )
    same = Textbook(double=kind is DoubleDQN)
    other = Textbook(double=kind is DQN)
    for at in range(steps):
        agent.observe(states[at], actions[at], rewards[at], states[at + 1], terminals[at])
        # All that is taken from Argmax is which steps it sampled.
        rows = np.array(agent.core.learner.replay.batch["rows"].tolist())
        for textbook in (same, other):
            if agent.updates:
                textbook.update(states[rows], actions[rows], rewards[rows], states[rows + 1], terminals[rows])
            if agent.steps % SYNC_EVERY == 0:
                textbook.target.copyparams(textbook.online)
    assert agent.updates == UPDATES
    np.testing.assert_allclose(weights(agent.network), weights(same.online), atol=2e-5)
    assert np.abs(weights(agent.network) - weights(other.online)).max() > 0.01
