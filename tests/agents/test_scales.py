"""Tasks in raw units: normalized observations, scaled rewards and rescaled values."""

import copy
from unittest import mock

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import argmax
from argmax import chainer
from argmax.agents.heads.rescaling import EPSILON, Rescaling
from argmax.engine.arrays import to_numpy
from argmax.networks.layers.noisy import clear_noise
from argmax.replay.replay import Replay
from tests import toys
from tests.toys import TinyMdp, X, assert_same, small_agent, warnings_in, weights_of
from tests.training.test_resume import assert_pieces_equal_whole

RAW = X * np.float32([1e5, 1, 1e-4, 0]) + np.float32([3e5, -2, 0, 7])
SCALED = {"reward_scale": "auto", "value_rescale": True}


def fed(agent, observations=RAW, reward=1000.0, steps=60):
    for at in range(steps):
        agent.observe(observations[at % 63], at % 2, reward * X[at % 63, 0], observations[at % 63 + 1], at % 7 == 6)
    return agent


def test_the_normalizer_has_the_mean_and_variance_of_all_the_batches_so_far(device):
    agent, batches = small_agent(network={"hidden": [4], "normalize": True}, reward_scale="auto", device=device), []
    fed(agent, steps=39)
    for _ in range(6):
        agent.core.learner.update()
        batches.append(to_numpy(agent.core.learner.program.latest_batch().observations.array).astype(float))
    seen, weights = np.concatenate(batches), weights_of(agent)
    np.testing.assert_allclose(weights["normalizer/mean"], seen.mean(axis=0), rtol=1e-4, atol=1e-9)
    np.testing.assert_allclose(weights["normalizer/variance"][:3], seen.var(axis=0)[:3], rtol=1e-3)
    assert np.isfinite(agent.q_values(RAW)).all()
    assert_same(weights_of(agent), weights)  # acting changes no statistic


def test_the_units_of_a_task_change_nothing_but_the_units_of_its_q_values():
    settings = {"network": {"hidden": [16], "normalize": True}, "reward_scale": "auto", "train_every": 1}
    stretched = X * np.float32([1e5, 1, 1e-4, 30]) + np.float32([3e5, -2, 0, 7])
    plain, raw = fed(small_agent(**settings), X, 1.0), fed(small_agent(**settings), stretched, 5000.0)
    np.testing.assert_allclose(raw.q_values(stretched) / 5000, plain.q_values(X), atol=2e-3)


@pytest.mark.parametrize("head", ["scalar", "categorical", "quantile", "implicit"])
def test_compiled_code_agrees_with_plain_chainer(head, device):
    settings = {"network": {"hidden": [8], "normalize": True, "head": head}, "optimizer": {"eps": 0.01}, **SCALED}
    compiled = fed(small_agent(**settings, device=device, engine="compiled"))
    plain = fed(small_agent(**settings, engine="eager"))
    assert_same(weights_of(compiled), weights_of(plain), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "network"),
    [
        ({"reward_scale": 0.001}, {}),
        ({"reward_scale": "auto"}, {}),
        ({"reward_scale": 0.01, "value_rescale": True}, {}),
        ({"reward_scale": 0.01, "value_rescale": True}, {"head": "categorical", "v_min": -1, "v_max": 3}),
        (SCALED, {"head": "quantile", "atoms": 5}),
    ],
)
def test_q_values_are_in_the_users_units_also_when_saved(settings, network, caplog):
    env = gymnasium.wrappers.TransformReward(TinyMdp(), lambda reward: 1000 * reward)
    agent = small_agent(
        *(env.observation_space, env.action_space),
        **{"gamma": 0.9, "batch_size": 32, "train_every": 1, "target_sync_every": 50, **settings},
        network={"hidden": [16], **network},
        optimizer={"lr": 2e-2, "lr_end": 0, "decay_steps": 1200},
        exploration={"start": 1, "end": 1},
    )
    argmax.Trainer(agent, env, progress=False).run(1200)
    np.testing.assert_allclose(agent.q_values([0, 1]), 1000 * TinyMdp.Q, atol=30)
    agent.save("policy.npz")
    for twin in (argmax.load("policy.npz"), copy.deepcopy(agent)):
        np.testing.assert_array_equal(twin.q_values([0, 1]), agent.q_values([0, 1]))
    assert not warnings_in(caplog)


def test_value_rescaling_is_the_papers_function_and_its_inverse():
    values = np.float32([-1e6, -3, -1e-4, 0, 1e-4, 3, 1e6])
    squashed = Rescaling(True).squash(chainer.Variable(values))
    exact = values.astype(float)
    np.testing.assert_allclose(squashed.array, np.sign(exact) * (np.sqrt(abs(exact) + 1) - 1) + EPSILON * exact, 1e-6)
    np.testing.assert_allclose(Rescaling(True).expand(squashed).array, values, rtol=1e-5)


def test_signed_log_rewards():
    agent = small_agent(reward_clip="log")
    for reward in (np.e - 1, 1 - np.e**2):
        agent.observe(X[0], 0, reward, X[1], True)
    assert agent.core.learner.replay.storage.table["reward"][:2].tolist() == pytest.approx([1, -2])


def test_a_harmful_scale_is_named_once_with_its_cure(caplog):
    fed(small_agent(), steps=100)
    assert [("reward_scale to auto" in said, "normalize to true" in said) for said in warnings_in(caplog)] == [
        (True, False),
        (False, True),
    ]


def test_an_automatic_scale_is_fitted_again_when_far_larger_rewards_turn_up():
    agent = fed(small_agent(reward_scale="auto"), X, 1.0)
    first = weights_of(agent)["reward_scale/factor"]
    assert weights_of(fed(agent, X, 2.0))["reward_scale/factor"] == first
    assert weights_of(fed(agent, X, 1e4))["reward_scale/factor"] < first / 500


def test_a_whole_link_of_a_users_is_normalized_too():
    network = {"torso": toys.Mlp(), "whole": True, "normalize": True}
    agent = fed(small_agent(network=network, reward_scale="auto"))
    agent.save("policy.npz")
    np.testing.assert_array_equal(argmax.load("policy.npz", network=toys.Mlp()).q_values(RAW), agent.q_values(RAW))
    assert abs(agent.q_values(RAW)).max() < 1e4


def test_an_images_pixels_share_the_statistics_of_their_channel():
    space = spaces.Box(0, 255, (5, 6, 3), np.uint8)
    agent, image = small_agent(space, network={"normalize": True}), np.zeros(space.shape, np.uint8)
    image[:, :3, 1] = 255
    for _ in range(40):
        agent.observe(image, 0, 1.0, image, False)
    np.testing.assert_allclose(weights_of(agent)["normalizer/mean"][:, 4, 5], [0, 0.5, 0], atol=1e-6)


def test_a_scaled_run_resumes_bit_for_bit(device):
    settings = {"agent": SCALED, "network.normalize": True, "env.id": "tests.toys:shop", "device": device}
    assert_pieces_equal_whole([21, 61, 90] if device == "gpu" else [21, 101, 300], **settings)


NORMALIZED = {"network": {"hidden": [16], "normalize": True}, "train_every": 1}


@pytest.mark.parametrize("constant", [0.0, 1234.567])
def test_a_number_that_was_constant_has_no_effect_when_it_moves(constant, device):
    seen = X.copy()
    seen[:, 3] = constant
    agent = fed(small_agent(**NORMALIZED, batch_size=512, device=device), seen, 1.0, steps=45)
    argmax.export(agent, "model.onnx")
    model = onnxruntime.InferenceSession("model.onnx")
    for move in (1e-9, -0.5, 1e6):
        moved = seen + np.float32([0, 0, 0, move])
        np.testing.assert_array_equal(agent.q_values(moved), agent.q_values(seen))
        np.testing.assert_allclose(model.run(None, {"observations": moved})[0], agent.q_values(seen), atol=1e-5)


def normalized(agent, observations):
    return agent.network.normalizer(chainer.Variable(np.float32(observations))).array


def test_tiny_and_rare_numbers_are_magnified_and_rounding_noise_is_not():
    large = np.float32(1e6)
    seen = np.stack([X[:, 0] * 1e-9, np.arange(64) == 5, np.where(X[:, 2] > 0, large, large + 1 / 16), X[:, 3]], 1)
    agent = fed(small_agent(**NORMALIZED), np.float32(seen), 1.0, steps=100)
    found = normalized(agent, seen)
    assert found[:, 0].std() == pytest.approx(1, abs=0.2)
    assert found[5, 1] > 4
    assert abs(normalized(agent, seen + np.float32([0, 0, 500, 0]))[:, 2]).max() < 0.05


def test_a_constant_image_channel_has_no_effect_when_it_changes():
    space = spaces.Box(0, 255, (40, 40, 3), np.uint8, seed=0)
    images = np.array([space.sample() for _ in range(64)])
    images[..., 1] = 77
    agent = fed(small_agent(space, network={"normalize": True, "torso": "mlp", "hidden": [4]}), images, 1.0, steps=45)
    before = agent.q_values(images[:4])
    images[..., 1] = 78
    np.testing.assert_array_equal(agent.q_values(images[:4]), before)


def test_a_number_that_begins_to_move_late_is_not_clipped():
    agent = fed(small_agent(**NORMALIZED, replay={"capacity": 32}), X * np.float32([1, 1, 1, 0]), 1.0, steps=600)
    fed(agent, X * np.float32([1, 1, 1, 50]), 1.0, steps=12)
    found = normalized(agent, [[0, 0, 0, 5], [0, 0, 0, 10]])[:, 3]
    assert found[1] == pytest.approx(2 * found[0], rel=0.05)
    assert found[0] < 2


class TwoStreams(chainer.Chain):
    """A dueling network whose last layers are not the last two to run."""

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.value = toys.Mlp(1)
            self.advantages = toys.Mlp(2)

    def forward(self, x):
        return self.value(x) + self.advantages(x)


def across_a_refit(agent, reward=500.0, refits=True):
    """The online and the target network's values in the user's units, before and after a huge reward."""

    def values():
        networks = agent.core.networks
        for link in networks.both:
            clear_noise(link)
        found = [networks.head.unconstrained_q(link(chainer.Variable(X))).array for link in networks.both]
        return np.array(found) / networks.reward_factor()

    fed(agent, X, 1.0, steps=70)
    before = values()
    agent.core.networks.optimizer.rate = lambda count: 0.0
    agent.observe(X[0], 0, reward, X[1], True)
    agent.observe(X[0], 0, 1.0, X[1], True)
    assert (weights_of(agent)["reward_scale/factor"] < 0.05) == refits
    return before, values()


REFITTED = {"reward_scale": "auto", "train_every": 1, "engine": "eager", "optimizer": {"lr": 0.01}}


@pytest.mark.parametrize(
    "network",
    [
        {"hidden": [8], "dueling": True, "noisy": True},
        {"hidden": [8], "head": "quantile", "atoms": 3},
        {"hidden": [8], "head": "implicit", "atoms": 3},
        {"hidden": [8], "head": "ensemble", "members": 3, "prior_scale": 2.0, "dueling": True},
        {"torso": TwoStreams, "whole": True},
    ],
)
def test_a_new_reward_scale_keeps_the_q_values(network):
    before, after = across_a_refit(small_agent(network=network, **REFITTED))
    np.testing.assert_allclose(after, before, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
def test_a_new_reward_scale_roughly_keeps_a_categorical_heads_q_values():
    network = {"hidden": [16], "head": "categorical", "atoms": 11}
    before, after = across_a_refit(small_agent(network=network, **REFITTED))
    assert np.linalg.norm(after - before) < 0.3 * np.linalg.norm(before)


def test_value_rescaling_takes_far_larger_rewards_with_its_q_values_as_they_are():
    before, after = across_a_refit(small_agent(**REFITTED, value_rescale=True), refits=False)
    np.testing.assert_allclose(after, before, rtol=1e-6)


@pytest.mark.slow
def test_value_rescaling_is_fitted_again_for_rewards_beyond_its_reach():
    before, after = across_a_refit(small_agent(**REFITTED, value_rescale=True), reward=1e6)
    assert np.linalg.norm(after - before) < 0.3 * np.linalg.norm(before)


def test_a_categorical_head_keeps_its_scale_while_its_values_would_not_fit_a_narrower_support():
    agent = fed(small_agent(network={"hidden": [8], "head": "categorical", "atoms": 11}, **REFITTED), X, 1.0, steps=45)
    agent.network.output.b.array[10::11] += 10  # nearly all the mass is on the highest return
    agent.core.networks.optimizer.rate = lambda count: 0.0
    before = agent.q_values(X)
    for shrunk in (12, 200):
        with mock.patch.object(Replay, "reward_size", 1 / shrunk):
            fed(agent, X, 1.0, steps=2)
        np.testing.assert_allclose(agent.q_values(X), before, rtol=1e-6)


def test_a_new_reward_scale_leaves_a_constrained_heads_logits():
    demos = argmax.record(lambda observation: int(observation[2] > 0), episodes=1, env="CartPole-v1")
    agent = small_agent(name="bcq", demos={"path": demos, "pretrain_updates": 0}, network={"hidden": [8]}, **REFITTED)
    before, after = across_a_refit(agent)
    np.testing.assert_allclose(after, before, rtol=1e-3, atol=1e-5)
    logits = agent.network(chainer.Variable(X)).array[:, :, 1]
    assert abs(logits).max() > 10 * abs(agent.network(chainer.Variable(X)).array[:, :, 0]).max()


def test_priorities_follow_a_new_reward_scale(device):
    replay = {"prioritized": True, "alpha": 0.5, "bonus": 1e-3}
    agent = fed(small_agent(reward_scale="auto", train_every=1, replay=replay, device=device), X, 1.0)

    def errors():
        priorities = agent.core.learner.replay.get_state()["sampler"]["priorities"][:60]
        return (priorities**2 - 1e-3) / weights_of(agent)["reward_scale/factor"]

    before = errors()
    agent.observe(X[0], 0, 500.0, X[1], True)
    agent.observe(X[0], 0, 1.0, X[1], True)
    assert np.median(errors() / before) == pytest.approx(1, rel=1e-3)


def test_a_loaded_agent_keeps_its_scale_while_its_large_rewards_have_yet_to_come():
    fed(small_agent(reward_scale="auto"), X, 1000.0).save("policy.npz")
    agent = argmax.load("policy.npz", overrides={"optimizer.lr": 1e-9})
    before = agent.q_values(X)
    np.testing.assert_allclose(fed(agent, X, 0.01).q_values(X), before, rtol=1e-3)


def with_a_jackpot():
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformReward(env, lambda reward: 1e4 if env.np_random.random() < 0.01 else reward)


@pytest.mark.slow
def test_a_recurrent_run_resumes_bit_for_bit_across_a_new_reward_scale(caplog):
    caplog.set_level("INFO")
    agent = {"name": "r2d2", **toys.SMALL_SIZES["r2d2"], "reward_scale": "auto", "value_rescale": False}
    assert_pieces_equal_whole([45, 150, 300], env="tests.agents.test_scales:with_a_jackpot", agent=agent)
    assert caplog.text.count("is scaled anew") == 2
