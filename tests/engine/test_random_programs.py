"""Random links and random losses, compiled and in plain Chainer. A seed makes each."""

import numpy as np
import pytest

from argmax import F, L, chainer
from argmax.engine.device_selection import choose_device
from argmax.engine.devices import Cpu
from argmax.engine.frontend.links import global_random
from tests.engine.harness import assert_close, differentiated
from tests.toys import assert_same, small_agent, weights_of

WIDTH = 12
X = np.random.default_rng(0).standard_normal((64, 4), np.float32)

# Each takes two (batch, WIDTH) variables and gives a third, which stays of about their size.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * F.tanh(b),
    lambda a, b: a / (1 + b * b),
    lambda a, b: F.relu(a) - F.leaky_relu(b),
    lambda a, b: F.maximum(a, b * 0.7 + 0.1),
    lambda a, b: F.softmax(a) * 3 + b[:, ::-1],
    lambda a, b: F.log_softmax(F.reshape(a, (-1, 3, 4)), 2).reshape(a.shape) * 0.3 + b,
    lambda a, b: F.reshape(F.swapaxes(F.reshape(a * 1.5, (-1, 3, 4)), 1, 2), a.shape) - b,
    lambda a, b: F.concat([F.sigmoid(a)[:, 1::2], (b * 2)[:, :6]]),
    lambda a, b: F.tile(F.exp(F.clip(a, -2.0, 1.0))[:, 2:5], (1, 4)) * b * 0.5,
    lambda a, b: a - F.mean(b * b, axis=1, keepdims=True),
    lambda a, b: a * F.logsumexp(b, axis=0) * 0.3,
    lambda a, b: F.mean(F.huber_loss(*F.broadcast(a[:, :, None], b[:, None]), 1.0, "no"), axis=1),
    lambda a, b: F.reshape(F.matmul(F.reshape(a, (-1, 3, 4)), F.reshape(b, (-1, 3, 4))[:, [0, 1, 2, 0]]), a.shape) / 3,
    lambda a, b: F.normalize(a) * 2 + F.tanh(b).array,
    lambda a, b: F.dropout(a, 0.2) + F.pad(F.softplus(b)[:, 3:], ((0, 0), (1, 2)), "constant"),
    lambda a, b: F.stack(F.separate(a * b, axis=1)[::-1], axis=1),
    lambda a, b: F.arctan(a) + b,  # it has no rule
    lambda a, b: F.concat(F.lstm(a[:, :3], b) * 2),
]
LAYERS = [
    lambda: L.Linear(WIDTH, WIDTH),
    lambda: L.Linear(WIDTH, WIDTH, nobias=True),
    lambda: L.LayerNormalization(WIDTH, eps=0.01),
    lambda: L.BatchNormalization(WIDTH, eps=0.01),
    lambda: L.Highway(WIDTH),
]


class RandomLink(chainer.ChainList):
    """Each step takes the latest result and any earlier one. Layers may be used twice, or not at all."""

    def __init__(self, seed, length=7):
        random = np.random.default_rng(seed)
        with global_random(random.bit_generator):
            layers = [LAYERS[number]() for number in random.integers(len(LAYERS), size=2)]
            super().__init__(L.Linear(4, WIDTH), *layers, L.Linear(WIDTH, 2))
        self.steps = [
            (int(random.integers(-4, len(STEPS))), int(random.integers(number + 1))) for number in range(length)
        ]

    def forward(self, x):
        results = [self[0](x)]
        for kind, other in self.steps:
            results.append(self[1 + kind % 2](results[-1]) if kind < 0 else STEPS[kind](results[-1], results[other]))
        return self[3](results[-1])


def random_loss(seed):
    random = np.random.default_rng(seed)
    first, second = random.integers(len(STEPS), size=2)
    network = random.choice(["online", "target"])
    field = random.choice(["observations", "next_observations"])

    def loss(nets, batch):
        ours = nets.online(batch.observations)
        other = getattr(nets, network)(getattr(batch, field))
        mixed = STEPS[second](STEPS[first](ours.features, other.features), nets.normal((len(batch.rewards), WIDTH)))
        return F.mean(mixed**2, axis=1) * 0.1 + F.select_item(ours.q, batch.actions) * nets.schedule(0.1, 0, 30)

    return loss


def check_gradients(seed, device):
    def run(kind, device):
        link = RandomLink(seed)
        return differentiated(lambda x: link(x), [X[: 3 + seed % 20].copy()], kind, device, link)

    found = run("compiled", device)
    expected = run("eager", Cpu())
    gradients = [{"all": np.concatenate([values.ravel() for values in one.values()])} for one in (found, expected)]
    assert_close(*gradients)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_outputs_and_gradients(seed):
    check_gradients(seed, Cpu())


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(100, 103))
def test_outputs_and_gradients_on_a_gpu(seed):
    check_gradients(seed, choose_device("gpu"))


@pytest.mark.parametrize("seed", range(200, 210))
def test_agents_learn_alike(seed):
    def learned(engine):
        agent = small_agent(
            network=RandomLink(seed, length=4),
            losses={"random": random_loss(seed)},
            optimizer={"name": "sgd", "lr": 0.02, "momentum": 0.5},
            **{"engine": engine, "learning_starts": 10, "train_every": 2, "target_sync_every": 8},
        )
        for at in range(24):
            if at == 16:
                agent.network[seed % 4].disable_update()
            agent.observe(X[at], at % 2, X[at, 0], X[at + 1], at % 7 == 6)
        return {**weights_of(agent), "q": agent.q_values(X[:8])}

    assert_same(learned("compiled"), learned("eager"), rtol=1e-3, atol=1e-4)
