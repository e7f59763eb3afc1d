"""The fallback for a function that the engine cannot compile: run it through Chainer, between compiled operations."""

import functools
import time
from collections.abc import Sequence

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.trace import Node
from argmax.engine.plan.builder import PlanBuilder
from argmax.engine.plan.operations import PythonCall
from argmax.engine.plan.rules.rule import Lowered
from argmax.engine.plan.views import View


class FallbackCall:
    """Runs one traced function node through Chainer, between compiled operations, since no rule can compile it.

    `needs_gradient` says, for each of the node's inputs, whether the backward pass must compute its gradient.
    """

    def __init__(self, node: Node, needs_gradient: Sequence[bool]) -> None:
        self.name: str = getattr(node.function, "known_as", node.name)
        self.seconds = 0.0  # how long the latest call took, forward and backward
        self.is_timed = node.name != "Opaque"  # an `Opaque` node's code does not run before its first real call
        self.module = type(node.function).__module__  # where the node's code is from
        self._node = node
        self._needs_gradient = needs_gradient
        self._variables: list[Variable] = []  # the latest call's inputs, kept for its backward pass
        self._results: Sequence[Variable] = []

    def lower(self, plan: PlanBuilder, inputs: Sequence[View], held: Sequence[View]) -> Lowered:
        """Emit the call into Chainer, and return the node's outputs and the function that emits its backward pass.

        `inputs` has a view for each of the node's inputs. `held` has one for each array that the function node keeps as
        an attribute, such as the condition of `F.where`, in the order of `Node.held`. Those get no gradient.
        """
        outputs = [View.new(value.shape, dtype=value.dtype) for value in self._node.outputs]
        plan.emit(PythonCall(self._run_forward, (*inputs, *held), tuple(outputs)))

        def backward(*given: View | None) -> list[View | None]:
            gradients = [
                View.new(value.shape, dtype=value.dtype) if is_needed else None
                for value, is_needed in zip(self._node.inputs, self._needs_gradient, strict=True)
            ]
            run = functools.partial(self._run_backward, [gradient is not None for gradient in given])
            plan.emit(PythonCall(run, tuple(filter(None, given)), tuple(filter(None, gradients))))
            return gradients

        return outputs, backward

    def _run_forward(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        started = time.perf_counter()
        node = self._node
        values = [*node.inputs, *node.held]
        arrays = [array.astype(value.dtype, copy=False) for array, value in zip(sources, values, strict=True)]
        self._variables = [
            Variable(array, requires_grad=is_needed)
            for array, is_needed in zip(arrays, self._needs_gradient, strict=False)
        ]
        function = node.with_held_arrays(arrays[len(node.inputs) :])
        with (
            chainer.using_config("train", node.train),
            chainer.using_config("enable_backprop", any(self._needs_gradient)),
        ):
            function_node = function.node if isinstance(function, chainer.Function) else function
            self._results = function_node.apply(self._variables)
        for target, result in zip(targets, self._results, strict=True):
            target[...] = result.array
        self.seconds = time.perf_counter() - started

    def _run_backward(self, is_external: Sequence[bool], sources: Sequence[Array], targets: Sequence[Array]) -> None:
        started = time.perf_counter()
        results = [result for result, given in zip(self._results, is_external, strict=True) if given]
        gradients = [
            Variable(source.astype(result.dtype, copy=False)) for source, result in zip(sources, results, strict=True)
        ]
        inputs = [variable for variable in self._variables if variable.requires_grad]
        input_gradients = chainer.grad(results, inputs, gradients)
        for target, gradient in zip(targets, input_gradients, strict=True):
            target[...] = 0 if gradient is None else gradient.array
        self.seconds += time.perf_counter() - started
