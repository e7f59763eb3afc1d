import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError
from argmax.agents import DQN, DoubleDQN, DQfD, Rainbow
from argmax.networks.layers.noisy import draw_noise
from tests import toys
from tests.toys import TWO_ACTIONS, VECTORS, Mlp, assert_same, small_agent, weights_of

X = np.random.default_rng(0).standard_normal((300, 4), np.float32)


def own_loop(agent, steps, env):
    observation, _ = env.reset(seed=0)
    for _ in range(steps):
        action = agent.act(observation, explore=True)
        after, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, after, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else after


@pytest.mark.parametrize("count", [0, 1, 3, 8], ids=["own loop", "1", "3", "8"])
@pytest.mark.parametrize(("starts", "every", "burst", "sync"), [(10, 4, 1, 25), (0, 3, 2, 7), (50, 7, 3, 1)])
def test_counts_follow_from_the_steps_alone(count, starts, every, burst, sync):
    agent = small_agent(learning_starts=starts, train_every=every, updates_per_train=burst, target_sync_every=sync)
    if count:
        argmax.Trainer(agent, [gymnasium.make("CartPole-v1") for _ in range(count)], progress=False).run(101)
    else:
        own_loop(agent, 101, gymnasium.make("CartPole-v1"))
    due = [step for step in range(max(starts, 1), 102) if step % every == 0]
    assert (agent.steps, agent.updates, agent.target_syncs) == (101, len(due) * burst, 101 // sync)
    assert [agent.core.learner.schedule.step_of(n) for n in range(agent.updates)] == np.repeat(due, burst).tolist()


def test_the_target_changes_only_at_a_sync():
    agent = small_agent(target_sync_every=60)
    start, trainer = weights_of(agent), argmax.Trainer(agent, "CartPole-v1", progress=False)
    trainer.run(59)
    assert_same(agent.core.get_state()["engine"]["target"], start)
    trainer.run(1)
    assert_same(agent.core.get_state()["engine"]["target"], weights_of(agent))
    assert (weights_of(agent)["output/b"] != start["output/b"]).any()


def test_the_rate_follows_the_steps():
    agent = small_agent(optimizer={"lr": 0.01, "lr_end": 0.002, "decay_steps": 200})
    trainer = argmax.Trainer(agent, "CartPole-v1", progress=False)
    assert [trainer.run(steps)["lr"] for steps in (100, 200)] == pytest.approx([0.006, 0.002])


@pytest.mark.parametrize(("clip", "expected"), [("none", [-3, 0.5, 0]), ("sign", [-1, 1, 0]), ("clip", [-1, 0.5, 0])])
def test_reward_clipping(clip, expected):
    agent = small_agent(reward_clip=clip)
    for reward in (-3, 0.5, 0):
        agent.observe(X[0], 0, reward, X[1], False)
    assert agent.core.learner.replay.storage.table["reward"][:3].tolist() == expected


def test_pausing_changes_nothing():
    agents = [small_agent(seed=1), small_agent(seed=1), small_agent(seed=2)]
    for agent, pieces in zip(agents, ([200], [1, 49, 0, 77, 73], [200]), strict=True):
        trainer = argmax.Trainer(agent, [gymnasium.make("CartPole-v1") for _ in range(3)], progress=False)
        for steps in pieces:
            trainer.run(steps)
            argmax.evaluate(agent, 1, env="CartPole-v1", epsilon=0.5)
    assert_same(weights_of(agents[0]), weights_of(agents[1]))
    assert (weights_of(agents[0])["output/W"] != weights_of(agents[2])["output/W"]).all()


@pytest.mark.parametrize("count", [0, 1, 3, 300])
def test_q_values_are_the_networks(count):
    agent = small_agent(network={"hidden": [16], "dueling": True})
    np.testing.assert_allclose(agent.q_values(X[:count]), agent.network(X).array[:count], atol=1e-6)


def test_dueling_by_hand():
    agent = small_agent(network={"hidden": [], "dueling": True})
    link = agent.network
    link.output.W.array[...] = link.value.W.array[...] = 0
    link.output.b.array[...], link.value.b.array[...] = [1, 5], 10
    assert agent.q_values(X[:1]).tolist() == [[8, 12]]


def test_noise_is_drawn_while_collecting_and_never_in_evaluation():
    agent = Rainbow(VECTORS, TWO_ACTIONS, network={"hidden": [16], "noise_scale": 5, "atoms": 5})
    calm = agent.q_values(X[:1])
    assert {agent.act(X[0], explore=True) for _ in range(40)} == {0, 1}
    np.testing.assert_array_equal(agent.q_values(X[:1]), calm)
    agent.act(X[0], explore=True)
    assert not agent.network.output.noise.any()


def test_a_noisy_layer_is_the_papers():
    agent = small_agent(network={"hidden": [3000], "noisy": True})
    layer = agent.network.hidden[0].linear
    draw_noise(layer, seed=0, count=np.zeros(1))
    noise_in, noise_out = layer.noise[:4], layer.noise[4:]
    weights, bias = (
        layer.W.array + layer.W_sigma.array * np.outer(noise_out, noise_in),
        layer.b.array + layer.b_sigma.array * noise_out,
    )
    np.testing.assert_allclose(layer(X).array, X @ weights.T + bias, atol=1e-5)
    normal = noise_out * np.abs(noise_out)
    assert (normal.mean(), normal.std(), np.mean(np.abs(normal) > 1.96)) == pytest.approx((0, 1, 0.05), abs=0.04)


def test_a_link_is_the_torso_where_the_preset_needs_layers():
    link = Mlp(9)
    assert Rainbow(VECTORS, TWO_ACTIONS, network=link).network.torso is link


def test_presets_and_what_cancels_them(caplog):
    assert [kind(VECTORS, TWO_ACTIONS).config.agent.double for kind in (DQN, DoubleDQN)] == [False, True]
    assert Rainbow(VECTORS, TWO_ACTIONS, n_step=5).config.agent.n_step == 5
    assert not caplog.text
    assert not Rainbow(VECTORS, TWO_ACTIONS, network={"noisy": False}).config.network.noisy
    assert "network.noisy is set to False, which cancels part of what defines rainbow" in caplog.text


def test_own_loss_works_with_n_steps_and_priorities(device):
    agents = [
        small_agent(loss=loss, n_step=3, replay={"prioritized": True}, device=device) for loss in (toys.own_loss, "mse")
    ]
    for agent in agents:
        argmax.Trainer(agent, "CartPole-v1", progress=False).run(100)
        assert agent.engine == "compiled"
    assert_same(*(agent.core.get_state()["learner"]["sampler"] for agent in agents), rtol=1e-4)
    assert_same(*map(weights_of, agents), rtol=1e-4, atol=1e-6)


def test_masks_bind_the_greedy_choice():
    agent = small_agent()
    assert [agent.act(X[0], mask=mask) for mask in ([1, 0], [0, 1])] == [0, 1]
    with pytest.raises(ArgmaxError, match="allows no action"):
        agent.act(X[0], mask=[0, 0])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: small_agent(gama=0.9), "Did you mean 'gamma'"),
        (lambda: small_agent(lr=0.1), "Did you mean 'optimizer.lr'"),
        (lambda: small_agent(gamma=1.5), "agent.gamma"),
        (lambda: small_agent(actions=spaces.Box(-1, np.inf, (2,))), "unbounded"),
        (
            lambda: small_agent(actions=spaces.MultiDiscrete([100, 100]), network={"actions": "joint"}),
            "10,000 combinations",
        ),
        (lambda: small_agent(spaces.Text(5)), "not a space that Argmax takes"),
        (lambda: small_agent(network=Mlp(5)), "there are 2 actions"),
        (lambda: small_agent(network=Mlp), r"network"),
        (lambda: small_agent(network={"torso": "nature"}), "needs images"),
        (lambda: small_agent(network={"head": "quantile"}, loss="mse"), "expectiles"),
        (lambda: small_agent(margin={"size": [[1]]}), "2×2 table"),
        (lambda: small_agent(exploration={"no_op_max": 3, "no_op_action": 5}), "not an action"),
        (lambda: small_agent(replay={"capacity": 10**12}), "GB of memory"),
        (lambda: DQfD(VECTORS, TWO_ACTIONS), "demos.path"),
        (lambda: small_agent().q_values(X[0]), r"shape \(4,\) each"),
        (lambda: small_agent().observe(X[0], 2, 0, X[1], False), "not all in the action space"),
        (lambda: small_agent().observe(X[0] * np.nan, 1, 0, X[1], False), "an observation is nan"),
        (lambda: small_agent().make_env(), "names no environment"),
        (lambda: argmax.Trainer(small_agent(), "Acrobot-v1"), "observation space of the environment"),
        (lambda: argmax.Trainer(small_agent(), "CartPole-v1").run(-1), "whole number"),
        (lambda: argmax.Trainer(small_agent(loss=lambda q, a, t: q), "CartPole-v1").run(50), r"shape \(8,\)"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(ArgmaxError, match=cause):
        mistake()
