"""What a module's `forward` is given: the form of the observations that it takes, and the nodes that make that form."""

import copy
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces

from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.made_up import made_up_observations
from argmax.envs.encoding.observations import ObservationEncoding, is_pixels
from argmax.envs.encoding.parts import Part, parts_of
from argmax.envs.encoding.spaces import Space, leaves
from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import Graph, Node
from argmax.networks.graphs.link import GraphLink
from argmax.networks.pytorch.nodes import NodeList, Reference
from argmax.plugs.checks import trial

KeyPath = tuple[Any, ...]  # the keys that lead to a part of a Dict or a Tuple

OBSERVATIONS: Reference = {"value": 0}
TRIAL_BATCH = 7


class Form(NamedTuple):
    """How a module takes an observation. With every switch off, that is as the environment gives it.

    Attributes:
        is_flat: A Dict or a Tuple comes as one array, as it does for a link.
        channels_first: An image comes as (channel, y, x).
        one_hot: A Discrete or a MultiDiscrete comes as one-hot vectors, and not as int64.
        only_floats: A Box of integers comes as float32, and not as int64.
    """

    is_flat: bool
    channels_first: bool
    one_hot: bool
    only_floats: bool


class Input(NamedTuple):
    """One of the tensors that a module is given.

    Attributes:
        path: The keys that lead to it in a Dict or a Tuple.
        value: The number of the `alias` node that gives it, in whose place any conversion can go.
        is_pixels: Whether it has bytes that are scaled to between 0 and 1.
        is_quantity: Whether a normalizer would change it.
    """

    path: KeyPath
    value: int
    dtype: torch.dtype
    is_pixels: bool
    is_quantity: bool


class Inputs:
    """The argument of a module's `forward` in one form.

    Attributes:
        nodes: The first nodes of the graph, which make the tensors from encoded observations.
        tensors: Those tensors, in order.
    """

    def __init__(self, encoding: ObservationEncoding, form: Form) -> None:
        self._encoding = encoding
        self._form = form
        self._list = NodeList()
        self._is_nested = encoding.is_composite and not form.is_flat
        self.tensors: list[Input] = []
        parts = parts_of(encoding)
        inner = encoding.inner
        start = (encoding.only_key,) if self._is_nested and encoding.only_key is not None else ()
        if isinstance(inner, FieldBox) and not form.is_flat and len(parts) > 1:
            for part in parts:
                self._add((part.name,), self._span(part), torch.float32, None, part.is_quantity)
        elif not isinstance(inner, spaces.Dict | spaces.Tuple):
            self._add_leaf(start, inner, self._only_part(), parts[0])
        elif form.is_flat:
            self._add((), OBSERVATIONS, torch.float32, None, any(part.is_quantity for part in parts))
        else:
            for (path, space), part in zip(leaves(inner, start), parts, strict=True):
                self._add_leaf(path, space, self._cut_out(part, space), part)
        self.nodes: list[Node] = self._list.nodes

    def values(self, observations: np.ndarray) -> list[torch.Tensor]:
        """Each tensor's values, for a batch of encoded float32 observations."""
        link = GraphLink(Graph(input_shape=observations.shape[1:], tensors=[], nodes=self.nodes), {})
        arrays = [link.run(self.nodes[: one.value], observations).array for one in self.tensors]
        return [torch.tensor(x.copy(), dtype=one.dtype) for x, one in zip(arrays, self.tensors, strict=True)]

    def argument(self, values: list[torch.Tensor]) -> Any:
        """What `forward` is called with: the one tensor, or the dictionaries and tuples that hold them all."""
        by_path = {one.path: value for one, value in zip(self.tensors, values, strict=True)}
        if not self._is_nested:
            return by_path[()] if () in by_path else {path[0]: value for path, value in by_path.items()}

        def nested(space: Space, path: KeyPath) -> Any:
            if isinstance(space, spaces.Tuple):
                return tuple(nested(part, (*path, index)) for index, part in enumerate(space))
            if not isinstance(space, spaces.Dict):
                return by_path[path]
            keys = [key for key in space.spaces if any(one[: len(path) + 1] == (*path, key) for one in by_path)]
            return {key: nested(space[key], (*path, key)) for key in keys}  # which leaves out an action mask

        return nested(self._encoding.space, ())

    def has_shapes(self, shapes: Mapping[KeyPath, tuple[int, ...]], observations: np.ndarray) -> bool:
        """Whether each part that `shapes` names has that shape, on a batch of encoded `observations`."""
        pairs = zip(self.tensors, self.values(observations), strict=True) if shapes else ()
        return all(x.shape[1:] == shapes[one.path] for one, x in pairs if one.path in shapes)

    def describe(self, values: list[torch.Tensor]) -> str:
        """The argument in words, such as `float32 (batch, 4)`."""
        texts = [f"{str(x.dtype).removeprefix('torch.')} {('batch', *x.shape[1:])}".replace("'", "") for x in values]
        names = [".".join(map(str, one.path)) for one in self.tensors]
        return f"{{{', '.join(map(': '.join, zip(names, texts, strict=True)))}}}" if any(names) else texts[0]

    def _span(self, part: Part) -> Reference:
        return self._list.add("slice", OBSERVATIONS, 1, part.start, part.start + part.size)

    def _only_part(self) -> Reference:
        """An observation that is one array. The encoding has put an image's channels first."""
        encoding = self._encoding
        if self._form.channels_first or not isinstance(encoding.inner, spaces.Box | spaces.MultiBinary):
            return OBSERVATIONS
        shape = encoding.inner.shape
        if not encoding.channels_last:
            return OBSERVATIONS if shape == encoding.shape else self._list.add("reshape", OBSERVATIONS, [-1, *shape])
        images = self._list.add("reshape", OBSERVATIONS, [-1, *shape[:-3], shape[-1], *shape[-3:-1]])
        return self._list.add("movedim", images, -3, -1)

    def _cut_out(self, part: Part, space: Space) -> Reference:
        """One part of a Dict or a Tuple, which the encoding has flattened as it was."""
        x = self._span(part)
        if not isinstance(space, spaces.Box | spaces.MultiBinary):
            return x
        x = self._list.add("reshape", x, [-1, *space.shape])
        if not self._form.channels_first or (part.shape == space.shape and not part.channels_last):
            return x
        x = self._list.add("movedim", x, -1, -3) if part.channels_last else x
        return self._list.add("reshape", x, [-1, *part.shape])

    def _add_leaf(self, path: KeyPath, space: Space, x: Reference, part: Part) -> None:
        is_integer = isinstance(space, spaces.Box) and space.dtype.kind in "iu" and not is_pixels(space)
        is_integer = is_integer and not self._form.only_floats
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and not self._form.one_hot:
            is_integer = True
            sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
            choices = []
            for end, size, first in zip(itertools.accumulate(sizes), sizes, np.ravel(space.start), strict=True):
                index = self._list.add("argmax", self._list.add("slice", x, 1, end - size, end), 1)
                choices.append(self._list.add("add", index, int(first)) if first else index)
            x = self._list.add("reshape", self._list.add("stack", choices, 1), [-1, *(space.shape or ())])
        self._add(path, x, torch.int64 if is_integer else torch.float32, space, part.is_quantity)

    def _add(self, path: KeyPath, x: Reference, dtype: torch.dtype, space: Any, is_quantity: bool) -> None:
        self.tensors.append(Input(path, self._list.add("alias", x)["value"], dtype, is_pixels(space), is_quantity))


def choose_inputs(
    module: Any, encoding: ObservationEncoding, by_parts: bool | None, shapes: Mapping[KeyPath, tuple[int, ...]]
) -> Inputs:
    """The first form of the observations on which a module runs, starting with the environment's own.

    `by_parts` is `network.parts`. If none fits, the ArgmaxError is that of the form on which the module got furthest.
    `shapes` are those in which the module is known to have learned, and forms that have them come first.
    """
    is_lazy = any(map(torch.nn.parameter.is_lazy, module.parameters()))  # such layers take any shape
    observations = made_up_observations(encoding, TRIAL_BATCH)
    failures: list[tuple[int, ArgmaxError]] = []
    forms = possible_inputs(encoding, by_parts, is_lazy)
    fitting = [inputs for inputs in forms if inputs.has_shapes(shapes, observations)]
    if not fitting:
        raise ArgmaxError(
            f"network: the module was made for the shape {' and '.join(map(str, shapes.values()))}, and the "
            f"observations are {forms[0].describe(forms[0].values(observations))}. Give them that shape in a wrapper."
        )
    for inputs in fitting + [other for other in forms if other not in fitting]:
        values = inputs.values(observations)
        finished: list[object] = []
        try:
            with (
                torch.nn.modules.module.register_module_forward_hook(lambda *_, seen=finished: seen.append(None)),
                trial("network: the module", on=inputs.describe(values)),
            ):
                _require_rows((copy.deepcopy(module) if is_lazy else module)(inputs.argument(values)))
        except ArgmaxError as error:
            failures.append((len(finished), error))
            continue
        if is_lazy:
            module(inputs.argument(inputs.values(observations)))
        return inputs
    raise max(failures, key=lambda failure: failure[0])[1]


def possible_inputs(encoding: ObservationEncoding, by_parts: bool | None, is_lazy: bool = False) -> list[Inputs]:
    """Each different form in which a module may take the observations, in the order in which they are tried."""
    found: list[Inputs] = []
    for form in _forms(encoding, by_parts, is_lazy):
        inputs = Inputs(encoding, form)
        if all((inputs.nodes, inputs.tensors) != (other.nodes, other.tensors) for other in found):
            found.append(inputs)
    return found


def _forms(encoding: ObservationEncoding, by_parts: bool | None, is_lazy: bool) -> Iterator[Form]:
    flat = [False, True] if by_parts is None and encoding.is_composite else [not by_parts]
    order = [True, False] if is_lazy else [False, True]
    return itertools.starmap(Form, itertools.product(flat, order, order, order))


def _require_rows(output: Any) -> None:
    if not isinstance(output, torch.Tensor):
        raise ArgmaxError(
            f"network: the module should return one tensor, and it returns a {type(output).__name__}. Wrap it in a "
            "module that returns only the Q-values or the features."
        )
    if output.shape[:1] != (TRIAL_BATCH,):
        raise ValueError(f"it should give a row for each of {TRIAL_BATCH} observations, not {tuple(output.shape)}")
