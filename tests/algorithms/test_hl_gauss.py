"""The HL-Gauss head, against the normal distribution and against values that are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

import argmax
from argmax import chainer
from argmax.agents.heads.hl_gauss import HLGaussHead
from argmax.agents.heads.rescaling import Rescaling
from tests.algorithms.test_targets_and_losses import batch, compute_loss
from tests.toys import X, fed, small_agent

NETWORK = {"head": "hl_gauss", "atoms": 9, "v_min": 0, "v_max": 8}  # so the bins' centres are -4, -2, ... 12


def histogram(head, value):
    return head.to_prediction_space(chainer.Variable(np.array([value], np.float32))).array[0]


def test_the_loss_is_the_cross_entropy_with_a_gaussian_around_the_td_target():
    centres = np.arange(-4, 13, 2)
    later = np.log(np.array([centres == 2, (centres == 4) | (centres == 10)]) + 1e-20)  # worth 2, and 7
    logits = np.linspace(0, 1, 9)
    result = compute_loss(batch(), [[logits, logits * 0]], [later], network=NETWORK)
    np.testing.assert_allclose(result.targets, [1 + 0.5 * 7])
    wanted = np.diff(norm.cdf(np.arange(-5, 14, 2), 4.5, 0.75 * 2))
    predicted = np.exp(logits) / np.exp(logits).sum()
    np.testing.assert_allclose(result.gradient[0], [predicted - wanted, logits * 0], atol=4e-4)
    np.testing.assert_allclose(result.errors, [predicted @ centres - 4.5], atol=1e-3)


@settings(max_examples=20)
@given(st.floats(-30, 30), st.booleans())
def test_a_histogram_stands_for_its_target_up_to_the_very_ends_of_the_range(value, is_rescaled):
    rescaling = Rescaling(is_rescaled)
    head = HLGaussHead(45, -4, 4, rescaling)
    low, high = rescaling.expand(chainer.Variable(np.array([-4.0, 4.0]))).array
    chances = histogram(head, value)
    assert chances.sum() == pytest.approx(1, abs=1e-5)
    found = head.q(chainer.Variable(np.log(chances + 1e-30)[None, None])).item()
    assert found == pytest.approx(np.clip(value, low, high), abs=0.005)


def test_it_learns_a_known_value_in_the_compiled_engine(device):
    keys = {"gamma": 0.5, "train_every": 1, "target_sync_every": 10, "optimizer": {"lr": 0.03}, "learning_starts": 8}
    agent = small_agent(network={**NETWORK, "hidden": [8]}, engine="compiled", device=device, **keys)
    for step in range(200):
        agent.observe(X[0], step % 2, 3.0 * (step % 2), X[0], False)
    np.testing.assert_allclose(agent.q_values(X[:1]), [[3, 6]], atol=0.1)


def test_pqn_takes_it():
    assert fed(
        small_agent(name="pqn", network=NETWORK, batch_size=32, learning_starts=1000, rollout={"size": 16})
    ).updates


def test_too_few_bins_are_refused():
    with pytest.raises(argmax.ArgmaxError, match="at least 6 atoms"):
        small_agent(network={"head": "hl_gauss", "atoms": 5})
