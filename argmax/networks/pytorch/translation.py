"""Translates a PyTorch module into a graph and its weights, and checks the result against the module."""

import logging
from collections.abc import Collection
from typing import Any

import numpy as np

from argmax.envs.encoding.made_up import made_up_observations
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import parts_of
from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import MOST_NODES, MOST_TENSORS, Graph, Node
from argmax.networks.graphs.link import GraphLink, NodeError
from argmax.networks.pytorch.comparison import compare, keeping_buffers, require_independent_rows
from argmax.networks.pytorch.inputs import Inputs, KeyPath, choose_inputs
from argmax.networks.pytorch.nodes import NodeList
from argmax.networks.pytorch.pixels import reading_of
from argmax.networks.pytorch.preparing import in_mode, plain_module, plain_settings, require_no_python_state
from argmax.networks.pytorch.stable_baselines import trained_inputs
from argmax.networks.pytorch.tensors import TensorTable
from argmax.networks.pytorch.tracing import trace
from argmax.plugs.checks import trial

# A module is exported at two fixed sizes, since with a symbolic one `torch.export` refuses even `len(x)`.
TRACED_SIZES = (7, 11)
COMPARED_SIZES = {False: (1, 4), True: (16,)}  # by whether the module is in training mode

logger = logging.getLogger(__name__)


def translate_network(module: Any, encoding: ObservationEncoding, by_parts: bool | None) -> GraphLink:
    """Translate a module for an agent, which also needs it to treat each observation of a batch on its own."""
    link = translate(module, encoding, by_parts)
    require_independent_rows(link, made_up_observations(encoding, max(COMPARED_SIZES[False])))
    return link


def translate(module: Any, encoding: ObservationEncoding, by_parts: bool | None = None) -> GraphLink:
    """A link that does what a module does, on encoded observations. The module stays as it is.

    `by_parts` is `network.parts`. Raises ArgmaxError if the module cannot be translated, or if the result differs.
    """
    module = plain_module(module)
    trained = trained_inputs(module)
    with plain_settings(), keeping_buffers(module):
        with in_mode(module, is_training=False):
            inputs = choose_inputs(module, encoding, by_parts, trained.shapes)
        table = TensorTable(module)
        modes = {is_training: _nodes(module, is_training, inputs, encoding, table) for is_training in (False, True)}
        takes_codes = any(
            one.is_quantity and reading_of(one.value, nodes.nodes, table).as_codes
            for one in inputs.tensors
            for nodes in modes.values()
        )
        _refuse_scaling_twice(inputs, encoding, modes[False], table)
        in_bytes = _give_bytes_where_expected(inputs, list(modes.values()), table, trained.unscaled)
        link = GraphLink(_graph(encoding, table, modes[False].nodes, modes[True].nodes, takes_codes), table.weights)
        for is_training, nodes in modes.items():
            with in_mode(module, is_training):
                for size in COMPARED_SIZES[is_training]:
                    _check(link, nodes, module, inputs, made_up_observations(encoding, size), in_bytes)
    described = inputs.describe(inputs.values(made_up_observations(encoding, 1)))
    scale = ", with pixels from 0 to 255, since it scales them itself" if in_bytes else ", with pixels from 0 to 1"
    logger.info("The PyTorch module takes %s%s.", described, scale * any(one.is_pixels for one in inputs.tensors))
    return link


def _nodes(
    module: Any, is_training: bool, inputs: Inputs, encoding: ObservationEncoding, table: TensorTable
) -> NodeList:
    batches = [inputs.values(made_up_observations(encoding, size)) for size in TRACED_SIZES]
    with in_mode(module, is_training):
        require_no_python_state(module, lambda: module(inputs.argument([x.clone() for x in batches[0]])))
        first, second = (trace(module, inputs, values, table) for values in batches)
    return first.for_any_batch(second, TRACED_SIZES)


def _graph(
    encoding: ObservationEncoding, table: TensorTable, nodes: list[Node], training: list[Node], takes_codes: bool
) -> Graph:
    if max(len(nodes), len(training)) > MOST_NODES or len(table.tensors) > MOST_TENSORS:
        raise ArgmaxError(f"network: a module may have up to {MOST_NODES:,} operators and {MOST_TENSORS:,} tensors.")
    unchecked = Graph.model_construct(
        input_shape=encoding.shape,
        tensors=table.tensors,
        nodes=nodes,
        training=[] if training == nodes else training,
        takes_whole_numbers=takes_codes,
    )
    return Graph.from_text(unchecked.to_text())  # so that what is compared is what a file will hold


def _refuse_scaling_twice(inputs: Inputs, encoding: ObservationEncoding, nodes: NodeList, table: TensorTable) -> None:
    """Refuse a module that scales the pixels within one flat vector of several parts, where they are scaled already."""
    parts = parts_of(encoding)
    is_flattened = len(parts) > len(inputs.tensors) and any(part.byte_scale not in (None, 1) for part in parts)
    if is_flattened and reading_of(inputs.tensors[0].value, nodes.nodes, table).scales:
        raise ArgmaxError(
            "network: the module scales its input, a flat vector in which pixels are from 0 to 1 already. Have it "
            "take the parts by name, as in x['image']."
        )


def _give_bytes_where_expected(
    inputs: Inputs, modes: list[NodeList], table: TensorTable, unscaled: Collection[KeyPath]
) -> set[int]:
    """Undo the scaling of each image that the module takes for bytes, and return those inputs' places in `inputs`.

    Where the module only divides by 255, that division goes instead, so the first layer reads the pixels directly.
    The inputs with the paths `unscaled` are known to be taken for bytes.
    """
    in_bytes = set()
    for place, one in enumerate(inputs.tensors):
        readings = [reading_of(one.value, nodes.nodes, table) for nodes in modes if one.is_pixels]
        shows_bytes = any(reading.scales or reading.shifts or reading.as_codes for reading in readings)
        if not (shows_bytes or (one.is_pixels and one.path in unscaled)):
            continue
        in_bytes.add(place)
        for nodes, reading in zip((mode.nodes for mode in modes), readings, strict=True):
            for index in reading.divisions:
                nodes[index] = Node("alias", nodes[index].arguments[:1], {})
            if not reading.divisions:
                source = nodes[one.value - 1].arguments[0]
                nodes[one.value - 1] = (
                    Node("bytes", [source], {}) if reading.as_codes else Node("mul", [source, 255], {})
                )
    return in_bytes


def _check(
    link: GraphLink, nodes: NodeList, module: Any, inputs: Inputs, observations: np.ndarray, in_bytes: set[int]
) -> None:
    """Compare a link's nodes for one mode with the module in that mode, on a batch of encoded observations."""
    values = [(x * 255).round() if at in in_bytes else x for at, x in enumerate(inputs.values(observations))]

    def call() -> Any:
        return module(inputs.argument([x.clone() for x in values]))

    if len(observations) == 1:  # on which a `squeeze()` may make a module fail, though the link goes on as it should
        try:
            call()
        except Exception:
            return
    try:
        with trial("network: the module", on=f"a batch of {len(observations)}"):
            compare(link, nodes.nodes, observations, module, call)
    except ArgmaxError as error:
        if not isinstance(cause := error.__cause__, NodeError):
            raise
        raise ArgmaxError(
            f"network: the module cannot be translated at {nodes.places[cause.index]}. {cause}."
        ) from None
