"""Finds the PyTorch module that a config names, and gives trained weights back to one."""

import contextlib
import inspect
import logging
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import Link
from argmax.engine.frontend.links import global_random
from argmax.errors import ArgmaxError, short_repr
from argmax.networks.base import QNetworkBase
from argmax.networks.graphs.link import GraphLink
from argmax.networks.layers.normalization import Normalizer, layer_of, reward_factor
from argmax.plugs import slots
from argmax.plugs.objects import is_torch_module
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import PlugSettings

logger = logging.getLogger(__name__)


def find_module(plug: PlugSettings, plugs: PlugResolver, seed: int) -> Any:
    """The PyTorch module that `network.torso` stands for, made from `seed` if it is a class. None for other torsos."""
    thing = plugs.find(slots.TORSO.key, plug.name)
    if not (sys.modules.get("torch") and sys.modules.get("torch.nn")):
        return None
    is_class = isinstance(thing, type) and issubclass(thing, sys.modules["torch"].nn.Module)
    if not (is_class or is_torch_module(thing) or inspect.isfunction(getattr(thing, "func", thing))):
        return None
    with seeded(seed):
        made = plugs.make(slots.TORSO.key, plug)
    return made if is_torch_module(made) else None


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators of PyTorch and NumPy inside the block, and put the user's back afterwards."""
    torch = sys.modules["torch"]
    with torch.random.fork_rng(devices=[]), global_random(np.random.PCG64(seed)):
        torch.default_generator.manual_seed(seed % 2**63)
        yield


def unwrapped(module: Any) -> Any:
    """The module itself, without the wrappers of `DataParallel` and `torch.compile`, which only speed it up."""
    while isinstance(module, sys.modules["torch"].nn.DataParallel) or hasattr(module, "_orig_mod"):
        module = next(module.children())
    return module


def write_weights(network: Link, module: Any, reward_scale: float | str) -> None:
    """Give a module the weights of the translated module within `network`. Nothing is written unless all of them fit.

    `reward_scale` is `agent.reward_scale`, for a warning if the module's Q-values are in other units than the agent's.
    """
    link = getattr(network, "torso", None)
    if not is_torch_module(module):
        raise ArgmaxError(f"module should be a torch.nn.Module, such as MyModule(), not {short_repr(module)}.")
    if not isinstance(link, GraphLink):
        raise ArgmaxError("this network did not come from a PyTorch module. argmax.export(agent, 'p.pt2') makes one.")
    torch = sys.modules["torch"]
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
    module.load_state_dict(state | {name: torch.from_numpy(array) for name, array in ours.items()})
    if layer_of(network, Normalizer):
        logger.warning(
            "The module has learned on the inputs that network.normalize gives, so it acts otherwise on plain ones. "
            "argmax.export(agent, 'policy.pt2') has the normalizer too."
        )
    factor = reward_factor(network, reward_scale)
    if factor is not None and not isinstance(network, QNetworkBase):
        scale = factor if isinstance(factor, float) else float(factor[0])
        logger.warning("The module's Q-values are %g times the agent's, because of agent.reward_scale.", scale)
