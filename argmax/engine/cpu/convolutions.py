"""Chooses the kernel launches for a convolution and its two gradients.

The axes are b for the sample, c for the input channel, o for the output channel, y and x for the window's place, i and
j for the place within it, and t for the task.
"""

import math
from collections.abc import Iterator

from argmax.engine.cpu.background import Background
from argmax.engine.cpu.kernels.product import ProductKernel
from argmax.engine.cpu.kernels.sparse import SHORTEST_SPARSE, ShortSumsKernel, SkipZerosKernel, skipping_zeros_pays
from argmax.engine.cpu.launches import MULTIPLIES_IN_A_TASK, Launch, assign, cut, finish, product_launches
from argmax.engine.cpu.pairing import in_pairs
from argmax.engine.cpu.processor import processor
from argmax.engine.plan.operations import Convolution, ConvolutionInputGradient, ConvolutionWeightGradient
from argmax.engine.plan.views import CHANNELS_LAST, View

FORWARD = "bcyxij,ocij,boyx,o"
PARTIAL_SUMS = 8  # of a weight gradient: more would feed more threads, and cost more to add up


def _window_axes(windows: View) -> str:
    """c, i and j in the order in which they lie in memory."""
    return "ijc" if windows.strides[1] < windows.strides[5] else "cij"


def _samples_in_a_task(windows: View, channels: int) -> int:
    return math.ceil(MULTIPLIES_IN_A_TASK / (windows[0].size * channels))


def _has_dense_rows(windows: View) -> bool:
    """Whether a window's row is one dense run of columns and channels."""
    return (windows.strides[1], windows.strides[5]) == (1, windows.shape[1])


def forward_over_background(op: Convolution, background: Background) -> Iterator[Launch]:
    shared, size = View.new((1, *op.out.shape[1:]), CHANNELS_LAST), _samples_in_a_task(op.windows, op.out.shape[1])
    views = [background.like(op.windows), op.weights, shared, op.bias]
    changes = background.add_changes(op.windows, op.weights[None], op.out, size, to_filters=False)
    yield from background.if_it_pays(product_launches(FORWARD, views, f"y/b/yx/{_window_axes(op.windows)}/o", 5))
    yield from background.otherwise(forward(op))
    yield from background.if_it_pays([*assign(op.out, shared), *changes, *finish(op.out, None, op.relu)])


def forward(op: Convolution) -> Iterator[Launch]:
    size = _samples_in_a_task(op.windows, op.out.shape[1])
    op, pairing = in_pairs(op)
    skips = skipping_zeros_pays(op.windows, op.out.shape[1]) and _has_dense_rows(op.windows)
    # With j last, an element that is loaded once serves the neighbouring windows too. That pays where the output
    # channels fill only one vector, because the kernel then waits for its loads.
    depth = "icj" if op.out.shape[1] <= processor().lanes and _has_dense_rows(op.windows) else _window_axes(op.windows)
    views, roles = [op.windows, op.weights, op.out, op.bias], f"b/b/yx/{depth}/o"
    yield from pairing
    kind = SkipZerosKernel if skips else ProductKernel
    yield from product_launches(FORWARD, views, roles, size, kind, relu=op.relu, pairs=op.in_bf16)


def weight_gradient_over_background(op: ConvolutionWeightGradient, background: Background) -> Iterator[Launch]:
    total, partial = View.new((1, *op.gradient.shape[1:]), CHANNELS_LAST), _partial_sums(op.out, op, spare=1)
    changes = background.add_changes(op.windows, partial, op.gradient, _samples_in_a_share(op), to_filters=True)
    of_background = _add_to_filters(background.like(op.windows)[None], total[None], partial[-1:])
    yield from background.otherwise(weight_gradient(op))
    yield from background.if_it_pays([*assign(partial, 0), *assign(total, op.gradient), *changes, *of_background])
    yield from background.if_it_pays(assign(op.out, partial))


def weight_gradient(op: ConvolutionWeightGradient) -> Iterator[Launch]:
    """Each task adds up a fixed share of the batch, a sample at a time so that its gradient stays in cache."""
    op, pairing = in_pairs(op)
    yield from pairing
    _, channels, rows, columns, _, width = op.windows.shape
    is_sparse = skipping_zeros_pays(op.gradient, channels * width) and rows * columns >= SHORTEST_SPARSE
    is_narrow = op.gradient.shape[1] <= processor().lanes < channels * width
    if (is_sparse or is_narrow) and _has_dense_rows(op.windows):
        yield from _weight_gradient_along_rows(op, ShortSumsKernel if is_sparse else ProductKernel)
    else:
        yield from _dense_weight_gradient(op)


def _samples_in_a_share(op: ConvolutionWeightGradient) -> int:
    batch, outputs = op.gradient.shape[:2]
    return max(math.ceil(batch / PARTIAL_SUMS), _samples_in_a_task(op.windows, outputs))


def _partial_sums(like: View, op: ConvolutionWeightGradient, spare: int = 0) -> View:
    """Room for each share's sum, along a new first axis."""
    shares = math.ceil(op.gradient.shape[0] / _samples_in_a_share(op))
    return View.new((shares + spare, *like.shape), (0, *(axis + 1 for axis in like.order)))


def _dense_weight_gradient(op: ConvolutionWeightGradient) -> Iterator[Launch]:
    partial = _partial_sums(op.out, op)
    yield from assign(partial, 0)
    for views in _shares(op.windows, op.gradient, partial, _samples_in_a_share(op)):
        yield from _add_to_filters(*views, pairs=op.in_bf16)
    yield from assign(op.out, partial)


def _weight_gradient_along_rows(op: ConvolutionWeightGradient, kind: type) -> Iterator[Launch]:
    """The vectors run along a window's row, so the sums lie as (i, o, j, c) and the gradient's zeros are skipped."""
    gradient, total = op.gradient, View.new(op.out.shape, (2, 0, 3, 1))
    partial, size = _partial_sums(total, op), _samples_in_a_share(op)
    if kind is ShortSumsKernel:
        gradient = View.new(op.gradient.shape)
        yield from assign(gradient, op.gradient)
    yield from assign(partial, 0)
    for windows, part, filters in _shares(op.windows, gradient, partial, size):
        labels, views = "tboyx,tbcyxij,tocij", [part, windows, filters]
        yield from product_launches(labels, views, "t/tbi/o/yx/jc", 1, kind, accumulate=True, pairs=op.in_bf16)
    yield from assign(total, partial)
    yield from assign(op.out, total)


def _shares(windows: View, gradient: View, partial: View, size: int) -> Iterator[tuple[View, View, View]]:
    """The three with a first axis of tasks: for the tasks of `size` samples, and then for any shorter one."""
    whole = gradient.shape[0] // size
    sums = [share for share in (partial[:whole], partial[whole:]) if share.size]
    return zip(cut(windows, 0, size), cut(gradient, 0, size), sums, strict=True)


def _add_to_filters(windows: View, gradient: View, filters: View, pairs: bool = False) -> Iterator[Launch]:
    roles = f"t/tb/{_window_axes(windows[0])}/yx/o"
    return product_launches("tbcyxij,tboyx,tocij", [windows, gradient, filters], roles, accumulate=True, pairs=pairs)


def input_gradient(op: ConvolutionInputGradient) -> Iterator[Launch]:
    """Each output position adds its share to its window. Windows overlap, so a task takes whole samples."""
    size = _samples_in_a_task(op.out.windows(op.weights.shape[2:], op.stride, op.dilation), op.weights.shape[0])
    op, pairing = in_pairs(op)
    yield from pairing
    # Undilated, a window's row is one dense run of columns and channels, which makes for wider tiles.
    order, roles = ((2, 0, 3, 1), "b/bi/yx/o/jc") if op.dilation[1] == 1 else ((2, 3, 0, 1), "b/bij/yx/o/c")
    filters = View.new(op.weights.shape, order)
    yield from assign(filters, op.weights)
    yield from assign(op.out, 0)
    windows = op.out.windows(op.weights.shape[2:], op.stride, op.dilation)
    skips = op.dilation[1] == 1 and skipping_zeros_pays(op.gradient, windows.shape[1] * windows.shape[5])
    kind = SkipZerosKernel if skips else ProductKernel
    views = [op.gradient, filters, windows]
    yield from product_launches("boyx,ocij,bcyxij", views, roles, size, kind, accumulate=True, pairs=op.in_bf16)
