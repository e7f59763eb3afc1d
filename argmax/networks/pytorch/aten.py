"""Writes one of PyTorch's ATen operators as a graph's nodes. Most have an operator of the same name and arguments."""

import math
from typing import Any

import torch

from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import leaves
from argmax.networks.graphs.operators import OPERATORS
from argmax.networks.pytorch.nodes import NodeList, Reference

RESHAPES = {"view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as", "ravel"}
_CASTS = {"to", "_to_copy", "type_as"}
_COPIES = {"alias", "clone", "contiguous", "lift_fresh_copy", "positive"}
_SYNONYMS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot"), "matmul"),
    **dict.fromkeys(("concat", "concatenate"), "cat"),
    **dict.fromkeys(("swapaxes", "swapdims"), "transpose"),
    **{"baddbmm": "addmm", "clip": "clamp", "moveaxis": "movedim", "tile": "repeat", "broadcast_to": "expand"},
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div", "split_with_sizes": "split"},
    **{"empty": "zeros", "empty_like": "zeros_like", "new_empty": "new_zeros", "zero": "zeros_like"},
    **{"norm": "linalg_vector_norm", "max.default": "amax", "min.default": "amin"},
    **{"max.other": "maximum", "min.other": "minimum"},
}
_OF_MASKS = {
    **dict.fromkeys(("bitwise_and", "__and__", "__iand__"), "logical_and"),
    **dict.fromkeys(("bitwise_or", "__or__", "__ior__", "add"), "logical_or"),
    **dict.fromkeys(("bitwise_xor", "__xor__"), "ne"),
    "bitwise_not": "logical_not",
}
# These arguments say how a tensor is stored, or which library computes it.
_IGNORED = {
    *("dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"),
    *("cudnn_enable", "cudnn_enabled"),
}
_CURES = dict.fromkeys(
    ("randn", "randn_like", "normal", "rand", "rand_like"), " For noisy layers, use plain ones and set network.noisy."
)


def name_of(node: Any) -> str:
    """The name of an exported node's operator, without its overload, and without the `_` of one that works in place."""
    name: str = node.target.__name__.partition(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def add_operator(nodes: NodeList, node: Any, arguments: list[Any], options: dict[str, Any]) -> Reference:
    """Add the nodes for an exported node, given its converted arguments, and return the reference of its result."""
    name = name_of(node)
    result = node.meta.get("val")
    dtype = getattr(result, "dtype", None)
    if not all(type(size) is int for size in getattr(result, "shape", ())):
        raise not_covered(f"{name} with a result whose size depends on the numbers", nodes.place, " Use torch.where.")
    if dtype in (torch.float16, torch.bfloat16) or (dtype and dtype.is_complex):
        raise not_covered(f"{name} in {dtype}", nodes.place, " Use float32.")
    if "out" in options:
        raise not_covered(f"{name} with out=", nodes.place, " Make a new tensor.")
    first: Reference = arguments[0] if arguments else {}
    if name in _COPIES:
        return first
    if name in RESHAPES and node.target.__name__ != "view.dtype":
        return nodes.add("reshape", first, list(result.shape))
    if name in _CASTS:
        return _cast(nodes, first, node.args[0].meta["val"].dtype, result.dtype)
    if schema := getattr(node.target, "_schema", None):
        arguments = [x for x, formal in zip(arguments, schema.arguments, strict=False) if formal.name not in _IGNORED]
    options = {key: value for key, value in options.items() if key not in _IGNORED}
    if name == "index_put":
        return _fill_by_mask(nodes, node, arguments)
    if name == "scalar_tensor":
        return nodes.add("full", [], first)
    if node.target.__name__ in ("var.default", "std.default"):  # whose one argument is `unbiased`
        arguments.insert(1, None)
    if name == "scaled_dot_product_attention" and len(arguments) > 3 and _is_mask(node.args[3]):
        arguments[3] = nodes.add("where", arguments[3], 0.0, -math.inf)
    operator = (dtype is torch.bool and _OF_MASKS.get(name)) or _SYNONYMS.get(node.target.__name__)
    operator = operator or _SYNONYMS.get(name, name)
    is_plain = all(isinstance(x, dict | int | float | str | None) for x in leaves([*arguments, *options.values()]))
    is_foreign = schema and not schema.name.startswith("aten::")  # a user's own operator, of whatever name
    if operator not in OPERATORS or is_foreign or not is_plain:
        raise not_covered(f"the operator {name}", nodes.place, _CURES.get(name, ""))
    return nodes.add(operator, *arguments, **options)


def not_covered(what: str, place: str, cure: str = "") -> ArgmaxError:
    """The error for something in a module that cannot be translated. `place` says where it is."""
    cure = cure or " Write it with those in docs/pytorch.md."
    return ArgmaxError(f"network: the module uses {what}, which is not covered, at {place}.{cure}")


def _cast(nodes: NodeList, x: Reference, old: torch.dtype, new: torch.dtype) -> Reference:
    if new is torch.bool and old is not torch.bool:
        return nodes.add("ne", x, 0)
    return nodes.add("trunc", x) if old.is_floating_point and not new.is_floating_point else x


def _is_mask(node: Any) -> bool:
    return node is not None and node.meta["val"].dtype is torch.bool


def _fill_by_mask(nodes: NodeList, node: Any, arguments: list[Any]) -> Reference:
    """The nodes for `x[mask] = number`, which is the one form of writing by indices that is covered."""
    x, indices, value = node.args[:3]
    if len(indices) != 1 or not _is_mask(indices[0]) or value.meta["val"].ndim or any(node.args[3:]):
        raise not_covered("writing to a tensor by indices", nodes.place, " Use torch.where.")
    mask = indices[0].meta["val"]
    shape = [*mask.shape, *[1] * (x.meta["val"].ndim - mask.ndim)]
    return nodes.add("masked_fill", arguments[0], nodes.add("reshape", arguments[1][0], shape), arguments[2])
