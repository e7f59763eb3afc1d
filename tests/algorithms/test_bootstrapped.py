"""Bootstrapped DQN: its members, their priors, and who acts."""

import numpy as np
import onnxruntime
import pytest

import argmax
from argmax import ArgmaxError, chainer
from benchmarks.learning.hard_tasks import DeepSea
from tests.toys import X, assert_same, fed, small_agent, weights_of


def ensemble(network=(), **settings):
    return small_agent(name="bootstrapped", network={"hidden": [8, 8], "members": 4, **dict(network)}, **settings)


def member_by_hand(weights, member, prefix=""):
    rows = slice(8 * member, 8 * member + 8)
    h = np.maximum(X @ weights[f"{prefix}hidden/0/linear/W"][rows].T + weights[f"{prefix}hidden/0/linear/b"][rows], 0)
    h = np.maximum(h @ weights[f"{prefix}hidden/1/linear/W"][member] + weights[f"{prefix}hidden/1/linear/b"][member], 0)
    return h @ weights[f"{prefix}output/W"][member] + weights[f"{prefix}output/b"][member]


def test_each_member_is_a_network_of_its_own_plus_a_prior_that_never_learns():
    agent = ensemble(optimizer={"l2": 0.1})
    before = weights_of(agent)
    after = weights_of(fed(agent))
    expected = np.stack([member_by_hand(after, n) + 3 * member_by_hand(after, n, "prior/") for n in range(4)], axis=1)
    np.testing.assert_allclose(agent.member_q_values(X), expected, atol=1e-4)
    np.testing.assert_allclose(agent.q_values(X), expected.mean(axis=1), atol=1e-4)
    assert all(np.array_equal(before[path], after[path]) == path.startswith("prior/") for path in before)
    argmax.export(agent, "policy.onnx")
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": X})
    np.testing.assert_allclose(exported, expected.mean(axis=1), atol=1e-4)
    with pytest.raises(ArgmaxError, match="has no members"):
        small_agent().member_q_values(X)


def test_a_member_learns_from_its_own_target_and_always_from_the_same_share_of_the_steps():
    agent = fed(ensemble({"members": 200}, loss="mse", engine="eager", batch_size=2), 1)
    program = agent.core.learner.program
    inputs = {"observations": X[[0, 0]], "next_observations": X[[1, 1]]}
    inputs |= {"rewards": np.ones(2, np.float32), "discounts": np.full(2, 0.5, np.float32), "rows": np.int32([3, 4])}
    errors = agent.member_q_values(X[:1])[0, :, 0] - 1 - 0.5 * agent.member_q_values(X[1:2])[0].max(axis=1)
    shares = []
    for count in (0.0, 9.0):
        variables = {name: chainer.Variable(x) for name, x in {**program.inputs, **inputs}.items()}
        with program.nets_and_batch(
            chainer.Variable(np.array([count])), {n: x for n, x in variables.items() if n != "count"}
        ) as (nets, batch):
            losses = agent.core.builder.objective.compute_loss(nets, batch).logs["loss/td"].array
            shares.append(nets.head.bootstrap_mask.array)
        np.testing.assert_allclose(losses, (errors**2 * shares[-1]).mean(axis=1), rtol=1e-4)
    np.testing.assert_array_equal(*shares)
    assert (shares[0][0] != shares[0][1]).any()
    assert shares[0].mean() == pytest.approx(0.5, abs=0.08)


def test_one_member_acts_for_a_whole_episode():
    agent = ensemble(learning_starts=10_000)
    policies = agent.member_q_values(X[:30]).argmax(axis=2).T.tolist()
    acted = set()
    assert len(set(map(tuple, policies))) == 4
    for _ in range(20):
        actions = []
        for step in range(30):
            actions.append(agent.act(X[step], explore=True))
            agent.observe(X[step], actions[-1], 0.0, X[step + 1], step == 29)
        acted.add(policies.index(actions))
    assert acted == {0, 1, 2, 3}


def test_it_matches_eager_chainer(device):
    network = {"dueling": True, "layer_norm": True}
    optimizer = {"lr": 0.01, "eps": 0.01}
    ours, plain = (
        weights_of(fed(ensemble(network, optimizer=optimizer, double=True, replay={"prioritized": True}, **where)))
        for where in ({"device": device, "engine": "compiled"}, {"engine": "eager"})
    )
    assert_same(ours, plain, rtol=1e-3, atol=1e-4)


def test_it_finds_the_treasure_in_a_small_deep_sea():
    keys = {"env.id": DeepSea, "env.kwargs.size": 8, "steps": 4000, "network.members": 8, "agent.batch_size": 32}
    run = argmax.train("bootstrapped.yaml", keys | {"eval.every": 0, "eval.episodes": 1}, progress=False)
    assert argmax.evaluate(run.agent, 1).mean_return == pytest.approx(0.99)
