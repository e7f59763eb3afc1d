"""The CPU's schedule of a small update, in halves of the batch, and the products that such an update is made of."""

import itertools

import numpy as np
import pytest

from argmax import F, L
from argmax.engine.cpu import backend, schedule
from argmax.engine.cpu.halves import can_halve
from argmax.engine.cpu.kernels.sparse import MAX_LISTED_MASKS, SkipZerosKernel
from argmax.engine.cpu.launches import assign
from argmax.engine.devices import Cpu
from argmax.engine.frontend.links import global_random
from argmax.engine.plan.operations import Convolution, MatMul
from argmax.engine.plan.rules.layers import FILTER_ORDER
from argmax.engine.plan.views import CHANNELS_LAST, ContentHint, View
from tests.engine import zoo
from tests.engine.harness import assert_close, differentiated
from tests.toys import assert_same


def normalized_layers(x, first, first_norm, second, second_norm, last):
    return last(F.relu(second_norm(second(F.relu(first_norm(first(x)))))))


def small_update(batch, kind, threads):
    """The outputs and gradients of a network like PQN's, and the schedule of its update if that is compiled."""
    x = np.random.default_rng(0).standard_normal((batch, 4), np.float32)
    with global_random(np.random.PCG64(0)):
        layers = [L.Linear(120), L.LayerNormalization(), L.Linear(84), L.LayerNormalization(), L.Linear(2)]
        link = zoo.Net(normalized_layers, *layers)
        link(x)
    device = Cpu(threads)
    plans = []
    load = device.load
    device.load = lambda operations: plans.append(load(operations)) or plans[-1]
    return differentiated(lambda x: link(x), [x], kind, device, link), getattr(plans[-1], "stages", None)


def longest_share(stages):
    """The share of a schedule's work that one thread must do, however many there are."""
    works = [[sum(launch.work for launch in chain) for chain in stage] for stage in stages]
    return sum(map(max, works)) / sum(map(sum, works))


@pytest.mark.parametrize("batch", [128, 65])
def test_halving_shares_an_update_between_two_threads_and_changes_no_bit(batch, monkeypatch):
    halved, stages = small_update(batch, "compiled", 2)
    assert longest_share(stages) < 0.65
    assert_close(halved, small_update(batch, "eager", 1)[0])
    monkeypatch.setattr(schedule, "PLANS_TO_HALVE", range(0))
    whole, stages = small_update(batch, "compiled", 1)
    assert longest_share(stages) > 0.9
    assert_same(halved, whole)


def elements(view):
    """The address of each element that a view reaches."""
    places = sum(
        np.ix_(*(stride * np.arange(size) for size, stride in zip(view.shape, view.strides, strict=True) if stride)), 0
    )
    return view.buffer.start + (view.offset + np.unique(places)) * view.buffer.dtype.itemsize


def test_no_chain_touches_what_another_of_its_stage_writes():
    _, stages = small_update(65, "compiled", 2)
    for stage in stages:
        for one, other in itertools.permutations(stage, 2):
            written = {view for launch in one for view in launch.written}
            used = {view for launch in other for view in launch.views_and_gate}
            for a, b in itertools.product(written, used):
                assert a.buffer.memory != b.buffer.memory or not np.isin(elements(a), elements(b)).any()


def test_a_sum_is_never_cut():
    (total,) = assign(View.new((1,)), View.new((4096,)))
    assert not can_halve(total)


def with_zeros(shape):
    """Whole numbers, so that their products are exact in any order, of which about half are 0."""
    return np.random.default_rng(0).integers(-4, 5, shape).clip(0).astype(np.float32)


def run_skipping_zeros(operation, sparse):
    sparse.buffer.contents = ContentHint.MANY_ZEROS
    plan = backend.load([operation], 2)
    plan()
    return {type(launch.kernel) for stage in plan.stages for chain in stage for launch in chain}


@pytest.mark.parametrize(
    ("shape", "order", "is_copied"),
    [
        ((20, 70, 84), "C", False),  # one wide tile, with rows that are no whole number of vectors
        ((20, 70, 101), "C", False),
        ((3, 70, 84), "C", False),  # too few rows for a packed copy
        ((20, 72, 88), "F", False),
        ((70, 264, 200), "F", False),  # several tasks
        ((20, 72, 84), "F", True),  # not in whole squares
    ],
    ids=str,
)
def test_a_product_that_skips_zeros(shape, order, is_copied):
    m, k, n = shape
    a = with_zeros((m, k))
    b = np.random.default_rng(1).integers(-4, 5, (k, n)).astype(np.float32, order=order)
    out = np.full((m, n), np.nan, np.float32)
    product = MatMul(View.of(a), View.of(b), View.of(out))
    kernels = run_skipping_zeros(product, product.a)
    np.testing.assert_array_equal(out, a @ b)
    assert SkipZerosKernel in kernels
    assert (len(kernels) > 1) == is_copied


def test_an_image_with_too_many_windows_to_list_their_masks():
    image = with_zeros((1, 2, MAX_LISTED_MASKS + 2, 8))
    filters = np.random.default_rng(1).integers(-4, 5, (2, 2, 8, 64)).astype(np.float32)
    out = np.zeros((1, 1, MAX_LISTED_MASKS + 1, 64), np.float32)
    x, y = (View.of(array).transpose(*np.argsort(CHANNELS_LAST)) for array in (image, out))
    weights = View.of(filters).transpose(*np.argsort(FILTER_ORDER))
    assert run_skipping_zeros(Convolution(x.windows((2, 2), (1, 1)), weights, y), x) == {SkipZerosKernel}
    windows = np.lib.stride_tricks.sliding_window_view(image, (2, 2), (1, 2))
    np.testing.assert_array_equal(out, np.einsum("byxcij,ijco->byxo", windows, filters))
