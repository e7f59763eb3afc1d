"""Builds and tidies lists of a graph's nodes, and keeps for each node the place in the user's code that made it."""

from collections.abc import Sequence
from typing import Any

from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import Node, leaves, map_arguments, map_leaves

Reference = dict[str, Any]
"""An argument that stands for a node's result or a tensor, such as `{"value": 3}`."""


class NodeList:
    """A graph's nodes in the making.

    Attributes:
        places: For each node, where it comes from, in words.
        place: Where the nodes that are added next come from.
    """

    def __init__(self, nodes: Sequence[Node] = ()) -> None:
        self.nodes = list(nodes)
        self.place = "the module's input"
        self.places = [self.place] * len(nodes)

    def add(self, operator: str, /, *arguments: Any, **options: Any) -> Reference:
        """Append a call of an operator, and return the argument that stands for its result."""
        self.nodes.append(Node(operator, map_leaves(lambda leaf: leaf, arguments), options))
        self.places.append(self.place)
        return {"value": len(self.nodes)}

    def pruned(self, first: int) -> "NodeList":
        """A copy without the nodes that the last one does not depend on. The `first` nodes stay in any case."""
        needed = {*range(first + 1), len(self.nodes)}
        for number in range(len(self.nodes), first, -1):
            if number in needed:
                needed.update(values_in(self.nodes[number - 1]))
        numbers = {old: new for new, old in enumerate(sorted(needed))}

        def renumbered(argument: Any) -> Any:
            return {"value": numbers[argument["value"]]} if value_of(argument) is not None else argument

        kept = NodeList([map_arguments(renumbered, self.nodes[old - 1]) for old in numbers if old])
        kept.places = [self.places[old - 1] for old in numbers if old]
        return kept

    def for_any_batch(self, other: "NodeList", sizes: tuple[int, int]) -> "NodeList":
        """Join these nodes and `other`, which are from batches of two `sizes`, into nodes for a batch of any size.

        A whole number that differs becomes the straight line through its two values. Nothing else may differ.
        """

        def joined(first: Any, second: Any) -> Any:
            if isinstance(first, list) and isinstance(second, list):
                return [joined(*pair) for pair in zip(first, second, strict=True)]
            if repr(first) == repr(second):
                return first
            if type(first) is not int or type(second) is not int or (second - first) % (sizes[1] - sizes[0]):
                raise ValueError
            factor = (second - first) // (sizes[1] - sizes[0])
            return {"batch": [factor, first - factor * sizes[0]]}

        result = NodeList()
        try:
            for ours, theirs, result.place in zip(self.nodes, other.nodes, self.places, strict=True):
                options = {name: joined(value, theirs.options.get(name)) for name, value in ours.options.items()}
                operator = joined(ours.operator, theirs.operator)
                result.add(operator, *joined(ours.arguments, theirs.arguments), **options)
        except ValueError:
            raise ArgmaxError(
                f"network: what the module does depends on the size of the batch or on earlier calls, at "
                f"{result.place}. Have it treat the whole batch at once, with no loop over it, and use the batch's "
                "size only in shapes. For a state that lasts between steps, set network.memory."
            ) from None
        return result


def value_of(argument: Any) -> int | None:
    """The number of the result that an argument stands for, or None if it is anything else."""
    return argument.get("value") if isinstance(argument, dict) else None


def values_in(node: Node) -> list[int]:
    """The numbers of the results that a node takes."""
    found = map(value_of, leaves([*node.arguments, *node.options.values()]))
    return [number for number in found if number is not None]
