"""The operations that traced functions compile to. A device that can run all of them can run any function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Literal, Protocol, Self

import numpy as np

from argmax.engine.plan.formulas import Formula, Term, as_formula
from argmax.engine.plan.views import Shape, View

Reduction = Literal["add", "maximum"]
STARTING_VALUES = {"add": 0.0, "maximum": -math.inf}  # each reduction's identity, from which it starts


@dataclass(frozen=True)
class Operation:
    """One instruction of a compiled function. By default it writes the strided array `out`, and reads its others."""

    is_pure: ClassVar[bool] = True  # whether it sets every element of the views that it writes, and has no other effect

    def reads(self) -> list[View]:
        """The strided views of memory that the operation reads."""
        return [view for name, view in self._views().items() if name != "out"]

    def writes(self) -> list[View]:
        """The strided views of memory that the operation writes."""
        return [self._views()["out"]]

    def with_views(self, change: Callable[[View], View]) -> Self:
        """A copy of the operation with each operand, read or written, swapped for `change(view)`."""
        changed: dict[str, Any] = {name: change(view) for name, view in self._views().items()}
        return replace(self, **changed)

    def _views(self) -> dict[str, View]:
        values = {member.name: getattr(self, member.name) for member in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, View)}


@dataclass(frozen=True)
class Map(Operation):
    """An elementwise operation or a reduction: `target[i] = formula[i]` for each assignment, at every index of `shape`.

    All views are broadcast to `shape`. Along an axis where the target is broadcast, the values are reduced to their sum
    or their maximum; such a map has one assignment. At each index all formulas are computed before any target is
    written, so a map may update in place.
    """

    shape: Shape
    assignments: tuple[tuple[View, Formula], ...]
    reduction: Reduction = "add"

    @staticmethod
    def of(*assignments: tuple[View, Term], reduction: Reduction = "add") -> Map:
        """The elementwise operation that makes these `(target, formula)` assignments, all broadcast to one shape."""
        pairs = [(target, as_formula(term)) for target, term in assignments]
        views = [view for target, formula in pairs for view in (target, *formula.leaves())]
        shape = np.broadcast_shapes(*(view.shape for view in views))
        return Map(shape, tuple(pairs), reduction).with_views(lambda view: view.broadcast_to(shape))

    @property
    def reduces(self) -> bool:
        """Whether the operation takes a sum or a maximum along some axis."""
        return self.assignments[0][0].is_broadcast

    @property
    def is_double(self) -> bool:
        """Whether the operation computes in float64, which it does if it writes one. Otherwise it uses float32."""
        return any(target.buffer.dtype == np.float64 for target in self.writes())

    def reads(self) -> list[View]:
        return list(dict.fromkeys(view for _, formula in self.assignments for view in formula.leaves()))

    def writes(self) -> list[View]:
        return [target for target, _ in self.assignments]

    def with_views(self, change: Callable[[View], View]) -> Map:
        assignments = tuple((change(view), formula.substitute(change)) for view, formula in self.assignments)
        return replace(self, assignments=assignments)

    def simplified(self) -> Map:
        """An equivalent operation over as few axes as possible, in memory order, with the reduced axes last."""
        views = [*self.writes(), *self.reads()]
        target = views[0]
        source = max(views, key=lambda view: sum(map(bool, view.strides)))
        axes = [axis for axis, size in enumerate(self.shape) if size > 1]
        axes.sort(key=lambda a: (not target.strides[a], -abs(target.strides[a] or source.strides[a])))
        groups: list[list[int]] = []  # runs of axes that every view steps through as if they were one
        for axis in axes:
            if groups and all(view.strides[groups[-1][-1]] == view.strides[axis] * self.shape[axis] for view in views):
                groups[-1].append(axis)
            else:
                groups.append([axis])
        shape = tuple(math.prod(self.shape[axis] for axis in group) for group in groups)

        def regroup(view: View) -> View:
            return replace(view, shape=shape, strides=tuple(view.strides[group[-1]] for group in groups))

        return replace(self.with_views(regroup), shape=shape)


@dataclass(frozen=True)
class Product(Operation):
    """The base of matrix products and convolutions.

    `in_bf16` lets a device round the factors to bfloat16, and `in_tf32` lets a GPU round them to TF32. The sums stay
    float32. A product with both marks is rounded to bfloat16.
    """

    in_bf16: bool = field(default=False, kw_only=True)
    in_tf32: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class MatMul(Product):
    """The matrix product `out = a @ b + bias`, then a ReLU if asked. `out` has dense rows."""

    a: View  # (m, k)
    b: View  # (k, n)
    out: View  # (m, n)
    bias: View | None = None  # (n,)
    relu: bool = False


@dataclass(frozen=True)
class StackedMatMul(Operation):
    """A batched matrix product: `out[s] = a[s] @ b[s]` for each matrix of a stack.

    `out` is dense. In each factor, either every row or every column is dense; `lies_by_rows` tells which.
    """

    a: View  # (s, m, k)
    b: View  # (s, k, n)
    out: View  # (s, m, n)
    in_tf32: bool = field(default=False, kw_only=True)  # as for a `Product`


def lies_by_rows(stack: View) -> bool:
    """Whether each row of each matrix in a stack is dense in memory.

    This holds for each factor of a `StackedMatMul`, or else for the factor's transpose.
    """
    _, rows, columns = stack.shape
    _, down, across = stack.strides
    return min(stack.strides) >= 0 and (columns == 1 or across == 1) and (rows == 1 or down >= columns)


# In the three convolutions, `windows` is `View.windows` of the padded image. The weights lie in memory as
# (y, x, input channel, output channel), and the convolution's result and its gradient are channels-last.


@dataclass(frozen=True)
class Convolution(Product):
    """The forward pass of a 2-D convolution: each window times the weights, plus the bias, then a ReLU if asked.

    `windows` is the padded input, in the six axes that `View.windows` gives it.
    """

    windows: View
    weights: View
    out: View
    bias: View | None = None
    relu: bool = False


@dataclass(frozen=True)
class ConvolutionWeightGradient(Product):
    """Computes the gradient of a convolution's weights, from its input's windows and its result's gradient."""

    windows: View
    gradient: View
    out: View


@dataclass(frozen=True)
class ConvolutionInputGradient(Product):
    """Computes the gradient of a convolution's padded input, from its weights and its result's gradient."""

    gradient: View
    weights: View
    out: View  # the padded image's gradient, channels-last
    stride: Shape
    dilation: Shape


@dataclass(frozen=True)
class Take(Operation):
    """Gathers rows: `out[row] = source[indices[row]]`, for dense rows of bytes and int32 indices that are in range."""

    source: View
    indices: View
    out: View


@dataclass(frozen=True)
class ShiftImages(Operation):
    """Moves each sample's images, and repeats their edges: `out[s, :, y, x] = source[s, :, y + dy, x + dx]`.

    Here `dy = top[s] - most` and `dx = left[s] - most`, and a position beyond an edge stands for that edge.
    """

    source: View  # (sample, plane, y, x, element of a pixel): dense, and float32 or uint8
    top: View  # (sample,): int32, from 0 to twice `most`
    left: View
    out: View  # like `source`
    most: int


@dataclass(frozen=True)
class PythonCall(Operation):
    """An operation that calls Python with the arrays of `inputs` and `outputs`, as for a function that has no rule."""

    is_pure: ClassVar[bool] = False

    function: Callable[[Sequence[Any], Sequence[Any]], None]  # takes the device's arrays: inputs, then outputs
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]

    def reads(self) -> list[View]:
        return list(self.inputs)

    def writes(self) -> list[View]:
        return list(self.outputs)

    def with_views(self, change: Callable[[View], View]) -> PythonCall:
        return PythonCall(self.function, tuple(map(change, self.inputs)), tuple(map(change, self.outputs)))


class LoadedPlan(Protocol):
    """A list of operations that a device has compiled and allocated, ready to be called."""

    def __call__(self, times: int = 1) -> None:
        """Run all of the operations, `times` times over."""


def in_turn(steps: Sequence[Callable[[], None]]) -> LoadedPlan:
    """Make a function of `times` that calls each of `steps` in order, that many times over."""

    def run(times: int = 1) -> None:
        for _ in range(times):
            for step in steps:
                step()

    return run
