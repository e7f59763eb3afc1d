"""Chooses the kernel launches for a convolution and its two gradients.

The axes are b for the sample, c for the input channel, o for the output channel, y and x for the window's place, i and
j for the place within it, and t for the task.
"""

import math
from collections.abc import Iterator
from typing import Any

from argmax.engine.cpu.background import Background, has_background
from argmax.engine.cpu.launches import MULTIPLIES_IN_A_TASK, Launch, assign, cut, finish, product_launches
from argmax.engine.cpu.sparse_kernels import SHORTEST_SPARSE, ShortSumsKernel, SkipZerosKernel, skipping_zeros_pays
from argmax.engine.plan.operations import Convolution, ConvolutionInputGradient, ConvolutionWeightGradient
from argmax.engine.plan.views import CHANNELS_LAST, View

PARTIAL_SUMS = 8  # of a weight gradient: more would feed more threads, and cost more to add up


def _window_axes(windows: View) -> str:
    """c, i and j in the order in which they lie in memory."""
    return "ijc" if windows.strides[1] < windows.strides[5] else "cij"


def _samples_in_a_task(windows: View, channels: int) -> int:
    return math.ceil(MULTIPLIES_IN_A_TASK / (windows[0].size * channels))


def _has_dense_rows(windows: View) -> bool:
    """Whether a window's row is one dense run of columns and channels."""
    return (windows.strides[1], windows.strides[5]) == (1, windows.shape[1])


def forward(op: Convolution) -> Iterator[Launch]:
    size, bias = _samples_in_a_task(op.windows, op.out.shape[1]), op.bias and op.bias[:, None, None]
    labels, axes = "bcyxij,ocij,boyx,o", _window_axes(op.windows)
    dense = product_launches(labels, [op.windows, op.weights, op.out, op.bias], f"b/b/yx/{axes}/o", size, relu=op.relu)
    if skipping_zeros_pays(op.windows, op.out.shape[1]) and _has_dense_rows(op.windows):
        yield from assign(op.out, bias or 0)
        yield from product_launches(
            labels, [op.windows, op.weights, op.out, None], "b/bi/yx/jc/o", size, SkipZerosKernel
        )
        yield from finish(op.out, None, op.relu)
    elif has_background(op.windows):
        background, shared = Background(op.windows), View.new((1, *op.out.shape[1:]), CHANNELS_LAST)
        views = [background.windows, op.weights, shared, op.bias]
        yield from background.find()
        yield from background.if_it_pays(product_launches(labels, views, f"y/b/yx/{axes}/o", 5))
        yield from background.otherwise(dense)
        yield from background.if_it_pays(assign(op.out, shared))
        yield from background.if_it_pays(background.add_changes(op.weights[None], op.out, size, to_filters=False))
        yield from background.if_it_pays(finish(op.out, None, op.relu))
    else:
        yield from dense


def weight_gradient(op: ConvolutionWeightGradient) -> Iterator[Launch]:
    """Each task adds up a fixed share of the batch, a sample at a time so that its gradient stays in cache."""
    (batch, channels, rows, columns, _, width), outputs = op.windows.shape, op.gradient.shape[1]
    size = max(math.ceil(batch / PARTIAL_SUMS), _samples_in_a_task(op.windows, outputs))
    tasks = math.ceil(batch / size)
    is_sparse = skipping_zeros_pays(op.gradient, channels * width) and rows * columns >= SHORTEST_SPARSE
    choice = _sparse_weight_gradient if is_sparse and _has_dense_rows(op.windows) else _dense_weight_gradient
    return choice(op, tasks, size)


def _dense_weight_gradient(op: ConvolutionWeightGradient, tasks: int, size: int) -> Iterator[Launch]:
    background = Background(op.windows) if has_background(op.windows) else None
    partial = View.new((tasks + bool(background), *op.out.shape), (0, *(axis + 1 for axis in op.out.order)))
    pieces = _shares(op.windows, op.gradient, partial[:tasks], size)
    launches = [launch for views in pieces for launch in _add_to_filters(*views)]
    yield from assign(partial, 0)
    if background:
        total = View.new((1, *op.gradient.shape[1:]), CHANNELS_LAST)
        yield from background.find()
        yield from background.if_it_pays(assign(total, op.gradient))
        yield from background.otherwise(launches)
        yield from background.if_it_pays(background.add_changes(partial, op.gradient, size, to_filters=True))
        yield from background.if_it_pays(_add_to_filters(background.windows[None], total[None], partial[tasks:]))
    else:
        yield from launches
    yield from assign(op.out, partial)


def _sparse_weight_gradient(op: ConvolutionWeightGradient, tasks: int, size: int) -> Iterator[Launch]:
    """Skips the gradient's zeros. The vectors then run along a window's row, so the sums lie as (i, o, j, c)."""
    gradient, total = View.new(op.gradient.shape), View.new(op.out.shape, (2, 0, 3, 1))
    partial = View.new((tasks, *total.shape), (0, *(axis + 1 for axis in total.order)))
    yield from assign(gradient, op.gradient)
    yield from assign(partial, 0)
    for windows, part, filters in _shares(op.windows, gradient, partial, size):
        yield from product_launches(
            "tboyx,tbcyxij,tocij", [part, windows, filters], "t/tbi/o/yx/jc", kind=ShortSumsKernel, accumulate=True
        )
    yield from assign(total, partial)
    yield from assign(op.out, total)


def _shares(windows: View, gradient: View, partial: View, size: int) -> Iterator[tuple[View, View, View]]:
    """The three with a first axis of tasks: for the tasks of `size` samples, and then for any shorter one."""
    whole = gradient.shape[0] // size
    sums = [share for share in (partial[:whole], partial[whole:]) if share.size]
    return zip(cut(windows, 0, size), cut(gradient, 0, size), sums, strict=True)


def _add_to_filters(windows: View, gradient: View, filters: View) -> Iterator[Launch]:
    roles = f"t/tb/{_window_axes(windows[0])}/yx/o"
    return product_launches("tbcyxij,tboyx,tocij", [windows, gradient, filters], roles, accumulate=True)


def input_gradient(op: ConvolutionInputGradient) -> Iterator[Launch]:
    """Each output position adds its share to its window. Windows overlap, so a task takes whole samples."""
    # Undilated, a window's row is one dense run of columns and channels, which makes for wider tiles.
    order, roles = ((2, 0, 3, 1), "b/bi/yx/o/jc") if op.dilation[1] == 1 else ((2, 3, 0, 1), "b/bij/yx/o/c")
    filters = View.new(op.weights.shape, order)
    yield from assign(filters, op.weights)
    yield from assign(op.out, 0)
    windows = op.out.windows(op.weights.shape[2:], op.stride, op.dilation)
    size = _samples_in_a_task(windows, op.weights.shape[0])
    skips = op.dilation[1] == 1 and skipping_zeros_pays(op.gradient, windows.shape[1] * windows.shape[5])
    options: dict[str, Any] = {"kind": SkipZerosKernel} if skips else {"accumulate": True}
    yield from product_launches("boyx,ocij,bcyxij", [op.gradient, filters, windows], roles, size, **options)
