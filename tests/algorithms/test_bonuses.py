"""Bonuses for novelty: what an update learns from, and what a bonus must leave alone."""

import copy
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import argmax
from argmax import ArgmaxError, F, L, chainer
from argmax.replay.storage import layout
from tests import ideas, toys
from tests.project.test_docs import examples
from tests.toys import X, assert_same, fed, small_agent, warnings_in, weights_of
from tests.training.test_resume import assert_pieces_equal_whole

MEMORY = {"network": {"hidden": [4], "memory": "gru", "memory_size": 2}, "sequence_length": 3, "burn_in": 1}
ENDS = st.lists(st.sampled_from(["", "", "", "terminated", "truncated"]), min_size=12, max_size=24)


def of_every_field(nets, batch):
    """A bonus that tells all the fields of a single step apart."""
    actions = F.cast(batch.actions, np.float32)
    masks = F.cast(batch.masks, np.float32)[:, 2] + 3 * F.cast(batch.next_masks, np.float32)[:, 2]
    seen = batch.observations[:, 1] + 2 * batch.next_observations[:, 2]
    return seen + 5 * actions + 7 * batch.rewards + 11 * batch.discounts + masks + 13 * batch.is_demo


def play(agent, ends):
    """Store a step for each of `ends`, and give each one's (reward, bonus) under a scale of 0.1 and clipping."""
    observations = np.column_stack([np.arange(64), X[:, 1:]]).astype(np.float32)
    masks = [[1, 1, at % 3 == 0] for at in range(64)]
    steps = []
    for at, end in enumerate(ends):
        following = at + 30 if end else at + 1
        step = (observations[at], at % 2, 3 * X[at, 0], observations[following], end == "terminated")
        agent.observe(*step, end == "truncated", mask=masks[at], next_mask=masks[following])
        reward = 0.1 * np.clip(3 * X[at, 0], -1, 1)
        fields = 5 * (at % 2) + 7 * reward + 11 * 0.5 * (end != "terminated") + masks[at][2] + 3 * masks[following][2]
        steps.append((reward, 2 * (X[at, 1] + 2 * X[following, 2] + fields)))
    return steps


def playing_agent(**keys):
    bonus = {"name": of_every_field, "weight": 2}
    fixed = {"gamma": 0.5, "reward_clip": "clip", "reward_scale": 0.1, "engine": "eager", "bonus": bonus}
    return small_agent(actions=toys.spaces.Discrete(3), **fixed | keys)


def batch_for_targets(agent):
    """The last batch, as the target got it."""
    program = agent.core.learner.program
    inputs = {name: chainer.Variable(array) for name, array in program.inputs.items()}
    with program.nets_and_batch(inputs.pop("count"), inputs) as (nets, batch):
        return agent.core.builder.objective.bonus(nets, batch)[0]


@pytest.mark.parametrize(
    ("keys", "n"),
    [
        ({}, 1),
        ({"n_step": 3, "one_step_weight": 1, "replay": {"prioritized": True}}, 3),
        ({"n_step": 4, "anneal": {"n_step": 2, "updates": 10**6}}, 2),
        ({"n_step": 3, "one_step_weight": 1, **MEMORY}, 3),
    ],
)
@settings(max_examples=5)
@given(ends=ENDS)
def test_each_step_of_a_window_adds_its_own_discounted_bonus_after_clipping_and_scaling(keys, n, ends):
    agent = playing_agent(learning_starts=len(ends) + 1, train_every=1, batch_size=32, **keys)
    steps = play(agent, ends)
    agent.core.learner.update()
    batch = batch_for_targets(agent)
    for row in np.flatnonzero(batch.weights.array):
        first = int(batch.observations.array[row, 0])
        last = next(at for at in range(first, 99) if ends[at] or at in (first + n - 1, len(ends) - 1))
        reward, bonus = 0.5 ** np.arange(last - first + 1) @ np.array(steps[first : last + 1])
        assert batch.bonuses.array[row] == pytest.approx(bonus, abs=1e-4)
        assert batch.rewards.array[row] == pytest.approx(reward + bonus, abs=1e-4)
        assert not batch.one_step or batch.one_step.rewards.array[row] == pytest.approx(sum(steps[first]), abs=1e-4)


@pytest.mark.parametrize("keys", [{}, {**MEMORY, "sequence_length": 2}])
@settings(max_examples=3)
@given(ends=ENDS.map(lambda ends: (ends * 2)[:24]))
def test_a_rollouts_returns_hold_the_bonuses_of_its_later_steps(keys, ends):
    rollout = {"size": 12, "epochs": 3, "minibatches": 2, "trace_decay": 0.8}
    seen = []
    hooks = {"rows": lambda nets: seen.append(nets.batch.rows.array)}
    agent = playing_agent(rollout=rollout, hooks=hooks, **keys)
    steps = play(agent, ends)
    expected = [bonus for _, bonus in steps[12:]]
    for at in reversed(range(11)):
        expected[at] += 0 if ends[12 + at] else 0.5 * 0.8 * expected[at + 1]
    batch = batch_for_targets(agent)
    added = batch.returns.array - agent.core.learner.program.latest_batch().returns.array
    np.testing.assert_allclose(added, np.array(expected)[batch.rows.array], atol=1e-4)
    order = agent.core.learner.replay.storage.side.arrays["course"]
    np.testing.assert_array_equal(seen[6:], order)  # finding the bonuses takes no update's turn


def as_the_reward(nets, batch):
    return batch.rewards + 0 * F.sum(F.cast(batch.actions.reshape(len(batch.rewards), -1), np.float32), axis=1)


@pytest.mark.parametrize(
    "keys",
    [
        {"env.id": "tests.goal_toys:TollCorridor", "replay.hindsight": {"share": 0.8}},
        {"env.id": "tests.training.test_factored_runs:Plant", "network.actions": "factored"},
    ],
    ids=["hindsight", "factored"],
)
def test_a_bonus_sees_the_very_steps_that_the_return_sums(keys):
    bonus = {"name": as_the_reward, "weight": 1}
    run = toys.train(agent__bonus=bonus, agent__n_step=3, agent__batch_size=64, steps=60, engine="compiled", **keys)
    rewards = run.agent.core.learner.program.latest_batch().rewards.array
    np.testing.assert_allclose(batch_for_targets(run.agent).bonuses.array, rewards, atol=1e-5)


def one(nets, batch):
    return batch.rewards * 0 + 1


@pytest.mark.parametrize("name", ["dqn", "c51"])
@pytest.mark.parametrize(("terminated", "value"), [(True, 0.5), (False, 1.0)])
def test_values_settle_at_the_discounted_bonuses_and_nothing_follows_a_terminal(name, terminated, value, caplog):
    network = {"hidden": [4]} | ({"atoms": 9, "v_min": -2, "v_max": 2} if name == "c51" else {})
    keys = {"gamma": 0.5, "train_every": 1, "target_sync_every": 20, "optimizer": {"lr": 0.02}}
    agent = small_agent(name=name, network=network, bonus=one, **keys)
    for _ in range(400):
        agent.observe(X[0], 0, 0.0, X[0], terminated, mask=[1, 0], next_mask=[1, 0])
    assert agent.q_values(X[:1])[0, 0] == pytest.approx(value, abs=0.03)
    assert not agent.core.learner.replay.storage.table["reward"].any()  # others have added it again with each sample
    assert not warnings_in(caplog)


def test_bonuses_beyond_a_categorical_heads_range_are_named(caplog):
    network = {"hidden": [4], "atoms": 9, "v_min": -2, "v_max": 2}
    agent = small_agent(name="c51", network=network, bonus={"name": one, "weight": 3}, train_every=1)
    for _ in range(300):
        agent.observe(X[0], 0, 0.0, X[0], True)
    assert ["network.v_max" in said for said in warnings_in(caplog)] == [True]


def test_reported_returns_have_no_bonus_and_the_policy_needs_nothing_of_it(monkeypatch):
    keys = {"env__id": "tests.toys:Counter", "agent__reward_scale": "auto"}
    run = toys.train(agent__bonus={"name": "tests.algorithms.test_bonuses:one", "weight": 9}, **keys)
    assert {line["return"] for line in run.metrics if "return" in line} == {run.summary["eval_mean_return"]} == {6}
    assert run.metrics[-1]["bonus"] == 9
    assert weights_of(run.path / "last.npz").keys() == {f"weights/{key}" for key in weights_of(run.agent)}
    monkeypatch.delattr(sys.modules["tests.algorithms.test_bonuses"], "one")
    np.testing.assert_array_equal(argmax.load(run.path / "last.npz").q_values(X[:, :2]), run.agent.q_values(X[:, :2]))


def test_a_weight_of_0_changes_nothing_and_no_gradient_flows_through_a_bonus():
    def cancels(nets, batch):
        q = nets.online(batch.observations).q[:, 0]
        return q - q.array

    def reads_rewards(nets, batch):
        return (nets.online(batch.observations).q[:, 1] - batch.rewards) ** 2

    found = [
        weights_of(fed(small_agent(bonus=bonus, losses={"own": reads_rewards}, engine="eager")))
        for bonus in (None, {"weight": 0}, cancels)
    ]
    assert_same(found[0], found[1])
    assert_same(found[0], found[2])


def test_demonstrations_get_bonuses_too():
    def for_demonstrations(nets, batch):
        return batch.is_demo

    demos = {"path": toys.masked_demonstrations(), "share": 0.25, "pretrain_updates": 0}
    run = toys.train(
        env__id=toys.MASKED, agent__name="dqfd", agent__n_step=2, demos=demos, agent__bonus=for_demonstrations
    )
    assert run.metrics[-1]["bonus"] == 0.5 * 0.25


RND_RUNS = {
    "sequences": {"env.id": toys.MASKED, "agent.name": "r2d2", "agent": toys.SMALL_SIZES["r2d2"]},
    "rollouts": {"agent.name": "pqn", "agent": toys.SMALL_SIZES["pqn"], "agent.reward_scale": "auto"},
    "parts": {"env.id": "tests.toys:shop", "agent.n_step": 2, "replay.prioritized": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("keys", RND_RUNS.values(), ids=RND_RUNS)
def test_rnd_is_compiled_and_resumes_bit_for_bit(keys, device, monkeypatch):
    monkeypatch.setattr(layout, "SMALL_STORE", 0)
    assert_pieces_equal_whole([71, 100], agent__bonus="rnd", engine="compiled", device=device, **keys)


@pytest.mark.parametrize("bonus", ["rnd", ideas.Surprise])
def test_a_bonus_and_its_statistics_are_the_same_in_both_engines_and_in_a_copy(bonus, device):
    def learned(engine, device):
        keys = {"n_step": 2, "optimizer": {"name": "sgd", "lr": 0.01}, "engine": engine, "device": device}
        agent = fed(copy.deepcopy(fed(small_agent(bonus=bonus, **keys), 44)), 12)
        return {**weights_of(agent), **agent.core.get_state()["engine"]["plugs"]}

    assert_same(learned("compiled", device), learned("eager", "cpu"), rtol=2e-3, atol=2e-5)


class HasLayers(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.layer = L.Linear(None, 1)

    def forward(self, nets, batch):
        return self.layer(batch.observations)[:, 0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"bonus": "rdn"}, "Did you mean rnd|Did you mean 'rnd'"),
        ({"bonus": {"weight": -1}}, "weight"),
        ({"bonus": {"name": "rnd", "kwargs": {"size": 2}}}, "takes no kwargs"),
        ({"bonus": lambda batch: 0}, r"f\(nets, batch\)"),
        ({"bonus": lambda nets, batch: F.mean(batch.rewards)}, r"agent.bonus should give a variable of shape \(8,\)"),
        ({"bonus": lambda nets, batch: (batch.rewards, batch.rewards)}, "agent.bonus gives no gradient"),
        ({"bonus": HasLayers}, r"Return \(bonuses, losses\)"),
        ({"bonus": True, "losses": {"bonus": ideas.PredictReward}}, "Call your own loss or hook something else"),
        ({"bonus": True, "name": "bc"}, "learns nothing from rewards"),
    ],
)
def test_a_bonus_that_cannot_work_is_refused_with_the_cure(keys, message):
    with pytest.raises(ArgmaxError, match=message):
        small_agent(**keys)


def test_rnd_is_refused_where_there_is_no_environment_to_explore():
    demos = {"path": toys.masked_demonstrations(), "pretrain_updates": 2}
    with pytest.raises(ArgmaxError, match=r"or add env\.id"):
        argmax.train({"demos": demos, "agent": {"bonus": "rnd"}}, progress=False)


@pytest.mark.slow
def test_the_examples_of_the_page_run_compiled_and_pass_the_check():
    page = {}
    exec("\n".join(examples("bonuses.md")), page)
    assert page["curious"].engine == "compiled"
    assert page["curious"].updates
    argmax.testing.check({"env": "CartPole-v1"}, {"agent.bonus": page["Curiosity"], "agent.n_step": 2})
