"""Builds the network that settings describe, on the CPU, so that one seed gives one network on every device."""

import itertools
import math
from typing import Any

import psutil

from argmax.engine.chainer_loader import L, Link, chainer
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import parts_of
from argmax.errors import ArgmaxError, brief, format_bytes
from argmax.networks.base import Trunk
from argmax.networks.ensemble import EnsembleQNetwork
from argmax.networks.layer_names import is_named
from argmax.networks.layers.dict_torsos import BRANCH_WIDTH, Branches, ByName, ImageBranch
from argmax.networks.layers.normalization import Normalizer, RewardScale, Scaled
from argmax.networks.layers.recurrent import MEMORIES, RecurrentLayer
from argmax.networks.layers.torsos import TORSOS, Convolutions
from argmax.networks.q_network import HiddenLayer, QNetwork
from argmax.networks.settings import NetworkSettings
from argmax.networks.trials import output_shape, tried_memory
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import PlugSettings, plug_name
from argmax.plugs.slots import is_custom

BYTES_FOR_A_PARAMETER = 24  # its value, its target, its gradient, and up to three moments
SMALL_NETWORK = 500_000  # weights
WEIGHTS_FOR_A_CHANNEL = 144  # at least, in the first convolution of a built-in torso
AFTER_BRANCHES = [128]
INITIALIZERS = {
    "orthogonal": chainer.initializers.Orthogonal(math.sqrt(2)),
    "glorot": chainer.initializers.GlorotUniform(),
}


def resolve(settings: NetworkSettings, encoding: ObservationEncoding) -> NetworkSettings:
    """Settle what is left to a default, so that a saved policy does not depend on later defaults."""
    parts, torso = parts_of(encoding), settings.torso
    images = [part for part in parts if part.is_image] if len(parts) > 1 else []
    can_branch = bool(images) and torso in slots.TORSO.built_ins and torso != "mlp"
    if settings.parts and not (can_branch or (encoding.is_composite and torso not in slots.TORSO.built_ins)):
        raise ArgmaxError(
            "network.parts needs a Dict or a Tuple, with a link of your own or else with convolutions for an image "
            f"beside other parts. Here network.torso is {torso}, and the space is {brief(encoding.space)}."
        )
    is_branched = can_branch and settings.parts is not False
    if is_branched:
        for image in images:
            _torso_for(torso, image.shape)
        usual = AFTER_BRANCHES
    elif torso in slots.TORSO.built_ins:
        torso = _torso_for(torso, encoding.shape)
        usual = TORSOS[torso].hidden
    else:
        usual = []
    return settings.model_copy(
        update={
            "torso": torso,
            "parts": is_branched or settings.parts,
            "hidden": usual if settings.hidden is None else settings.hidden,
            "atoms": settings.outputs_per_action if settings.head_kind.is_distributional else settings.atoms,
        }
    )


def _torso_for(name: str, shape: tuple[int, ...]) -> str:
    """The built-in torso that the name stands for, on inputs of that shape."""
    side = min(shape[1:]) if len(shape) == 3 else 0
    if name == "auto":
        return next(name for name in ("nature", "minatar", "mlp") if side >= TORSOS[name].smallest_side)
    if side < (needed := TORSOS[name].smallest_side):
        size = f" of at least {needed}×{needed}" if needed > 1 else ""
        raise ArgmaxError(
            f"network.torso: {name} needs images{size}, as (channels, height, width), and "
            f"the observations have the shape {shape}. Try auto."
        )
    return name


class NetworkBuilder:
    """Makes one network from resolved settings.

    `stored` is the number of weights in a file that they are about to be read from. Layers that are far larger than
    that are refused before they take any memory.
    """

    def __init__(
        self, settings: NetworkSettings, encoding: ObservationEncoding, plugs: PlugResolver, stored: int | None = None
    ) -> None:
        self._plugs = plugs
        self._settings = settings
        self._encoding = encoding
        self._parts = parts_of(encoding)
        self._stored = stored
        self._weights = 0  # at least, in the layers so far

    def build(self, actions: int, atoms: int, fits_reward_scale: bool) -> Link:
        """The network for that many actions and outputs per action. A user's links in it keep the weights that they have."""
        settings = self._settings
        shape = self._encoding.shape
        own_link = None
        own_memory = None
        # A user's links draw their weights first, whatever their place in the network.
        if settings.has_custom_torso:
            own_link = self._plugs.make(slots.TORSO.key, PlugSettings(name=settings.torso, kwargs=settings.kwargs))
        if settings.memory and is_custom(plug_name(settings.memory)):
            own_memory = self._plugs.make(slots.MEMORY.key, settings.memory)
        if settings.has_custom_torso:
            torso, found = self._own_torso(own_link)
        elif settings.parts:
            torso, found = self._branches()
        else:
            torso, found = self._built_in_torso(settings.torso, shape)
        normalizer = Normalizer(shape, self._parts) if settings.normalize else None
        reward_scale = RewardScale() if fits_reward_scale else None
        if settings.whole:
            if found != (actions,):
                raise ArgmaxError(
                    f"network: the link gives the shape {found} for an observation, but there are {actions} actions. "
                    "To add layers after it, pass it as the torso: network={'torso': link}."
                )
            return Scaled(torso, normalizer, reward_scale) if settings.normalize or fits_reward_scale else torso
        if settings.pool and len(found) != 3:
            cause = ", since it joins the parts of the observation" if settings.parts else ""
            raise ArgmaxError(
                f"network.pool needs a torso that gives (channels, rows, columns), and this one gives {found}{cause}. "
                "Set it to null."
            )
        features = found[0] * settings.pool**2 if settings.pool else math.prod(found)
        kind = EnsembleQNetwork if settings.is_ensemble else QNetwork
        memory = self._memory(own_memory, [features, *kind.layers_before_memory(settings)][-1])
        outputs = actions if settings.is_ensemble or settings.head_kind.takes_fractions else actions * atoms
        self._make_room_for([features, *(settings.hidden or ()), outputs], kind.copies_of_layers(settings))
        trunk = Trunk(torso, features, self._encoding.scale, normalizer, reward_scale, memory)
        network = kind(trunk, actions, atoms, settings)
        if settings.init in INITIALIZERS:
            own = ["torso", "prior/torso"] * (own_link is not None) + ["memory"] * (own_memory is not None)
            _initialize(network, INITIALIZERS[settings.init], unless=own)
        return network

    def _memory(self, own: Link | None, inputs: int) -> RecurrentLayer | None:
        settings = self._settings
        if settings.memory is None:
            return None
        if (name := plug_name(settings.memory)) not in MEMORIES:
            return tried_memory(own, name, inputs)
        self._make_room_for([inputs + settings.memory_size, 3 * settings.memory_size], key="memory_size")
        return RecurrentLayer(MEMORIES[name](inputs, settings.memory_size), settings.memory_size)

    # Each of these gives a torso, and the shape of its output for one observation.

    def _own_torso(self, link: Link | None) -> tuple[Link, tuple[int, ...]]:
        settings = self._settings
        if not isinstance(link, chainer.Link):
            raise ArgmaxError(f"network.torso: {settings.torso} should make a chainer.Link, not {type(link).__name__}.")
        link.to_device("@numpy")
        shape = (1, *self._encoding.shape)
        if settings.parts:
            shapes = {part.name: (1, *part.shape) for part in self._parts}
            return (link := ByName(link, self._parts)), output_shape(link, shape, f"a dictionary of shapes {shapes}")
        hint = " (network.parts would give it a dictionary of the parts)" if len(self._parts) > 1 else ""
        return link, output_shape(link, shape, f"a float32 batch of shape {shape}{hint}")

    def _built_in_torso(self, name: str, shape: tuple[int, ...]) -> tuple[Link, tuple[int, ...]]:
        settings = self._settings
        if name != "mlp":
            width = settings.width
            self._count(WEIGHTS_FOR_A_CHANNEL * shape[0] * width + TORSOS[name].inner_weights * width**2)
        convolutions = Convolutions(settings.width, settings.padded, settings.spectral_norm, settings.channel_norm)
        link = TORSOS[name].make(convolutions)
        # An empty batch takes no memory, though Chainer's type checks object to it.
        with chainer.using_config("type_check", False):
            return link, output_shape(link, (0, *shape), f"observations of shape {shape}")

    def _branches(self) -> tuple[Link, tuple[int, ...]]:
        images = []
        for part in (part for part in self._parts if part.is_image):
            convolutions, found = self._built_in_torso(_torso_for(self._settings.torso, part.shape), part.shape)
            images.append(ImageBranch(part, convolutions, self._branch_layer(math.prod(found))))
        others = tuple(part for part in self._parts if not part.is_image)
        layer = self._branch_layer(sum(part.size for part in others)) if others else None
        return Branches(images, others, layer), (BRANCH_WIDTH * (len(images) + bool(others)),)

    def _branch_layer(self, inputs: int) -> Link:
        self._make_room_for([inputs, BRANCH_WIDTH])
        return HiddenLayer(inputs, BRANCH_WIDTH, self._settings)

    def _make_room_for(self, widths: list[int], copies: int = 1, key: str = "hidden") -> None:
        self._count(copies * sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths)))
        if (needed := BYTES_FOR_A_PARAMETER * self._weights) > psutil.virtual_memory().total:
            layers = f"layers of {widths}" + (", for each of network.members," if copies > 1 else "")
            raise ArgmaxError(f"network.{key}: {layers} need {format_bytes(needed)}, more than this machine has.")

    def _count(self, weights: int) -> None:
        """A small misfit is left for the comparison of the weights, which can name the layer."""
        self._weights += weights
        if self._stored is not None and self._weights > 2 * self._stored + SMALL_NETWORK:
            raise ArgmaxError(
                f"the weights do not fit the network: there are {self._stored:,}, and the config asks for at least "
                f"{self._weights:,}."
            )


def _initialize(network: Link, initializer: Any, unless: list[str]) -> None:
    """Draw the weights of its linear layers and convolutions anew, but for those within the layers of these names."""
    for path, layer in network.namedlinks():
        if isinstance(layer, L.Linear | L.Convolution2D) and not is_named(path, unless):
            layer.W.initializer = initializer
            initializer(layer.W.array)
