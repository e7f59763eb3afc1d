"""Turns a trace into a plan for the forward pass and, for training, one for the backward pass."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.plan.builder import Builder
from argmax.engine.plan.fusion import fuse
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.rules import RULES
from argmax.engine.plan.rules.foreign import through_chainer
from argmax.engine.plan.rules.rule import Backward, Lowered
from argmax.engine.plan.trace import Node, Trace, Value
from argmax.engine.plan.views import View


@dataclass
class Plan:
    forward: list[Operation]
    backward: list[Operation]
    foreign: list[str]  # names of the functions that run through Chainer


@dataclass
class Gradients:
    """Where a backward pass finds the gradient of the output, and where it puts that of each parameter."""

    of_output: Array
    of_parameter: Callable[[object], Array]


def lower(trace: Trace, output: Array, gradients: Gradients | None = None) -> Plan:
    lowering = _Lowering(train=gradients is not None)
    for node in trace.nodes:
        lowering.forward(node)
    lowering.plan.assign(View.of(output), lowering.views[trace.output])
    forward, lowering.plan.operations = lowering.plan.operations, []
    if gradients:
        lowering.backward(trace.output, gradients)
    forward, backward = fuse(forward, lowering.plan.operations)
    return Plan(forward, backward, list(dict.fromkeys(lowering.foreign)))


class _Lowering:
    def __init__(self, train: bool) -> None:
        self.train = train
        self.plan = Builder()
        self.views: dict[Value, View] = {}
        self.learning: set[Value] = set()  # the values that depend on a parameter
        self.tape: list[tuple[Node, Backward]] = []
        self.foreign: list[str] = []

    def forward(self, node: Node) -> None:
        for value in node.inputs:
            if value not in self.views:
                self.views[value] = View.of(value.source)
                if value.parameter is not None and value.parameter.requires_grad:
                    self.learning.add(value)
        inputs = [self.views[value] for value in node.inputs]
        learns = [value in self.learning for value in node.inputs]
        lowered = self._by_rule(node, inputs)
        if lowered is None:
            self.foreign.append(node.name)
            lowered = through_chainer(self.plan, node, inputs, learns, self.train)
        results, backward = lowered
        outputs = list(filter(None, node.outputs))
        self.views.update(zip(outputs, results if isinstance(results, list) else [results], strict=True))
        if any(learns):
            self.learning.update(value for value in outputs if value.dtype.kind == "f")
            self.tape.append((node, backward))

    def _by_rule(self, node: Node, inputs: list[View]) -> Lowered | None:
        result = node.outputs[0]
        is_chainers = type(node.function).__module__.startswith("chainer.")  # not a user's class of the same name
        if not is_chainers or node.name not in RULES or len(node.outputs) > 1 or result is None:
            return None
        if result.dtype != np.float32:
            return None
        if not all(x.dtype == np.float32 or (node.name == "Cast" and x.dtype.kind in "biu") for x in node.inputs):
            return None
        return RULES[node.name](self.plan, node.function, result.shape, *inputs)

    def backward(self, output: Value, gradients: Gradients) -> None:
        found = {output: View.of(gradients.of_output)}
        for node, backward in reversed(self.tape):
            given = [found.get(value) for value in node.outputs if value]
            if not any(given):
                continue
            for value, gradient in zip(node.inputs, backward(*given), strict=False):
                if gradient and value in self.learning:
                    found[value] = self.plan.compute(found[value] + gradient) if value in found else gradient
        for value, gradient in found.items():
            if value.parameter is not None:
                self.plan.assign(View.of(gradients.of_parameter(value.parameter)), gradient)
