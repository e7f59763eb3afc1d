"""Kernel launches: which kernel runs on which arrays, and how its work is split into tasks for the threads.

The split depends only on shapes, never on the number of threads, so neither do the results.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from argmax.engine.cpu.jit import KernelSpec
from argmax.engine.cpu.kernels.elementwise import MapKernel, Operand
from argmax.engine.cpu.kernels.product import Axis, ProductKernel
from argmax.engine.cpu.kernels.sparse import ShortSumsKernel, SkipZerosKernel
from argmax.engine.cpu.kernels.transpose import SIDE, TransposeKernel
from argmax.engine.plan.formulas import Term, relu
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View

ELEMENTS_PER_TASK = 16_384  # some microseconds of work: enough to pay for claiming the task
MULTIPLIES_PER_TASK = 2_000_000
MULTIPLIES_PER_ELEMENT = 16  # a product's multiply-adds that take as long as one element of a map

ProductKernelClass: TypeAlias = type[ProductKernel] | type[SkipZerosKernel] | type[ShortSumsKernel]


@dataclass(frozen=True)
class CpuLaunch:
    """A kernel with its operands, to be run once for each task. The first axis of each operand counts the tasks.

    Attributes:
        kernel: The code that each task runs.
        views: The kernel's operands, in its order.
        written: The operands that the kernel writes.
        work: An estimate of the time that all the tasks take, in elements of an elementwise operation.
        gate: A single number. If it is 0 when the launch's turn comes, the launch is skipped.
    """

    kernel: KernelSpec
    views: tuple[View, ...]
    written: tuple[View, ...]
    work: int
    gate: View | None = None

    @property
    def tasks(self) -> int:
        return self.views[0].shape[0]

    @property
    def views_and_gate(self) -> tuple[View, ...]:
        """Every array that the launch uses: its operands, and any gate (the flag that can skip the launch)."""
        return (*self.views, self.gate) if self.gate else self.views


def split_into_tasks(view: View, axis: int, size: int) -> Iterator[View]:
    """Split a view along `axis` into pieces of `size`, which a new first axis counts.

    It yields up to two views: one of all the whole pieces, and one of the remainder.
    """
    total = view.shape[axis]
    stride = view.strides[axis]
    for start, count, length in ((0, total // size, size), (total - total % size, 1, total % size)):
        if count and length:
            shape = (count, *view.shape[:axis], length, *view.shape[axis + 1 :])
            yield View(view.buffer, shape, (size * stride, *view.strides), view.offset + start * stride)


def assign(target: View, term: Term) -> Iterator[CpuLaunch]:
    """The launches that compute `target = term` elementwise, summing over any axis on which `target` is broadcast."""
    return map_launches(Map.of((target, term)))


def assign_by_sample(target: View, term: Term) -> Iterator[CpuLaunch]:
    """Like `assign`, in one launch with a task for each sample. The samples' axis is the first, in memory too."""
    return map_launches(Map.of((target, term)), by_sample=True)


def gated(launches: Iterable[CpuLaunch], gate: View) -> Iterator[CpuLaunch]:
    """Make launches that have no gate yet run only when the single number `gate` is not 0."""
    for launch in launches:
        assert launch.gate is None
        yield replace(launch, gate=gate)


def cleared_first(launch: CpuLaunch, sums: View) -> Iterator[CpuLaunch]:
    """A launch that adds to `sums`, after one that sets them to 0. Their first axis counts the launch's tasks.

    The clearing is given the launch's operands too, so that it waits for the same work. Each task then finds its zeros
    in its core's cache.
    """
    (clearing,) = assign_by_sample(sums, 0)
    yield replace(clearing, views=clearing.views + launch.views)
    yield launch


def epilogue(out: View, bias: View | None, with_relu: bool) -> Iterator[CpuLaunch]:
    """The launches that apply a bias and a ReLU to `out` in place, after a product whose kernel does not."""
    if bias or with_relu:
        biased = out + bias if bias else out
        yield from assign(out, relu(biased) if with_relu else biased)


def map_launches(operation: Map, by_sample: bool = False) -> Iterator[CpuLaunch]:
    """The launches of an elementwise operation or a reduction, split into tasks along its outermost kept axis.

    With `by_sample`, each task is one index of the first axis, however little work that is.
    """
    samples = operation.shape[0] if len(operation.shape) > 1 else 1
    operation = operation.simplified()
    if _is_transposition(operation) and not by_sample:
        yield from _transposition(operation.writes()[0], operation.reads()[0])
        return
    views = list(dict.fromkeys([*operation.writes(), *operation.reads()]))
    summed = views[0].strides.count(0)
    shaped = views if summed < len(operation.shape) else [view[None] for view in views]  # at least one kept axis
    length = shaped[0].shape[0]
    work = math.prod(operation.shape)
    if by_sample or (length % samples == 0 and ELEMENTS_PER_TASK / 8 <= work / samples <= ELEMENTS_PER_TASK * 8):
        size = length // samples  # a task for each sample, which can follow that sample's convolution on one core
    else:
        size = math.ceil(ELEMENTS_PER_TASK * length / work)
    if len(shaped[0].shape) - summed == 1 and not by_sample:
        size = math.ceil(size / 16) * 16  # whole vectors
    for parts in zip(*(split_into_tasks(view, 0, size) for view in shaped), strict=True):
        operands = {
            view: Operand(number, view.buffer.dtype.str, part.strides)
            for number, (view, part) in enumerate(zip(views, parts, strict=True))
        }
        assignments = tuple((operands[to], what.substitute(operands.__getitem__)) for to, what in operation.assignments)
        kernel = MapKernel(
            parts[0].shape, 1, summed, tuple(operands.values()), assignments, operation.is_double, operation.reduction
        )
        yield CpuLaunch(kernel, parts, parts[: len(operation.assignments)], parts[0].size)


def _is_transposition(operation: Map) -> bool:
    """Whether an elementwise operation only transposes a float32 matrix, with sizes that suit `TransposeKernel`."""
    (target, source), *others = operation.assignments
    if others or not isinstance(source, View) or len(operation.shape) != 2 or any(n % SIDE for n in operation.shape):
        return False
    return (target.strides[1], source.strides[0]) == (1, 1) and target.buffer.dtype == source.buffer.dtype == np.float32


def _transposition(target: View, source: View) -> Iterator[CpuLaunch]:
    rows = SIDE * math.ceil(ELEMENTS_PER_TASK / (SIDE * target.shape[1]))
    for parts in zip(split_into_tasks(target, 0, rows), split_into_tasks(source, 0, rows), strict=True):
        kernel = TransposeKernel(parts[0].shape[1], target.shape[1], target.strides[0], source.strides[1])
        yield CpuLaunch(kernel, parts, parts[:1], parts[0].size)


def product_launches(
    labels: str,
    views: Sequence[View | None],
    roles: str,
    task_size: int = 1,
    kernel_class: ProductKernelClass = ProductKernel,
    **options: bool,
) -> Iterator[CpuLaunch]:
    """The launches of a sum of products, `out = a * b + bias`, whose axes are labelled as in einsum.

    Args:
        labels: The axes of a, b, out and the bias, as in "mk,kn,mn,n".
        views: a, b, out and, if `labels` has one, the bias or None.
        roles: Five groups of labels, as in "m//m/k/n": the axis that is split into tasks, and then the kernel's outer
            loops, its rows, its depth (the summed axes) and its columns.
        task_size: How much of the split axis each task takes.
        kernel_class: The kernel that computes the product.
        **options: That kernel's switches, such as `relu`.
    """
    named = [(names, view) for names, view in zip(labels.split(","), views, strict=True) if view]
    sizes = {name: size for names, view in named for name, size in zip(names, view.shape, strict=True)}
    order = list(sizes)

    def over_all_axes(names: str, view: View) -> View:
        strides = dict(zip(names, view.strides, strict=True))
        return replace(view, shape=tuple(sizes.values()), strides=tuple(strides.get(name, 0) for name in order))

    if len(named) == 4:
        options["bias"] = True
    task_axis, *groups = roles.split("/")
    splits = [split_into_tasks(over_all_axes(names, view), order.index(task_axis), task_size) for names, view in named]
    for parts in zip(*splits, strict=True):
        axes = [Axis(size, tuple(part.strides[i] for part in parts)) for i, size in enumerate(parts[0].shape)]
        merged = [_merge_axes([axes[1 + order.index(name)] for name in group]) for group in groups]
        outer, rows, depth, (columns,) = merged
        kernel = kernel_class((axes[0],), outer, rows, depth, columns, **options)
        yield CpuLaunch(kernel, parts, parts[2:3], parts[0].size // MULTIPLIES_PER_ELEMENT)


def _merge_axes(axes: list[Axis]) -> tuple[Axis, ...]:
    """Join neighbouring axes that every operand steps through as if they were one axis."""
    merged: list[Axis] = []
    for axis in [axis for axis in axes if axis.size > 1] or axes[-1:]:
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            axis = Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return tuple(merged)
