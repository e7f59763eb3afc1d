"""A new kind of action, or a new column in the batch, takes a class of its own and no change to shared code."""

from dataclasses import dataclass

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import F
from argmax.agents import Head, builder
from argmax.agents.algorithms.extension import Extension
from argmax.envs.encoding.actions import ActionEncoding
from argmax.replay.sampling.columns import Column, ColumnGroup
from argmax.replay.storage.side_tables import Recorder
from tests import toys
from tests.toys import assert_same, small_agent, weights_of

DIALS = 3
SETTINGS = 4


class Dials(gymnasium.Env):
    """It shows the setting that each dial should have, and pays for each dial that is set so."""

    observation_space = spaces.MultiDiscrete([SETTINGS] * DIALS)
    action_space = spaces.MultiDiscrete([SETTINGS] * DIALS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.integers(SETTINGS, size=DIALS)
        return self.wanted, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.wanted, float(np.mean(action == self.wanted)), True, False, {}


class OneNumberForEachDial(ActionEncoding):
    shape = (DIALS,)
    limit = SETTINGS

    def __init__(self, space):
        self.space = space
        self.count = DIALS * SETTINGS

    def decode(self, action):
        return np.asarray(action, self.space.dtype)

    def encode(self, actions):
        return np.asarray(actions, self.dtype)


class Branching(Head):
    """A value for each setting of each dial. An action's value is the mean over its dials."""

    def q(self, output):
        return output[:, :, 0]

    def td_loss(self, prediction, targets):
        return F.sum((prediction - targets) ** 2, axis=1)

    def action_encoding(self, space):
        return OneNumberForEachDial(space)

    def greedy_actions(self, output, masks):
        return F.argmax(F.reshape(output, (-1, DIALS, SETTINGS)), axis=2)

    def outcome_of(self, output, actions):
        chosen = F.select_item(F.reshape(output, (-1, SETTINGS)), F.reshape(actions, (-1,)))
        return F.mean(F.reshape(chosen, (-1, DIALS, 1)), axis=1)

    def best_actions(self, q):
        return q.reshape(-1, DIALS, SETTINGS).argmax(axis=2)

    def random_action(self, count, mask, rng):
        return rng.integers(SETTINGS, size=DIALS)


def train_dials(out, steps, **overrides):
    return toys.train(
        out,
        env={"id": f"{__name__}:Dials", "num_envs": 2},
        network={"hidden": [64], "head": f"{__name__}:Branching"},
        agent={"learning_starts": 100, "batch_size": 32, "train_every": 1, "target_sync_every": 50},
        replay={"capacity": 1000},
        optimizer__lr=0.003,
        exploration={"decay_steps": 1000, "end": 0.3},
        steps=steps,
        **overrides,
    )


def test_a_head_with_a_vector_for_an_action_learns_in_the_compiled_engine():
    agent = argmax.load(train_dials("run", 2000, engine="compiled"), trust=True)
    assert agent.act(np.array([3, 0, 2])).tolist() == [3, 0, 2]
    assert argmax.evaluate(agent, episodes=50).mean_return == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "agent_keys", [{}, {"n_step": 3, "future_steps": 2}, {"name": "drqn", "sequence_length": 3}], ids=str
)
def test_such_a_head_resumes_into_the_same_stream(agent_keys, device):
    overrides = {f"agent__{key}": value for key, value in agent_keys.items()} | {"device": device}
    whole = train_dials("whole", 256, **overrides)
    train_dials("halves", 128, **overrides)
    halves = train_dials("halves", 256, **overrides)
    assert_same(weights_of(whole.path / "last.npz"), weights_of(halves.path / "last.npz"))


class ArrivalRecorder(Recorder):
    def __init__(self, side):
        self.side = side

    def record(self, ring, stream, goes_on, extras):
        self.side.write("arrivals", int(ring.row_of(ring.added - 1)), ring.added - 1)


@dataclass(frozen=True)
class Arrivals(ColumnGroup):
    """Stores how many steps came before each, and gives that to the batch by both of the ways that there are."""

    def side_tables(self, layout):
        return {"arrivals": ((layout.rows,), np.float32)}

    def recorders(self, side):
        return [ArrivalRecorder(side)]

    def columns(self, layout, steps):
        return {"arrival": Column((steps,), side_table="arrivals"), "twice_arrival": Column((steps,))}

    def read(self, work, n, row):
        work.batch.twice_arrival[n] = 2 * work.side.arrivals[row]


class ArrivalCheck(Extension):
    """The agent is fed rewards that count the steps, so both columns can be checked against them within the update."""

    @staticmethod
    def is_on(config):
        return True

    def extend_replay(self, spec):
        return spec.with_columns(Arrivals())

    def extend_objective(self, objective):
        objective.measures["arrival"] = lambda nets, batch: batch.arrival
        objective.measures["mismatch"] = lambda nets, batch: (
            abs(batch.arrival - batch.rewards) + abs(batch.twice_arrival - 2 * batch.rewards)
        )


def test_an_extension_declares_the_columns_that_it_stores_and_reads(monkeypatch, device):
    monkeypatch.setattr(builder, "EXTENSIONS", (*builder.EXTENSIONS, ArrivalCheck))
    agent = small_agent(engine="compiled", device=device, n_step=1, replay={"capacity": 64})
    for at in range(200):
        agent.observe(toys.X[at % 63], at % 2, float(at), toys.X[at % 63 + 1], at % 7 == 6)
    metrics = agent.metrics()
    assert metrics["mismatch"] == 0
    assert 50 < metrics["arrival"] < 200
