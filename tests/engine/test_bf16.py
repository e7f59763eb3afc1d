"""`precision: bf16` against a plain model of it: round both factors, and sum exactly."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import argmax
from argmax.cli import main
from argmax.cli.diagnosis import agent_with_random_steps
from argmax.config.yaml_reader import to_yaml
from argmax.engine.arrays import to_numpy
from argmax.engine.cpu import processor
from argmax.engine.device_selection import choose_device
from argmax.engine.devices import Cpu
from argmax.engine.plan import rounding
from argmax.engine.plan.operations import Convolution, ConvolutionInputGradient, ConvolutionWeightGradient, MatMul
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, ContentHint, View
from argmax.reports.results import find_results
from tests import toys
from tests.mock_gpu.blas import as_bf16
from tests.toys import assert_same, fed, small_agent, weights_of


@pytest.fixture(params=["this processor", "no instruction"])
def any_processor(request, monkeypatch):
    """Without the instruction, the kernels unpack the pairs, as they always do for a short vector."""
    if request.param == "no instruction":
        monkeypatch.setattr(processor.Processor, "has_bf16", False)
        other = replace(processor.host_processor(), registers=16)
        monkeypatch.setattr(processor, "host_processor", lambda: other)


@pytest.fixture
def everything_rounds(monkeypatch):
    monkeypatch.setattr(Cpu, "has_bf16", lambda device: True)
    monkeypatch.setattr(rounding, "FEWEST_MULTIPLIES", 1)


def filled(shape, order=None, has_zeros=False, xp=np):
    """A view of random numbers, and those numbers."""
    view = View.new(shape, order)
    values = np.random.default_rng(shape).standard_normal(shape, np.float32)
    values = np.maximum(values, 0) if has_zeros else values
    view.buffer.array = xp.asarray(values.transpose(view.order).ravel())
    view.buffer.contents = ContentHint.MANY_ZEROS if has_zeros else ContentHint.ANYTHING
    return view, values


def assert_rounded_product(op, device, subscripts, a, b):
    """Far closer to the product of the rounded factors than to that of the exact ones."""
    device.load([replace(op, in_bf16=True)])()
    order = op.out.order
    found = to_numpy(op.out.buffer.array).reshape([op.out.shape[axis] for axis in order]).transpose(np.argsort(order))
    rounded = np.einsum(subscripts, as_bf16(a), as_bf16(b), dtype=float, optimize=True)
    exact = np.einsum(subscripts, np.asarray(a), np.asarray(b), dtype=float, optimize=True)
    assert abs(found - rounded).max() < 0.01 * abs(exact - rounded).max()


@pytest.mark.usefixtures("any_processor")
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("a_order", "b_order"), [((0, 1), (0, 1)), ((1, 0), (0, 1)), ((0, 1), (1, 0))])
def test_matrix_products(a_order, b_order, has_zeros):
    a, x = filled((24, 144), a_order, has_zeros)
    b, y = filled((144, 70), b_order)
    assert_rounded_product(MatMul(a, b, View.new((24, 70))), Cpu(), "mk,kn->mn", x, y)


@pytest.mark.gpu
def test_a_matrix_product_on_the_gpu(mock):
    if not mock:
        pytest.skip("cuBLAS may choose not to round")
    device = choose_device("gpu")
    a, x = filled((24, 144), (1, 0), xp=device.xp)
    b, y = filled((144, 70), xp=device.xp)
    assert_rounded_product(MatMul(a, b, View.new((24, 70))), device, "mk,kn->mn", x, y)


@pytest.mark.usefixtures("any_processor")
@pytest.mark.parametrize("order", [None, CHANNELS_LAST])
def test_a_convolution_and_its_gradients(order):
    image, x = filled((6, 4, 11, 9), order, has_zeros=True)
    filters, w = filled((18, 4, 3, 3), FILTER_ORDER)
    gradient, g = filled((6, 18, 5, 4), CHANNELS_LAST, has_zeros=True)
    windows = image.windows((3, 3), (2, 2))
    out = View.new(g.shape, CHANNELS_LAST)
    patches = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))[:, :, ::2, ::2]
    assert_rounded_product(Convolution(windows, filters, out), Cpu(), "bcyxij,ocij->boyx", patches, w)
    op = ConvolutionWeightGradient(windows, gradient, View.new(w.shape, FILTER_ORDER))
    assert_rounded_product(op, Cpu(), "bcyxij,boyx->ocij", patches, g)

    spread = np.zeros((6, 18, 13, 11), np.float32)  # the input's gradient is a convolution of this
    spread[:, :, 2:-2:2, 2:-2:2] = g
    patches = np.lib.stride_tricks.sliding_window_view(spread, (3, 3), axis=(2, 3))
    op = ConvolutionInputGradient(gradient, filters, View.new(x.shape, CHANNELS_LAST), (2, 2), (1, 1))
    assert_rounded_product(op, Cpu(), "boyxij,ocij->bcyx", patches, w[:, :, ::-1, ::-1])


def test_what_cannot_be_folded_stays_in_float32():
    image, x = filled((2, 6, 5, 5), CHANNELS_LAST)
    filters, w = filled((16, 4, 3, 3), FILTER_ORDER)
    for channels in (slice(4), slice(2, 6), slice(3)):
        part = filters[:, : len(range(6)[channels])]
        out = View.new((2, 16, 3, 3), CHANNELS_LAST)
        Cpu().load([Convolution(image[:, channels].windows((3, 3), (1, 1)), part, out, in_bf16=True)])()
        patches = np.lib.stride_tricks.sliding_window_view(x[:, channels], (3, 3), axis=(2, 3))
        exact = np.einsum("bcyxij,ocij->byxo", patches, w[:, : part.shape[1]])
        np.testing.assert_allclose(out.buffer.array, exact.ravel(), atol=1e-5)


def test_ties_go_to_even_and_what_is_not_finite_stays_so():
    a = np.array([[1 + 2**-8, 0], [1 + 3 * 2**-8, 0], [0, -1 - 2**-8 - 2**-20], [np.inf, 1], [1, 0]], np.float32)
    a.view(np.uint32)[-1, 1] = 0x7FFFFFFF  # a NaN that rounding would carry into the sign
    out = np.zeros((5, 16), np.float32)
    Cpu().load([MatMul(View.of(a), View.of(np.ones((2, 16), np.float32)), View.of(out), in_bf16=True)])()
    np.testing.assert_array_equal(out[:, 0], [1, 1 + 2**-6, -1 - 2**-7, np.inf, np.nan])


@pytest.mark.usefixtures("everything_rounds")
def test_updates_stay_near_float32_whatever_the_threads_and_acting_is_exact(device, mock, caplog):
    def changes(**settings):
        settings = {"device": device, "batch_size": 4, "optimizer": {"name": "sgd", "lr": 1e-3}, **settings}
        agent = agent_with_random_steps((4, 36, 36), 20, engine="compiled", **settings)
        q = agent.q_values(np.full((1, 4, 36, 36), 77, np.uint8))
        before = weights_of(agent)
        agent.core.learner.update(2)
        return q, np.concatenate([(after - before[path]).ravel() for path, after in weights_of(agent).items()])

    q, exact = changes()
    same_q, rounded = changes(precision="bf16", threads=3)
    np.testing.assert_array_equal(q, same_q)
    gap = np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
    assert gap < 0.1
    assert gap > 1e-4 or (device == "gpu" and not mock)  # cuBLAS may choose not to round
    np.testing.assert_array_equal(rounded, changes(precision="bf16", threads=1)[1])
    assert not caplog.text


@pytest.mark.usefixtures("everything_rounds")
def test_a_run_resumes_bit_for_bit(tmp_path):
    settings = {"precision": "bf16", "env__id": "tests.toys:small_images", "optimizer__lr_end": None}
    whole = toys.train("whole", steps=80, **settings).agent
    toys.train("parts", steps=56, **settings)
    assert whole.core.networks.engine.precision == "bf16"
    assert_same(weights_of(whole), weights_of(toys.train("parts", steps=80, **settings).agent))


@pytest.mark.parametrize(("has_bf16", "reason"), [(False, "lacks AVX512-BF16"), (True, "too small")])
def test_where_it_cannot_serve_the_run_says_so_once_and_goes_on_in_float32(has_bf16, reason, monkeypatch, caplog):
    monkeypatch.setattr(Cpu, "has_bf16", lambda device: has_bf16)
    assert_same(weights_of(fed(small_agent(precision="bf16"))), weights_of(fed(small_agent())))
    assert caplog.text.count("goes on in float32") == caplog.text.count(reason) == 1


def test_a_sweep_and_a_report_name_the_run_that_did_not_get_its_precision(caplog):
    base = {**toys.SMALL, "steps": 60, "engine": "eager"}
    Path("sweep.yaml").write_text(to_yaml({"base": base, "grid": {"precision": ["float32", "bf16"]}}))
    for index in "01":
        main(["sweep", "sweep.yaml", "--out", "out", "--index", index])
    said = "precision=bf16/seed=0 asks for precision bf16, but ran in float32"
    assert caplog.text.count("asks for") == caplog.text.count(said) == 1
    find_results([Path("out")])
    assert caplog.text.count("asks for") == caplog.text.replace("\\", "/").count(said) == 2


def test_another_precision_is_refused():
    with pytest.raises(argmax.ArgmaxError, match="'float32' or 'bf16'"):
        small_agent(precision="fp16")
