"""Reading and writing what a link holds: its parameters, and persistent values such as batch statistics."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, array_module, to_numpy
from argmax.engine.chainer_loader import Link, Parameter, Variable, chainer
from argmax.errors import ArgmaxError

_global_random_lock = threading.RLock()


def run_link(link: Link, *inputs: Array, with_graph: bool = False) -> Variable:
    """Call the link in eager Chainer, in test mode. With `with_graph`, the output can be differentiated."""
    with chainer.using_config("train", False), chainer.using_config("enable_backprop", with_graph):
        return chainer.as_variable(link(*(chainer.Variable(array, requires_grad=False) for array in inputs)))


def distinct_parameters(*links: Link) -> list[Parameter]:
    """The links' initialized parameters, each listed once even where a layer is shared."""
    by_id = {id(parameter): parameter for link in links for parameter in link.params(include_uninit=False)}
    return list(by_id.values())


def parameters_behind(variable: Variable) -> list[Parameter]:
    """The parameters that the variable's gradient flows back to."""
    seen = set()
    waiting = [variable.node]
    while waiting:
        node = waiting.pop()
        if node not in seen and node.dtype.kind == "f":
            seen.add(node)
            if node.creator_node:
                waiting += node.creator_node.inputs
    variables = [node.get_variable_or_none() for node in seen]
    return [found for found in variables if isinstance(found, Parameter)]


def has_direct_parameters(link: Link) -> bool:
    """Whether the link itself has parameters, not counting those of its children."""
    return bool(link._params)  # noqa: SLF001 (`params()` includes the children's)


def persistent_names(link: Link) -> set[str]:
    """The names of the link's persistent attributes, such as batch statistics, not counting those of its children."""
    return set(link._persistent)  # noqa: SLF001 (Chainer has no public list of them)


def persistent_locations(link: Link) -> dict[str, tuple[Link, str]]:
    """The owner and attribute name of each persistent value in the link and its children, by the value's path."""
    return {
        f"{path}/{name}".lstrip("/"): (owner, name)
        for path, owner in link.namedlinks()
        for name in sorted(persistent_names(owner))
        if getattr(owner, name) is not None
    }


def weight_locations(link: Link) -> dict[str, tuple[Link | Parameter, str]]:
    """The owner and attribute name of each of the link's parameter arrays and persistent values, by path.

    The paths are the names that Chainer's serializers give them.
    """
    parameters = {path.lstrip("/"): (parameter, "array") for path, parameter in link.namedparams(include_uninit=False)}
    return {**parameters, **persistent_locations(link)}


def get_weights(link: Link) -> dict[str, np.ndarray]:
    """NumPy copies of the link's parameters and persistent values, by path."""
    values = {path: getattr(*place) for path, place in weight_locations(link).items()}
    return {path: to_numpy(value) if hasattr(value, "shape") else np.array(value) for path, value in values.items()}


def set_weights(link: Link, weights: Mapping[str, np.ndarray]) -> None:
    """Write `weights` into the link's parameters and persistent values, in place.

    Raises ArgmaxError, before anything is written, unless all paths and shapes match.
    """
    places = weight_locations(link)
    for path in sorted(places.keys() | weights.keys()):
        ours = np.shape(getattr(*places[path])) if path in places else "absent"
        theirs = weights[path].shape if path in weights else "absent"
        if ours != theirs:
            raise ArgmaxError(f"the weights do not fit the network: '{path}' is {theirs} in them and {ours} in it.")
    for path, place in places.items():
        assign(*place, weights[path])


def assign(owner: Link | Parameter, attribute: str, value: Any) -> None:
    """Set a parameter's array or a persistent value. An array is written in place, since plans read its memory."""
    current = getattr(owner, attribute)
    if np.isscalar(current):
        setattr(owner, attribute, type(current)(value))
    else:
        current[...] = array_module(current).asarray(value)


def fresh_values(parameter: Parameter) -> np.ndarray | None:
    """New values for the parameter, drawn from its initializer.

    None if the parameter has no array yet, was made from an array, or was filled in afterwards.
    """
    if parameter.array is None or not callable(parameter.initializer):
        return None
    values: np.ndarray = chainer.initializers.generate_array(parameter.initializer, parameter.shape, np)
    return None if np.isnan(values).any() else values


@contextlib.contextmanager
def global_random(generator: np.random.BitGenerator) -> Iterator[None]:
    """Make `generator` NumPy's global generator inside the block, and put the user's back afterwards.

    Chainer's initializers and dropout draw from the global generator.
    """
    numpy_random: Any = np.random
    with _global_random_lock:
        previous = numpy_random.get_bit_generator()
        numpy_random.set_bit_generator(generator)
        try:
            yield
        finally:
            numpy_random.set_bit_generator(previous)


@contextlib.contextmanager
def seeded_initializers(generator: np.random.BitGenerator) -> Iterator[None]:
    """Make `generator` NumPy's global generator inside the block, and have all of Chainer's initializers use it.

    For a GPU's arrays they would otherwise draw from CuPy's generator.
    """

    def on_host(fill: Callable[[Any, Array], None]) -> Callable[[Any, Array], None]:
        def fill_from_host(initializer: Any, array: Array) -> None:
            values = np.empty(array.shape, array.dtype)
            fill(initializer, values)
            array[...] = array_module(array).asarray(values)

        return fill_from_host

    with global_random(generator), contextlib.ExitStack() as stack:
        for kind in (chainer.initializers.Normal, chainer.initializers.Uniform):  # the other initializers call these
            stack.callback(setattr, kind, "__call__", kind.__call__)
            kind.__call__ = on_host(kind.__call__)
        yield
