"""Runs `torch.export` on a module, and turns the ATen operators that it records into a graph's nodes."""

import contextlib
import inspect
import io
import linecache
import logging
import operator
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import MOST_NUMBERS, map_leaves
from argmax.networks.pytorch.aten import RESHAPES, add_operator, name_of
from argmax.networks.pytorch.inputs import Inputs
from argmax.networks.pytorch.nodes import NodeList, Reference
from argmax.networks.pytorch.tensors import TensorTable
from argmax.plugs.checks import is_users_module, last_place_in_user_code

_LINE = "argmax_line"  # the key of a node's annotation
_WRAPPER = "wrapped"  # the name of the user's module within the one that is exported


class _Wrapper(torch.nn.Module):
    """Calls a module with the argument that it takes, given the tensors in that argument one by one."""

    def __init__(self, module: Any, inputs: Inputs) -> None:
        super().__init__()
        self.add_module(_WRAPPER, module)
        self._argument = inputs.argument

    def forward(self, *values: torch.Tensor) -> Any:
        with _NotingLines():
            return getattr(self, _WRAPPER)(self._argument(list(values)))


class _NotingLines(torch.overrides.TorchFunctionMode):
    """A mode that notes the user's innermost line on each exported node. PyTorch's own trace has only `forward`s."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        text = ""
        for frame, line in traceback.walk_stack(inspect.currentframe()):
            if frame.f_code is _Wrapper.forward.__code__:
                break
            if is_users_module(frame.f_globals.get("__name__")):
                file = frame.f_code.co_filename
                code = linecache.getline(file, line).strip()
                text = f"{Path(file).name}, line {line}" + (code and f": `{code}`")
                break
        with torch.fx.traceback.annotate({_LINE: text}):
            return function(*args, **(kwargs or {}))


def trace(module: Any, inputs: Inputs, values: list[torch.Tensor], table: TensorTable) -> NodeList:
    """The nodes that do what a module does in its present mode, on a batch of the size of `values`."""
    try:
        with _quietly(), torch.fx.traceback.preserve_node_meta():
            program = torch.export.export(_Wrapper(module, inputs), tuple(values), strict=False)
    except Exception as error:
        raise ArgmaxError(_why_not_exported(error)) from error
    held = {**program.state_dict, **program.constants}
    given = iter(inputs.tensors)
    arguments = [
        table.reference(spec.target.removeprefix(f"{_WRAPPER}."), held[spec.target])
        if spec.target
        else {"value": next(given).value}
        for spec in program.graph_signature.input_specs
    ]
    nodes = NodeList(inputs.nodes)
    (output,) = _Converter(nodes).convert(program.graph_module, arguments)
    nodes.add("alias", output)
    return nodes.pruned(len(inputs.nodes))


class _Converter:
    """Adds the nodes for one exported graph to a list.

    A graph's nodes change nothing in place. So after `y[:, :2] = x`, `y` stands for a new tensor, and any views of `y`
    are made again when they are next used.
    """

    def __init__(self, nodes: NodeList) -> None:
        self._nodes = nodes
        self._results: dict[Any, Any] = {}  # the reference that each exported node stands for now
        self._bases: dict[Any, Any] = {}  # for a node that gives a view, the node that it is a view of

    def convert(self, graph_module: Any, arguments: Sequence[Any]) -> list[Any]:
        """Add a graph's nodes, given the references of its inputs, and return those of its outputs."""
        graph = graph_module.graph
        self._results |= dict(zip(graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in graph.nodes:
            if node.op == "get_attr":
                self._results[node] = getattr(graph_module, node.target)
            elif node.op == "call_function" and not name_of(node).startswith("_assert"):
                self._convert(node)
        outputs: list[Any] = self._argument(graph.output_node().args[0])
        return outputs

    def _convert(self, node: Any) -> None:
        first = node.args[0] if node.args else None
        if _is_in_place(node):
            if not str(first).endswith("num_batches_tracked"):  # which nothing that is covered reads
                self._write(first, self._emit(node))
            self._bases[node] = first
            return
        self._results[node] = self._emit(node)
        is_view = isinstance(first, torch.fx.Node) and _storages(node) & _storages(first)
        if is_view and name_of(node) != "lift_fresh_copy":  # which copies a constant that the code has just made
            self._bases[node] = first

    def _emit(self, node: Any) -> Any:
        arguments = self._argument(node.args)
        options = {name: self._argument(value) for name, value in node.kwargs.items()}
        self._nodes.place = _place_of(node)
        if node.target is operator.getitem and isinstance(arguments[0], list):
            return arguments[0][arguments[1]]
        if name_of(node) != "wrap_with_set_grad_enabled":
            return add_operator(self._nodes, node, arguments, options)
        is_enabled, block, *inputs = arguments
        outputs = _Converter(self._nodes).convert(block, inputs)
        return outputs if is_enabled else [self._nodes.add("detach", output) for output in outputs]

    def _argument(self, argument: Any) -> Any:
        def converted(leaf: Any) -> Any:
            if type(leaf) is int and leaf > MOST_NUMBERS:
                return None if leaf >= 2**62 else float(leaf)  # the first is the open end of a slice
            return self._result(leaf) if isinstance(leaf, torch.fx.Node) else leaf

        return map_leaves(converted, argument)

    def _result(self, node: Any) -> Any:
        if node not in self._results:  # it is a view whose base has changed
            self._results[node] = self._result(self._bases[node]) if _is_in_place(node) else self._emit(node)
        return self._results[node]

    def _write(self, target: Any, value: Reference) -> None:
        """Have the tensor of the node `target` take a new value, along with the tensor that it may be a view of."""
        place = self._nodes.place
        while target in self._bases:
            base = self._bases[target]
            name = name_of(target)
            if name in ("slice", "select"):
                value = self._nodes.add(f"{name}_scatter", self._result(base), value, *self._argument(target.args[1:]))
            elif name in RESHAPES:
                value = self._nodes.add("reshape", value, list(base.meta["val"].shape))
            elif not (_is_in_place(target) or name in ("alias", "to", "contiguous", "dropout", "feature_dropout")):
                raise ArgmaxError(
                    f"network: the module changes a tensor in place through {name}, at {place}. Make a new tensor."
                )
            target = base
        if target.op == "placeholder" and "tensor" in self._results[target]:
            raise ArgmaxError(
                f"network: the module changes one of its own tensors as it runs, at {place}. Only a batch "
                "normalization may. For running statistics of the observations, set network.normalize."
            )
        self._results[target] = value
        stale = {target}
        for view, base in self._bases.items():
            if base in stale:
                stale.add(view)
                self._results.pop(view, None)


def _is_in_place(node: Any) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def _storages(node: Any) -> set[int]:
    """What identifies the memory of each of an exported node's results."""
    value = node.meta.get("val")
    tensors = value if isinstance(value, list | tuple) else [value]
    return {id(x.untyped_storage()) for x in tensors if isinstance(x, torch.Tensor)}


def _place_of(node: Any) -> str:
    """Where in the user's module an exported node comes from: its line of code, and the layer that it is within."""
    line = node.meta.get("custom", {}).get(_LINE)
    layers = [
        f"the layer '{path.removeprefix(f'{_WRAPPER}.')}' ({str(kind).rpartition('.')[2]})"
        for path, kind in node.meta.get("nn_module_stack", {}).values()
        if path.startswith(f"{_WRAPPER}.")
    ]
    return ", in ".join(filter(None, [line, *layers[-1:]])) or "its forward"


def _why_not_exported(error: Exception) -> str:
    place = last_place_in_user_code(error)
    where = f" ({Path(place[0].co_filename).name}, line {place[1]})" if place else ""
    start = f"network: torch.export cannot follow the module{where}"
    if "DataDependent" in type(error).__name__:
        return f"{start}, since it takes a number out of a tensor, as `if` does. Use torch.where in its place."
    if "fake tensor" in str(error):
        return f"{start}, since it reads a tensor's .data or keeps a result. Use detach(), and return all results."
    return f"{start}: {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """A block without the graphs, logs and warnings that `torch.export` prints for its own developers."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
