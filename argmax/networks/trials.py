"""Tries a torso or a memory on made-up input, to find the size of its output and any mistake in a user's link."""

import logging

import numpy as np

from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.frontend.links import parameters_behind, run_link
from argmax.errors import ArgmaxError
from argmax.networks.layers.recurrent import RecurrentLayer
from argmax.plugs import slots
from argmax.plugs.checks import trial

logger = logging.getLogger(__name__)


def tried_memory(link: Link | None, name: str, inputs: int) -> RecurrentLayer:
    """Try a user's memory on one step. That also makes the parameters whose sizes were left open."""
    sizes = getattr(link, "state_sizes", None)
    has_sizes = isinstance(sizes, list | tuple) and sizes and all(isinstance(size, int) and size > 0 for size in sizes)
    if not (isinstance(link, chainer.Link) and has_sizes):
        raise ArgmaxError(
            f"network.memory: {name} should make a chainer.Link with state_sizes, the width of each array in its "
            "state, such as (64,). Its forward(x, *state) gives (output, *state)."
        )
    link.to_device("@numpy")
    x, *state = (chainer.Variable(np.full((3, size), 0.5, np.float32)) for size in (inputs, *link.state_sizes))
    with (
        trial(slots.MEMORY.key, on=f"forward(x, *state), with x of shape {x.shape}"),
        chainer.using_config("train", False),
        chainer.force_backprop_mode(),
    ):
        x = link.project(x) if hasattr(link, "project") else x
        given = link(x, *state)
        again = link(x, *state)
    found = [np.shape(part) for part in given] if isinstance(given, tuple | list) else []
    if found[1:] != (wanted := [part.shape for part in state]) or found[0][:-1] != (len(x),):
        raise ArgmaxError(
            f"network.memory: for a batch of {len(x)}, {name} should give a tuple: its output as (batch, features), "
            f"and then its state, of the shapes {wanted}. It gave {found or 'one array'}."
        )
    if not np.array_equal(chainer.as_array(given[0]), chainer.as_array(again[0]), equal_nan=True):
        raise ArgmaxError(
            f"network.memory: {name} gives another output for the same input and state, so it keeps state on the link, "
            "which would mix episodes. Pass all of it through forward(x, *state), as with L.StatelessLSTM."
        )
    _warn_of_loose_layers("network.memory", link, *given)
    return RecurrentLayer(link, found[0][1])


def output_shape(link: Link, shape: tuple[int, ...], described: str) -> tuple[int, ...]:
    """The shape of a torso's output for one observation. This also makes the parameters whose sizes were left open."""
    with trial("network: the link", on=described):
        output = run_link(link, np.zeros(shape, np.float32), with_graph=True)
    _warn_of_loose_layers("network", link, output)
    return tuple(output.shape[1:])


def _warn_of_loose_layers(key: str, link: Link, *outputs: Variable) -> None:
    """Chainer knows a layer as a link's own only if it was set as an attribute within `init_scope`."""
    own = {id(parameter) for parameter in link.params()}
    used = {id(found): found for output in outputs for found in parameters_behind(chainer.as_variable(output))}
    if loose := [parameter for identity, parameter in used.items() if identity not in own]:
        logger.warning(
            "%s: the link uses %s weights that are not its own, so they will neither learn nor be saved. Set each "
            "layer inside init_scope(), and keep several in a chainer.ChainList, not in a list or a dictionary. To "
            "keep a layer fixed, set it there too and call its disable_update().",
            *(key, f"{sum(parameter.size for parameter in loose):,}"),
        )
