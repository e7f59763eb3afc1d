"""Sequences and λ-returns, against naive versions that work on lists of episodes."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from argmax.agents.algorithms.lambda_returns import lambda_returns
from argmax.agents.algorithms.pqn import MINIBATCH_ORDER, RolloutScheme
from argmax.engine.devices import Cpu
from argmax.replay.sampling.host_sampler import HostSampler
from argmax.replay.sampling.n_step import FutureSteps, NStepWindow
from argmax.replay.sampling.sampler import Sampling
from argmax.replay.sampling.sequences import SequenceScheme
from argmax.replay.storage.frames import HostFrames
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.ring import Step
from argmax.replay.storage.side_tables import SideTables

GAMMA = 0.5
BATCH = 48
STREAMS = 3
CAPACITY = 24
ENDINGS = ["goes on"] * 6 + ["life lost", "terminated", "truncated"]
HISTORIES = st.lists(st.tuples(st.integers(0, STREAMS - 1), st.sampled_from(ENDINGS)), min_size=1, max_size=70)


def play(history, storage):
    """Store a history's steps, and return its episodes as lists of (number, ending).

    An observation tells its step's number.
    """
    episodes = []
    under_way = {}
    for number, (stream, ending) in enumerate(history):
        if stream not in under_way:
            episodes.append(under_way.setdefault(stream, []))
        episode = under_way[stream]
        is_last = ending in ("terminated", "truncated")
        seen = np.array([seen_before(episode, len(episode), number)], np.float32)
        step = Step(
            seen, number % 5, number + 1.0, np.float32([number + 0.5]), ending in ("life lost", "terminated"), is_last
        )
        storage.add(stream, step, {"states": np.float32([number + 1000])})
        episode.append((number, ending))
        if is_last:
            del under_way[stream]
    return episodes


def seen_before(episode, index, number=None):
    """The observation of the episode's step with that index. One past its end gives the last observation."""
    return episode[index - 1][0] + 0.5 if index else -1.0 - (episode[0][0] if episode else number)


PLAIN = Sampling(BATCH, GAMMA, 0, NStepWindow(1))


def make_storage(capacity, sampling=PLAIN):
    layout = Layout((1,), np.dtype(np.float32), 1, 0, capacity, STREAMS)
    return sampling.make_storage(layout, HostFrames(layout.frames, layout.frame_bytes))


def make_sampler(sampling, storage):
    """Return a batch whose arrays are attributes, and a function that samples into it."""
    cpu = Cpu(threads=1)
    sampler = HostSampler(storage, sampling, cpu, sampling.allocate(storage.layout, cpu.zeros))

    def sample():
        sampler.prepare()
        cpu.load(sampler.feed.before)()

    return SimpleNamespace(**sampler.batch), sample


def naive_window(episode, index, horizon):
    reward = 0.0
    discount = 1.0
    for number, ending in episode[index : index + horizon]:
        reward += discount * (number + 1)
        discount *= GAMMA * (ending not in ("life lost", "terminated"))
    return reward, discount


@pytest.mark.parametrize(("length", "burn_in", "stride", "horizon"), [(4, 3, 2, 2), (3, 0, 3, 1), (2, 2, 1, 3)])
@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(history=HISTORIES)
def test_sequences_are_the_naive_ones(length, burn_in, stride, horizon, history):
    scheme = SequenceScheme(length, burn_in, horizon, stride, state_size=1, stores_states=True)
    sampling = Sampling(BATCH, GAMMA, 0, NStepWindow(horizon, has_observations=False), scheme=scheme)
    storage = make_storage(CAPACITY, sampling)
    batch, sample = make_sampler(sampling, storage)
    episodes = play(history, storage)
    oldest = max(len(history) - CAPACITY, 0)
    anchors = {
        number % CAPACITY: (episode, index)
        for episode in episodes
        for index, (number, _) in enumerate(episode)
        if index % stride == 0 and number >= oldest
    }
    sample()

    assert set(batch.rows[:BATCH]) == set(anchors)
    for n, row in enumerate(batch.rows[:BATCH]):
        episode, index = anchors[row]
        first = next(at for at in range(max(index - burn_in, 0), index + 1) if episode[at][0] >= oldest)
        places = np.clip(np.arange(index - burn_in, index + length + horizon), first, len(episode))
        assert batch.observations[n::BATCH, 0].tolist() == [seen_before(episode, at) for at in places]
        assert (batch.earlier[n], batch.later[n]) == (index - first, min(len(episode) - index - 1, length + horizon))
        has_state = first == index - burn_in and first > 0
        assert batch.states[n, 0] == (episode[first][0] + 1000 if has_state else 0)
        for step, (number, _) in enumerate(episode[index : index + length]):
            at = step * BATCH + n
            assert batch.actions[at] == number % 5
            assert (batch.rewards[at], batch.discounts[at]) == naive_window(episode, index + step, horizon)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(history=HISTORIES, trace_decay=st.sampled_from([0, 0.65, 1]))
def test_a_lambda_return_is_the_weighted_mean_of_the_n_step_returns(history, trace_decay):
    storage = make_storage(len(history))
    values = np.cos(np.arange(len(history))).astype(np.float32)
    episodes = play(history, storage)
    found = values.astype(np.float64)
    lambda_returns(storage.table.view(np.recarray), found, np.array([GAMMA]), trace_decay)
    for episode in episodes:
        for index, (number, _) in enumerate(episode):
            most = len(episode) - index
            expected = 0.0
            for n in range(1, most + 1):
                reward, discount = naive_window(episode, index, n)
                weight = trace_decay ** (n - 1) * (1 - trace_decay if n < most else 1)
                expected += weight * (reward + discount * values[episode[index + n - 1][0]])
            assert found[number] == pytest.approx(expected, rel=1e-5, abs=1e-5)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(history=st.lists(st.tuples(st.integers(0, 2), st.sampled_from(ENDINGS)), min_size=24, max_size=24))
def test_each_epoch_takes_every_step_once_and_a_state_goes_on_only_within_an_episode(history):
    storage = make_storage(24)
    shape = RolloutScheme(24, epochs=3, minibatches=2, sequence_length=4, state_size=1)
    episodes = play(history, storage)
    side = SideTables(shape.side_tables(storage.layout))
    follows = {(a[0], b[0]) for episode in episodes for a, b in itertools.pairwise(episode) if a[1] == "goes on"}
    shape.shuffle(storage.table["following"], side, np.random.default_rng(0))
    epochs = side.arrays[MINIBATCH_ORDER].reshape(3, 24)
    assert np.sort(epochs).tolist() == [list(range(24))] * 3
    assert len({epoch.tobytes() for epoch in epochs}) == 3
    for update in side.arrays[MINIBATCH_ORDER].reshape(6, 4, 3):
        for before, row in zip(update[:-1].ravel(), update[1:].ravel(), strict=True):
            assert side.arrays["restarts"][row] == ((before, row) not in follows)


@settings(max_examples=25)
@given(HISTORIES)
def test_future_steps_follow_their_episode_to_its_end_or_to_a_lost_life(history):
    sampling = Sampling(BATCH, GAMMA, 0, NStepWindow(1), groups=(FutureSteps(3),))
    storage = make_storage(CAPACITY)
    episodes = play(history, storage)
    batch, sample_batch = make_sampler(sampling, storage)
    sample_batch()
    onward = {number: episode[index:] for episode in episodes for index, (number, _) in enumerate(episode)}
    for sample, reward in enumerate(batch.rewards.tolist()):
        steps = onward[reward - 1][:3]
        count = next((at + 1 for at, (_, ending) in enumerate(steps) if ending != "goes on"), len(steps))
        numbers = np.array([number for number, _ in steps[:count]])
        assert batch.future_is_real[:, sample].tolist() == [1] * count + [0] * (3 - count)
        np.testing.assert_array_equal(batch.future_observations[:, sample, 0][:count], numbers + 0.5)
        np.testing.assert_array_equal(batch.future_actions[:, sample][:count], numbers % 5)
