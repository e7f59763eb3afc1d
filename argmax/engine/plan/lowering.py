"""Turns a trace into a plan: the forward pass and, where something learns, the backward pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.frontend.trace import Node, Trace, Value
from argmax.engine.plan.builder import Builder
from argmax.engine.plan.fusion import fuse
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.rules import rule_for
from argmax.engine.plan.rules.foreign import ForeignCall
from argmax.engine.plan.rules.rule import Backward, Lowered
from argmax.engine.plan.views import View

LOSS = "loss"
"""The output whose sum is differentiated."""


@dataclass
class Plan:
    operations: list[Operation]
    foreign: list[ForeignCall]  # the nodes that run through Chainer


def lower(trace: Trace, outputs: Mapping[str, Array], gradient_of: Callable[[Any], Array] | None = None) -> Plan:
    """The plan fills `outputs`, and for each parameter that the loss depends on, the array `gradient_of` gives."""
    lowering = _Lowering()
    for node in trace.nodes:
        lowering.forward(node)
    for name, array in outputs.items():
        if array.size:
            lowering.plan.assign(View.of(array), lowering.view_of(trace.outputs[name]))
    if gradient_of:
        for parameter, gradient in lowering.backward(trace.outputs[LOSS]):
            lowering.plan.assign(View.of(gradient_of(parameter)), gradient)
    return Plan(fuse(lowering.plan.operations), lowering.foreign)


class _Lowering:
    def __init__(self) -> None:
        self.plan = Builder()
        self.foreign: list[ForeignCall] = []
        self._views: dict[Value, View] = {}
        self._learning: set[Value] = set()  # the results that a gradient can pass through to a parameter
        self._tape: list[tuple[Node, list[bool], Backward]] = []
        self._known: dict[object, Lowered] = {}  # so that the same function of the same operands is computed once

    def view_of(self, value: Value) -> View:
        if value not in self._views:
            self._views[value] = View.of(value.source)
        return self._views[value]

    def forward(self, node: Node) -> None:
        inputs = [self.view_of(value) for value in node.inputs]
        held = [self.view_of(value) for value in node.held]
        learns = [
            passes and (value.parameter is not None or value in self._learning)
            for value, passes in zip(node.inputs, node.passes_gradient, strict=True)
        ]
        lowered = self._by_rule(node, inputs, held)
        if lowered is None:
            self.foreign.append(ForeignCall(node, learns))
            lowered = self.foreign[-1].lower(self.plan, inputs, held)
            self._known.clear()
        results, backward = lowered
        self._views.update(zip(node.outputs, results if isinstance(results, list) else [results], strict=True))
        if any(learns):
            self._learning.update(value for value in node.outputs if value.dtype.kind == "f")
            self._tape.append((node, learns, backward))

    def backward(self, loss: Value) -> list[tuple[Any, View]]:
        """Emit the backward pass, and give each parameter that it reaches with its gradient."""
        found = {loss: self.plan.assign(View.new(loss.shape, dtype=np.float32), 1.0)}
        for node, learns, backward in reversed(self._tape):
            given = [found.get(value) for value in node.outputs]
            if not any(given):
                continue
            for value, wanted, gradient in zip(node.inputs, learns, backward(*given), strict=False):
                if wanted and gradient:
                    found[value] = self.plan.compute(found[value] + gradient) if value in found else gradient
        return [(value.parameter, gradient) for value, gradient in found.items() if value.parameter is not None]

    def _by_rule(self, node: Node, inputs: list[View], held: list[View]) -> Lowered | None:
        key = (node.settings, *inputs, *held)
        if key in self._known:
            return self._known[key]
        rule, first = rule_for(node), len(self.plan.operations)
        lowered = rule(self.plan, node.holding(held), node.outputs[0].shape, *inputs) if rule else None
        if any(view.buffer.is_given for operation in self.plan.operations[first:] for view in operation.writes()):
            self._known.clear()  # it changes state, on which what is known may depend
        elif lowered:
            self._known[key] = lowered
        return lowered
