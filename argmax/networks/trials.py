"""Runs a link on made-up input, to find the size of its output and any mistake that a user has made in it."""

import contextlib
from collections.abc import Iterator

import numpy as np

from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.frontend.links import parameters_behind, run_link
from argmax.engine.frontend.loose_parts import loose_arrays, register_loose_arrays, register_loose_layers
from argmax.errors import ArgmaxError
from argmax.plugs.checks import trial


def output_shape(link: Link, shape: tuple[int, ...], described: str) -> tuple[int, ...]:
    """The shape of a torso's output for one observation. This also makes the parameters whose sizes were left open.

    The link is run on zeros of the shape `shape`, whose first axis is the batch. `described` puts that input in words,
    for the error if the link fails.
    """
    with registering_loose_parts(link), trial("network: the link", on=described):
        output = run_link(link, np.zeros(shape, np.float32), with_graph=True)
    require_own_layers("network", link, output)
    return tuple(output.shape[1:])


@contextlib.contextmanager
def registering_loose_parts(link: Link) -> Iterator[None]:
    """A block for a link's first call, which registers the layers and arrays that it holds outside `init_scope`."""
    register_loose_layers(link)
    link.to_device("@numpy")
    arrays = loose_arrays(link)
    yield
    register_loose_layers(link)  # the call may have made some
    register_loose_arrays(link, arrays)


def require_own_layers(key: str, link: Link, *outputs: Variable) -> None:
    """Raise ArgmaxError if a link's outputs depend on parameters that it does not hold, such as a global layer's.

    They could neither learn nor be saved. `key` is the config key that the error names.
    """
    registered = {id(parameter) for parameter in link.params()}
    used = {id(found): found for output in outputs for found in parameters_behind(chainer.as_variable(output))}
    if loose := [parameter for identity, parameter in used.items() if identity not in registered]:
        raise ArgmaxError(
            f"{key}: the link uses {sum(parameter.size for parameter in loose):,} weights that it does not hold, so "
            "they could neither learn nor be saved. Make each layer once, in __init__, and set it as an attribute. To "
            "keep a layer fixed, call its disable_update()."
        )
