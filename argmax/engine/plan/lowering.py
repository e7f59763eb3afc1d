"""Turns a trace into a plan, a fixed list of operations: the forward pass and, for learning, the backward pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Parameter
from argmax.engine.frontend.trace import Node, Trace, Value
from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.fusion import fuse
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.rules import rule_for
from argmax.engine.plan.rules.foreign import FallbackCall
from argmax.engine.plan.rules.rule import Backward, Lowered
from argmax.engine.plan.views import View

LOSS = "loss"
"""The name of the output whose sum the backward pass differentiates."""


@dataclass
class Plan:
    """A Chainer function as a list of operations that any device can load."""

    operations: list[Operation]
    foreign: list[FallbackCall]  # the nodes that run through Chainer


def lower(trace: Trace, outputs: Mapping[str, Array], gradient_of: Callable[[Parameter], Array] | None = None) -> Plan:
    """Turn a trace into a plan (an optimized list of operations) that fills the arrays of `outputs`.

    With `gradient_of`, the plan has a backward pass too. For each parameter that the loss depends on, it writes the
    gradient into the array that `gradient_of(parameter)` gives.
    """
    lowering = _Lowering()
    for node in trace.nodes:
        lowering.forward(node)
    for name, array in outputs.items():
        if array.size:
            lowering.builder.assign(View.of(array), lowering.view_of(trace.outputs[name]))
    if gradient_of:
        for parameter, gradient in lowering.backward(trace.outputs[LOSS]):
            lowering.builder.assign(View.of(gradient_of(parameter)), gradient)
    return Plan(fuse(lowering.builder.operations), lowering.foreign)


class _Lowering:
    """Emits the operations for a trace's nodes, and keeps the tape from which the backward pass is emitted."""

    def __init__(self) -> None:
        self.builder = PlanBuilder()
        self.foreign: list[FallbackCall] = []
        self._views: dict[Value, View] = {}
        self._requires_grad: set[Value] = set()  # the results that a gradient can pass through to a parameter
        self._tape: list[tuple[Node, list[bool], Backward]] = []
        self._cache: dict[object, Lowered] = {}  # so that the same function of the same operands is computed once

    def view_of(self, value: Value) -> View:
        """The view that holds a traced value: a node's result, or else the existing array that the value came from."""
        if value not in self._views:
            assert value.source is not None  # no node made the value
            self._views[value] = View.of(value.source)
        return self._views[value]

    def forward(self, node: Node) -> None:
        """Emit a node's forward pass, by its rule or else as a call into Chainer."""
        inputs = [self.view_of(value) for value in node.inputs]
        held = [self.view_of(value) for value in node.held]
        needs_gradient = [
            passes and (value.parameter is not None or value in self._requires_grad)
            for value, passes in zip(node.inputs, node.passes_gradient, strict=True)
        ]
        lowered = self._lower_by_rule(node, inputs, held)
        if lowered is None:
            self.foreign.append(FallbackCall(node, needs_gradient))
            lowered = self.foreign[-1].lower(self.builder, inputs, held)
            self._cache.clear()  # Python code may change anything
        results, backward = lowered
        self._views.update(zip(node.outputs, results if isinstance(results, list) else [results], strict=True))
        if any(needs_gradient):
            self._requires_grad.update(value for value in node.outputs if value.dtype.kind == "f")
            self._tape.append((node, needs_gradient, backward))

    def backward(self, loss: Value) -> list[tuple[Parameter, View]]:
        """Emit the backward pass from `loss`, and return each parameter that it reaches, with its gradient."""
        gradients = {loss: self.builder.assign(View.new(loss.shape, dtype=np.float32), 1.0)}
        for node, needs_gradient, backward in reversed(self._tape):
            output_gradients = [gradients.get(value) for value in node.outputs]
            if not any(output_gradients):
                continue
            for value, wanted, gradient in zip(node.inputs, needs_gradient, backward(*output_gradients), strict=False):
                if wanted and gradient:
                    earlier = gradients.get(value)
                    gradients[value] = gradient if earlier is None else self.builder.compute(earlier + gradient)
        return [(value.parameter, gradient) for value, gradient in gradients.items() if value.parameter is not None]

    def _lower_by_rule(self, node: Node, inputs: list[View], held: list[View]) -> Lowered | None:
        """Emit a node by its rule, or reuse the result of an equal node. None if no rule covers the node.

        `inputs` are the views of the node's inputs, and `held` those of the arrays that it keeps as attributes. The
        result is the outputs' views, and the function that emits the backward pass.
        """
        key = (node.settings, *inputs, *held)
        if key in self._cache:
            return self._cache[key]
        rule = rule_for(node)
        first = len(self.builder.operations)
        lowered = rule(self.builder, node.with_held_arrays(held), node.outputs[0].shape, *inputs) if rule else None
        if any(view.buffer.is_external for operation in self.builder.operations[first:] for view in operation.writes()):
            self._cache.clear()  # the node changes state, on which the cached results may depend
        elif lowered:
            self._cache[key] = lowered
        return lowered
