"""Each rule, forward and backward on each device, against plain Chainer on the CPU."""

import numpy as np
import pytest

from argmax import F, L, chainer
from argmax.engine.device_selection import choose_device
from argmax.engine.devices import Cpu
from argmax.engine.engine import Engine
from argmax.engine.frontend import functions
from argmax.engine.frontend.links import global_random
from argmax.engine.plan import lowering, picks
from argmax.engine.plan.operations import MatMul
from argmax.engine.plan.rules import RULES
from argmax.engine.programs import Program
from argmax.networks import adaptive_pooling_2d
from tests.engine import zoo
from tests.engine.harness import assert_close, differentiated, with_held_arrays

INDICES = np.array([2, 0, 1, 2, 0], np.int32)


def whole(x):
    """Rounded, so that there are ties. The gradient passes unchanged."""
    return x * 0 + F.floor(x * 1.5) + (x - x.array)


def arange(x):
    return x.xp.arange(len(x))


# A case is the shapes of some parameters, and a function of five indices from 0 to 2 and of those parameters.
FUNCTIONS = {
    "select_item": ([(5, 3)], lambda i, x: F.select_item(x, i)),
    "integer indexing": (
        [(5, 3, 4)],
        lambda i, x: [x[arange(x), i.array], x[i.array], x[:, i.array], x[:, [2, -1], [0, 0]], x[:, i.array[:, None]]],
    ),
    "integer arrays among slices": (
        [(5, 3, 4, 3)],
        lambda i, x: [x[1:, i.array, ::2], x[i.array, :, 1], x[0, ..., i.array], x[None, i.array, :, [[0], [-1]]]],
    ),
    "scatter_add": (
        [(3, 4, 3), (5, 4, 3)],
        lambda i, x, v: [
            F.scatter_add(x, i.array, v),
            F.scatter_add(x, (slice(None), i.array), F.swapaxes(v[:, 1:], 0, 1)),
            F.scatter_add(x, (i.array, slice(1, 3), [0, 0, -1, 0, 0]), v[:, :2, 0]),
            F.scatter_add(x, (..., 1), v[:3, :, 0]),
        ],
    ),
    "einsum as matrix products": (
        [(2, 5, 3, 4), (2, 6, 3, 4), (4, 17)],
        lambda i, a, b, w: [
            F.einsum("bhqk,bkhd->bqhd", F.einsum("bqhd,bkhd->bhqk", a, b), b),
            F.einsum("...d,de->e...", a, w),
            F.einsum("bqhd,de,bkgc->beq", a, w, b),
        ],
    ),
    "einsum as sums": (
        [(3, 3, 4), (4,)],
        lambda i, a, v: [
            *(F.einsum(subscripts, a) for subscripts in ("iij->ij", "iij", "ijk->kji", "ijk->j", "ijk->")),
            *(F.einsum(subscripts, a, v) for subscripts in ("iij,j->i", "ijk,l->lij", "ijk,k->ik", "ijk,k->")),
        ],
    ),
    "shifted images": (
        [(5, 2, 4, 19)],
        lambda i, x: [
            x,
            *(functions.Shift(most, axis).of(x, F.cast(i, "f"), 2 - F.cast(i, "f")) for most, axis in ((1, 2), (5, 1))),
        ],
    ),
    "rows of a random table": ([(5, 3)], lambda i, x: x * functions.RandomRows(7, 3).of(i)),
    "embed_id": ([(3, 7)], lambda i, w: [F.embed_id(i, w), F.embed_id(F.reshape(i, (5, 1)), w, ignore_label=1)]),
    "max and min": (
        [(5, 70, 3)],
        lambda i, x: [F.max(x, 1), F.min(x, (0, -1), True), F.max(whole(x), 2), F.min(x), F.max(x * 0 - 9, 1)],
    ),
    "argmax and argmin": (
        [(5, 70, 3)],
        lambda i, x: [x, F.argmax(whole(x), 1), F.argmin(whole(x), -1), F.argmax(x), F.argmax(x, 0)],
    ),
    "softmax family": (
        [(5, 19, 3)],
        lambda i, x: [F.softmax(x * 30), F.softmax(x, -1), F.log_softmax(x, 2), F.logsumexp(x * 99, 1), F.logsumexp(x)],
    ),
    "losses": (
        [(5, 4), (5, 4)],
        lambda i, a, b: [
            *(F.huber_loss(a, b, 0.7), F.huber_loss(a, b, 1.5, reduce="no")),
            *(F.squared_error(a, b), F.absolute_error(a, b), F.mean_squared_error(a, b)),
        ],
    ),
    "softmax_cross_entropy": (
        [(5, 3)],
        lambda i, x: [
            *(F.softmax_cross_entropy(x * 9, i, reduce="no"), F.softmax_cross_entropy(x, i, ignore_label=2)),
            F.softmax_cross_entropy(x, i, normalize=False, ignore_label=0),
        ],
    ),
    "erf, log1p and expm1": (
        [(5, 9)],
        lambda i, x: [F.erf(x), *(f(abs(x) * size) / size for f in (F.log1p, F.expm1) for size in (1, 0.04, 1e-6))],
    ),
    "repeat and squared lengths": (
        [(5, 3, 2)],
        lambda i, x: [F.repeat(x, 3, axis=1), F.repeat(x, 2, axis=-1), F.batch_l2_norm_squared(x)],
    ),
    "clip, maximum and minimum": (
        [(5, 9), (5, 9)],
        lambda i, a, b: [
            *(F.clip(whole(a), -1.0, 1.0), F.clip(a, None, 0.3), F.clip(b, 0.1, None)),
            *(F.maximum(whole(a), whole(b)), F.minimum(whole(a), whole(b))),
        ],
    ),
    "where": ([(4, 5), (5,)], lambda i, a, b: F.where(F.cast(i, bool), a, b)),
    "steps": (
        [(5, 9)],
        lambda i, x: [x * F.sign(whole(x)), F.ceil(x) * x, F.cast(x * 3, np.int32), F.cast(whole(x), bool)],
    ),
    "powers": (
        [(5, 9), (5, 9)],
        lambda i, a, b: [a**2, a**3, a**1, (a * a + 1) ** -0.7, 1.5**a, (a * a + 1) ** b, F.rsqrt(a * a + 1)],
    ),
    "normalize": ([(5, 4, 3)], lambda i, x: [F.normalize(x), F.normalize(x, 0.1, (1, 2))]),
    "matmul": (
        [(5, 4), (4, 3), (4,)],
        lambda i, a, b, v: [a @ b, F.matmul(b, a, True, True), F.matmul(a, v), F.matmul(v, b), F.matmul(v, v)],
    ),
    "stacked matmul": (
        [(2, 5, 4), (2, 4, 3), (3, 4)],
        lambda i, a, b, c: [F.matmul(a, b), F.matmul(a, c, transb=True), F.matmul(c, b), F.matmul(a, c[0])],
    ),
    "stacked matmul in a kernel": (
        [(7, 3, 18), (3, 18, 19), (19, 18)],
        lambda i, a, b, c: [
            F.matmul(F.transpose(a, (1, 0, 2)), b),
            F.matmul(b, a[None, :, 0], transa=True, transb=True),
            F.matmul(c[::-1], b[:, :, ::2]),
            F.matmul(b, c[:, :1]),
        ],
    ),
    "stack and split": (
        [(5, 6), (5, 6)],
        lambda i, a, b: [
            F.stack([a, b, a], -1),
            F.split_axis(a, 3, 1)[1],
            *F.split_axis(b, [1, 4], 0),
            F.separate(a)[2],
        ],
    ),
    "axes": (
        [(2, 3, 4)],
        lambda i, x: [F.swapaxes(x, 0, -1), F.moveaxis(x, 0, 2), F.rollaxis(x * x, 2), F.flip(x, 1), F.flatten(x)],
    ),
    "pad and tile": (
        [(2, 3, 4)],
        lambda i, x: [
            *(F.pad(x, 1, "constant"), F.pad(x, ((0, 0), (2, 0), (1, 3)), "constant", constant_values=-2)),
            *(F.tile(x, 2), F.tile(x, (2, 1, 3, 1))),
        ],
    ),
    "average pooling": (
        [(2, 3, 9, 8)],
        lambda i, x: [F.average_pooling_2d(x, 2), F.average_pooling_2d(x, 3, 2, 1), F.average_pooling_2d(x, (9, 8))],
    ),
    "adaptive pooling": (
        [(2, 3, 7, 5)],
        lambda i, x: [adaptive_pooling_2d(x, 3), adaptive_pooling_2d(x, (2, 3), "max")],
    ),
    "lstm": ([(5, 3), (5, 12)], lambda i, c, x: [*F.lstm(c, x), F.lstm(c * 2, x)[0], F.lstm(c, x * 2)[1]]),
    "dropout": ([(5, 40)], lambda i, x: [F.dropout(x, 0.3), F.dropout(x, 0.3)]),
    "fixed batch normalization": (
        [(5, 3, 2), (3,), (3,), (3,), (3,)],
        lambda i, x, gamma, beta, mean, var: F.fixed_batch_normalization(x, gamma, beta, mean, var * var + 0.5),
    ),
    "stopped gradients": (
        [(5, 3)],
        lambda i, x: [x * (x * 2).array, F.identity(x) * chainer.Variable(x.array), cut(x)],
    ),
}


def cut(x):
    with chainer.no_backprop_mode():
        fixed = F.identity(x)
    later = F.tanh(x)
    later.unchain()
    return x * fixed * later


def unrolled(x, cell):
    cell.reset_state()
    return [cell(x[:, step]) for step in range(x.shape[1])][-1]


def spectral(layer):
    return layer.add_hook(chainer.link_hooks.SpectralNormalization(n_power_iteration=2))


LINKS = {
    "LSTM": ((4, 3, 5), lambda: zoo.Net(unrolled, L.LSTM(5, 6))),
    "GRU": ((4, 3, 5), lambda: zoo.Net(unrolled, L.GRU(5, 6))),
    "batch normalization": (
        (5, 2, 4, 4),
        lambda: zoo.Net(zoo.stack, L.Convolution2D(2, 3, 2, nobias=True), L.BatchNormalization(3), L.Linear(27, 4)),
    ),
    "group normalization": (
        (5, 2, 4, 4),
        lambda: zoo.Net(zoo.stack, L.Convolution2D(2, 6, 2), L.GroupNormalization(2, 6)),
    ),
    "spectral normalization": (
        (5, 2, 4, 4),
        lambda: zoo.Net(zoo.stack, spectral(L.Convolution2D(2, 3, 2)), spectral(L.Linear(27, 4))),
    ),
}


def outcome(name, kind, device):
    random = np.random.default_rng(0)
    if name in LINKS:
        shape, build = LINKS[name]
        with global_random(np.random.PCG64(0)):
            link = build()
        return differentiated(lambda x: link(x), [random.standard_normal(shape, np.float32)], kind, device, link)
    shapes, function = FUNCTIONS[name]
    link, parameters = with_held_arrays(*(random.standard_normal(shape, np.float32) for shape in shapes))
    return differentiated(lambda i: function(i, *parameters), [INDICES.copy()], kind, device, link, limit=3)


@pytest.mark.parametrize("name", [*FUNCTIONS, *LINKS])
def test_forward_and_backward(name, device_in_both_orders, caplog):
    found = outcome(name, "compiled", choose_device(device_in_both_orders))
    assert_close(found, outcome(name, "eager", Cpu()))
    assert not caplog.text  # nothing ran through Chainer


@pytest.mark.parametrize("name", ["integer arrays among slices", "scatter_add", "embed_id"])
def test_picks_that_are_too_many_to_compare_go_through_routines(name, device_in_both_orders, monkeypatch, caplog):
    monkeypatch.setattr(picks, "MOST_COMPARISONS", 0)
    found = outcome(name, "compiled", choose_device(device_in_both_orders))
    assert_close(found, outcome(name, "eager", Cpu()))
    assert not caplog.text


def test_every_rule_is_among_the_cases(monkeypatch):
    from tests.engine.test_parity import outputs_and_gradients

    used = set()
    choose = lowering.rule_for
    monkeypatch.setattr(lowering, "rule_for", lambda node: used.add(node.name) or choose(node))
    for name in (*FUNCTIONS, *LINKS):
        outcome(name, "compiled", Cpu())
    for name in ("activations", "shapes", "layer-norm", "pooling"):
        outputs_and_gradients(name, "compiled", Cpu())
    assert set(RULES) - used == {"RsqrtGPU", "Scheduled", "Increment"}  # the agents' tests have the last two


def compiled(function, **inputs):
    return Engine("compiled", Cpu(), 0).compile(Program(function, inputs))()


def test_adaptive_pooling_by_hand():
    x = np.arange(5, dtype=np.float32).reshape(1, 1, 1, 5)
    assert adaptive_pooling_2d(x, (1, 3)).array.ravel().tolist() == [0.5, 2, 3.5]
    assert adaptive_pooling_2d(x, (1, 3), "max").array.ravel().tolist() == [1, 3, 4]


def test_exp_is_accurate_over_all_of_float32():
    x = np.concatenate([np.linspace(-87, 88.7, 9999), [-200, 200, -np.inf, np.inf, np.nan]]).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = np.exp(x.astype(float)).astype(np.float32)
    np.testing.assert_allclose(compiled(lambda x: {"y": F.exp(x)}, x=x)["y"], expected, rtol=3e-7)


def test_an_index_out_of_range_gives_nan():
    found = compiled(lambda x, i: {"y": F.select_item(x, i)}, x=np.eye(3, dtype="f"), i=np.array([0, 3, -1], "i"))
    np.testing.assert_array_equal(found["y"], [1, np.nan, 1])


@pytest.mark.parametrize("most", [0, picks.MOST_COMPARISONS])
def test_scatter_add_sums_repeated_indices_and_gives_nan_for_one_out_of_range(most, monkeypatch):
    def function(x, i):
        return {"sums": F.scatter_add(x, i.array, x), "picked": x[i.array]}

    monkeypatch.setattr(picks, "MOST_COMPARISONS", most)
    inputs = {"x": np.array([1, 10, 100], "f"), "i": np.array([2, -1, 0], "i")}
    step = Engine("compiled", Cpu(), 0).compile(Program(function, inputs, limits={"i": 3}))
    assert step()["sums"].tolist() == [101, 10, 111]
    inputs["i"][0] = 3
    found = step()
    assert np.isnan(found["sums"]).all()
    np.testing.assert_array_equal(found["picked"], [np.nan, 100, 1])


def test_the_same_link_on_the_same_input_is_computed_once(monkeypatch):
    plans = []
    load = Cpu.load
    link = L.Linear(4, 3)
    monkeypatch.setattr(Cpu, "load", lambda cpu, operations: plans.append(operations) or load(cpu, operations))
    compiled(lambda x: {"a": F.tanh(link(x)), "b": F.exp(link(x))}, x=np.ones((2, 4), "f"))
    assert sum(isinstance(operation, MatMul) for operation in plans[0]) == 1


def test_state_is_read_and_written_in_order():
    def swap(a, b):
        doubled = a * 2
        functions.write(a.array, b + 1)
        functions.write(b.array, doubled)
        return {"again": a * 2}

    a = np.array([1, 2], "f")
    b = np.array([10, 20], "f")
    assert compiled(swap, a=a, b=b)["again"].tolist() == [22, 42]
    assert (a.tolist(), b.tolist()) == ([11, 21], [2, 4])
