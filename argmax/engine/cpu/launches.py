"""Kernel launches: which kernel runs on which views, and how its work is cut into tasks for the threads.

The cut depends only on shapes, never on the number of threads, so neither do the results.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from argmax.engine.cpu.jit import Kernel
from argmax.engine.cpu.kernels.elementwise import MapKernel, Operand
from argmax.engine.cpu.kernels.product import Axis, ProductKernel
from argmax.engine.cpu.kernels.transpose import SIDE, TransposeKernel
from argmax.engine.plan.formulas import Term, relu
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View

ELEMENTS_IN_A_TASK = 16_384  # some microseconds of work: enough to pay for claiming it
MULTIPLIES_IN_A_TASK = 2_000_000
MULTIPLIES_IN_AN_ELEMENT = 16  # a product's multiply-adds that take as long as one element of a map


@dataclass(frozen=True)
class Launch:
    """The first axis of each view is the one that the tasks share out."""

    kernel: Kernel
    views: tuple[View, ...]
    written: tuple[View, ...]
    work: int  # in elements of a map
    gate: View | None = None  # one number: where it is 0 when its turn comes, the launch is skipped

    @property
    def tasks(self) -> int:
        return self.views[0].shape[0]


def cut(view: View, axis: int, size: int) -> Iterator[View]:
    """`view` with a new first axis that counts pieces of `size` along `axis`: the whole pieces, then any rest."""
    total, stride = view.shape[axis], view.strides[axis]
    for start, count, length in ((0, total // size, size), (total - total % size, 1, total % size)):
        if count and length:
            shape = (count, *view.shape[:axis], length, *view.shape[axis + 1 :])
            yield View(view.buffer, shape, (size * stride, *view.strides), view.offset + start * stride)


def assign(target: View, term: Term) -> Iterator[Launch]:
    return map_launches(Map.of((target, term)))


def finish(out: View, bias: View | None, with_relu: bool) -> Iterator[Launch]:
    """The bias and the ReLU of a product whose kernel does not apply them itself."""
    if bias or with_relu:
        biased = out + bias if bias else out
        yield from assign(out, relu(biased) if with_relu else biased)


def map_launches(operation: Map) -> Iterator[Launch]:
    samples = operation.shape[0] if len(operation.shape) > 1 else 1
    operation = operation.simplified()
    if _is_transposition(operation):
        yield from _transposition(*operation.writes(), *operation.reads())
        return
    views = list(dict.fromkeys([*operation.writes(), *operation.reads()]))
    summed = views[0].strides.count(0)
    shaped = views if summed < len(operation.shape) else [view[None] for view in views]  # at least one kept axis
    length, work = shaped[0].shape[0], math.prod(operation.shape)
    if length % samples == 0 and ELEMENTS_IN_A_TASK / 8 <= work / samples <= ELEMENTS_IN_A_TASK * 8:
        size = length // samples  # a task for each sample, which can follow that sample's convolution on one core
    else:
        size = math.ceil(ELEMENTS_IN_A_TASK * length / work)
    if len(shaped[0].shape) - summed == 1:
        size = math.ceil(size / 16) * 16  # whole vectors
    for parts in zip(*(cut(view, 0, size) for view in shaped), strict=True):
        operands = {
            view: Operand(number, view.buffer.dtype.str, part.strides)
            for number, (view, part) in enumerate(zip(views, parts, strict=True))
        }
        assignments = tuple((operands[to], what.substitute(operands.__getitem__)) for to, what in operation.assignments)
        kernel = MapKernel(
            parts[0].shape, 1, summed, tuple(operands.values()), assignments, operation.is_double, operation.reduction
        )
        yield Launch(kernel, parts, parts[: len(operation.assignments)], parts[0].size)


def _is_transposition(operation: Map) -> bool:
    (target, source), *others = operation.assignments
    if others or not isinstance(source, View) or len(operation.shape) != 2 or any(n % SIDE for n in operation.shape):
        return False
    return (target.strides[1], source.strides[0]) == (1, 1) and target.buffer.dtype == source.buffer.dtype == np.float32


def _transposition(target: View, source: View) -> Iterator[Launch]:
    rows = SIDE * math.ceil(ELEMENTS_IN_A_TASK / (SIDE * target.shape[1]))
    for parts in zip(cut(target, 0, rows), cut(source, 0, rows), strict=True):
        kernel = TransposeKernel(parts[0].shape[1], target.shape[1], target.strides[0], source.strides[1])
        yield Launch(kernel, parts, parts[:1], parts[0].size)


def product_launches(
    labels: str, views: Sequence[View | None], roles: str, task_size: int = 1, kind: Any = ProductKernel, **options: Any
) -> Iterator[Launch]:
    """A product, in the manner of einsum.

    `labels` names the axes of a, b, out and the bias, as in "mk,kn,mn,n". `roles` says which axis the tasks share out,
    `task_size` at a time, and which are the kernel's outer loops, rows, depth and columns, as in "m//m/k/n".
    """
    named = [(names, view) for names, view in zip(labels.split(","), views, strict=True) if view]
    sizes = {name: size for names, view in named for name, size in zip(names, view.shape, strict=True)}
    order = list(sizes)

    def over_all_axes(names: str, view: View) -> View:
        strides = dict(zip(names, view.strides, strict=True))
        return replace(view, shape=tuple(sizes.values()), strides=tuple(strides.get(name, 0) for name in order))

    shared, *groups = roles.split("/")
    for parts in zip(*(cut(over_all_axes(*pair), order.index(shared), task_size) for pair in named), strict=True):
        axes = [Axis(size, tuple(part.strides[i] for part in parts)) for i, size in enumerate(parts[0].shape)]
        outer, rows, depth, (columns,) = (_merged([axes[1 + order.index(name)] for name in g]) for g in groups)
        kernel = kind((axes[0],), outer, rows, depth, columns, **options, **({"bias": True} if parts[3:] else {}))
        yield Launch(kernel, parts, parts[2:3], parts[0].size // MULTIPLIES_IN_AN_ELEMENT)


def _merged(axes: list[Axis]) -> tuple[Axis, ...]:
    """Join neighbours that every operand steps through as if they were one axis."""
    merged: list[Axis] = []
    for axis in [axis for axis in axes if axis.size > 1] or axes[-1:]:
        if merged and merged[-1].strides == tuple(stride * axis.size for stride in axis.strides):
            axis = Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return tuple(merged)
