"""Runs a trace forward and backward in plain Chainer, to get the numbers that its plan must give."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argmax.engine.arrays import Array, array_module, to_numpy
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.trace import Trace, Value
from argmax.engine.plan.lowering import LOSS


class Reference(NamedTuple):
    """What plain Chainer computes for a trace.

    Attributes:
        outputs: The trace's outputs, by name.
        gradients: The gradient of the loss's sum for each parameter that gets one, by the parameter's id.
    """

    outputs: dict[str, np.ndarray]
    gradients: dict[int, np.ndarray]


def run_in_chainer(trace: Trace, place: Callable[[Array], Array]) -> Reference:
    """Apply the trace's function nodes anew, and differentiate its loss.

    `place` gives the array to use for each that the trace reads or writes, so it decides on which device this runs.
    """
    variables: dict[Value, Variable] = {}

    def variable_of(value: Value) -> Variable:
        if value not in variables:
            assert value.source is not None  # no node made the value
            variables[value] = chainer.Variable(place(value.source), requires_grad=value.parameter is not None)
        return variables[value]

    last_readers = {value: node for node in trace.nodes for value in (*node.inputs, *node.held)}
    for node in trace.nodes:
        inputs = [
            variable_of(value) if passes else chainer.Variable(variable_of(value).array, requires_grad=False)
            for value, passes in zip(node.inputs, node.passes_gradient, strict=True)
        ]
        function = node.with_held_arrays([variable_of(value).array for value in node.held])
        function_node = function.node if isinstance(function, chainer.Function) else function
        needs_gradient = any(variable.requires_grad for variable in inputs)
        with chainer.using_config("train", node.train), chainer.using_config("enable_backprop", needs_gradient):
            variables.update(zip(node.outputs, function_node.apply(inputs), strict=True))
        for value in (*node.inputs, *node.held):  # Chainer itself keeps those that the backward pass needs
            if last_readers[value] is node and value.source is None and value not in trace.outputs.values():
                variables.pop(value, None)
    outputs = {name: to_numpy(variable_of(value).array) for name, value in trace.outputs.items()}
    loss = variable_of(trace.outputs[LOSS])
    loss.grad = array_module(loss.array).ones_like(loss.array)
    loss.backward()
    gradients = {
        id(value.parameter): to_numpy(variable.grad)
        for value, variable in variables.items()
        if value.parameter is not None and variable.grad is not None
    }
    return Reference(outputs, gradients)
