"""Reading and writing what a link holds: its parameters, and persistent values such as batch statistics."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, array_module, to_numpy
from argmax.engine.chainer_loader import Link, Parameter, Variable, chainer
from argmax.engine.forking import ForkSafeLock
from argmax.engine.frontend.loose_parts import LooseArray, loose_array_locations, loose_layer_paths
from argmax.errors import ArgmaxError

logger = logging.getLogger(__name__)
_global_random_lock = ForkSafeLock()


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


def persistent_locations(link: Link) -> dict[str, tuple[Link | LooseArray, str]]:
    """The owner and attribute name of each persistent value in the link and its children, by the value's path.

    The arrays that a user's link holds as plain attributes count too, once `register_loose_arrays` has registered them.
    """
    places: dict[str, tuple[Link | LooseArray, str]] = {}
    for path, owner in link.namedlinks():
        own: dict[str, tuple[Link | LooseArray, str]] = {
            name: (owner, name) for name in sorted(persistent_names(owner))
        }
        own |= loose_array_locations(owner)
        places |= {f"{path}/{name}".lstrip("/"): place for name, place in own.items() if getattr(*place) is not None}
    return places


def weight_locations(link: Link) -> dict[str, tuple[Link | Parameter | LooseArray, str]]:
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

    Raises ArgmaxError, before anything is written, unless all paths and shapes match. Only the layers and arrays that
    the link holds outside `init_scope` may be absent from `weights`, and then keep their values.
    """
    places = weight_locations(link)
    absent = [layer for layer in loose_layer_paths(link) if not any(_is_within(path, layer) for path in weights)]
    arrays = {path for path, (owner, _) in places.items() if isinstance(owner, LooseArray)}
    kept = {path for path in places if path in arrays or any(_is_within(path, layer) for layer in absent)}
    for path in sorted((places.keys() - kept) | (weights.keys() - arrays)):
        ours = np.shape(getattr(*places[path])) if path in places else "absent"
        theirs = weights[path].shape if path in weights else "absent"
        if ours != theirs:
            raise ArgmaxError(f"the weights do not fit the network: '{path}' is {theirs} in them and {ours} in it.")
    if unsaved := [layer for layer in absent if any(_is_within(path, layer) for path in places)]:
        logger.warning(
            "No weights were saved for %s, which keeps those that it was made with. It is outside init_scope, where "
            "it used to stay fixed, and now learns in any further training.",
            " and ".join(unsaved),
        )
    for path in (path for path in places if path in weights):
        assign(*places[path], weights[path])


def _is_within(path: str, layer: str) -> bool:
    return f"{path}/".startswith(f"{layer}/")


def assign(owner: Link | Parameter | LooseArray, attribute: str, value: Any) -> None:
    """Set a parameter's array or a persistent value. An array is written in place, since kernels read its memory.

    A loose array (one that Chainer does not know of) may have changed its shape or gone, since its link's code may do
    anything with it.
    """
    current = getattr(owner, attribute)
    if isinstance(owner, LooseArray) and np.shape(current) != np.shape(value):
        if value is not None:
            owner.array = value.copy()
    elif np.isscalar(current):
        setattr(owner, attribute, type(current)(value))
    elif current is not None:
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
