"""Runs a link on made-up input, to find the size of its output and any mistake that a user has made in it."""

import logging

import numpy as np

from argmax.engine.chainer_loader import Link, Variable, chainer
from argmax.engine.frontend.links import parameters_behind, run_link
from argmax.plugs.checks import trial

logger = logging.getLogger(__name__)


def output_shape(link: Link, shape: tuple[int, ...], described: str) -> tuple[int, ...]:
    """The shape of a torso's output for one observation. This also makes the parameters whose sizes were left open.

    The link is run on zeros of the shape `shape`, whose first axis is the batch. `described` puts that input in words,
    for the error if the link fails.
    """
    with trial("network: the link", on=described):
        output = run_link(link, np.zeros(shape, np.float32), with_graph=True)
    warn_of_loose_layers("network", link, output)
    return tuple(output.shape[1:])


def warn_of_loose_layers(key: str, link: Link, *outputs: Variable) -> None:
    """Warn if a link's outputs depend on parameters that are not registered with it, and so would never learn.

    Chainer registers a layer with a link only if it was set as an attribute within `init_scope`. `key` is the config
    key that the warning names.
    """
    registered = {id(parameter) for parameter in link.params()}
    used = {id(found): found for output in outputs for found in parameters_behind(chainer.as_variable(output))}
    if loose := [parameter for identity, parameter in used.items() if identity not in registered]:
        logger.warning(
            "%s: the link uses %s weights that are not its own, so they will neither learn nor be saved. Set each "
            "layer inside init_scope(), and keep several in a chainer.ChainList, not in a list or a dictionary. To "
            "keep a layer fixed, set it there too and call its disable_update().",
            key,
            f"{sum(parameter.size for parameter in loose):,}",
        )
