"""Builds the network that settings describe, on the CPU, so that one seed gives one network on every device."""

import itertools
import logging
import math
from collections.abc import Sequence

from argmax.engine.chainer_loader import Link, chainer
from argmax.engine.cpu.memory import memory_limit
from argmax.engine.frontend.links import get_weights
from argmax.envs.encoding.made_up import made_up_observations
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import Part, parts_of
from argmax.errors import ArgmaxError, format_bytes, short_repr
from argmax.networks.base import Trunk
from argmax.networks.branches import Branches
from argmax.networks.ensemble import EnsembleQNetwork
from argmax.networks.graphs.graph import Graph
from argmax.networks.graphs.limits import checked_output_shape
from argmax.networks.graphs.link import GraphLink
from argmax.networks.initialization import SCHEMES, initialize
from argmax.networks.layers.board import CHANNELS, WINDOW, BoardTorso
from argmax.networks.layers.dict_torsos import BRANCH_WIDTH, BranchedTorso, ImageBranch, PartsByName
from argmax.networks.layers.normalization import Normalizer, RewardScale, ScaledNetwork
from argmax.networks.layers.recurrent import build_recurrent_layer, make_custom_cell
from argmax.networks.layers.torsos import TORSOS, ConvolutionOptions
from argmax.networks.q_network import HiddenLayer, QNetwork
from argmax.networks.settings import NetworkSettings
from argmax.networks.trials import output_shape
from argmax.plugs import slots
from argmax.plugs.objects import is_torch_module
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import PlugSettings

BYTES_FOR_A_PARAMETER = 24  # its value, its target, its gradient, and up to three moments
SMALL_NETWORK = 500_000  # this many weights take little RAM, so they are built even if a file holds far fewer
WEIGHTS_FOR_A_CHANNEL = 144  # the fewest that a built-in torso's first convolution has for each input channel
HIDDEN_AFTER_BRANCHES = [128]  # the default of `network.hidden` after a branched torso

logger = logging.getLogger(__name__)


def resolve(settings: NetworkSettings, encoding: ObservationEncoding) -> NetworkSettings:
    """A copy of the settings with the defaults filled in that depend on the observations, such as `torso: auto`.

    A saved policy holds the result, so a later change to the defaults does not change its network.
    """
    parts = parts_of(encoding)
    torso = settings.torso
    images = [part for part in parts if part.is_image] if len(parts) > 1 else []
    can_branch = bool(images) and torso in slots.TORSO.built_ins and torso not in ("mlp", "board")
    if settings.parts and not (can_branch or (encoding.is_composite and torso not in slots.TORSO.built_ins)):
        raise ArgmaxError(
            "network.parts needs a Dict or a Tuple, with a link of your own or else with convolutions for an image "
            f"beside other parts. Here network.torso is {torso}, and the space is {short_repr(encoding.space)}."
        )
    is_branched = can_branch and settings.parts is not False
    if is_branched:
        for image in images:
            _torso_for(torso, image.shape)
        default_hidden = HIDDEN_AFTER_BRANCHES
    elif torso == "board":
        _board_in(parts)
        default_hidden = []
    elif torso in slots.TORSO.built_ins:
        torso = _torso_for(torso, encoding.shape)
        default_hidden = TORSOS[torso].hidden
    else:
        default_hidden = []
    return settings.model_copy(
        update={
            "torso": torso,
            "parts": is_branched or settings.parts,
            "hidden": default_hidden if settings.hidden is None else settings.hidden,
            "atoms": settings.outputs_per_action if settings.head_kind.is_distributional else settings.atoms,
        }
    )


def _board_in(parts: Sequence[Part]) -> Part:
    """The part of an observation that is a board: the first with rows, columns and planes."""
    for part in parts:
        if part.is_image:
            return part
    raise ArgmaxError("network.torso: board needs an observation with rows, columns and planes. Try auto.")


def _torso_for(name: str, shape: tuple[int, ...]) -> str:
    """The name of the built-in torso for inputs of this shape: the choice for `auto`, or else `name` if it fits."""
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
    """Makes one network from settings whose defaults `resolve` has filled in.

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
        self._weights = 0  # a lower bound on the weights in the layers so far

    def build(self, actions: int, atoms: int, fits_reward_scale: bool, branches: Branches | None = None) -> Link:
        """Build the network, with `atoms` outputs for each action. A user's links in it keep their weights.

        With `fits_reward_scale`, the network gets a `RewardScale` to hold the factor of `agent.reward_scale: auto`.
        With `branches`, the actions are the choices of a factored action's dimensions.
        """
        settings = self._settings
        shape = self._encoding.shape
        custom_torso = None
        # A user's links draw their weights first, whatever their place in the network.
        if settings.graph is not None:
            custom_torso = self._graph_link(Graph.from_text(settings.graph))
        elif settings.has_custom_torso:
            custom_torso = self._plugs.make(slots.TORSO.key, PlugSettings(name=settings.torso, kwargs=settings.kwargs))
        custom_cell = make_custom_cell(settings, self._plugs)
        if settings.graph is not None:
            torso, torso_shape = self._graph_torso(custom_torso, actions)
        elif settings.has_custom_torso:
            torso, torso_shape = self._custom_torso(custom_torso)
        elif settings.torso == "board":
            torso, torso_shape = self._board_torso(actions)
        elif settings.parts:
            torso, torso_shape = self._branches()
        else:
            torso, torso_shape = self._built_in_torso(settings.torso, shape)
        normalizer = Normalizer(shape, self._parts) if settings.normalize else None
        reward_scale = RewardScale() if fits_reward_scale else None
        if settings.whole:
            if torso_shape != (actions,):
                raise ArgmaxError(
                    f"network: the link gives the shape {torso_shape} for an observation, but there are {actions} "
                    f"{'choices' if branches else 'actions'}. To add layers after it, pass it as the torso: "
                    "network={'torso': link}."
                )
            is_wrapped = settings.normalize or fits_reward_scale or settings.graph  # a graph is always under `torso`
            return ScaledNetwork(torso, normalizer, reward_scale) if is_wrapped else torso
        if settings.pool and len(torso_shape) != 3:
            cause = ", since it joins the parts of the observation" if settings.parts else ""
            raise ArgmaxError(
                f"network.pool needs a torso that gives (channels, rows, columns), and this one gives "
                f"{torso_shape}{cause}. Set it to null."
            )
        features = torso_shape[0] * settings.pool**2 if settings.pool else math.prod(torso_shape)
        network_class = EnsembleQNetwork if settings.is_ensemble else QNetwork
        widths = [features, *network_class.layers_before_memory(settings)]
        memory = build_recurrent_layer(settings, custom_cell, widths[-1], self._check_size)
        outputs = actions if settings.is_ensemble or settings.head_kind.takes_fractions else actions * atoms
        self._check_size([features, *(settings.hidden or ()), outputs], network_class.copies_of_layers(settings))
        places = torso.places if isinstance(torso, BoardTorso) else None
        trunk = Trunk(torso, features, self._encoding.scale, normalizer, reward_scale, memory, places)
        network = network_class(trunk, actions, atoms, settings, branches)
        if settings.init in SCHEMES:
            custom_links = {"torso": custom_torso, "prior/torso": custom_torso, "memory": custom_cell}
            custom_paths = [path for path, link in custom_links.items() if link is not None]
            initialize(network, SCHEMES[settings.init], unless=custom_paths)
        return network

    def _graph_link(self, graph: Graph) -> GraphLink:
        """A link for a graph, with the weights of the module that it was just translated from, if any."""
        translated = self._plugs.objects.get(slots.TORSO.key)
        if not isinstance(translated, GraphLink | None):
            raise ArgmaxError("this policy holds its network as data, from a PyTorch module. Leave network= out.")
        if graph.input_shape != self._encoding.shape:
            raise ArgmaxError(
                f"network.graph takes observations of shape {graph.input_shape}, and these have "
                f"{self._encoding.shape}. Name a module that takes them in network.torso."
            )
        if graph.takes_whole_numbers and self._settings.normalize:
            raise ArgmaxError("network.normalize would spoil the whole numbers that the module reads. Set it to false.")
        self._check_size([graph.weight_count, 1], key="graph")
        return GraphLink(graph, get_weights(translated) if translated else {})

    # Each of these gives a torso, and the shape of its output for one observation.

    def _graph_torso(self, link: Link | None, actions: int) -> tuple[Link, tuple[int, ...]]:
        assert isinstance(link, GraphLink)
        shape = checked_output_shape(link, made_up_observations(self._encoding, 2))
        if shape == (actions,) and not self._settings.whole and self._stored is None:
            logger.warning(
                "The module gives one number for each action, but it is the torso, so new layers come after it. If "
                "those are its Q-values, set network.whole to true. If the agent needs layers of its own, pass the "
                "module without its last layer."
            )
        return link, shape

    def _custom_torso(self, link: Link | None) -> tuple[Link, tuple[int, ...]]:
        settings = self._settings
        if is_torch_module(link):
            raise ArgmaxError(
                f"network.torso: {settings.torso} makes a PyTorch module where none was expected. Name the module's "
                "class, or a plain function in a file that imports torch at its top."
            )
        if not isinstance(link, chainer.Link):
            raise ArgmaxError(f"network.torso: {settings.torso} should make a chainer.Link, not {type(link).__name__}.")
        link.to_device("@numpy")
        shape = (1, *self._encoding.shape)
        if settings.parts:
            shapes = {part.name: (1, *part.shape) for part in self._parts}
            torso = PartsByName(link, self._parts)
            return torso, output_shape(torso, shape, f"a dictionary of shapes {shapes}")
        hint = " (network.parts would give it a dictionary of the parts)" if len(self._parts) > 1 else ""
        return link, output_shape(link, shape, f"a float32 batch of shape {shape}{hint}")

    def _built_in_torso(self, name: str, shape: tuple[int, ...]) -> tuple[Link, tuple[int, ...]]:
        settings = self._settings
        if name != "mlp":
            width = settings.width
            self._count_weights(int(WEIGHTS_FOR_A_CHANNEL * shape[0] * width + TORSOS[name].inner_weights * width**2))
        options = ConvolutionOptions(
            settings.width, settings.padded, settings.spectral_norm, settings.channel_norm, settings.input_scale
        )
        link = TORSOS[name].make(options)
        # An empty batch takes no memory, though Chainer's type checks object to it.
        with chainer.using_config("type_check", False):
            return link, output_shape(link, (0, *shape), f"observations of shape {shape}")

    def _board_torso(self, actions: int) -> tuple[Link, tuple[int, ...]]:
        board = _board_in(self._parts)
        channels = int(CHANNELS * self._settings.width)
        self._count_weights(channels * (WINDOW**2 * board.shape[0] + math.prod(board.shape[1:]) + channels))
        others = [part for part in self._parts if part is not board]
        torso = BoardTorso(board, others, channels, by_column=actions == board.shape[2])
        return torso, (torso.features,)

    def _branches(self) -> tuple[Link, tuple[int, ...]]:
        images = []
        for part in (part for part in self._parts if part.is_image):
            convolutions, torso_shape = self._built_in_torso(_torso_for(self._settings.torso, part.shape), part.shape)
            images.append(ImageBranch(part, convolutions, self._branch_layer(math.prod(torso_shape))))
        others = tuple(part for part in self._parts if not part.is_image)
        layer = self._branch_layer(sum(part.size for part in others)) if others else None
        branches = len(images) + (1 if others else 0)
        return BranchedTorso(images, others, layer), (BRANCH_WIDTH * branches,)

    def _branch_layer(self, inputs: int) -> Link:
        self._check_size([inputs, BRANCH_WIDTH])
        return HiddenLayer(inputs, BRANCH_WIDTH, self._settings)

    def _check_size(self, widths: list[int], copies: int = 1, key: str = "hidden") -> None:
        """Count the weights of fully connected layers of these widths, and refuse a network too large for the RAM.

        `widths` starts with the input's width, and the network holds each layer `copies` times. The error blames the
        key `key` of the `network` section.
        """
        self._count_weights(copies * sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths)))
        if (needed := BYTES_FOR_A_PARAMETER * self._weights) > memory_limit():
            layers = f"layers of {widths}" + (", for each of network.members," if copies > 1 else "")
            raise ArgmaxError(f"network.{key}: {layers} need {format_bytes(needed)}, more than this machine has.")

    def _count_weights(self, weights: int) -> None:
        """Add to the count of weights, and refuse a network far larger than the file that it is about to be read from.

        A small misfit is left for the comparison of the weights, which can name the layer.
        """
        self._weights += weights
        if self._stored is not None and self._weights > 2 * self._stored + SMALL_NETWORK:
            raise ArgmaxError(
                f"the weights do not fit the network: there are {self._stored:,}, and the config asks for at least "
                f"{self._weights:,}."
            )
