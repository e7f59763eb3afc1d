"""PQN, and its optimizer."""

import numpy as np
import pytest

import argmax
from argmax import ArgmaxError, L
from tests import toys
from tests.toys import X, assert_same, fed, small_agent, weights_of


def pqn(**settings):
    return argmax.agents.PQN(
        toys.VECTORS, toys.TWO_ACTIONS, **{"network": {"hidden": [8]}, "device": "cpu", **settings}
    )


def test_targets_by_hand_with_a_truncation_a_terminal_a_mask_and_scaled_rewards():
    rollout = {"size": 4, "epochs": 1, "minibatches": 1, "trace_decay": 0.5}
    agent = pqn(rollout=rollout, gamma=0.9, reward_scale=2, engine="eager", optimizer={"lr": 0})
    q = agent.q_values(X[:7])
    only_worst = q[1] == q[1].min()
    agent.observe(X[0], 0, 1.0, X[1], False, mask=[1, 1], next_mask=only_worst)
    agent.observe(X[1], int(q[1].argmin()), 2.0, X[2], False, True, mask=only_worst, next_mask=[1, 1])
    agent.observe(X[3], 0, 3.0, X[4], True, mask=[1, 1], next_mask=[0, 0])
    assert agent.updates == 0
    agent.observe(X[5], 1, 4.0, X[6], False, mask=[1, 1], next_mask=[1, 1])
    second = 2 + 0.9 * q[2].max()
    returns = np.array([1 + 0.9 * (0.5 * second + 0.5 * q[1].min()), second, 3, 4 + 0.9 * q[6].max()])
    errors = q[[0, 1, 3, 5], [0, q[1].argmin(), 0, 1]] - returns
    assert agent.metrics()["loss/td"] == pytest.approx(np.mean((2 * errors) ** 2), rel=1e-5)


def test_there_is_no_target_network_and_room_for_one_rollout():
    agent = fed(pqn(rollout={"size": 16}, engine="eager"), 50)
    assert (agent.updates, agent.target_syncs, len(agent.core.learner.replay.storage.table)) == (48, 0, 16)
    assert agent.core.networks.target is agent.core.networks.online
    assert not agent.core.get_state()["engine"]["target"]


def test_a_rollout_may_end_within_a_joint_step():
    run = toys.train(agent={"name": "pqn", "rollout": {"size": 8}}, env__num_envs=3, steps=51, engine="eager")
    assert run.agent.updates == 6 * 16


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_radam_takes_the_steps_that_pytorchs_does(engine):
    """RAdam trains one weight w on the loss (w - 1)². The figures are from torch.optim.RAdam, at the same rate."""
    agent = small_agent(
        network=L.Linear(4, 2, nobias=True, initialW=0),
        optimizer={"name": "radam", "lr": 0.1},
        learning_starts=1,
        train_every=1,
        loss="mse",
        engine=engine,
    )
    found = []
    for _ in range(20):
        agent.observe(np.float32([1, 0, 0, 0]), 0, 1.0, X[0], True)
        found.append(agent.network.W.array[0, 0])
    np.testing.assert_allclose([found[at] for at in (0, 4, 5, 19)], [0.2, 0.7983521, 0.800482, 0.8552637], rtol=1e-5)


def test_channel_norm_matches_eager_chainer(device):
    def weights(out, **more):
        keys = {"env.id": "tests.toys:small_images", "network.channel_norm": True, "steps": 32, "exploration.end": 1}
        agent = {"name": "pqn", "rollout": {"size": 16, "epochs": 2}}
        return weights_of(toys.train(out, agent=agent, optimizer={"lr": 0.01, "eps": 0.01}, **keys, **more).agent)

    ours = weights("ours", device=device, engine="compiled")
    assert (ours["torso/norm/gamma"] != 1).any()
    assert_same(ours, weights("plain", device="cpu", engine="eager"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rollout": {"size": 10}}, "multiple of minibatches"),
        ({"network": {"head": "quantile"}}, "scalar head"),
        ({"demos": "log.npz"}, "takes no demos"),
        ({"network": {"memory": "gru"}, "sequence_length": 5}, "multiple of agent.sequence_length"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ArgmaxError, match=message):
        pqn(**settings)


def test_ape_x_is_refused():
    with pytest.raises(ArgmaxError, match="feed a replay"):
        toys.train(agent={"name": "pqn"}, distributed={"actors": 2})
