"""Translates a PyTorch module into a graph and its weights, and checks the result against the module."""

import contextlib
import copy
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import parts_of
from argmax.errors import ArgmaxError
from argmax.networks.graphs.graph import MOST_NODES, MOST_TENSORS, Graph, Node
from argmax.networks.graphs.link import GraphLink, NodeError
from argmax.networks.pytorch.comparison import compare, keeping_buffers, require_independent_rows
from argmax.networks.pytorch.inputs import Inputs, choose_inputs, made_up_observations
from argmax.networks.pytorch.modules import unwrapped
from argmax.networks.pytorch.nodes import NodeList
from argmax.networks.pytorch.pixels import reading_of
from argmax.networks.pytorch.tensors import TensorTable
from argmax.networks.pytorch.tracing import trace
from argmax.plugs.checks import trial

# A module is exported at two fixed sizes, since with a symbolic one `torch.export` refuses even `len(x)`.
TRACED_SIZES = (7, 11)
COMPARED_SIZES = {False: (1, 4), True: (16,)}  # by whether the module is in training mode
_NOISE_METHODS = ("reset_noise", "sample_noise", "resample_noise")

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
    module = _plain_module(module)
    with _plain_settings(), keeping_buffers(module):
        with _in_mode(module, is_training=False):
            inputs = choose_inputs(module, encoding, by_parts)
        table = TensorTable(module)
        modes = {is_training: _nodes(module, is_training, inputs, encoding, table) for is_training in (False, True)}
        takes_codes = any(
            one.is_quantity and reading_of(one.value, nodes.nodes, table).as_codes
            for one in inputs.tensors
            for nodes in modes.values()
        )
        _refuse_scaling_twice(inputs, encoding, modes[False], table)
        in_bytes = _give_bytes_where_expected(inputs, list(modes.values()), table)
        link = GraphLink(_graph(encoding, table, modes[False].nodes, modes[True].nodes, takes_codes), table.weights)
        for is_training, nodes in modes.items():
            with _in_mode(module, is_training):
                for size in COMPARED_SIZES[is_training]:
                    _check(link, nodes, module, inputs, made_up_observations(encoding, size), in_bytes)
    described = inputs.describe(inputs.values(made_up_observations(encoding, 1)))
    scale = ", with pixels from 0 to 255, since it scales them itself" if in_bytes else ", with pixels from 0 to 1"
    logger.info("The PyTorch module takes %s%s.", described, scale * any(one.is_pixels for one in inputs.tensors))
    return link


def _plain_module(module: Any) -> Any:
    """The module itself, without the wrappers that only speed it up, and copied to the CPU as float32 if need be."""
    module = unwrapped(module)
    for name, layer in module.named_modules():
        where = f"its layer '{name}'" if name else "it"
        if isinstance(layer, torch.jit.ScriptModule):
            raise ArgmaxError(f"network: the module cannot be read, since {where} is TorchScript. Pass the original.")
        if isinstance(layer, torch.fx.GraphModule) and hasattr(layer, "range_constraints"):
            raise ArgmaxError(f"network: the module cannot be trained, since {where} is an export. Pass the original.")
        if getattr(layer, "track_running_stats", False) and getattr(layer, "momentum", 0) is None:
            raise ArgmaxError(
                f"network: the module cannot be translated, since {where} has momentum=None. Give it a number, such "
                "as 0.1."
            )
        if method := next((method for method in _NOISE_METHODS if hasattr(layer, method)), None):
            raise ArgmaxError(
                f"network: the module would never get new noise, since {where} needs {method}() called. Pass the "
                "layers before the noisy ones as the torso, and set network.noisy."
            )
    tensors = [*module.parameters(), *module.buffers()]
    if all(x.is_cpu and (x.dtype is torch.float32 or not x.is_floating_point()) for x in tensors):
        return module
    with trial("network: the module", on="a copy to the CPU"):
        return copy.deepcopy(module).to("cpu", torch.float32)


def _nodes(
    module: Any, is_training: bool, inputs: Inputs, encoding: ObservationEncoding, table: TensorTable
) -> NodeList:
    batches = [inputs.values(made_up_observations(encoding, size)) for size in TRACED_SIZES]
    with _in_mode(module, is_training):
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


def _give_bytes_where_expected(inputs: Inputs, modes: list[NodeList], table: TensorTable) -> set[int]:
    """Undo the scaling of each image that the module takes for bytes, and return those inputs' places in `inputs`.

    Where the module only divides by 255, that division goes instead, so the first layer reads the pixels directly.
    """
    in_bytes = set()
    for place, one in enumerate(inputs.tensors):
        readings = [reading_of(one.value, nodes.nodes, table) for nodes in modes if one.is_pixels]
        if not any(reading.scales or reading.shifts or reading.as_codes for reading in readings):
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


@contextlib.contextmanager
def _in_mode(module: Any, is_training: bool) -> Iterator[None]:
    """A block with a module in training or evaluation mode.

    A layer that the user has set to evaluation stays so. If that is the whole module, only its frozen layers do.
    """
    before = {layer: layer.training for layer in module.modules()}
    if not (is_training and module.training):
        with trial("network: the module", on="a change of mode"):
            module.train(is_training)
            for layer in filter(_is_frozen, before):
                layer.eval()
    try:
        yield
    finally:
        for layer, was_training in before.items():
            layer.training = was_training


def _is_frozen(layer: Any) -> bool:
    """Whether a layer has parameters, and none of them learns."""
    return {parameter.requires_grad for parameter in layer.parameters()} == {False}


@contextlib.contextmanager
def _plain_settings() -> Iterator[None]:
    """A block with gradients, and without the fused kernel for a whole transformer layer, which hides its operators."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
