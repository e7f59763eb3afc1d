"""Writes a plan (a function's list of operations). Each result gets its own buffer; `fusion` then removes the waste."""

from collections.abc import Sequence

import numpy as np

from argmax.engine.plan.formulas import Call, Constant, Formula, Term, as_formula
from argmax.engine.plan.operations import Map, MatMul, Operation, StackedMatMul, lies_by_rows
from argmax.engine.plan.views import ContentHint, Shape, View


class PlanBuilder:
    """Collects a plan (the list of operations that a function compiles to), and makes a new buffer for each result."""

    def __init__(self) -> None:
        self.operations: list[Operation] = []

    def emit(self, operation: Operation) -> None:
        """Append an operation to the list that is being built."""
        self.operations.append(operation)

    def assign(self, target: View, term: Term) -> View:
        """Emit `target[...] = term`, and return `target`. Axes along which `target` is broadcast are summed."""
        self.emit(Map.of((target, term)))
        target.buffer.contents = _likely_contents(as_formula(term))
        return target

    def compute(self, term: Term, like: View | None = None) -> View:
        """Emit the evaluation of a formula into a new buffer, and return a view of the result.

        The result is laid out in memory as `like` is, or else as the formula's first full-sized operand.
        """
        operands = list(as_formula(term).leaves())
        shape = np.broadcast_shapes(*(view.shape for view in operands))
        layout_sources = [view for view in (like, *operands) if view and view.shape == shape and not view.is_broadcast]
        return self.assign(View.new(shape, layout_sources[0].order if layout_sources else None), term)

    def sum_to(self, term: Term, shape: Shape) -> View:
        """Emit the sum of a formula over the axes along which `shape` would be broadcast to the formula's shape."""
        if isinstance(term, View) and term.shape == shape:
            return term
        if np.broadcast_shapes(*(view.shape for view in as_formula(term).leaves())) == shape:
            return self.compute(term)
        return self.assign(View.new(shape), term)

    def max_to(self, term: Term, shape: Shape) -> View:
        """Emit the maximum of a formula over the axes along which `shape` would be broadcast to the formula's shape."""
        largest = View.new(shape)
        self.emit(Map.of((largest, term), reduction="maximum"))
        return largest

    def as_dense(self, view: View, order: Sequence[int] | None = None) -> View:
        """`view` as dense float32 with its axes lying in `order`. A copy is emitted only if the view is not so yet.

        `order` lists the axes from the outermost in memory to the innermost. The default is C order.
        """
        if view.is_dense(order) and view.buffer.dtype == np.float32:
            return view
        return self.assign(View.new(view.shape, order), view)

    def reshape(self, view: View, shape: Shape) -> View:
        """`view` in another shape. A copy is emitted only if strides cannot express the new shape."""
        try:
            return view.reshape(*shape)
        except ValueError:
            return self.as_dense(view).reshape(*shape)

    def matmul(self, a: View, b: View, bias: View | None = None) -> View:
        """Emit the matrix product `a @ b + bias`, and return a view of the result."""
        a = a if a.is_dense((1, 0)) else self.as_dense(a)
        b = b if b.is_dense((1, 0)) else self.as_dense(b)
        out = View.new((a.shape[0], b.shape[1]))
        self.emit(MatMul(a, b, out, bias))
        return out

    def stacked_matmul(self, a: View, b: View) -> View:
        """Emit the batched product of two stacks of matrices. A single matrix, or a stack of one, is broadcast."""
        (count,) = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])

        def as_factor(x: View) -> View:
            x = x if len(x.shape) == 3 else x[None]
            is_usable = x.buffer.dtype == np.float32 and (lies_by_rows(x) or lies_by_rows(x.transpose(0, 2, 1)))
            return (x if is_usable else self.as_dense(x)).broadcast_to((count, *x.shape[1:]))

        out = View.new((count, a.shape[-2], b.shape[-1]))
        self.emit(StackedMatMul(as_factor(a), as_factor(b), out))
        return out


def positions(shape: Shape, axis: int) -> View:
    """A constant that holds 0, 1, 2, ... along one axis of `shape`, in a form that broadcasts to `shape`."""
    counting = np.arange(shape[axis], dtype=np.float32)
    return View.constant(counting.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape))))


def _likely_contents(formula: Formula) -> ContentHint:
    """Guess what a formula's result will hold, as a hint for the choice of kernels."""
    if isinstance(formula, View):
        return formula.buffer.contents
    if isinstance(formula, Call) and formula.function in ("maximum", "where") and formula.arguments[-1] == Constant(0):
        return ContentHint.MANY_ZEROS
    factors = formula.arguments if isinstance(formula, Call) and formula.function == "multiply" else ()
    if ContentHint.MANY_ZEROS in map(_likely_contents, factors):
        return ContentHint.MANY_ZEROS
    are_frames = {view.buffer.contents for view in formula.leaves()} == {ContentHint.FRAMES}
    return ContentHint.FRAMES if are_frames else ContentHint.ANYTHING
