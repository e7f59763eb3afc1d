"""Gives trained weights back to a PyTorch module, if it computes with them what the agent's network does."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from argmax.engine.chainer_loader import Link
from argmax.engine.frontend.links import get_weights, run_link
from argmax.envs.encoding.made_up import made_up_observations
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.errors import ArgmaxError
from argmax.networks.base import QNetworkBase
from argmax.networks.graphs.link import GraphLink
from argmax.networks.layers.normalization import Normalizer, layer_of, reward_factor
from argmax.networks.pytorch.comparison import NoDropout, are_close, keeping_buffers
from argmax.networks.pytorch.inputs import TRIAL_BATCH, possible_inputs
from argmax.networks.pytorch.modules import seeded, unwrapped
from argmax.networks.pytorch.preparing import in_mode, on_cpu, plain_settings

MOST_MIXTURES = 64  # of scaled and unscaled images that are tried in one form

logger = logging.getLogger(__name__)


def write_weights(network: Link, module: Any, encoding: ObservationEncoding, reward_scale: float | str) -> None:
    """Give a module the weights of the translated module within `network`. It is unchanged if they do not fit it.

    They fit if it then gives the same outputs, on made-up observations of the `encoding`.
    `reward_scale` is `agent.reward_scale`, for a warning if the module's Q-values are in other units than the agent's.
    """
    link = getattr(network, "torso", None)
    if not isinstance(link, GraphLink):
        raise ArgmaxError("this network did not come from a PyTorch module. argmax.export(agent, 'p.pt2') makes one.")
    ours = link.state_dict()
    module = unwrapped(module)
    state = module.state_dict()  # which has any extra state of a layer too
    theirs = {name: x for name, x in state.items() if isinstance(x, torch.Tensor)}
    for name in sorted(ours.keys() | theirs.keys()):
        here = ours[name].shape if name in ours else "absent"
        if name in theirs and torch.nn.parameter.is_lazy(theirs[name]) and name in ours:
            continue
        there = tuple(theirs[name].shape) if name in theirs else "absent"
        if here != there:
            raise ArgmaxError(f"the weights do not fit the module: '{name}' is {here} in them and {there} in it.")
    weights = state | {name: torch.from_numpy(array) for name, array in ours.items()}
    tried = on_cpu(module)
    before = {name: x.clone() for name, x in theirs.items() if not torch.nn.parameter.is_lazy(x)}
    tried.load_state_dict(weights)
    if not _gives_same_outputs(tried, link, encoding):
        tried.load_state_dict(weights | before)
        raise ArgmaxError(
            "the weights have the module's names and shapes, but with them it gives other outputs than the agent's "
            "network does. Pass a module with the activations and the forward of the one that the agent was made from."
        )
    module.load_state_dict(weights)
    if layer_of(network, Normalizer):
        logger.warning(
            "The module has learned on the inputs that network.normalize gives, so it acts otherwise on plain ones. "
            "argmax.export(agent, 'policy.pt2') has the normalizer too."
        )
    factor = reward_factor(network, reward_scale)
    if factor is not None and not isinstance(network, QNetworkBase):
        scale = factor if isinstance(factor, float) else float(factor[0])
        logger.warning("The module's Q-values are %g times the agent's, because of agent.reward_scale.", scale)


def _gives_same_outputs(module: Any, link: GraphLink, encoding: ObservationEncoding) -> bool:
    """Whether a module in evaluation mode gives a link's outputs, in any form in which it may take observations."""
    observations = made_up_observations(encoding, TRIAL_BATCH)
    with np.errstate(all="ignore"):
        expected = run_link(GraphLink(link.graph, get_weights(link)), observations).array  # a copy on the CPU
    with seeded(0), plain_settings(), in_mode(module, is_training=False), NoDropout():
        for argument in _arguments(encoding, observations):
            with keeping_buffers(module), contextlib.suppress(Exception):  # it fails on forms that are not its own
                if are_close(expected, module(argument).detach().float().numpy()):
                    return True
    return False


def _arguments(encoding: ObservationEncoding, observations: np.ndarray) -> Iterator[Any]:
    """Yield each argument that a module may take for encoded observations, with pixels up to 1 and up to 255."""
    for inputs in possible_inputs(encoding, by_parts=True) + possible_inputs(encoding, by_parts=False):
        choices = [
            (x, (x * 255).round()) if one.is_pixels else (x,)
            for one, x in zip(inputs.tensors, inputs.values(observations), strict=True)
        ]
        mixtures = [*itertools.islice(itertools.product(*choices), MOST_MIXTURES), tuple(x[-1] for x in choices)]
        for values in mixtures:
            yield inputs.argument([x.clone() for x in values])
