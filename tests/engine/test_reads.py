"""A trace sees each read of a number: the plan follows it, or the function falls back before its first call."""

import collections
import contextvars
import copy
import ctypes
import functools
import itertools
import math
import os
import pathlib
import pickle
import random
import secrets
import sys
import threading
import time
import types
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.random import default_rng

from argmax import ArgmaxError, F, L, chainer
from argmax.engine.arrays import to_numpy
from argmax.engine.device_selection import choose_device
from argmax.engine.engine import Engine
from argmax.engine.guards.guard import Guard
from argmax.engine.programs import Program
from tests.toys import assert_same, fed, small_agent, weights_of

RARE = np.array([[-999, 2, np.nan], [0.5, np.inf, -999]], np.float32)
LAYER = L.Linear(3, 3)


def compiled(function, device="cpu"):
    """A function of one variable that must compile, and its input array, which starts as ones."""
    device = choose_device(device)
    with device:
        x = device.xp.ones(RARE.shape, np.float32)
    program = Program(lambda x: {"y": chainer.as_variable(function(x))}, {"x": x}, [Guard(lambda: [function])])
    return Engine("compiled", device, 0).compile(program), x


def comparisons(a, xp):
    return xp.stack(
        [a == -999, a != 2, a < 0.5, a <= 0.5, a < 2, a >= a[::-1], (a > 0) & ~(a > 1) | (a < -5) ^ (a < 1)]
    )


RECORDED = {
    "comparisons": comparisons,
    "tests of NaN": lambda a, xp: np.concatenate([np.isnan(a), np.isinf(a), np.isfinite(a)]),
    "where": lambda a, xp: np.where(np.isfinite(a), 1 - a * 2 / (abs(a) + 3), 0) ** 2,
    "masks as numbers": lambda a, xp: (a > 0).astype("f") + (a == 2) * np.clip(a, -1, 1),
    "reductions": lambda a, xp: np.where((a == -999).any(axis=1), a[:, :2].T.max(axis=0), a.reshape(-1)[:2].std()),
    "indices": lambda a, xp: xp.asarray(a)[xp.arange(2), a[:, :2].argmax(axis=1)],
}


@pytest.mark.parametrize("function", RECORDED.values(), ids=RECORDED)
def test_numpy_on_a_variables_array_compiles(function, caplog):
    step, x = compiled(lambda x: function(x.array, x.xp))
    step()
    x[...] = RARE
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(step()["y"], function(RARE, np), rtol=1e-6, strict=True)
    assert not caplog.text


def test_a_sentinel_that_no_trace_has_met_is_replaced(device):
    step, x = compiled(lambda x: F.where(x.array == -999, x * 0, x) * (x.xp.asarray(x.array) < 1), device)
    step()
    x[0, 0] = -999
    x[1, 0] = -998
    assert to_numpy(step()["y"]).tolist() == [[0, 0, 0], [-998, 0, 0]]


def swallowing(x):
    try:
        return float(x.array[0, 0])
    except Exception:
        return 1.0


def importing_a_generator(x):
    import numpy

    return numpy.random.default_rng().random() < 1e-9


ESCAPES = {
    "if": lambda x: 0 if x.array[0, 0] == -999 else 1,
    "float": lambda x: float(x.data[0, 0]),
    "item": lambda x: x[0, 0].item(),
    "math": lambda x: math.isnan(x.raw_array[0, 0]),
    "max": lambda x: max(x.array[0]),
    "in": lambda x: -999 in x.array,
    "a list's index": lambda x: [1, 2, 3][x.array[0].argmax()],
    "an array's index": lambda x: np.ones(3, "f")[x.array[0].argmax()],
    "a slice": lambda x: x[:, : x.array[0].argmax()],
    "a mask as an index": lambda x: x[x.array != -999],
    "a node's setting": lambda x: F.leaky_relu(x, x.array.max()),
    "np.array": lambda x: np.array(x.array),
    "a function with no rule": lambda x: np.nan_to_num(x.array),
    "float64": lambda x: x.array.astype(float).sum(),
    "tolist": lambda x: x.array.tolist(),
    "flat": lambda x: x.array.flat[0],
    "a view": lambda x: x.array.view(np.int32),
    "the buffer": lambda x: memoryview(x.array),
    "the address": lambda x: ctypes.c_float.from_address(x.array.ctypes.data),
    "the array interface": lambda x: x.array.__array_interface__,
    "DLPack": lambda x: np.from_dlpack(x.array),
    "pickle": lambda x: pickle.dumps(x.array),
    "a deep copy": lambda x: copy.deepcopy(x.array),
    "text": lambda x: "nan" in str(x),
    "assignment": lambda x: np.zeros((2, 3)).__setitem__(..., x.array),
    "out": lambda x: np.add(x.array, 1, out=np.zeros((2, 3), "f")),
    "a parameter": lambda x: bool(LAYER.W.array.max() > 99),
    "a function of Chainer's": lambda x: F.fix(x),
    "a caught error": swallowing,
    "a clock": lambda x: time.time() < 0,
    "a local import": lambda x: __import__("time").time() < 0,
    "Python's random numbers": lambda x: random.random() < 1e-9,
    "NumPy's random numbers": lambda x: x * (np.random.rand() < 1e-9),  # noqa: NPY002
    "a generator": lambda x, rng=np.random.default_rng(0): rng.random() < 1e-9,  # noqa: B008
    "a new generator": lambda x: np.random.default_rng().random() < 1e-9,
    "a new RandomState": lambda x: x.xp.random.RandomState().rand() < 1e-9,
    "a new bit generator": lambda x: np.random.Generator(np.random.Philox()).random() < 1e-9,
    "a generator imported by name": lambda x: default_rng().random() < 1e-9,
    "a generator imported in the function": importing_a_generator,
    "secrets": lambda x: secrets.randbelow(10**9) == 0,
    "uuid": lambda x: uuid.uuid4().int == 0,
    "the system's random bytes": lambda x: os.urandom(8) == b"",
    "an iterator": functools.partial(lambda calls, x: next(calls) > 999, itertools.count()),
    "a file": lambda x: pathlib.Path(os.devnull).open().close(),
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_any_other_read_is_refused_with_its_line(escape):
    step, _ = compiled(lambda x: (escape(x), x * 2)[1])
    with pytest.raises(ArgmaxError, match=r"cannot be compiled, because .* at test_reads\.py, line \d+"):
        step()


def test_scipys_random_numbers_are_refused():
    stats = pytest.importorskip("scipy.stats")
    step, _ = compiled(lambda x: x * float(stats.uniform.rvs() < 1e-9))
    with pytest.raises(ArgmaxError, match="random numbers"):
        step()


Pair = collections.namedtuple("Pair", "table other")


def cached_settings():
    return functools.cache(lambda: {"a": 1})


def with_cached_method():
    class Holder:
        a = 1

        @functools.cache  # noqa: B019
        def scaled(self, by):
            return self.a * by

    return Holder()


def clear_cache(holder):
    holder.a = 3
    type(holder).scaled.cache_clear()


PLACES = {  # how to make it, how to read 1 from it, and how to change that to 3
    "a long list": (lambda: [1.0] * 2000, lambda p: p[7], lambda p: p.__setitem__(7, 3.0)),
    "its length": (lambda: [0] * 2000, lambda p: len(p) - 1999, lambda p: p.extend([0, 0])),
    "its sum": (lambda: [1] + [0] * 2000, lambda p: sum(p), lambda p: p.__setitem__(-1, 2)),
    "a long dict": (lambda: dict.fromkeys(range(2000), 1), lambda p: p[7], lambda p: p.update({7: 3})),
    "a key that it lacks": (lambda: dict.fromkeys(range(2000)), lambda p: p.get("a", 1), lambda p: p.update(a=3)),
    "a dict in a long list": (lambda: [{"a": 1}] * 2000, lambda p: p[7]["a"], lambda p: p[7].update(a=3)),
    "a renamed key": (lambda: {"a": 3}, lambda p: p.get("b", 1), lambda p: p.update(b=p.pop("a"))),
    "an array's element": (lambda: np.ones(9), lambda p: p[7], lambda p: p.fill(3)),
    "an array's mean": (lambda: np.ones(9), lambda p: float(np.mean(p[2:])), lambda p: p.fill(3)),
    "an array in a tuple": (lambda: Pair(np.ones(2, int), 0), lambda p: int(p.table[0]), lambda p: p.table.fill(3)),
    "a library's object": (lambda: collections.UserDict(a=1), lambda p: p["a"], lambda p: p.update(a=3)),
    "a context variable": (lambda: contextvars.ContextVar("a"), lambda p: p.get(1), lambda p: p.set(3)),
    "a thread's own": (threading.local, lambda p: getattr(p, "a", 1), lambda p: setattr(p, "a", 3)),
    "a cached object": (cached_settings, lambda p: p()["a"], lambda p: p().update(a=3)),
    "a cached method": (with_cached_method, lambda p: p.scaled(by=1), clear_cache),
    "a function's attribute": (lambda: lambda: 0, lambda p: getattr(p, "a", 1), lambda p: setattr(p, "a", 3)),
    "a default argument": (lambda: lambda *, a=1: a, lambda p: p(), lambda p: p.__kwdefaults__.update(a=3)),
    "a new attribute of a class": (
        lambda: type("Holder", (), {})(),
        lambda p: getattr(p, "A".lower(), 1),
        lambda p: setattr(type(p), "a", 3),
    ),
}


@pytest.mark.parametrize(("make", "read", "change"), PLACES.values(), ids=PLACES)
def test_a_number_is_followed_at_once_wherever_it_is_kept(make, read, change):
    place = make()
    step, _ = compiled(lambda x: x * read(place))
    assert [step()["y"][0, 0] for _ in range(3)] == [1, 1, 1]
    change(place)
    assert (step()["y"][0, 0], step.compilations) == (3, 2)


def test_an_environment_variable_is_followed(monkeypatch):
    step, _ = compiled(lambda x: x * float(os.environ.get("A_WEIGHT", "1")))
    assert [step()["y"][0, 0] for _ in range(3)] == [1, 1, 1]
    monkeypatch.setenv("A_WEIGHT", "3")
    assert step()["y"][0, 0] == 3


def importing_a_weight():
    from a_users_module import weight

    return weight


MODULE_READS = {
    "an import": importing_a_weight,
    "sys.modules": lambda: getattr(sys.modules["a_users_module"], "WEIGHT".lower()),
    "globals": lambda: globals().get("a_weight".upper(), 1),
}


@pytest.mark.parametrize("read", MODULE_READS.values(), ids=MODULE_READS)
def test_a_modules_variable_is_followed_however_it_is_found(read, monkeypatch):
    module = types.ModuleType("a_users_module")
    module.weight = 1
    monkeypatch.setitem(sys.modules, module.__name__, module)
    step, _ = compiled(lambda x: x * read())
    assert [step()["y"][0, 0] for _ in range(3)] == [1, 1, 1]
    module.weight = 3
    monkeypatch.setitem(globals(), "A_WEIGHT", 3)
    assert (step()["y"][0, 0], step.compilations) == (3, 2)


def test_a_class_that_is_found_in_a_trace_may_be_copied_there():
    kinds = collections.UserDict(settings=type("Settings", (), {"weight": 3}))
    step, _ = compiled(lambda x: x * copy.copy(kinds["settings"]()).weight)
    assert ([step()["y"][0, 0] for _ in range(3)], step.compilations) == ([3, 3, 3], 1)


def test_each_thread_gets_its_own_value():
    class Local(threading.local):
        weight = 3

    local = Local()
    local.weight = 1
    step, _ = compiled(lambda x: x * local.weight)
    assert [step()["y"][0, 0] for _ in range(3)] == [1, 1, 1]
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(step).result()["y"][0, 0] == 3


@pytest.mark.parametrize("config", ["config", "global_config"])
def test_a_users_flag_in_chainers_config_is_followed(config, monkeypatch):
    step, _ = compiled(lambda x: x * getattr(getattr(chainer, config), "weights", [1])[0])
    assert [step()["y"][0, 0] for _ in range(3)] == [1, 1, 1]
    monkeypatch.setattr(chainer.global_config, "weights", [2], raising=False)
    assert step()["y"][0, 0] == 2
    chainer.global_config.weights[0] = 3
    assert step()["y"][0, 0] == 3
    with chainer.using_config("weights", [4]):
        assert step()["y"][0, 0] == (4 if config == "config" else 3)
    assert step()["y"][0, 0] == 3


def test_a_flag_that_the_function_sets_for_itself_and_a_seeded_generator_compile():
    def function(x):
        with chainer.using_config("weight", 3), chainer.using_config("train", True):
            return x * chainer.config.weight * chainer.config.train * int(np.random.default_rng(0).integers(2, 3))

    step, _ = compiled(function)
    assert ([step()["y"][0, 0] for _ in range(3)], step.compilations) == ([6, 6, 6], 1)


def test_only_what_was_read_needs_a_new_plan():
    numbers = [1.0] * 2000
    table = np.ones(9, np.float32)
    step, _ = compiled(lambda x: x * numbers[0] * table[0] * x.xp.asarray(table[3:6]))
    step()
    numbers[1] = 5.0
    table[1:] = 2
    assert (step()["y"][0, 0], step.compilations) == (2, 1)
    assert (type(numbers), type(table)) == (list, np.ndarray)


def test_a_loss_may_use_another_agents_network(caplog):
    def trained(engine):
        teacher = small_agent(network={"hidden": [8]}, seed=5)

        def distil(nets, batch):
            with chainer.no_backprop_mode():
                wanted = teacher.network(batch.observations) * teacher.config.agent.gamma
            return F.sum((nets.online(batch.observations).q - wanted) ** 2, axis=1)

        agent = fed(small_agent(losses={"distil": distil}, engine=engine, optimizer={"name": "sgd", "lr": 0.01}))
        for parameter in teacher.network.params():
            parameter.array += 1
        return weights_of(fed(agent))

    assert_same(trained("compiled"), trained("eager"), rtol=1e-4, atol=1e-6)
    assert not caplog.text


def test_a_function_that_a_notebook_reloads_in_place_is_followed_at_once():
    def scaled(x):
        return 2 * x

    step, _ = compiled(scaled)
    for _ in range(300):
        step()
    scaled.__code__ = (lambda x: 9 * x).__code__
    assert step()["y"][0, 0] == 9
