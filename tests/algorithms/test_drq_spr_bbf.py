"""The parts that the data-efficient agents add to an update, each against NumPy or a value worked by hand."""

import copy
import math
import types

import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError, F, chainer
from argmax.agents.algorithms.bbf import ResetSchedule
from argmax.agents.algorithms.drq import ShiftAndIntensity
from argmax.agents.settings.exploration import ExplorationSettings
from argmax.config.loading import load_config
from argmax.engine.arrays import to_numpy
from argmax.engine.frontend.functions import Shift
from argmax.engine.frontend.links import get_weights
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import parts_of
from argmax.networks import adaptive_pooling_2d
from argmax.networks.layers.torso_end import min_max_scaled
from tests import toys
from tests.toys import X, assert_same, fed, small_agent, weights_of

IMAGES = spaces.Box(0, 255, (2, 5, 6), np.uint8)


def test_a_shift_gives_each_window_of_the_padded_image():
    corners = np.indices((7, 7), np.float32).reshape(2, -1)
    images = np.random.default_rng(0).random((49, 2, 5, 6), np.float32)
    padded = np.pad(images, ((0, 0), (0, 0), (3, 3), (3, 3)), "edge")
    expected = [image[:, y : y + 5, x : x + 6] for image, (y, x) in zip(padded, np.ndindex(7, 7), strict=True)]
    np.testing.assert_array_equal(Shift(3, axis=2).of(images, *corners).array, expected)


def test_an_image_among_other_parts_is_shifted_and_scaled_alone():
    space = spaces.Dict(image=spaces.Box(0, 255, (7, 6, 3), np.uint8), price=spaces.Box(0, 9, (2,)))
    image = np.random.default_rng(0).random((7, 6, 3), np.float32)
    draws = iter([0.0, 0.99])  # down by one row, and left by one column
    nets = types.SimpleNamespace(
        uniform=lambda shape: chainer.Variable(np.full(shape, next(draws), np.float32)),
        normal=lambda shape: chainer.Variable(np.full(shape, -3, np.float32)),
    )
    change = ShiftAndIntensity(parts_of(ObservationEncoding(space)), shift=1, intensity=0.05)
    (found,) = change(nets, chainer.Variable(np.float32([[*image.ravel(), 4, 5]]))).array
    expected = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")[0:7, 2:8] * 0.9  # the draw is clipped to -2
    np.testing.assert_allclose(found, [*expected.ravel(), 4, 5], rtol=1e-6)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_the_shift_grows_a_pixel_at_a_time_and_stays_centred(engine):
    dot = np.zeros((1, 7, 7), np.uint8)
    dot[0, 3, 3] = 255

    def watch(nets, images):
        moves = F.sum(images * np.arange(-3, 4, dtype=np.float32), axis=(1, 2, 3)) / F.sum(images, axis=(1, 2, 3))
        nets.log("left", F.min(moves))
        nets.log("right", F.max(moves))
        return images

    settings = {"random_shift": 2, "shift_ramp_steps": 20, "learning_starts": 1, "train_every": 1, "batch_size": 64}
    space = spaces.Box(0, 255, dot.shape, np.uint8)
    agent = small_agent(space, network={"torso": "mlp"}, augment=watch, engine=engine, seed=0, **settings)
    seen = {}
    for step in range(1, 26):
        agent.observe(dot, 0, 0.0, dot, False)
        metrics = agent.metrics()
        seen[step] = (metrics["augment/left"], metrics["augment/right"])
    assert seen == {step: (-(step // 10), step // 10) for step in seen}


def unit(x):
    return x / np.linalg.norm(x)


def spanning(x):
    return (x - x.min()) / (x.max() - x.min() + 1e-5)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_the_spr_loss_of_an_episode_that_ends_within_its_depth(engine):
    """Only the episode's first step is sampled, as the other has no priority. Two of three future steps are real."""
    settings = {"spr_weight": 2, "future_steps": 3, "learning_starts": 10**6, "replay": {"prioritized": True}}
    agent = small_agent(network={"hidden": [6, 5], "min_max": True}, engine=engine, **settings)
    agent.observe(X[0], 1, 0.0, X[1], False)
    agent.observe(X[1], 0, 0.0, X[2], True)
    networks = agent.core.networks
    replay = agent.core.learner.replay
    networks.target.hidden[1].linear.b.array += 0.3  # so that the two networks cannot be mistaken
    state = replay.get_state()
    state["sampler"]["priorities"][1] = 0
    replay.set_state(state, batches=0)
    online, target, model = map(get_weights, (networks.online, networks.target, networks.loss_links["spr"]))

    def layer(weights, name, x):
        return weights[f"{name}/W"] @ x + weights[f"{name}/b"]

    def latent(weights, x):
        return spanning(np.maximum(layer(weights, "hidden/0/linear", x), 0))

    expected = 0
    predicted = latent(online, X[0])
    for action, seen in ((1, X[1]), (0, X[2])):
        inner = np.maximum(layer(model, "transition/first", np.r_[predicted, np.eye(2)[action]]), 0)
        predicted = spanning(np.maximum(layer(model, "transition/second", inner), 0))
        prediction = layer(model, "predictor", layer(online, "hidden/1/linear", predicted))
        expected += np.sum((unit(prediction) - unit(layer(target, "hidden/1/linear", latent(target, seen)))) ** 2)
    agent.core.learner.update()
    assert agent.metrics()["loss/spr"] == pytest.approx(2 * expected / 3, rel=1e-3)


def test_a_loss_of_ones_own_reads_the_future_and_may_be_called_spr():
    def distance(nets, batch):
        gaps = batch.future_observations[:, :, 1] - batch.observations[:, 1]
        wrong = abs(gaps - gaps.xp.asarray(np.float32([[1], [2]]))) * batch.future_is_real
        return F.sum(wrong, axis=0) + 7 + 0 * F.sum(nets.online(batch.observations).latent, axis=1)

    agent = small_agent(toys.Counter.observation_space, future_steps=2, losses={"spr": distance}, engine="compiled")
    argmax.Trainer(agent, toys.Counter(), progress=False).run(48)
    agent.core.learner.update()
    assert agent.metrics()["loss/spr"] == 7
    with pytest.raises(ArgmaxError, match="name of a built-in term"):
        small_agent(spr_weight=1, losses={"spr": distance})


def test_n_and_gamma_move_geometrically_after_each_reset_that_leaves_a_whole_cycle():
    schedule = ResetSchedule(load_config("bbf.yaml"))
    # The run has 196,002 updates, so a reset at 160,000 would leave less than 40,000.
    assert load_config("bbf.yaml").last_reset == 120_000
    updates = [0, 5_000, 10_000, 39_999, 40_000, 125_000, 160_000]
    assert [schedule.n_step(count) for count in updates] == [10, 5, 3, 3, 10, 5, 3]  # halfway is √30
    middle = 1 - math.sqrt(0.03 * 0.003)
    expected = [0.97, middle, 0.997, 0.997, 0.97, middle, 0.997]
    assert [schedule.gamma(count) for count in updates] == pytest.approx(expected)


@pytest.mark.parametrize("memory", [None, "gru"])
def test_returns_are_built_with_the_n_and_gamma_of_their_update(memory, device):
    """Each reward is 1, and an observation tells its time. So a loss can tell which n and γ its batch was given."""

    def gap(nets, batch):
        ahead = batch.next_observations[:, 1] - batch.observations[:, 1]
        return F.broadcast_to(F.max(ahead), ahead.shape) + 0 * nets.online(batch.observations).q[:, 0]

    def reward(nets, batch):
        return F.broadcast_to(F.max(batch.rewards), batch.rewards.shape) + 0 * nets.online(batch.observations).q[:, 0]

    agent = small_agent(
        toys.Counter.observation_space,
        network={"hidden": [4], "memory": memory},
        **({"sequence_length": 2, "burn_in": 0} if memory else {}),
        n_step=1,
        gamma=0.875,
        anneal={"n_step": 4, "gamma": 0.5, "updates": 2},
        resets={"every_updates": 4},
        losses={"gap": gap, "reward": reward},
        learning_starts=10**6,
        device=device,
        engine="compiled",
    )
    for time in range(30):
        agent.observe([0, time], 0, 1.0, [0, time + 1], False)
    found = []
    for _ in range(6):
        agent.core.learner.update()
        metrics = agent.metrics()
        found.append([metrics[name] for name in ("loss/gap", "loss/reward", "n_step", "gamma")])
    cycle = [[4, 1.875, 4, 0.5], [2, 1.75, 2, 0.75], [1, 1, 1, 0.875], [1, 1, 1, 0.875]]
    np.testing.assert_allclose(found, cycle + cycle[:2], rtol=1e-5)


def test_a_memory_looks_as_far_ahead_as_the_moving_n():
    settings = {"network": {"hidden": [4], "memory": "gru"}, "sequence_length": 3, "burn_in": 1, "engine": "eager"}
    fixed = fed(small_agent(n_step=2, **settings))
    moving = fed(small_agent(n_step=4, anneal={"n_step": 2, "updates": 10**9}, **settings))
    assert_same(weights_of(moving), weights_of(fixed), rtol=1e-5, atol=1e-7)


def test_a_reset_blends_the_torso_renews_the_rest_and_forgets_the_moments(device):
    network = {"hidden": [300, 300], "freeze": ["output"]}
    agent = small_agent(network=network, spr_weight=1, resets={"every_updates": 2, "keep": 0.25}, device=device)
    networks = fed(agent, 41).core.networks
    links = (networks.online, networks.target, networks.loss_links["spr"])
    with networks.device:
        for parameter in (parameter for link in links for parameter in link.params()):
            parameter.array[...] = 8
        (hook,) = agent.core.builder.hooks
        hook.call_if_due(networks, 2, agent.core.learner.program.latest_batch)
    online, target, model = map(get_weights, links)
    for weights in (online, target):
        assert (weights["hidden/0/linear/b"] == 2).all()  # a fresh bias is 0
        assert weights["hidden/0/linear/W"].std() == pytest.approx(0.75 * math.sqrt(2 / 4), rel=0.1)
        assert not weights["hidden/1/linear/b"].any()
        assert weights["hidden/1/linear/W"].std() == pytest.approx(math.sqrt(2 / 300), rel=0.05)
        assert (weights["output/W"] == 8).all()
    assert (online["hidden/1/linear/W"] != target["hidden/1/linear/W"]).all()
    assert (model["transition/first/b"] == 2).all()
    assert not model["predictor/b"].any()
    state = networks.get_state()
    assert not any(moment.any() for moment in state["moments"].values())
    assert (state["updates"], set(state["ages"].values())) == (1, {0})


def test_resets_never_compile_again_and_spare_priors_and_weights_with_no_initializer():
    class Torso(chainer.Link):
        def __init__(self):
            super().__init__()
            with self.init_scope():
                self.gain = chainer.Parameter(np.full(4, 3, np.float32))

        def forward(self, x):
            return x * self.gain

    settings = {"spr_weight": 1, "resets": {"every_updates": 1, "keep": 0}, "optimizer": {"lr": 0}}
    agent = small_agent(network={"torso": Torso(), "head": "ensemble", "hidden": [4]}, engine="compiled", **settings)
    before = weights_of(agent)
    after = weights_of(fed(agent, 60))
    changed = {name for name in before if (before[name] != after[name]).any()}
    assert changed == {"hidden/0/linear/W", "output/W"}
    assert agent.core.learner.compiled_update.compilations == 1


@pytest.mark.parametrize("engine", ["compiled", "eager"])
@pytest.mark.parametrize(("name", "head"), [("adamw", "scalar"), ("sgd", "ensemble")])
def test_weight_decay_is_apart_from_the_gradient_and_spares_biases(name, head, engine, device):
    def after_one_update(decay):
        network = {"hidden": [70, 3], "layer_norm": True, "head": head, "freeze": ["hidden/1/linear"]}
        optimizer = {"name": name, "lr": 0.1, "weight_decay": decay}
        agent = small_agent(network=network, optimizer=optimizer, engine=engine, device=device)
        for parameter in agent.network.params():
            parameter.array += 0.1
        return weights_of(agent), weights_of(fed(agent, 40))

    before, plain = after_one_update(0)
    _, decayed = after_one_update(2)
    for path in before:
        share = 0.2 if path in ("hidden/0/linear/W", "output/W") else 0
        np.testing.assert_allclose(plain[path] - decayed[path], share * before[path], atol=1e-6, err_msg=path)


def test_the_curves_of_a_schedule():
    def levels(**settings):
        schedule = ExplorationSettings(start=1, end=0.01, decay_steps=100, **settings)
        return [schedule.level(step) for step in (0, 50, 100, 200)]

    assert levels(curve="geometric") == pytest.approx([1, 0.1, 0.01, 0.01])
    assert levels(curve="exponential") == pytest.approx([1, *(0.01 + 0.99 / math.e**x for x in (0.5, 1, 2))])
    assert levels(hold_steps=50) == pytest.approx([1, 1, 0.505, 0.01])
    with pytest.raises(ArgmaxError, match="above 0"):
        small_agent(optimizer={"lr_end": 0, "decay_steps": 9, "curve": "geometric"})


def test_curves_are_compiled_into_the_rate_and_into_a_loss():
    def scheduled(nets, batch):
        return 0 * nets.online(batch.observations).q[:, 0] + nets.schedule(2, 1, 40, "exponential")

    def change(**optimizer):
        agent = small_agent(optimizer={"name": "sgd", **optimizer}, losses={"a": scheduled}, engine="compiled")
        return weights_of(fed(agent, 40))["output/b"], agent.metrics()["loss/a"]

    curved, value = change(lr=0.1, lr_end=0.001, decay_steps=80, curve="geometric")
    plain, _ = change(lr=0.01)
    np.testing.assert_allclose(curved, plain, rtol=1e-5)
    assert value == pytest.approx(1 + 1 / math.e)


@pytest.mark.parametrize("tau", [1, 0.25])
def test_a_sync_within_each_update_is_that_of_a_step_before_it(tau, device):
    settings = {"target_tau": tau, "train_every": 1, "device": device, "optimizer": {"lr": 0.01, "eps": 0.01}}
    settings["network"] = {"hidden": [8], "normalize": True}
    within, between = (fed(small_agent(target_sync_every=every, **settings)) for every in ("update", 1))
    assert_same(weights_of(within), weights_of(between), rtol=1e-4, atol=1e-6)
    assert within.target_syncs == within.updates == 21


def test_the_target_network_acts_and_is_the_policy_once_learning_begins():
    agent = small_agent(act_with_target=True, target_sync_every=10**6, optimizer={"lr": 0.1})
    agent.network.output.b.array[:] = [0, 5]  # before learning, which counts
    before = agent.q_values(X)
    assert (before.argmax(axis=1) == 1).all()
    fed(agent).network.output.b.array[:] = [50, 0]
    np.testing.assert_array_equal(agent.q_values(X), before)
    assert agent.act(X[0]) == copy.deepcopy(agent).act(X[0]) == 1
    agent.save("policy.npz")
    loaded = argmax.load("policy.npz")
    np.testing.assert_array_equal(loaded.q_values(X), before)
    loaded.network.output.b.array[:] = [50, 0]
    assert loaded.act(X[0]) == 0
    agent.core.networks.sync_target()
    assert agent.act(X[0]) == 0


def test_pooling_scaling_and_separate_streams_by_hand():
    network = {"torso": "minatar", "width": 2, "padded": True, "pool": 2, "min_max": True, "hidden": [3]}
    agent = small_agent(IMAGES, network={**network, "dueling": True, "separate_streams": True})
    weights = weights_of(agent)
    image = np.random.default_rng(0).integers(256, size=IMAGES.shape, dtype=np.uint8)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image / 255, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2))
    planes = np.maximum(np.einsum("cyxij,ocij->oyx", windows, weights["torso/conv/W"]), 0)
    rows = (slice(0, 3), slice(2, 5))
    columns = (slice(0, 3), slice(3, 6))
    latent = spanning(np.array([plane[y, x].max() for plane in planes for y in rows for x in columns]))
    advantages = weights["output/W"] @ np.maximum(weights["hidden/0/linear/W"] @ latent, 0)
    value = weights["value/W"] @ np.maximum(weights["value_hidden/linear/W"] @ latent, 0)
    assert planes.shape == (32, 5, 6)
    np.testing.assert_allclose(agent.q_values([image])[0], value + advantages - advantages.mean(), atol=1e-6)


def test_half_the_width_gives_half_the_channels_and_is_saved(tmp_path):
    frames = spaces.Box(0, 255, (4, 36, 36), np.uint8)
    agent = small_agent(frames, network={"torso": "nature", "width": 0.5})
    weights = weights_of(agent)
    assert [len(weights[f"torso/conv{at}/W"]) for at in (1, 2, 3)] == [16, 32, 32]
    agent.save(tmp_path / "policy.npz")
    images = np.random.default_rng(0).integers(256, size=(2, *frames.shape), dtype=np.uint8)
    np.testing.assert_array_equal(argmax.load(tmp_path / "policy.npz").q_values(images), agent.q_values(images))
    with pytest.raises(ArgmaxError, match=r"network\.width.*multiple of 0\.25"):
        small_agent(frames, network={"torso": "nature", "width": 0.3})


def test_equal_extremes_share_their_gradient():
    x = chainer.Variable(np.float32([[[[0, 1, 2, 2], [0, 1, 2, 2]]]]))
    (gradient,) = chainer.grad([min_max_scaled(x)[0, 0, 0, 1]], [x])  # which is (1 - lowest) / (highest - lowest)
    np.testing.assert_allclose(gradient.array[0, 0], np.array([[-2, 8, -1, -1], [-2, 0, -1, -1]]) / 16, atol=1e-4)
    (gradient,) = chainer.grad([F.sum(adaptive_pooling_2d(x, 1, "max"))], [x])
    assert gradient.array.sum() == 1


def test_spectral_normalization_divides_the_blocks_filters_by_their_largest_singular_value():
    settings = {"network": {"torso": "impala", "hidden": [3], "spectral_norm": True}, "engine": "eager"}
    agent = small_agent(IMAGES, **settings)
    x = np.random.default_rng(0).random((1, 16, 3, 3), np.float32)
    stage = agent.network.torso[0]
    for _ in range(200):  # each call in training mode is one step of the power iteration
        found = stage[1](x).array
    largest = np.linalg.svd(stage[1].W.array.reshape(16, -1))[1][0]
    np.testing.assert_allclose(found, F.convolution_2d(x, stage[1].W.array / largest, pad=1).array, atol=1e-3)
    assert [hasattr(layer, "W_u") for layer in stage] == [False, True, True, True, True]


def test_the_initializers_are_for_built_in_layers_alone():
    torso = toys.Mlp(4)
    torso.first(X)
    custom_weights = to_numpy(torso.last.W.array)
    network = {"torso": torso, "hidden": [50, 60]}
    weights = weights_of(small_agent(network={**network, "init": "orthogonal"}))
    np.testing.assert_array_equal(weights["torso/last/W"], custom_weights)
    np.testing.assert_allclose(weights["output/W"] @ weights["output/W"].T, 2 * np.eye(2), atol=1e-5)
    weights = weights_of(small_agent(network={**network, "init": "glorot"}))
    assert abs(weights["hidden/1/linear/W"]).max() == pytest.approx(math.sqrt(6 / 110), rel=0.01)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": {"pool": 2}}, "network.pool needs a torso"),
        ({"network": {"hidden": [4], "dueling": True, "separate_streams": True}}, "Add one to network.hidden"),
        ({"network": toys.Mlp(), "spr_weight": 1}, "network.whole to false"),
        ({"resets": {"layers": "head"}}, "agent.resets.layers: the network has no weights under 'head'"),
        ({"gamma": 1, "anneal": {"gamma": 0.9}}, "Lower gamma"),
        ({"target_sync_every": "updates"}, "or update"),
    ],
)
def test_a_part_that_cannot_work_says_why(settings, message):
    with pytest.raises(ArgmaxError, match=message):
        small_agent(**settings)


@pytest.mark.parametrize("future_steps", [None, 2])
def test_a_loss_that_reads_too_far_ahead_is_told_of_the_key(future_steps):
    def third_step(nets, batch):
        return F.sum(nets.online(batch.future_observations[2]).q, axis=1)

    with pytest.raises(ArgmaxError, match=r"set agent\.future_steps"):
        small_agent(losses={"third": third_step}, future_steps=future_steps)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"agent.random_shift": 7}, "would move an image of 7×6 out of sight"),
        ({"optimizer": {"lr": 0.1, "weight_decay": 15}}, "which is -0.5"),
        ({"agent.losses.spr.weight": 2}, "with agent.spr_weight"),
    ],
)
def test_a_part_refuses_a_value_that_would_ruin_the_run(keys, message):
    with pytest.raises(ArgmaxError, match=message):
        toys.train(**{"env.id": "tests.toys:small_images", "engine": "eager", **keys})
