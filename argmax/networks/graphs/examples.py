"""The observations on which a network is traced and checked, if arbitrary numbers would be bad indices for it."""

import numpy as np

from argmax.engine.chainer_loader import Link
from argmax.envs.encoding.made_up import made_up_observations
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.networks.graphs.link import GraphLink

EXAMPLES = 16


def index_examples(network: Link, encoding: ObservationEncoding) -> np.ndarray | None:
    """Encoded observations of the space, if a graph in the network reads their numbers as indices. Otherwise None."""
    if not any(isinstance(link, GraphLink) and link.graph.takes_whole_numbers for link in network.links()):
        return None
    observations = made_up_observations(encoding, EXAMPLES)
    return np.rint(observations / encoding.scale).astype(np.uint8) if encoding.dtype == np.uint8 else observations
