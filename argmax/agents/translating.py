"""Puts the graph of a user's PyTorch module into a config, after which the agent needs neither PyTorch nor the code."""

from typing import TypeVar

import numpy as np

from argmax.agents.builder import observation_encoding
from argmax.agents.settings.config import AgentConfig
from argmax.engine.frontend.links import global_random
from argmax.engine.random_streams import derive_seed
from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError, short_repr
from argmax.networks.graphs.graph import Graph
from argmax.networks.graphs.link import GraphLink
from argmax.networks.pytorch.modules import find_module, seeded
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import PlugSettings
from argmax.storage.policy_file import SavedPolicy

C = TypeVar("C", bound=AgentConfig)


def with_graph(config: C, observation_space: Space, plugs: PlugResolver, start: SavedPolicy | None = None) -> C:
    """The config with `network.graph` filled in, if its torso is a PyTorch module. Any other config stays as it is.

    The translated link takes the module's place in `plugs`, where it holds the first weights. A config that has the
    graph of `start`, the policy that its run starts from, takes those weights from there and needs no module.
    """
    network = config.network
    key = slots.TORSO.key
    if not network.has_custom_torso:
        return config
    seed = derive_seed(config.seed, "weights")
    if key not in plugs.objects and start and network.graph and network.graph == start.config["network"].get("graph"):
        with global_random(np.random.PCG64(seed)):
            plugs.objects[key] = _link_in(start, draws_anew=bool(getattr(config, "init_layers", None)))
    if not isinstance(plugs.objects.get(key), GraphLink):
        module = find_module(PlugSettings(name=network.torso, kwargs=network.kwargs), plugs, seed)
        if module is None:
            return _with(config, None) if network.graph else config
        from argmax.networks.pytorch.translation import translate_network  # which imports PyTorch

        encoding = observation_encoding(observation_space, config)
        with seeded(seed):
            plugs.objects[key] = translate_network(module, encoding, network.parts)
    return _with(config, plugs.objects[key].graph.to_text())


def _with(config: C, graph: str | None) -> C:
    return config.model_copy(update={"network": config.network.model_copy(update={"graph": graph})})


def _link_in(policy: SavedPolicy, draws_anew: bool) -> GraphLink:
    """A policy's graph with its weights. With `draws_anew`, it keeps only those that cannot be drawn."""
    graph = Graph.from_text(policy.config["network"]["graph"])
    weights = {}
    for tensor in graph.tensors:
        found = policy.weights.get(f"torso/{tensor.path}")
        if found is None or found.shape != tensor.shape:
            raise ArgmaxError(f"the policy's weights do not fit its network.graph, at {short_repr(tensor.path)}.")
        if not (draws_anew and tensor.draw):
            weights[tensor.path] = found
    return GraphLink(graph, weights)
