"""Writes a model's graph as a program of `torch.export`, which PyTorch loads with none of Argmax's code."""

import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from argmax.envs.encoding.action_spaces.dimensions import nested
from argmax.exporting.graph.model import ACTIONS, INPUT, OBSERVATIONS, Model
from argmax.exporting.graph.operators import UFUNCS
from argmax.exporting.graph.tensors import Tensor, in_order
from argmax.exporting.metadata import metadata_of

METADATA_FILE = "argmax.json"  # among the program's extra files


class GraphModule(torch.nn.Module):
    """Runs a model's graph. It takes its inputs in their order, and gives one output or a tuple of them."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self._steps = [y for y in in_order(port.tensor for port in model.outputs) if y.operator != INPUT]
        self._buffer_names: dict[int, str] = {}  # by the constant's id, so that a shared weight is written once
        for x in (x for y in self._steps for x in y.operands):
            if not isinstance(x, Tensor) and id(x) not in self._buffer_names:
                self._buffer_names[id(x)] = f"constant_{len(self._buffer_names)}"
                self.register_buffer(self._buffer_names[id(x)], torch.from_numpy(np.array(x, order="C")))

    def forward(self, observations: Any, *others: torch.Tensor) -> Any:
        given = [*_leaves(observations), *others]
        values = {port.tensor.number: x for port, x in zip(self._model.inputs, given, strict=True)}
        for y in self._steps:
            operands = [
                values[x.number] if isinstance(x, Tensor) else getattr(self, self._buffer_names[id(x)])
                for x in y.operands
            ]
            values[y.number] = WRITERS[y.operator](y, *operands, **y.options)
        outputs = self._model.outputs
        results = [values[port.tensor.number] for port in outputs if port.path[0] != ACTIONS]
        if parts := [values[port.tensor.number] for port in outputs if port.path[0] == ACTIONS]:
            results.append(nested(self._model.policy.actions.space, iter(parts)))
        return tuple(results) if len(results) > 1 else results[0]


def to_pt2(model: Model) -> bytes:
    """The contents of a `.pt2` file for a model, checked against Chainer."""
    examples = [torch.from_numpy(np.array(model.examples[port.path])) for port in model.inputs]
    batch = torch.export.Dim("batch")
    arguments = _arguments(model, examples)
    observations, *others = _arguments(model, [{0: batch}] * len(examples))
    sizes = (observations, tuple(others)) if others else (observations,)
    program = torch.export.export(GraphModule(model), arguments, dynamic_shapes=sizes, strict=False)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # which has the paths of this machine's files
    model.check([y.numpy() for y in _leaves(program.module()(*arguments))])
    metadata = {name: json.loads(text) for name, text in metadata_of(model.policy).items()}
    contents = io.BytesIO()
    torch.export.save(program, contents, extra_files={METADATA_FILE: json.dumps(metadata)})
    return contents.getvalue()


def _arguments(model: Model, values: Sequence[Any]) -> tuple[Any, ...]:
    """The module's arguments, from a value for each of the model's inputs. Observations are nested like the space."""
    ports = [port for port in model.inputs if port.path[0] == OBSERVATIONS]
    encoding = model.policy.observations
    if isinstance(encoding.inner, spaces.Dict | spaces.Tuple):
        observations = nested(encoding.inner, iter(values))
    elif len(ports[0].path) > 1:  # a table's columns
        observations = {port.path[1]: value for port, value in zip(ports, values, strict=False)}
    else:
        observations = values[0]
    return (observations if encoding.only_key is None else {encoding.only_key: observations}, *values[len(ports) :])


def _leaves(value: Any) -> Iterator[torch.Tensor]:
    """The tensors within dictionaries and tuples, in order."""
    if isinstance(value, torch.Tensor):
        yield value
    else:
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _leaves(part)


def _plain(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """The writer of an operator that is one of PyTorch's functions, which takes its options last, in their order."""
    return lambda y, *operands, **options: function(*operands, *options.values())


def _reduction(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda y, x, axes: function(x, axes, keepdim=True)


def _pooling(name: str) -> Callable[..., torch.Tensor]:
    return lambda y, x, size, stride, pad: getattr(functional, f"{name}{len(size)}d")(x, size, stride, pad)


def _cast(y: Tensor, x: torch.Tensor) -> torch.Tensor:
    """Change the type by ATen's own operator, since `Tensor.to` would tie the program to the CPU by an assertion."""
    result: torch.Tensor = torch.ops.aten._to_copy(x, dtype=getattr(torch, y.dtype.name))  # noqa: SLF001
    return result


def _convolution(
    y: Tensor, *operands: torch.Tensor, stride: list[int], pad: list[int], dilation: list[int], groups: int
) -> torch.Tensor:
    convolve: Callable[..., torch.Tensor] = getattr(functional, f"conv{len(stride)}d")
    return convolve(*operands, stride=stride, padding=pad, dilation=dilation, groups=groups)


WRITERS: dict[str, Callable[..., torch.Tensor]] = {
    **{name: _plain(getattr(torch, name)) for name in UFUNCS - {"power", "equal"}},
    **{name: _plain(getattr(torch, name)) for name in ("where", "relu", "sigmoid", "erf", "matmul")},
    **{name: _plain(getattr(functional, name)) for name in ("leaky_relu", "elu", "softmax", "linear")},
    "power": _plain(torch.pow),
    "equal": _plain(torch.eq),
    "transpose": _plain(torch.permute),
    "cast": _cast,
    "reshape": lambda y, x: x.reshape(-1, *y.shape[1:]),
    "broadcast": lambda y, x: x.expand(-1, *y.shape[1:]),
    "slice": lambda y, x, axis, start, stop, step: x[(*[slice(None)] * axis, slice(start, stop, step))],
    "pad": lambda y, x, widths, fill: functional.pad(x, np.ravel(widths[:0:-1]).tolist(), value=fill),
    "concatenate": lambda y, *parts, axis: torch.cat(parts, axis),
    "take": lambda y, x, positions, axis: x.index_select(axis, positions),
    "add_rows": lambda y, table, positions, rows: table.index_add(0, positions, rows),
    "row_numbers": lambda y, x: torch.ones_like(x[:, 0], dtype=torch.int64).cumsum(0) - 1,  # `arange` names a device
    "sum": _reduction(torch.sum),
    "mean": _reduction(torch.mean),
    "max": _reduction(torch.amax),
    "min": _reduction(torch.amin),
    "argmax": lambda y, x, axis: x.argmax(axis, keepdim=True),
    "einsum": lambda y, *operands, equation: torch.einsum(equation, *operands),
    "convolution": _convolution,
    "max_pool": _pooling("max_pool"),
    "average_pool": _pooling("avg_pool"),
    "layer_norm": lambda y, x, gamma, beta, eps: functional.layer_norm(x, y.shape[-1:], gamma, beta, eps),
}
"""For each operator, what computes it, called as `write(result, *operands, **options)`."""
