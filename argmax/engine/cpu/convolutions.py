"""Chooses the kernel launches for a convolution and its two gradients.

The axis labels are b for the sample, c for the input channel, o for the output channel, y and x for the window's
position, i and j for the position within a window, and t for the task. `product_launches` explains how labels and roles
are written.
"""

import math
from collections.abc import Iterator

from argmax.engine.cpu.kernels.product import ProductKernel
from argmax.engine.cpu.kernels.sparse import MIN_SPARSE_LENGTH, ShortSumsKernel, SkipZerosKernel, skipping_zeros_pays
from argmax.engine.cpu.launches import (
    MULTIPLIES_PER_TASK,
    CpuLaunch,
    ProductKernelClass,
    assign,
    cleared_first,
    product_launches,
    split_into_tasks,
)
from argmax.engine.cpu.pairing import pack_pairs
from argmax.engine.cpu.processor import processor
from argmax.engine.plan.operations import Convolution, ConvolutionInputGradient, ConvolutionWeightGradient
from argmax.engine.plan.views import View

FORWARD = "bcyxij,ocij,boyx,o"  # the axes of the windows, the weights, the result and the bias
PARTIAL_SUMS = 8  # the most shares in a weight gradient's batch: more would feed more threads, and cost more to add up


def _window_axes(windows: View) -> str:
    """The labels of a window's channel (c), row (i) and column (j) axes, from outermost in memory to innermost."""
    return "ijc" if windows.strides[1] < windows.strides[5] else "cij"


def samples_per_task(windows: View, channels: int) -> int:
    """How many samples make a task of a convolution with these sliding windows and so many output channels.

    A sample that is nearly enough is a task by itself, which can follow the same sample's earlier work on one core.
    """
    samples = MULTIPLIES_PER_TASK / (windows[0].size * channels)
    return 1 if samples < 1.5 else math.ceil(samples)


def has_dense_rows(windows: View) -> bool:
    """Whether each row of a convolution's sliding windows is contiguous in memory, across columns and channels."""
    return (windows.strides[1], windows.strides[5]) == (1, windows.shape[1])


def forward(op: Convolution) -> Iterator[CpuLaunch]:
    """The launches of a convolution's forward pass, with its bias and ReLU. Each task takes whole samples."""
    samples = samples_per_task(op.windows, op.out.shape[1])
    op, packing = pack_pairs(op)
    yield from packing
    yield from forward_product(op, samples)


def forward_product(op: Convolution, samples: int) -> Iterator[CpuLaunch]:
    """The launches of a forward pass in tasks of `samples`, once any bfloat16 factors have been packed."""
    # With j last, an element that is loaded once serves the neighbouring windows too. That pays where the output
    # channels fill only one vector, because the kernel then waits for its loads.
    depth = "icj" if op.out.shape[1] <= processor().lanes and has_dense_rows(op.windows) else _window_axes(op.windows)
    views = [op.windows, op.weights, op.out, op.bias]
    roles = f"b/b/yx/{depth}/o"
    skips = skipping_zeros_pays(op.windows, op.out.shape[1]) and has_dense_rows(op.windows)
    kernel_class = SkipZerosKernel if skips else ProductKernel
    return product_launches(FORWARD, views, roles, samples, kernel_class, relu=op.relu, pairs=op.in_bf16)


def weight_gradient(op: ConvolutionWeightGradient) -> Iterator[CpuLaunch]:
    """The launches that compute the gradient of a convolution's weights.

    Each task adds up a fixed share of the batch, a sample at a time so that the sample's gradient stays in cache.
    """
    op, packing = pack_pairs(op)
    yield from packing
    _, channels, rows, columns, _, width = op.windows.shape
    is_sparse = skipping_zeros_pays(op.gradient, channels * width) and rows * columns >= MIN_SPARSE_LENGTH
    is_narrow = op.gradient.shape[1] <= processor().lanes < channels * width
    if (is_sparse or is_narrow) and has_dense_rows(op.windows):
        yield from _weight_gradient_along_rows(op, ShortSumsKernel if is_sparse else ProductKernel)
    else:
        yield from _dense_weight_gradient(op)


def samples_per_share(op: ConvolutionWeightGradient) -> int:
    """How many samples go into each partial sum of a weight gradient."""
    batch, outputs = op.gradient.shape[:2]
    return max(math.ceil(batch / PARTIAL_SUMS), samples_per_task(op.windows, outputs))


def partial_sums(like: View, op: ConvolutionWeightGradient, spare: int = 0) -> View:
    """A new buffer of partial sums of a weight gradient, which its first axis counts. Each is laid out as `like`.

    There is one for each task's share of the batch, and `spare` more at the end.
    """
    count = math.ceil(op.gradient.shape[0] / samples_per_share(op))
    return View.new((count + spare, *like.shape), (0, *(axis + 1 for axis in like.order)))


def _dense_weight_gradient(op: ConvolutionWeightGradient) -> Iterator[CpuLaunch]:
    partial = partial_sums(op.out, op)
    for windows, gradient, filters in shares(op.windows, op.gradient, partial, samples_per_share(op)):
        (launch,) = add_to_filters(windows, gradient, filters, pairs=op.in_bf16)
        yield from cleared_first(launch, filters)
    yield from assign(op.out, partial)


def _weight_gradient_along_rows(op: ConvolutionWeightGradient, kernel_class: ProductKernelClass) -> Iterator[CpuLaunch]:
    """The launches of a convolution's weight gradient, with the vectors along a window's row of columns and channels.

    The sums then lie in memory as (i, o, j, c), and `ShortSumsKernel` can skip the zeros of the result's gradient.
    """
    gradient = op.gradient
    total = View.new(op.out.shape, (2, 0, 3, 1))
    partial = partial_sums(total, op)
    size = samples_per_share(op)
    if kernel_class is ShortSumsKernel:
        gradient = View.new(op.gradient.shape)
        yield from assign(gradient, op.gradient)
    for windows, part, filters in shares(op.windows, gradient, partial, size):
        labels = "tboyx,tbcyxij,tocij"
        views = [part, windows, filters]
        (launch,) = product_launches(labels, views, "t/tbi/o/yx/jc", 1, kernel_class, accumulate=True, pairs=op.in_bf16)
        yield from cleared_first(launch, filters)
    yield from assign(total, partial)
    yield from assign(op.out, total)


def shares(windows: View, gradient: View, partial: View, size: int) -> Iterator[tuple[View, View, View]]:
    """Split a weight gradient's windows, incoming gradient and partial sums into tasks, along a first axis.

    It yields one triple for all the tasks of `size` samples, and another for a shorter last task, if there is one.
    """
    whole = gradient.shape[0] // size
    sums = [share for share in (partial[:whole], partial[whole:]) if share.size]
    return zip(split_into_tasks(windows, 0, size), split_into_tasks(gradient, 0, size), sums, strict=True)


def add_to_filters(windows: View, gradient: View, filters: View, pairs: bool = False) -> Iterator[CpuLaunch]:
    """The launches that add each task's dense weight gradient to `filters`. Every view's first axis is the tasks'.

    `gradient` is that of the convolution's result. With `pairs`, it and `windows` hold packed pairs of bfloat16.
    """
    roles = f"t/tb/{_window_axes(windows[0])}/yx/o"
    return product_launches("tbcyxij,tboyx,tocij", [windows, gradient, filters], roles, accumulate=True, pairs=pairs)


def input_gradient(op: ConvolutionInputGradient) -> Iterator[CpuLaunch]:
    """The launches that compute the gradient of a convolution's input.

    Each output position adds its contribution to its window. Windows overlap, so a task takes whole samples.
    """
    size = samples_per_task(op.out.windows(op.weights.shape[2:], op.stride, op.dilation), op.weights.shape[0])
    op, packing = pack_pairs(op)
    yield from packing
    # Undilated, a window's row is one dense run of columns and channels, which makes for wider tiles.
    if op.dilation[1] == 1:
        order = (2, 0, 3, 1)
        roles = "b/bi/yx/o/jc"
    else:
        order = (2, 3, 0, 1)
        roles = "b/bij/yx/o/c"
    filters = View.new(op.weights.shape, order)
    yield from assign(filters, op.weights)
    windows = op.out.windows(op.weights.shape[2:], op.stride, op.dilation)
    skips = op.dilation[1] == 1 and skipping_zeros_pays(op.gradient, windows.shape[1] * windows.shape[5])
    kernel_class = SkipZerosKernel if skips else ProductKernel
    views = [op.gradient, filters, windows]
    launches = product_launches("boyx,ocij,bcyxij", views, roles, size, kernel_class, accumulate=True, pairs=op.in_bf16)
    for launch, sums in zip(launches, split_into_tasks(op.out, 0, size), strict=True):
        yield from cleared_first(launch, sums)
