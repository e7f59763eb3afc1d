"""Runs a link once and records the graph of function nodes that it built."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, Link, address
from argmax.engine.chainer_loader import chainer
from argmax.errors import ArgmaxError


class NotCompilableError(Exception):
    """The link cannot be turned into a fixed plan. The message says why."""


@contextlib.contextmanager
def failures_as_reasons(what: str) -> Iterator[None]:
    """Plain Chainer may work where the fast path fails. It would not mend a user's mistake, or a lack of memory."""
    try:
        yield
    except (NotCompilableError, ArgmaxError, MemoryError):
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise NotCompilableError(f"{what} ({cause})") from error


@dataclass(eq=False)
class Value:
    """An array that flows through the link."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    source: Array = None  # the array itself, if no function made it: an input, a parameter or a constant
    parameter: Any = None


@dataclass
class Node:
    function: Any  # a copy of the FunctionNode as it was before it ran
    inputs: list[Value]
    outputs: list[Value | None]  # None for a result that the link dropped

    @property
    def name(self) -> str:
        is_old_style = isinstance(self.function, chainer.FunctionAdapter)
        return type(self.function.function if is_old_style else self.function).__name__


@dataclass
class Trace:
    nodes: list[Node]
    output: Value
    result: Array

    def fingerprint(self) -> list[Any]:
        """What must be the same on every call for one plan to serve them all."""
        return [
            (node.name, [(v.shape, None if v.source is None else address(v.source)) for v in node.inputs])
            for node in self.nodes
        ]


class _Recorder(chainer.FunctionHook):
    name = "argmax.trace"

    def __init__(self) -> None:
        self.calls: dict[Any, tuple[Any, Sequence[Array]]] = {}

    def forward_preprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        self.calls[function] = (copy.copy(function), in_data)


def trace(link: Link, inputs: Sequence[Array], train: bool) -> Trace:
    with chainer.using_config("train", train), chainer.force_backprop_mode(), _Recorder() as recorder:
        result = link(*(chainer.Variable(array, requires_grad=False) for array in inputs))
    if not isinstance(result, chainer.Variable) or result.creator_node is None:
        raise NotCompilableError("its result does not come from a Chainer function")

    needed, waiting = set(), [result.creator_node]
    while waiting:
        function = waiting.pop()
        if function is not None and function not in needed:
            needed.add(function)
            waiting.extend(variable.creator_node for variable in function.inputs)
    if not needed <= recorder.calls.keys():
        raise NotCompilableError("it keeps a variable from one call to the next")
    if recorder.calls.keys() - needed:
        raise NotCompilableError("a function that it calls is not connected to its result")

    parameters = {id(parameter.node): parameter for parameter in link.params()}
    values: dict[int, Value] = {}
    nodes = []
    for function, (untouched, arrays) in recorder.calls.items():
        for variable, array in zip(function.inputs, arrays, strict=True):
            if id(variable) not in values:
                values[id(variable)] = Value(array.shape, array.dtype, array, parameters.get(id(variable)))
        outputs = [reference() for reference in function.outputs]
        values.update({id(made): Value(made.shape, made.dtype) for made in outputs if made is not None})
        nodes.append(Node(untouched, [values[id(v)] for v in function.inputs], [values.get(id(v)) for v in outputs]))
    return Trace(nodes, values[id(result.node)], result.array)
