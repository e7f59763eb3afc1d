"""Finds the PyTorch module that a config names, without importing PyTorch."""

import contextlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from argmax.engine.frontend.links import global_random
from argmax.plugs import slots
from argmax.plugs.objects import is_torch_module
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import PlugSettings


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
