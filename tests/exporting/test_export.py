import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError, F, L, chainer
from argmax.cli import main
from tests import toys
from tests.agents.test_dict_observations import SHOP, ByName
from tests.engine.zoo import Net
from tests.envs.test_environments import SPACES
from tests.exporting.cases import batch_of, by_name
from tests.toys import assert_same, small_agent, weights_of

IMAGES = spaces.Box(0, 255, (38, 41, 3), np.uint8)
ALL = {"dueling": True, "noisy": True, "layer_norm": True, "hidden": [8, 8], "atoms": 5}
SLICES = [
    lambda x, a: a(x[:, :2]) + a(x[:, 2:]),
    lambda x, a: a(x[:, ::-1]) * x[:, -1, None],
    lambda x, a: a(x[..., [3, 0]]) - F.reshape(x, (-1, 2, 2))[:, 1],
    lambda x, a: sum(a(half) for half in F.split_axis(x, 2, 1)),
    lambda x, a: a(F.clip(abs(x) ** 2, 0.1, 1.0) + 1 / (2 - F.tanh(x))),
]
ON_ARRAYS = [
    lambda x, a: a(F.where(x.array > 0.1, x, x.xp.zeros_like(x.array))),
    lambda x, a: a(F.where((x.array < 0) | ~np.isfinite(x.array) ^ (x.array[:, :1] != 0), x * x, -x)),
    lambda x, a: a(np.where(np.where(x.array > 0, x.array > 1, x.array < -1), np.floor(x.array), np.ceil(x.array))),
    lambda x, a: a(np.sign(x.array) * np.log1p(np.square(x.array)) + np.expm1(x.array.clip(-1, 0.5)).copy()),
    lambda x, a: a(x * (x.array > 0).all(axis=1, keepdims=True).astype(np.float32) + x.array.std(1, keepdims=True)),
    lambda x, a: a(x * (x.array.argmax(axis=1) > x.array.argmin(axis=1))[:, None].astype(np.float32)),
    lambda x, a: a(np.maximum(x.array, x.array[:, :1]) + 2**x.array + np.abs(x.array) ** np.cos(x.array[:, :1]) ** 2),
    lambda x, a: a(np.swapaxes(x.array.reshape(len(x), 2, 2), 1, 2).reshape(len(x), 4)),
]


def pooled(size, stride, pad):
    """A network that max-pools inputs which are all below zero, so that padding with zeros would show."""
    return Net(lambda x, a: a(F.relu(F.max_pooling_2d(x - 2, size, stride, pad) + 2)), L.Linear(None, 2))


@pytest.mark.parametrize(
    ("space", "network"),
    [
        *((IMAGES, {"torso": torso}) for torso in ("mlp", "nature", "impala", "minatar")),
        *((toys.VECTORS, {"head": head, **ALL}) for head in ("categorical", "quantile", "implicit")),
        (IMAGES, {"head": "implicit", **ALL}),
        (IMAGES, toys.Mlp()),
        *((IMAGES, pooled(*sizes)) for sizes in [(3, 3, 1), (3, 2, 1), (2, 2, 0), (2, 2, 1), ((3, 2), (3, 1), (1, 0))]),
        (SHOP, {"normalize": True}),
        (SHOP, {"torso": ByName(), "whole": True, "parts": True}),
        *((toys.VECTORS, Net(function, L.Linear(None, 2))) for function in SLICES + ON_ARRAYS),
        *((space, {"hidden": [8]}) for space, _ in SPACES.values()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_onnxruntime_gives_our_q_values_from_raw_observations(space, network):
    agent = small_agent(space, network=network, engine="eager")
    argmax.export(agent, "model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    space.seed(0)
    for count in (1, 5):
        samples = [space.sample() for _ in range(count)]
        (found,) = session.run(["q_values"], by_name(batch_of(space, samples)))
        np.testing.assert_allclose(found, agent.q_values(samples), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["double_dqn", "c51", "bcq"])
def test_onnx_has_a_trained_agents_scales_and_says_what_its_spaces_are(name):
    actions = spaces.Discrete(2, start=5)
    logged = argmax.Demonstrations(1e5 * toys.X, 5 + (toys.X[:, 0] > 0), 1e3 * toys.X[:, 1], np.ones(64, bool))
    settings = {"name": name, "reward_scale": "auto", "value_rescale": True, "network": {"normalize": True}}
    agent = small_agent(actions=actions, demos={"path": logged, "pretrain_updates": 40}, engine="eager", **settings)
    argmax.Trainer(agent, progress=False).run(0)
    argmax.export(agent, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (found,) = session.run(["q_values"], {"observations": logged.observations})
    np.testing.assert_allclose(found, agent.q_values(logged.observations), rtol=1e-3, atol=0.05)
    about = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert about["actions"] == [5, 6]
    assert about["observation_space"] == {"type": "Box", "shape": [4], "dtype": "float32", "low": None, "high": None}


@pytest.mark.parametrize(
    ("function", "cause"),
    [(lambda x, a: F.arctan(a(x)), "Arctan"), (lambda x, a: a(np.sort(x.array)), "`sort` at .*line")],
)
@pytest.mark.parametrize("engine", ["auto", "eager"])
def test_what_onnx_cannot_hold_is_refused(function, cause, engine):
    with pytest.raises(ArgmaxError, match=cause):
        argmax.export(small_agent(network=Net(function, L.Linear(4, 2)), engine=engine), "model.onnx")
    assert not list(Path().iterdir())


def test_numpy_arithmetic_in_a_network_is_exported():
    agent = small_agent(network=Net(lambda x, a: a(x.array * 2), L.Linear(4, 2)))
    argmax.export(agent, "model.onnx")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["q_values"], {"observations": x})
    np.testing.assert_allclose(found, agent.network[0](x * 2).array, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "load"), [("w.npz", chainer.serializers.load_npz), ("w.h5", chainer.serializers.load_hdf5)]
)
def test_chainers_serializers_load_the_weights(name, load):
    agent = toys.train(network={"torso": "tests.toys:Mlp", "whole": True, "hidden": []}).agent
    main(["export", "run", "--out", name, "--trust"])
    link = toys.Mlp()
    load(name, link)
    np.testing.assert_array_equal(link.first.W.array, agent.network.first.W.array)
    with pytest.raises(SystemExit, match="2"):
        main(["export", "run", "--out", "run/last.npz", "--trust"])


def test_a_run_starts_from_a_policy_or_an_export():
    teacher = toys.train("teacher").agent
    argmax.export(teacher, "weights.npz")
    for number, source in enumerate(("teacher", Path("teacher/best.npz"), "weights.npz")):
        state = toys.train(f"run{number}", init_from=source, steps=0, seed=9).agent.core.get_state()["engine"]
        assert_same(state["online"], weights_of(teacher))
        assert_same(state["target"], weights_of(teacher))
    with pytest.raises(ArgmaxError, match="init_from: the weights do not fit"):
        toys.train(init_from="teacher", network__hidden=[3])


@pytest.mark.parametrize("normalize", [False, True])
def test_bare_weights_see_observations_as_they_did_whatever_the_shipped_config_says(normalize):
    settings = {"env.id": "CartPole-v1", "steps": 0, "eval.episodes": 0}
    config = "cartpole.yaml" if normalize else "vectors.yaml"
    assert argmax.train(config, settings).agent.config.network.normalize is not normalize
    first = argmax.train(config, settings | {"network.normalize": normalize, "seed": 1}).agent
    chainer.serializers.save_npz("model.npz", first.network)
    second = argmax.train(config, settings | {"init_from": "model.npz"}).agent
    assert second.config.network.normalize is normalize
    beyond_the_normalizers_clip = np.full((1, 4), 20, np.float32)
    np.testing.assert_allclose(*(agent.q_values(beyond_the_normalizers_clip) for agent in (first, second)))


def test_a_chainerrl_nature_dqn_is_imported():
    """The links are nested as ChainerRL nests them, and saved by Chainer's own serializer."""
    head = chainer.ChainList(
        L.Convolution2D(4, 32, 8, 4), L.Convolution2D(32, 64, 4, 2), L.Convolution2D(64, 64, 3), L.Linear(3136, 512)
    )
    model = chainer.ChainList(head, L.Linear(512, 6))
    chainer.serializers.save_npz("model.npz", model)
    settings = {"init_from": "model.npz", "steps": 0, "eval.episodes": 0, "replay.capacity": 10}
    frames = np.random.default_rng(0).integers(0, 256, (1, 4, 84, 84), np.uint8)
    h = frames.astype(np.float32) / 255
    for layer in head:
        h = F.relu(layer(h))
    np.testing.assert_allclose(
        argmax.train("nature_dqn.yaml", settings).agent.q_values(frames), model[1](h).array, atol=1e-5
    )
