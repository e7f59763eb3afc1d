"""Runs a Chainer function once, and records the function nodes that it applied.

Values are told apart by the identity of their arrays, and the gradient's way by Chainer's own graph. So `x.array` and
`no_backprop_mode` stop a gradient just as they do in Chainer, and the value still flows.
"""

import copy
import dataclasses
import functools
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, is_array
from argmax.engine.chainer_loader import Parameter, Variable, chainer
from argmax.engine.frontend.stand_ins import hand_over_attributes, traceable_stand_ins
from argmax.engine.guards.reads import Reads, user_line
from argmax.engine.guards.statistics import Statistics
from argmax.engine.not_compilable import NotCompilableError

_COMPARED_BY_REPR = (numbers.Number, np.generic, str, slice, range, type, np.dtype, np.ufunc, type(None), type(...))

Forward = Callable[[Any, Sequence[Array]], Sequence[Array]]
"""Gives the results of a Chainer function node for the arrays of its inputs."""


@dataclass(eq=False)
class Value:
    """An array that flows through a traced function.

    Attributes:
        source: The array itself if no node made it, as for an input, a parameter or a constant. Otherwise None.
        parameter: The parameter whose array this is, if a gradient may be asked for it.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    source: Array | None = None
    parameter: Parameter | None = None


@dataclass(frozen=True)
class _HeldSlot:
    """A placeholder for an array among a traced function node's attributes. `index` is its index in `Node.held`."""

    index: int


@dataclass
class Node:
    """One application of a Chainer function node, in a trace.

    Attributes:
        function: A copy of the function node from before it ran, with placeholders for the arrays that it held.
        held: The arrays that the function node has as attributes, such as the condition of `F.where`.
        train: The value of `chainer.config.train` when it ran.
        place: The file and line of the user's code that led to it, or an empty string if none did.
        passes_gradient: For each input, whether the gradient flows back to it.
    """

    function: Any
    inputs: list[Value]
    held: list[Value]
    outputs: list[Value]
    train: bool
    place: str
    passes_gradient: list[bool] = dataclasses.field(default_factory=list)

    @property
    def name(self) -> str:
        """The name of the function node's class, by which its lowering rule is found."""
        return type(self.function).__name__

    @functools.cached_property
    def settings(self) -> object:
        """The node's class and attributes, in a form that can be compared and hashed."""
        return type(self.function), _comparable(vars(self.function)), self.train

    def with_held_arrays(self, replacements: Sequence[Any]) -> Any:
        """A new copy of the function node, with `replacements` in the places of the arrays among its attributes."""

        def fill_slot(part: Any) -> Any:
            return replacements[part.index] if isinstance(part, _HeldSlot) else part

        return _copy_with_replacements(self.function, fill_slot)


@dataclass
class Trace:
    """The record of one call of a Chainer function.

    Attributes:
        nodes: The function nodes that the call applied, in order.
        outputs: The values that it returned, by name.
        results: The arrays that those outputs had in the traced call.
        reads: What the call read outside its function nodes.
    """

    nodes: list[Node]
    outputs: dict[str, Value]
    results: dict[str, Array]
    reads: Reads


def forward_in_full(node: Any, arrays: Sequence[Array]) -> Sequence[Array]:
    """A function node's real results."""
    results: Sequence[Array] = node.forward(arrays)
    return results


def trace(
    function: Callable[[], Mapping[str, Variable]],
    parameters: Sequence[Parameter] = (),
    forward: Forward = forward_in_full,
    statistics: Statistics | None = None,
) -> Trace:
    """Call `function` once and record its function nodes. `parameters` are those whose gradient may be asked for.

    `forward` computes each node's results. `statistics` says which of a user's arrays the function may write.

    Raises NotCompilableError if the function uses a variable's numbers in a way that no function node can stand for.
    """
    reads = Reads(statistics)
    recorder = _Recorder(parameters, reads, forward)
    with traceable_stand_ins(), recorder, reads.recording():
        results = function()
    recorder.finish()
    outputs = {name: recorder.value_of(variable.array) for name, variable in results.items()}
    return Trace(recorder.nodes, outputs, {name: variable.array for name, variable in results.items()}, reads)


class _Recorder(chainer.FunctionHook):
    """A Chainer function hook that records each function node which is applied while the hook is active."""

    name = "argmax.trace"

    def __init__(self, parameters: Sequence[Parameter], reads: Reads, forward: Forward) -> None:
        self.nodes: list[Node] = []
        self._parameters = {id(parameter.array): parameter for parameter in parameters}
        self._applied: list[Any] = []  # the function node behind each of `nodes`
        self._values: dict[int, Value] = {}  # by the array's id
        self._arrays: dict[Value, Array] = {}  # kept, so that no id is used twice
        self._creators: dict[Value, Any] = {}  # the function node that made each value
        self._reads = reads
        self._forward = forward

    def forward_preprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        """Wrap the function node's `forward` so as to record the call, since a hook is never shown a node's results."""
        if not self._reads.is_inside_a_node:
            function.forward = functools.partial(self._record, function)
        elif any(id(array) in self._parameters for array in in_data):
            raise NotCompilableError("one of its function nodes calls a layer by itself, as F.forget does")

    def value_of(self, array: Array) -> Value:
        """The trace's value for an array. An array that is met for the first time comes from outside the function."""
        if id(array) not in self._values:
            self._add(array, Value(array.shape, array.dtype, array, self._parameters.get(id(array))))
        return self._values[id(array)]

    def finish(self) -> None:
        """Note where gradients flow.

        The gradients' way is known only after the call, because a variable may be unchained after its use.
        """
        for node, function in zip(self.nodes, self._applied, strict=True):
            variables = function.inputs or [None] * len(node.inputs)
            node.passes_gradient = [
                self._passes_gradient(variable, value) for variable, value in zip(variables, node.inputs, strict=True)
            ]

    def _record(self, function: Any, in_data: Sequence[Array]) -> Any:
        del function.forward
        hand_over_attributes(function)  # a hook may have set one, as that of dropout does
        held: list[Value] = []

        def set_aside(part: Any) -> Any:
            if not is_array(part):
                return part
            held.append(self.value_of(part))
            return _HeldSlot(len(held) - 1)

        is_old_style = isinstance(function, chainer.FunctionAdapter)
        untouched = _copy_with_replacements(function.function if is_old_style else function, set_aside)
        inputs = [self.value_of(array) for array in in_data]
        self._reads.is_inside_a_node = True
        try:
            results = self._forward(function, in_data)
        finally:
            self._reads.is_inside_a_node = False
        results = tuple(array.view() for array in results)  # a node may give back its input, which needs another id
        outputs = [self._add(array, Value(array.shape, array.dtype)) for array in results]
        self._creators.update(dict.fromkeys(outputs, function))
        self.nodes.append(Node(untouched, inputs, held, outputs, chainer.config.train, user_line()))
        self._applied.append(function)
        return results

    def _add(self, array: Array, value: Value) -> Value:
        self._values[id(array)] = value
        self._arrays[value] = array
        return value

    def _passes_gradient(self, variable: Any, value: Value) -> bool:
        """Whether the gradient flows back from a function node to its input `value`.

        `variable` is the `VariableNode` in which the function node got the value, or None if Chainer did not keep it.
        """
        if variable is None or not variable.requires_grad:
            return False
        if variable.creator_node is None:
            return value.parameter is not None and variable is value.parameter.node
        if variable.creator_node is not self._creators.get(value):
            raise NotCompilableError("it keeps a variable from one call to the next, or gives one another array")
        return True


def _copy_with_replacements(function: Any, replace: Callable[[Any], Any]) -> Any:
    """A copy of a function node, with `replace` applied to its attributes and to the items of its tuples and lists."""

    def visit(part: Any) -> Any:
        return type(part)(map(visit, part)) if type(part) in (tuple, list) else replace(part)

    copied = copy.copy(function)
    vars(copied).update({name: visit(part) for name, part in vars(function).items()})
    if isinstance(copied, chainer.Function):
        forget_adapter(copied)
    return copied


def forget_adapter(function: Any) -> None:
    """Detach an old-style `chainer.Function` from the node that wraps it, so that it makes a new one when needed."""
    function._node = None  # noqa: SLF001 (Chainer has no public way)
    function._owned_node = None  # noqa: SLF001


def _comparable(part: object) -> object:
    """A hashable summary of a function node's attribute: the `repr` of plain values, and the type of any other."""
    if isinstance(part, dict):
        return tuple((key, _comparable(item)) for key, item in part.items())
    if isinstance(part, tuple | list):
        return tuple(map(_comparable, part))
    return repr(part) if isinstance(part, _COMPARED_BY_REPR) or dataclasses.is_dataclass(part) else type(part)
