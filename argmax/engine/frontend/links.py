"""Reading and writing what a link holds: its parameters, and persistent values such as batch statistics."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, array_module, to_numpy
from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.errors import ArgmaxError

_global_random_lock = threading.RLock()


def run_link(link: Link, *inputs: Array, with_graph: bool = False) -> Variable:
    """The link's output in test mode, in plain Chainer. `with_graph` keeps the record of how it was computed."""
    with chainer.using_config("train", False), chainer.using_config("enable_backprop", with_graph):
        return chainer.as_variable(link(*(chainer.Variable(array, requires_grad=False) for array in inputs)))


def distinct_parameters(*links: Link) -> list[Any]:
    """The parameters that have an array, once each even where a layer is shared."""
    return list({id(parameter): parameter for link in links for parameter in link.params(False)}.values())


def parameters_behind(variable: Variable) -> list[Any]:
    """The parameters that the variable's gradient flows back to."""
    seen, waiting = set(), [variable.node]
    while waiting:
        node = waiting.pop()
        if node not in seen and node.dtype.kind == "f":
            seen.add(node)
            waiting += node.creator_node.inputs if node.creator_node else ()
    return [found for node in seen if isinstance(found := node.get_variable_or_none(), chainer.Parameter)]


def persistents(link: Link) -> dict[str, tuple[Link, str]]:
    """The owner and attribute of each persistent value, by path."""
    return {
        f"{path}/{name}".lstrip("/"): (owner, name)
        for path, owner in link.namedlinks()
        for name in sorted(owner._persistent)
        if getattr(owner, name) is not None
    }


def holdings(link: Link) -> dict[str, tuple[Any, str]]:
    """The owner and attribute of all that the link holds, under the names that Chainer's serializers give them."""
    parameters = {path.lstrip("/"): (parameter, "array") for path, parameter in link.namedparams(include_uninit=False)}
    return {**parameters, **persistents(link)}


def get_weights(link: Link) -> dict[str, np.ndarray]:
    values = {path: getattr(*place) for path, place in holdings(link).items()}
    return {path: to_numpy(value) if hasattr(value, "shape") else np.array(value) for path, value in values.items()}


def set_weights(link: Link, weights: Mapping[str, np.ndarray]) -> None:
    """Write in place, and only if everything fits."""
    places = holdings(link)
    for path in sorted(places.keys() | weights.keys()):
        ours = np.shape(getattr(*places[path])) if path in places else "absent"
        theirs = weights[path].shape if path in weights else "absent"
        if ours != theirs:
            raise ArgmaxError(f"the weights do not fit the network: '{path}' is {theirs} in them and {ours} in it.")
    for path, place in places.items():
        assign(*place, weights[path])


def assign(owner: Any, attribute: str, value: Any) -> None:
    """Set a held value, in place if it is an array: a compiled plan keeps reading the same memory."""
    current = getattr(owner, attribute)
    if np.isscalar(current):
        setattr(owner, attribute, type(current)(value))
    else:
        current[...] = array_module(current).asarray(value)


def fresh_values(parameter: Any) -> np.ndarray | None:
    """A new draw from its initializer. None for a parameter that was made from an array, or filled in afterwards."""
    if parameter.array is None or not callable(parameter.initializer):
        return None
    values: np.ndarray = chainer.initializers.generate_array(parameter.initializer, parameter.shape, np)
    return None if np.isnan(values).any() else values


@contextlib.contextmanager
def global_random(generator: np.random.BitGenerator) -> Iterator[None]:
    """Chainer's initializers and dropout draw from NumPy's global generator: lend it ours, then put the user's back."""
    legacy: Any = np.random
    with _global_random_lock:
        users = legacy.get_bit_generator()
        legacy.set_bit_generator(generator)
        try:
            yield
        finally:
            legacy.set_bit_generator(users)


@contextlib.contextmanager
def seeded_initializers(generator: np.random.BitGenerator) -> Iterator[None]:
    """As `global_random`, and Chainer's initializers draw from it for a GPU's arrays too, not from CuPy's own."""

    def on_host(fill: Callable[[Any, Array], None]) -> Callable[[Any, Array], None]:
        def fill_from_host(initializer: Any, array: Array) -> None:
            fill(initializer, values := np.empty(array.shape, array.dtype))
            array[...] = array_module(array).asarray(values)

        return fill_from_host

    with global_random(generator), contextlib.ExitStack() as stack:
        for kind in (chainer.initializers.Normal, chainer.initializers.Uniform):  # the others call these
            stack.callback(setattr, kind, "__call__", kind.__call__)
            kind.__call__ = on_host(kind.__call__)
        yield
