"""The rule of last resort: run the function through Chainer, in the middle of the plan."""

import functools
import time
from collections.abc import Sequence
from typing import Any

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.trace import Node
from argmax.engine.plan.builder import Builder
from argmax.engine.plan.operations import Callback
from argmax.engine.plan.rules.rule import Lowered
from argmax.engine.plan.views import View


class ForeignCall:
    """A node that has no rule. `learns` marks the inputs that need a gradient."""

    def __init__(self, node: Node, learns: Sequence[bool]) -> None:
        self.name: str = getattr(node.function, "known_as", node.name)
        self.seconds = 0.0  # that the latest call took, forward and backward
        self.is_timed = node.name != "Opaque"  # which is not run before its first real call
        self._node = node
        self._learns = learns
        self._variables: list[Any] = []  # of the latest call, for its backward pass
        self._results: Sequence[Any] = []

    def lower(self, plan: Builder, inputs: Sequence[View], held: Sequence[View]) -> Lowered:
        outputs = [View.new(value.shape, dtype=value.dtype) for value in self._node.outputs]
        plan.emit(Callback(self._run_forward, (*inputs, *held), tuple(outputs)))

        def backward(*given: View | None) -> list[View | None]:
            gradients = [
                View.new(value.shape, dtype=value.dtype) if learns else None
                for value, learns in zip(self._node.inputs, self._learns, strict=True)
            ]
            run = functools.partial(self._run_backward, [gradient is not None for gradient in given])
            plan.emit(Callback(run, tuple(filter(None, given)), tuple(filter(None, gradients))))
            return gradients

        return outputs, backward

    def _run_forward(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        started, node = time.perf_counter(), self._node
        values = [*node.inputs, *node.held]
        arrays = [array.astype(value.dtype, copy=False) for array, value in zip(sources, values, strict=True)]
        self._variables = [
            chainer.Variable(array, requires_grad=learns) for array, learns in zip(arrays, self._learns, strict=False)
        ]
        function = node.holding(arrays[len(node.inputs) :])
        with chainer.using_config("train", node.train), chainer.using_config("enable_backprop", any(self._learns)):
            self._results = (function.node if isinstance(function, chainer.Function) else function).apply(
                self._variables
            )
        for target, result in zip(targets, self._results, strict=True):
            target[...] = result.array
        self.seconds = time.perf_counter() - started

    def _run_backward(self, is_given: Sequence[bool], sources: Sequence[Array], targets: Sequence[Array]) -> None:
        started = time.perf_counter()
        results = [result for result, given in zip(self._results, is_given, strict=True) if given]
        gradients = [
            chainer.Variable(source.astype(result.dtype, copy=False))
            for source, result in zip(sources, results, strict=True)
        ]
        found = chainer.grad(results, [variable for variable in self._variables if variable.requires_grad], gradients)
        for target, gradient in zip(targets, found, strict=True):
            target[...] = 0 if gradient is None else gradient.array
        self.seconds += time.perf_counter() - started
