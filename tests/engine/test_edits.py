"""Whatever a user does to a link is obeyed in both engines, or the run falls back with one warning."""

import collections
import dataclasses
import functools
import math
import types

import numpy as np
import pytest

from argmax import F, L, chainer
from argmax.engine.frontend.link_copies import copy_link
from tests.toys import assert_same, small_agent, weights_of

X = np.random.default_rng(1).standard_normal((64, 4), np.float32) + 1
KNOBS = types.SimpleNamespace(scale=1.0)


def linear(inputs, outputs, seed=0):
    return L.Linear(inputs, outputs, initialW=np.random.default_rng(seed).normal(0, 0.5, (outputs, inputs)))


@dataclasses.dataclass(slots=True)
class Options:
    scale: float = 1.0


class Base(chainer.Chain):
    scale = 1.0

    def __init__(self, middle=lambda link, h: h):
        super().__init__()
        self.middle = middle
        self.activation = F.tanh
        self.factors = [1.0]
        self.mask = np.ones(8, bool)
        self.calls = 0
        self.options = Options()
        self.flags = set()
        self.recent = collections.deque([1.0], 1)
        self.add_persistent("mean", np.zeros(8, np.float32))
        with self.init_scope():
            self.a = linear(4, 8)
            self.b = linear(8, 2)

    def forward(self, x):
        scale = (
            self.scale * self.factors[0] * KNOBS.scale * self.options.scale * self.recent[0] * 0.3 ** len(self.flags)
        )
        return self.b(self.middle(self, self.activation(self.a(x)))) * scale


def outcome(engine, build, edit=lambda link: None, **settings):
    KNOBS.scale = 1.0
    Base.scale = 1.0
    optimizer = {"lr": 0.02, "eps": 0.01}
    agent = small_agent(
        network=build(),
        engine=engine,
        optimizer=optimizer,
        learning_starts=8,
        train_every=2,
        target_sync_every=10,
        **settings,
    )
    for at in range(48):
        if at == 24:
            agent.q_values(X[:4])
            edit(agent.network)
        agent.observe(X[at], at % 2, X[at, 0], X[at + 1], at % 7 == 6)
    return agent, {**weights_of(agent), "q": agent.q_values(X[:4])}


def replace_layer(link, layer):
    with link.init_scope():
        del link.b
        link.b = layer


def widen(link):
    link.a.W.array = np.ones((3, 4), "f") / 4
    link.a.b.array = np.zeros(3, "f")
    link.b.W.array = np.eye(2, 3, dtype="f")


EDITS = {
    "attribute": lambda link: setattr(link, "scale", 0.3),
    "class attribute": lambda link: setattr(Base, "scale", 0.3),
    "global": lambda link: setattr(KNOBS, "scale", 0.3),
    "list item": lambda link: link.factors.insert(0, 0.3),
    "slot": lambda link: setattr(link.options, "scale", 0.3),
    "set": lambda link: link.flags.add("small"),
    "deque": lambda link: link.recent.append(0.3),
    "function": lambda link: setattr(link, "activation", F.sigmoid),
    "array": lambda link: setattr(link.b.W, "array", np.ones((2, 8), "f")),
    "arrays of other shapes": widen,
    "parameter": lambda link: setattr(link.b, "W", chainer.Parameter(np.ones((2, 8), "f"))),
    "layer": lambda link: replace_layer(link, linear(8, 2, seed=5)),
    "layer of open size": lambda link: replace_layer(link, L.Linear(None, 2)),
    "frozen layer": lambda link: link.a.disable_update(),
    "spectral normalization": lambda link: add_spectral(link.b),
}


def add_spectral(layer):
    layer.add_hook(chainer.link_hooks.SpectralNormalization())
    layer.W_u[...] = [0.6, 0.8]


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_obeyed_and_stays_compiled(edit, caplog):
    agent, found = outcome("compiled", Base, edit)
    with chainer.using_config("train", False):
        np.testing.assert_allclose(found["q"], agent.network(X[:4]).array, atol=1e-5)
    assert_same(found, outcome("eager", Base, edit)[1], rtol=1e-3, atol=1e-5)
    assert np.abs(found["q"] - outcome("compiled", Base)[1]["q"]).max() > 1e-3
    assert not caplog.text


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_a_frozen_layer_stands_still_until_it_is_thawed(engine, device):
    agent = small_agent(network=Base(), engine=engine, learning_starts=1, train_every=1, device=device)
    for change, moves in ((agent.network.a.disable_update, False), (agent.network.enable_update, True)):
        change()
        before = weights_of(agent)
        for at in range(3):
            agent.observe(X[at], 0, 1.0, X[at + 1], False)
        assert [(weights_of(agent)[key] != before[key]).any() for key in ("a/W", "b/W")] == [moves, True]


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_a_shared_layer_is_stepped_once(engine):
    """Q = w * w * x with w = 1 and x = 1. Its squared error from 0 has the gradient 4, and the rate is 0.1."""
    shared = L.Linear(2, 2, nobias=True, initialW=np.eye(2))
    settings = {"optimizer": {"name": "sgd", "lr": 0.1}, "loss": "mse", "learning_starts": 1, "train_every": 1}
    agent = small_agent(network=chainer.Sequential(lambda x: x[:, :2], shared, shared), engine=engine, **settings)
    agent.observe([1, 0, 0, 0], 0, 0.0, [0, 0, 0, 0], True)
    assert shared.W.array[0, 0] == pytest.approx(0.6)


def running_mean(link, h):
    if chainer.config.train:
        link.mean[...] += 1e-4 * (h.array.mean(axis=0) - link.mean)
    return h - link.mean


def replaced_mean(link, h):
    if chainer.config.train:
        link.mean = 0.9 * link.mean + 0.1 * h.array.mean(axis=0)
    return h - link.mean


def counting(link, h):
    link.calls += chainer.config.train
    return h * (1 + (link.calls > 10))


def clipped_in_place(link, h):
    h = h * 1
    np.clip(h.array, -0.999, 0.999, out=h.array)
    return h


def set_own_rate(link):
    link.a.W.update_rule.hyperparam.alpha = 0.1


def thin_out(link):
    link.mask[:4] = False


NEEDS_CHAINER = {
    "state changed in place": (running_mean, None),
    "state replaced": (replaced_mean, None),
    "a counter": (counting, None),
    "a write into a variable": (clipped_in_place, None),
    "a rare branch": (lambda link, h: h * 2 if abs(h.array).min() > 0.999 else h, None),
    "NumPy's random numbers": (lambda link, h: h * np.random.rand() if chainer.config.train else h, None),  # noqa: NPY002
    "a layer inside F.forget": (lambda link, h: F.forget(lambda x: x * link.a.b, h), None),
    "a parameter's own rate": (lambda link, h: h, set_own_rate),
}


@pytest.mark.parametrize(("middle", "edit"), NEEDS_CHAINER.values(), ids=NEEDS_CHAINER)
def test_what_cannot_be_compiled_falls_back_with_one_warning(middle, edit, caplog):
    agent, found = outcome("auto", lambda: Base(middle), edit or (lambda link: None))
    assert (agent.engine, len(caplog.records)) == ("eager", 1)
    assert_same(found, outcome("eager", lambda: Base(middle), edit or (lambda link: None))[1], rtol=1e-3, atol=1e-5)


USES_RAW_ARRAYS = {
    "a mask made from a matrix": (lambda link, h: h * (link.a.W.array[:, 0] > 0).astype("f"), lambda link: None),
    "a condition from raw arrays": (lambda link, h: F.where(h.array > 0.9, h * 2, h), lambda link: None),
    "an array that is converted": (lambda link, h: h * link.mask, thin_out),
}


@pytest.mark.parametrize(("middle", "edit"), USES_RAW_ARRAYS.values(), ids=USES_RAW_ARRAYS)
def test_code_on_raw_arrays_learns_the_same_when_compiled(middle, edit, caplog):
    found = [outcome(engine, lambda: Base(middle), edit)[1] for engine in ("compiled", "eager")]
    assert_same(*found, rtol=1e-3, atol=1e-5)
    assert not caplog.text


def test_a_value_that_keeps_changing_ends_in_plain_chainer(caplog):
    hooks = {"fade": lambda nets: setattr(nets.online, "scale", 1 - nets.updates / 50)}
    agent, found = outcome("auto", Base, hooks=hooks)
    assert (agent.engine, caplog.text.count("keep changing")) == ("eager", 1)
    assert_same(found, outcome("eager", Base, hooks=hooks)[1], rtol=1e-3, atol=1e-5)


def test_a_write_into_a_float32_array_needs_no_new_plan(caplog):
    hooks = {"fade": lambda nets: nets.online.mean.fill(nets.updates / 50)}
    found = [
        outcome(engine, lambda: Base(lambda link, h: h - link.mean), hooks=hooks)[1] for engine in ("compiled", "eager")
    ]
    assert_same(*found, rtol=1e-3, atol=1e-5)


def test_what_no_guard_can_see_is_found_by_a_later_trace(monkeypatch, caplog):
    monkeypatch.setattr(math, "own_clock", 1.0, raising=False)  # `math` is taken to have no state
    agent = small_agent(network=Base(lambda link, h: h * math.own_clock))
    agent.q_values(X[:1])
    math.own_clock = 0.0
    assert not agent.q_values(X[:1]).any()
    assert "Calls since number 1 may have used an outdated value" in caplog.text


def test_a_variable_that_forward_leaves_on_the_link_is_current():
    def keep(link, h):
        link.hidden = h
        return h

    agent = small_agent(network=Base(keep), engine="compiled")
    for at in range(3):
        agent.q_values(X[at : at + 1])
        np.testing.assert_allclose(
            agent.network.hidden.array, np.tanh(agent.network.a(X[at : at + 1]).array), atol=1e-6
        )


class WithLambdas(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            first = linear(4, 8)
            self.a = first
            self.b = linear(8, 2)
            self.both = chainer.Sequential(lambda x: F.tanh(first(x)), lambda h: self.b(h))

    def forward(self, x):
        return self.both(x)


@pytest.mark.parametrize(
    ("keep", "find"),
    [
        (lambda f: f, lambda kept: kept),
        (lambda f: [f], lambda kept: kept[0]),
        (lambda f: {"f": (1, f)}, lambda kept: kept["f"][1]),
        (lambda f: types.SimpleNamespace(f=f), lambda kept: kept.f),
        (functools.partial, lambda kept: kept),
        (lambda f: lambda: f(), lambda kept: kept),
    ],
    ids=["attribute", "list", "tuple in a dict", "object", "partial", "closure"],
)
def test_a_copys_lambda_uses_the_copys_layer_wherever_it_is_kept(keep, find):
    link = WithLambdas()
    link.kept = keep(lambda: link.a)
    twin = copy_link(link)
    assert find(twin.kept)() is twin.a
    assert find(link.kept)() is link.a is not twin.a


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_lambdas_in_the_target_network_use_its_own_layers(engine):
    ours = outcome(engine, WithLambdas)[1]
    plain = outcome("eager", Base)[1]
    del plain["mean"], plain["mask"]
    assert_same(ours, plain, rtol=0, atol=1e-5)


@pytest.mark.parametrize("engine", ["compiled", "eager"])
def test_a_layer_that_was_frozen_before_the_agent_existed_stays_so(engine):
    def build():
        link = Base()
        link.a.disable_update()
        return link

    found = outcome(engine, build)[1]
    assert [(found[f"{name}/W"] == Base()[name].W.array).all() for name in "ab"] == [True, False]
