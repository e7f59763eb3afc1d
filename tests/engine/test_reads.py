"""A trace sees each read of a number: the plan follows it, or the function falls back before its first call."""

import collections
import copy
import ctypes
import functools
import itertools
import math
import os
import pathlib
import pickle
import random
import time

import numpy as np
import pytest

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
    "an iterator": functools.partial(lambda calls, x: next(calls) > 999, itertools.count()),
    "a file": lambda x: pathlib.Path(os.devnull).open().close(),
}


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_any_other_read_is_refused_with_its_line(escape):
    step, _ = compiled(lambda x: (escape(x), x * 2)[1])
    with pytest.raises(ArgmaxError, match=r"cannot be compiled, because .* at test_reads\.py, line \d+"):
        step()


Pair = collections.namedtuple("Pair", "table other")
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
