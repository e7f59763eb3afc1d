"""The rule for `F.einsum`, which multiplies its operands two at a time, as matrix products where those are faster."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.rules.layers import SMALLEST_STACKED
from argmax.engine.plan.rules.rule import Lowered, Rule
from argmax.engine.plan.views import Shape, View

ELLIPSIS = "@"  # as Chainer writes `...`

Labels = Sequence[str]


class _Operand(NamedTuple):
    """A view with a different label for each axis."""

    view: View
    labels: Labels

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.view.shape, strict=True))

    def along(self, labels: Labels) -> View:
        """The view with its axes in the order of `labels`, and an axis of length 1 for each label that it lacks."""
        strides = dict(zip(self.labels, self.view.strides, strict=True))
        shape = tuple(self.sizes.get(label, 1) for label in labels)
        return replace(self.view, shape=shape, strides=tuple(strides.get(label, 1) for label in labels))


def axis_labels(subscripts: str, ndim: int) -> Labels:
    """A label for each axis of one of einsum's operands. Those of the ellipsis are numbers."""
    before, _, after = subscripts.partition(ELLIPSIS)
    return [*before, *map(str, range(ndim - len(before) - len(after))), *after]


def _diagonal(view: View, labels: Labels) -> _Operand:
    """A view as an operand, in which the axes that share a label have become one: their diagonal."""
    sizes = dict(zip(labels, view.shape, strict=True))
    strides = [sum(step for step, other in zip(view.strides, labels, strict=True) if other == label) for label in sizes]
    return _Operand(replace(view, shape=tuple(sizes.values()), strides=tuple(strides)), list(sizes))


def _summed(plan: PlanBuilder, factors: Sequence[_Operand], kept: Labels) -> _Operand:
    """Emit one map that multiplies the factors, and sums over each of their labels that is not among `kept`."""
    sizes = {label: size for factor in factors for label, size in factor.sizes.items()}
    labels = [label for label in sizes if label in kept]
    summed = [label for label in sizes if label not in kept]
    if len(factors) == 1 and not summed:
        return factors[0]
    first, *others = (factor.along([*summed, *labels]) for factor in factors)
    total = plan.assign(View.new(tuple(sizes[label] for label in labels)), math.prod(others, start=first))
    return _Operand(total, labels)


def _product(plan: PlanBuilder, a: _Operand, b: _Operand, kept: Labels) -> _Operand:
    """Emit the product of two operands, summed over each label that is not among `kept`."""
    a = _summed(plan, [a], [*kept, *b.labels])
    b = _summed(plan, [b], [*kept, *a.labels])
    sizes = a.sizes | b.sizes
    stacked = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def size(labels: Labels) -> int:
        return math.prod(sizes[label] for label in labels)

    def as_stack(operand: _Operand, down: Labels, across: Labels) -> View:
        return plan.reshape(operand.along([*stacked, *down, *across]), (size(stacked), size(down), size(across)))

    if size(inner) == 1 or size(rows) * size(columns) < SMALLEST_STACKED:
        return _summed(plan, [a, b], kept)
    left = as_stack(a, rows, inner)
    right = as_stack(b, inner, columns)
    result = plan.stacked_matmul(left, right) if size(stacked) > 1 else plan.matmul(left[0], right[0])
    labels = [*stacked, *rows, *columns]
    return _Operand(result.reshape(*(sizes[label] for label in labels)), labels)


def _contract(plan: PlanBuilder, operands: Sequence[_Operand], wanted: Labels) -> View:
    """Emit the product of all operands, summed to the `wanted` labels. The pair with the fewest terms goes first."""
    left = list(operands)
    while len(left) > 1:
        pairs = itertools.combinations(range(len(left)), 2)
        first, second = min(pairs, key=lambda pair: math.prod((left[pair[0]].sizes | left[pair[1]].sizes).values()))
        b = left.pop(second)
        a = left.pop(first)
        left.append(_product(plan, a, b, [*wanted, *(label for other in left for label in other.labels)]))
    return _summed(plan, left, wanted).along(wanted)


def _einsum(plan: PlanBuilder, f: Any, shape: Shape, *inputs: View) -> Lowered:
    labels = [axis_labels(text, len(x.shape)) for text, x in zip(f.in_subs.split(","), inputs, strict=True)]
    operands = list(map(_diagonal, inputs, labels))
    wanted = axis_labels(f.out_sub, len(shape))

    def gradient(g: View, at: int) -> View:
        operand = operands[at]
        found = _contract(plan, [_Operand(g, wanted), *operands[:at], *operands[at + 1 :]], operand.labels)
        if len(operand.labels) == len(labels[at]):
            return found.broadcast_to(operand.view.shape)
        whole = View.new(inputs[at].shape)
        plan.assign(_diagonal(whole, labels[at]).view, found)
        return whole

    return _contract(plan, operands, wanted), lambda g: [gradient(g, at) for at in range(len(inputs))]


RULES: dict[str, Rule] = {"EinSum": _einsum}
