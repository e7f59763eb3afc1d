"""The rule of last resort: run the function through Chainer, in the middle of the plan."""

import copy
from collections.abc import Sequence
from typing import Any

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import chainer
from argmax.engine.plan.builder import Builder
from argmax.engine.plan.operations import Callback
from argmax.engine.plan.rules.rule import Lowered
from argmax.engine.plan.trace import Node
from argmax.engine.plan.views import View


def _fresh_copy(function: Any) -> Any:
    """A function node may be applied only once."""
    if not isinstance(function, chainer.FunctionAdapter):
        return copy.copy(function)
    inner = copy.copy(function.function)
    inner._node = inner._owned_node = None
    return chainer.FunctionAdapter(inner)


def through_chainer(plan: Builder, node: Node, inputs: Sequence[View], learns: Sequence[bool], train: bool) -> Lowered:
    """`learns` marks the inputs that need a gradient."""
    outputs = [View.new(value.shape, dtype=value.dtype) for value in node.outputs if value]
    variables: list[Any] = []  # of the latest call, for its backward pass
    results: list[Any] = []

    def run_forward(sources: Sequence[Array], targets: Sequence[Array]) -> None:
        variables[:] = [chainer.Variable(x, requires_grad=flag) for x, flag in zip(sources, learns, strict=True)]
        with chainer.using_config("train", train), chainer.using_config("enable_backprop", train):
            made = _fresh_copy(node.function).apply(variables)
        results[:] = [result for result, value in zip(made, node.outputs, strict=True) if value]
        for target, result in zip(targets, results, strict=True):
            target[...] = result.array

    def backward(*given: View | None) -> list[View | None]:
        def run_backward(sources: Sequence[Array], targets: Sequence[Array]) -> None:
            found = chainer.grad(
                [result for result, g in zip(results, given, strict=True) if g],
                [variable for variable in variables if variable.requires_grad],
                [chainer.Variable(source) for source in sources],
            )
            for target, gradient in zip(targets, found, strict=True):
                target[...] = 0 if gradient is None else gradient.array

        gradients = [
            View.new(x.shape, dtype=x.buffer.dtype) if on else None for x, on in zip(inputs, learns, strict=True)
        ]
        plan.emit(Callback(run_backward, tuple(filter(None, given)), tuple(filter(None, gradients))))
        return gradients

    plan.emit(Callback(run_forward, tuple(inputs), tuple(outputs)))
    return outputs, backward
