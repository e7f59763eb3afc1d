"""Whatever measures, draws or exports an agent shows the policy that is saved, even where the target network acts."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import argmax
from argmax import chainer
from argmax.agents import CQL
from argmax.engine.device_selection import choose_device
from argmax.engine.engine import Engine
from argmax.engine.frontend.links import get_weights
from argmax.envs.encoding.parts import first_image
from argmax.playing.overlays import saliency_map
from argmax.training.evaluation.held_out import HeldOutScorer
from tests.toys import X, assert_same, fed, small_agent, weights_of
from tests.training.test_offline import STATES, two_states

IMAGES = spaces.Box(0, 255, (3, 8, 8), np.uint8)
FRAMES = np.random.default_rng(0).integers(256, size=(61, *IMAGES.shape), dtype=np.uint8)
NEVER = 10**6


@pytest.fixture(params=[False, True], ids=["online acts", "target acts"])
def act_with_target(request):
    return request.param


@pytest.fixture
def trained_and_saved(act_with_target):
    """An agent whose two networks differ, and the policy that it saves."""
    agent = small_agent(
        IMAGES,
        network={"torso": "minatar", "hidden": [8]},
        act_with_target=act_with_target,
        target_sync_every=NEVER,
        optimizer={"lr": 0.01},
    )
    for at in range(60):
        agent.observe(FRAMES[at], at % 2, 1.0, FRAMES[at + 1], at % 7 == 6)
    agent.save("policy.npz")
    saved = argmax.load("policy.npz")
    is_the_online_network = all(
        np.array_equal(array, weights_of(saved)[name]) for name, array in weights_of(agent).items()
    )
    assert is_the_online_network != act_with_target
    return agent, saved


def test_saliency_is_of_the_saved_policy(trained_and_saved):
    policies = [agent.core.policy for agent in trained_and_saved]
    part = first_image(policies[0].observations)
    ours, saved = (saliency_map(policy, FRAMES[0], 1, part) for policy in policies)
    assert ours.any()
    assert_same(ours, saved)


def test_onnx_is_of_the_saved_policy(trained_and_saved):
    agent, saved = trained_and_saved
    argmax.export(agent, "model.onnx")
    q = onnxruntime.InferenceSession("model.onnx").run(None, {"observations": FRAMES[:5]})[0]
    assert_same(q, saved.q_values(FRAMES[:5]), rtol=1e-4, atol=1e-5)


def test_exported_weights_are_of_the_saved_policy(trained_and_saved):
    agent, saved = trained_and_saved
    argmax.export(agent, "weights.npz")
    link = small_agent(IMAGES, network={"torso": "minatar", "hidden": [8]}, seed=5).network
    chainer.serializers.load_npz("weights.npz", link)
    assert_same(get_weights(link), weights_of(saved))


def test_plotted_filters_are_of_the_saved_policy(trained_and_saved):
    ours, saved = (argmax.plot_filters(agent).axes[0].images[0].get_array().data for agent in trained_and_saved)
    assert_same(ours, saved)


def test_held_out_scores_are_of_the_saved_policy(act_with_target):
    agent = CQL(
        STATES,
        spaces.Discrete(2),
        network={"hidden": [16]},
        gamma=0.9,
        act_with_target=act_with_target,
        optimizer={"lr": 0.01},
        demos={"path": two_states(), "pretrain_updates": 100, "target_sync_updates": NEVER, "holdout": 0.2},
    )
    scores = argmax.Trainer(agent, fqe_updates=100, progress=False).run(0)
    agent.save("policy.npz")
    saved = argmax.load("policy.npz")

    policy = agent.core.policy
    episodes = agent.core.dataset.held_out().encoded(policy.observations, policy.actions, masked=True)
    q = saved.q_values(episodes.observations[episodes.observation_indices])
    next_q = saved.q_values(episodes.observations[episodes.observation_indices + 1])
    errors = episodes.rewards + 0.9 * next_q.max(axis=1) - q[np.arange(len(q)), episodes.actions]
    assert scores["holdout/agreement"] == np.mean(q.argmax(axis=1) == episodes.actions)
    assert scores["holdout/td_error"] == pytest.approx(abs(errors).mean(), rel=1e-4)

    of_saved = HeldOutScorer(saved, agent.core.dataset.held_out(), fqe_updates=100).measure(lambda: False)
    assert HeldOutScorer.of(agent, fqe_updates=100).measure(lambda: False) == of_saved


def test_a_frozen_copy_keeps_its_weights_while_the_agent_learns(act_with_target):
    agent = fed(small_agent(act_with_target=act_with_target, target_sync_every=10))
    before = agent.q_values(X[:8])
    frozen = agent.core.policy.frozen_copy(Engine("compiled", choose_device("cpu", 1, False), 0, "float32"))
    fed(agent)
    assert not np.array_equal(agent.q_values(X[:8]), before)
    assert_same(frozen.run(X[:8])["q"], before)
