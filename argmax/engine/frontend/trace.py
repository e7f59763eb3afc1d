"""Runs a Chainer function once, and records the function nodes that it applied.

Values are told apart by the identity of their arrays, and the gradient's way by Chainer's own graph. So `x.array` and
`no_backprop_mode` stop a gradient just as they do in Chainer, and the value still flows.
"""

import copy
import dataclasses
import functools
import numbers
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, allocation, is_array, to_numpy
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.frontend.stand_ins import standing_in
from argmax.engine.guards.snapshots import is_user_code
from argmax.engine.not_compilable import NotCompilableError

_PLAIN = (numbers.Number, np.generic, str, slice, range, type, np.dtype, np.ufunc, type(None), type(...))


@dataclass(eq=False)
class Value:
    """An array that flows through the function."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    source: Array = None  # the array itself, if no node made it: an input, a parameter or a constant
    parameter: Any = None


@dataclass(frozen=True)
class _Held:
    """Marks the place, among a function node's attributes, of one of `Node.held`."""

    number: int


@dataclass
class Node:
    """One application of a Chainer function node."""

    function: Any  # a copy from before it ran
    inputs: list[Value]
    held: list[Value]  # arrays that it has as attributes, such as the condition of `F.where`
    outputs: list[Value]
    train: bool  # `chainer.config.train`
    place: str  # the file and line of the user's code that led to it, if any did
    passes_gradient: list[bool] = dataclasses.field(default_factory=list)  # to each input

    @property
    def name(self) -> str:
        return type(self.function).__name__

    @functools.cached_property
    def settings(self) -> Any:
        """The node's class and attributes, in a form that can be compared and hashed."""
        return type(self.function), _comparable(vars(self.function)), self.train

    def holding(self, things: Sequence[Any]) -> Any:
        """A new copy of the function node, with these in the places of the arrays that it held."""
        return _swapped(self.function, lambda part: things[part.number] if isinstance(part, _Held) else part)


@dataclass
class Trace:
    nodes: list[Node]
    outputs: dict[str, Value]
    results: dict[str, Array]  # the outputs' arrays


def trace(function: Callable[[], Mapping[str, Variable]], parameters: Sequence[Any] = ()) -> Trace:
    """Record one call. `parameters` are those that a gradient may be asked for."""
    with standing_in(), _Recorder(parameters) as recorder:
        results = function()
    recorder.finish()
    outputs = {name: recorder.value_of(variable.array) for name, variable in results.items()}
    return Trace(recorder.nodes, outputs, {name: variable.array for name, variable in results.items()})


class _Recorder(chainer.FunctionHook):
    name = "argmax.trace"

    def __init__(self, parameters: Sequence[Any]) -> None:
        self.nodes: list[Node] = []
        self._parameters = {id(parameter.array): parameter for parameter in parameters}
        self._applied: list[Any] = []  # the function node behind each of `nodes`
        self._values: dict[int, Value] = {}  # by the array's id
        self._arrays: dict[Value, Array] = {}  # kept, so that no id is used twice
        self._makers: dict[Value, Any] = {}
        self._checksums: dict[Value, bytes] = {}
        self._is_inside_a_node = False

    def forward_preprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        """A hook is never shown a node's results, so put our own `forward` in front of the node's."""
        if not self._is_inside_a_node:
            function.forward = functools.partial(self._record, function)
        elif any(id(array) in self._parameters for array in in_data):
            raise NotCompilableError("one of its function nodes calls a layer by itself, as F.forget does")

    def value_of(self, array: Array) -> Value:
        if id(array) not in self._values:
            self._add(array, Value(array.shape, array.dtype, array, self._parameters.get(id(array))))
        return self._values[id(array)]

    def finish(self) -> None:
        """Note where gradients flow, which is known only now because a variable may be unchained later."""
        for node, function in zip(self.nodes, self._applied, strict=True):
            variables = function.inputs or [None] * len(node.inputs)
            node.passes_gradient = [self._is_chained(*pair) for pair in zip(variables, node.inputs, strict=True)]
        given = {allocation(value.source) for value in self._arrays if value.source is not None}
        for value, checksum in self._checksums.items():
            array = self._arrays[value]
            if allocation(array) not in given and _checksum(array) != checksum:
                raise NotCompilableError("it writes into the array of a variable")

    def _record(self, function: Any, in_data: Sequence[Array]) -> Any:
        del function.forward
        held: list[Value] = []

        def set_aside(part: Any) -> Any:
            if not is_array(part):
                return part
            held.append(self.value_of(part))
            return _Held(len(held) - 1)

        is_old_style = isinstance(function, chainer.FunctionAdapter)
        untouched = _swapped(function.function if is_old_style else function, set_aside)
        inputs = [self.value_of(array) for array in in_data]
        self._is_inside_a_node = True
        try:
            results = function.forward(in_data)
        finally:
            self._is_inside_a_node = False
        results = tuple(array.view() for array in results)  # a node may give back its input, which needs another id
        outputs = [self._add(array, Value(array.shape, array.dtype)) for array in results]
        self._makers.update(dict.fromkeys(outputs, function))
        self._checksums.update(zip(outputs, map(_checksum, results), strict=True))
        self.nodes.append(Node(untouched, inputs, held, outputs, chainer.config.train, _users_line()))
        self._applied.append(function)
        return results

    def _add(self, array: Array, value: Value) -> Value:
        self._values[id(array)] = value
        self._arrays[value] = array
        return value

    def _is_chained(self, variable: Any, value: Value) -> bool:
        """`variable` is the `VariableNode` that a function got the value in, if Chainer kept it."""
        if variable is None or not variable.requires_grad:
            return False
        if variable.creator_node is None:
            return value.parameter is not None and variable is value.parameter.node
        if variable.creator_node is not self._makers.get(value):
            raise NotCompilableError("it keeps a variable from one call to the next, or gives one another array")
        return True


def _users_line() -> str:
    for frame, line in traceback.walk_stack(None):
        if frame.f_code is trace.__code__:
            break
        if is_user_code(frame.f_globals.get("__name__")):
            return f"{Path(frame.f_code.co_filename).name}, line {line}"
    return ""


def _checksum(array: Array) -> bytes:
    return bytes((array if isinstance(array, np.ndarray) else to_numpy(array)).sum().tobytes())


def _swapped(function: Any, swap: Callable[[Any], Any]) -> Any:
    """A copy of a function node with `swap` applied to its attributes, and to the items of those that are sequences."""

    def visit(part: Any) -> Any:
        return type(part)(map(visit, part)) if type(part) in (tuple, list) else swap(part)

    copied = copy.copy(function)
    vars(copied).update({name: visit(part) for name, part in vars(function).items()})
    if isinstance(copied, chainer.Function):  # of the old style: it must get a node of its own
        copied._node = copied._owned_node = None
    return copied


def _comparable(part: Any) -> Any:
    if isinstance(part, dict):
        return tuple((key, _comparable(item)) for key, item in part.items())
    if isinstance(part, tuple | list):
        return tuple(map(_comparable, part))
    return repr(part) if isinstance(part, _PLAIN) or dataclasses.is_dataclass(part) else type(part)
