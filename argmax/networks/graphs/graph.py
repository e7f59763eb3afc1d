"""`Graph`: a network as plain data, which a config holds as JSON in `network.graph`. It names no code."""

import math
from collections.abc import Callable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic
from pydantic import ConfigDict, Field, model_validator

from argmax.errors import ArgmaxError, short_repr
from argmax.networks.graphs.operators import OPERATORS, elementwise

MOST_CHARACTERS = 2_000_000  # of a graph's JSON
MOST_NODES = 10_000
MOST_TENSORS = 5_000
MOST_NUMBERS = 2**25  # in any one result, for one observation; and so the largest whole number among the arguments
MOST_AXES = 8
DEEPEST_PATH = 32

Shape = Annotated[tuple[Annotated[int, Field(ge=1)], ...], Field(max_length=MOST_AXES)]


class Node(NamedTuple):
    """One call of an operator, with the arguments that PyTorch's operator of that name takes.

    An argument is a plain value, a list of arguments, or a dictionary that stands for something:

    - `{"value": 0}` for the batch of observations, and `{"value": n}` for the result of the nth node, counted from 1.
    - `{"tensor": n}` for one of the graph's tensors, counted from 0.
    - `{"batch": [a, b]}` for the whole number `a` × the batch size + `b`.
    """

    operator: str
    arguments: list[Any]
    options: dict[str, Any]


class _Data(pydantic.BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="constants")


class Tensor(_Data):
    """A parameter, a buffer or a constant of a graph. Its numbers are among the network's weights.

    Attributes:
        path: Its path among the weights of the graph's link.
        names: Its keys in the module's `state_dict`. A shared parameter has several, and a constant has none.
        draw: The bounds of the uniform distribution from which a reset draws it anew. None if it has to stay.
    """

    path: Annotated[str, Field(pattern=rf"^[^/]+(/[^/]+){{0,{DEEPEST_PATH}}}$")]
    names: tuple[str, ...] = ()
    shape: Shape
    kind: Literal["learned", "frozen", "buffer"] = "learned"
    draw: tuple[pydantic.FiniteFloat, pydantic.FiniteFloat] | None = None


class Graph(_Data):
    """A network as a list of calls of operators. The last call's result is its output.

    Attributes:
        input_shape: The shape of one encoded observation.
        nodes: The calls in test mode.
        training: The calls in training mode, if those differ.
        takes_whole_numbers: Whether it reads some of a Box's numbers as indices or codes, which rules out a normalizer.
    """

    input_shape: Shape
    tensors: Annotated[list[Tensor], Field(max_length=MOST_TENSORS)]
    nodes: Annotated[list[Node], Field(min_length=1, max_length=MOST_NODES)]
    training: Annotated[list[Node], Field(max_length=MOST_NODES)] = []
    takes_whole_numbers: bool = False

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Read and check a graph's JSON. Raises ArgmaxError if it is no graph, or is past one of the limits."""
        if len(text) > MOST_CHARACTERS:
            raise ArgmaxError(f"network.graph has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}.")
        try:
            return cls.model_validate_json(text)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ")
            raise ArgmaxError(f"network.graph is not valid{place and f' at {short_repr(place)}'}: {cause}.") from None

    def to_text(self) -> str:
        """The graph as JSON. Equal graphs give the same text."""
        return self.model_dump_json(exclude_defaults=True)

    @property
    def weight_count(self) -> int:
        """How many numbers the tensors have."""
        return sum(math.prod(tensor.shape) for tensor in self.tensors)

    @model_validator(mode="after")
    def _check(self) -> Self:
        for nodes in (self.nodes, self.training):
            for earlier, node in enumerate(nodes):
                if node.operator not in OPERATORS:
                    raise ValueError(f"this Argmax has no operator {short_repr(node.operator)}. Upgrade argmax-rl")
                if node.operator in elementwise.OPERATORS and not _are_operands(node):
                    raise ValueError(f"{node.operator} takes a tensor and numbers, not {short_repr(node.arguments)}")
                counts = {"value": earlier + 1, "tensor": len(self.tensors)}
                for argument in leaves([*node.arguments, *node.options.values()]):
                    if not _is_valid(argument, counts):
                        raise ValueError(f"{node.operator} has the argument {short_repr(argument)}")
        return self


def leaves(argument: Any) -> Iterator[Any]:
    """Yield each argument within a list of arguments, at any depth."""
    if isinstance(argument, list | tuple):
        for part in argument:
            yield from leaves(part)
    else:
        yield argument


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    """An argument, or nested lists of them, with `function` applied to each one that is no list."""
    if isinstance(argument, list | tuple):
        return [map_leaves(function, part) for part in argument]
    return function(argument)


def map_arguments(function: Callable[[Any], Any], node: Node) -> Node:
    """A node with `function` applied to each of its arguments and options that is no list."""
    options = {name: map_leaves(function, value) for name, value in node.options.items()}
    return Node(node.operator, map_leaves(function, node.arguments), options)


def _are_operands(node: Node) -> bool:
    """Whether a node has a tensor, and nothing that Python's own arithmetic would repeat, such as a list."""
    has_list = any(isinstance(one, list) for one in [*node.arguments, *node.options.values()])
    has_text = any(isinstance(one, str) for one in node.arguments)
    return not (has_list or has_text) and any(isinstance(one, dict) and "batch" not in one for one in node.arguments)


def _is_valid(argument: Any, counts: dict[str, int]) -> bool:
    """Whether an argument is within the limits, and refers only to one of the `counts` of values and tensors."""
    if not isinstance(argument, dict):
        return not isinstance(argument, int) or abs(argument) <= MOST_NUMBERS
    match list(argument.items()):
        case [("batch", [int(factor), int(offset)])]:
            return abs(factor) + abs(offset) <= MOST_NUMBERS
        case [(kind, int(index))]:
            return 0 <= index < counts.get(kind, 0)
    return False
