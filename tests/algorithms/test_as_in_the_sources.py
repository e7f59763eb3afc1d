"""The details in which recipes follow their authors' code: Adam's eps, first weights, scales and frame stacks."""

import math

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import argmax
from argmax import L
from argmax.agents.builder import with_resolved_network
from argmax.agents.preset_agents import build_agent
from argmax.config.loading import load_config
from argmax.engine.arrays import to_numpy
from argmax.engine.device_selection import choose_device
from argmax.engine.frontend.links import fresh_values
from argmax.envs.atari.environments import AtariEnvironments
from argmax.envs.settings import AtariSettings
from argmax.plugs.resolver import PlugResolver
from tests.engine.test_parity import Training
from tests.toys import TWO_ACTIONS, VECTORS, X, small_agent


def agent_of(recipe, observations=VECTORS, keys=None):
    config = load_config(recipe, {"device": "cpu", "engine": "eager", "threads": 1, **(keys or {})})
    return build_agent(observations, TWO_ACTIONS, with_resolved_network(config, observations), PlugResolver())


def plain_adam(gradients, rate, eps, is_rectified):
    """How far Adam moves a weight, with eps added to the corrected root, as in PyTorch's Adam and optax's RAdam."""
    mean = square = moved = 0
    for t, gradient in enumerate(gradients, 1):
        mean = 0.9 * mean + 0.1 * gradient
        square = 0.999 * square + 0.001 * gradient**2
        factor = 1 / (np.sqrt(square / (1 - 0.999**t)) + eps)
        rho = 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
        if is_rectified:
            factor = factor * math.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho)) if rho > 5 else 1
        moved -= rate * factor * mean / (1 - 0.9**t)
    return moved


@pytest.mark.parametrize("engine", ["compiled", "eager"])
@pytest.mark.parametrize("name", ["adam", "radam"])
def test_eps_comes_after_the_bias_correction_also_after_a_reset(name, engine, device):
    link = L.Linear(1, 3, initialW=0)
    optimizer = {"name": name, "lr": 0.1, "eps": 0.01, "eps_after_correction": True}
    training = Training(link, np.zeros((1, 1), np.float32), engine, choose_device(device), **optimizer)
    expected = 0
    for gradients in np.random.default_rng(0).normal(0.01, 0.01, (2, 9, 3)).astype(np.float32):
        for gradient in gradients:
            training.gradient[...] = training.xp.asarray(gradient)
            training.step()
        expected += plain_adam(gradients, 0.1, 0.01, name == "radam")
        np.testing.assert_allclose(to_numpy(link.b.array), expected, rtol=1e-4)
        training.networks.optimizer.reset(link)


def test_recipes_from_optax_and_pytorch_add_eps_as_those_do():
    """The others with a source come from TensorFlow, or use PyTorch's RAdam. Both add it as Chainer does."""
    after = ["der", "drq", "spr", "bbf", "btr", "pqn_minatar", "papers/c51", "papers/qr_dqn", "papers/iqn"]
    after += ["papers/rainbow", "bootstrapped"]
    before = ["r2d2_atari", "papers/munchausen", "pqn", "pqn_atari"]
    assert [name for name in after + before if load_config(name).optimizer.eps_after_correction] == after


def test_r2d2s_gradient_is_that_of_half_a_sequences_summed_squares():
    """Each of 80 steps has the error h(3) = 1.003. The value's bias gets their sum, and each advantage's half of it."""
    network = {"torso": "mlp", "hidden": [2, 2], "memory_size": 2}
    timing = {"gamma": 0, "batch_size": 1, "burn_in": 0, "learning_starts": 80, "train_every": 80}
    replay = {"capacity": 5000, "sequence_stride": 80}
    agent = agent_of("r2d2_atari", keys={"env": "CartPole-v1", "network": network, "agent": timing, "replay": replay})
    for parameter in agent.network.params():
        parameter.array[...] = 0
    for step in range(80):
        agent.observe(X[0], 0, 3.0, X[0], step == 79)
    assert agent.updates == 1
    assert agent.core.networks.optimizer.gradient_norm.item() == pytest.approx(80 * 1.003 * math.sqrt(1.5), rel=1e-4)


# Of weights with 100 inputs and 200 outputs: their deviation, and the most that one can be. A normal that is cut off
# at two deviations keeps 0.8796 of its deviation.
SPREADS = {
    "uniform": (0.1 / math.sqrt(3), 0.1),
    "truncated_normal": (0.08796, 0.2),
    "glorot": (math.sqrt(2 / 300), math.sqrt(6 / 300)),
    "he": (math.sqrt(2 / 100), np.inf),
}


@pytest.mark.parametrize("head", [{}, {"head": "ensemble", "members": 3}], ids=["one", "ensemble"])
@pytest.mark.parametrize("init", SPREADS)
def test_first_and_fresh_weights_have_their_sources_spread(init, head):
    deviation, bound = SPREADS[init]
    keys = {"hidden": [200, 100, 200], "init": init, **head}
    network = small_agent(spaces.Box(-1, 1, (100,)), engine="eager", network=keys).network
    layers = [network.hidden[0], network.hidden[2], *([network.prior.hidden[2]] if head else [])]
    for linear in (layer.linear for layer in layers):
        for draw in (lambda parameter: parameter.array, fresh_values):
            assert draw(linear.W).std() == pytest.approx(deviation, rel=0.03)
            assert abs(draw(linear.W)).max() <= bound * 1.0001
            assert abs(draw(linear.b)).max() == pytest.approx(0.1 * (init == "uniform"), rel=0.1)


def test_he_initialization_ends_with_lecuns():
    network = small_agent(engine="eager", network={"hidden": [2500], "init": "he"}).network
    assert network.output.W.array.std() == pytest.approx(1 / 50, rel=0.05)


def test_bootstrapped_priors_have_the_size_of_bsuites():
    """Each of three layers scales a unit input by 0.8796, and each of two ReLUs by √½. The prior's scale is 3."""
    values = agent_of("bootstrapped").network.prior(X).array * 3
    assert np.sqrt(np.mean(values**2)) == pytest.approx(3 * 0.8796**3 / 2, rel=0.2)


@pytest.mark.parametrize(("torso", "side"), [("minatar", 5), ("nature", 36)])
def test_input_scale_multiplies_what_the_torso_sees_also_in_an_export(torso, side):
    space = spaces.Box(0, 1, (2, side, side))
    scaled, plain = (
        small_agent(space, engine="eager", network={"torso": torso, "hidden": [4], "input_scale": scale})
        for scale in (0.25, 1)
    )
    images = np.random.default_rng(0).random((3, *space.shape), np.float32)
    argmax.export(scaled, "policy.onnx")
    scaled.save("policy.npz")
    (exported,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observations": images})
    for found in (scaled.q_values(images), argmax.load("policy.npz").q_values(images), exported):
        np.testing.assert_allclose(found, plain.q_values(images / 4), rtol=1e-4, atol=1e-7)


def test_a_lost_life_clears_the_stack_for_three_steps():
    cleared, plain = (
        AtariEnvironments("breakout", 2, 4, AtariSettings(life_loss_clears_stack=clears)) for clears in (True, False)
    )
    for games in (cleared, plain):
        games.reset({0: 0, 1: 1})
    since_loss = np.array([9, 9])
    latest = cleared.observations
    losses = ends = 0
    for _ in range(150):
        for games in (cleared, plain):
            games.send(np.array([1, 0]))  # only the first game serves the ball, and then it misses
        step = cleared.receive()
        expected = plain.receive().next_observations.copy()
        since_loss = np.where(step.life_lost, 0, since_loss + 1)
        expected[np.arange(4) < 3 - since_loss[:, None]] = 0
        np.testing.assert_array_equal(step.observations, latest)
        np.testing.assert_array_equal(step.next_observations, expected)
        latest = np.where(step.terminated[:, None, None, None], plain.observations, expected)
        losses += step.life_lost.sum()
        ends += step.terminated.sum()
    assert losses >= 4
    assert ends == 1
    for games in (cleared, plain):
        games.close()
