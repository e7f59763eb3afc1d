"""Builds the network that settings describe, on the CPU, so that one seed gives one network on every device."""

import itertools

import numpy as np
import psutil

from argmax.engine.arrays import Link
from argmax.engine.chainer_loader import chainer
from argmax.engine.links import run_link
from argmax.errors import ArgmaxError, format_bytes
from argmax.networks.q_network import QNetwork
from argmax.networks.settings import NetworkSettings
from argmax.networks.torsos import TORSOS

BYTES_FOR_A_PARAMETER = 24  # its value, its target, its gradient, and up to three moments
SMALL_NETWORK = 500_000  # weights
WEIGHTS_FOR_A_CHANNEL = 144  # at least, in the first convolution of a built-in torso


def resolve(settings: NetworkSettings, shape: tuple[int, ...]) -> NetworkSettings:
    """Settle what is left to a default, so that a saved policy does not depend on later defaults."""
    side, torso = min(shape[1:]) if len(shape) == 3 else 0, settings.torso
    if torso == "auto":
        torso = next(name for name in ("nature", "minatar", "mlp") if side >= TORSOS[name].smallest_side)
    if torso in TORSOS and side < (needed := TORSOS[torso].smallest_side):
        raise ArgmaxError(
            f"network.torso: {torso} needs images of at least {needed}×{needed}, as (channels, height, width), and "
            f"the observations have the shape {shape}. Try auto."
        )
    usual = TORSOS[torso].hidden if torso in TORSOS else []
    hidden = usual if settings.hidden is None else settings.hidden
    atoms = settings.atoms if settings.head == "scalar" or settings.has_own_head else settings.outputs_per_action
    return settings.model_copy(update={"torso": torso, "hidden": hidden, "atoms": atoms})


def build_network(
    settings: NetworkSettings,
    link: Link,
    shape: tuple[int, ...],
    scale: float,
    actions: int,
    atoms: int,
    stored: int | None = None,
) -> Link:
    """The network around the link that `settings.torso` names, which keeps the weights that it has.

    `stored` is the number of weights in a file that they are about to be read from. Layers that are far larger than
    that are refused before they take any memory.
    """
    if not isinstance(link, chainer.Link):
        raise ArgmaxError(f"network.torso: {settings.torso} should make a chainer.Link, not {type(link).__name__}.")
    link.to_device("@numpy")
    is_built_in = settings.torso in TORSOS
    if is_built_in and settings.torso != "mlp":
        _check_stored(WEIGHTS_FOR_A_CHANNEL * shape[0], stored)
    # An empty batch takes no memory, though Chainer's type checks object to it.
    with chainer.using_config("type_check", not is_built_in):
        found = _output_shape(link, (0 if is_built_in else 1, *shape))
    if settings.whole:
        if found != (actions,):
            raise ArgmaxError(
                f"network: the link gives the shape {found} for an observation, but there are {actions} actions. "
                "To add layers after it, pass it as the torso: network={'torso': link}."
            )
        return link
    outputs = actions if settings.head == "implicit" else actions * atoms
    _check_size([int(np.prod(found)), *(settings.hidden or ()), outputs], stored)
    return QNetwork(link, int(np.prod(found)), actions, atoms, scale, settings)


def _output_shape(link: Link, shape: tuple[int, ...]) -> tuple[int, ...]:
    """Running it also makes the parameters whose sizes were left open."""
    try:
        output = run_link(link, np.zeros(shape, np.float32))
    except Exception as error:
        raise ArgmaxError(
            f"network: the link fails on a float32 batch of shape {shape}: {type(error).__name__}: {error}"
        ) from error
    return tuple(output.shape[1:])


def _check_stored(weights: int, stored: int | None) -> None:
    """A small misfit is left for the comparison of the weights, which can name the layer."""
    if stored is not None and weights > 2 * stored + SMALL_NETWORK:
        raise ArgmaxError(
            f"the weights do not fit the network: there are {stored:,}, and the config asks for at least {weights:,}."
        )


def _check_size(widths: list[int], stored: int | None) -> None:
    weights = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
    _check_stored(weights, stored)
    needed = BYTES_FOR_A_PARAMETER * weights
    if needed > psutil.virtual_memory().total:
        raise ArgmaxError(
            f"network.hidden: layers of {widths} need {format_bytes(needed)}, more than this machine has."
        )
