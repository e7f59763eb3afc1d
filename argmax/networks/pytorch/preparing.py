"""Gets a user's module ready to be run for a translation, and refuses one that no graph could stand for."""

import contextlib
import copy
import pickle
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from argmax.errors import ArgmaxError
from argmax.networks.pytorch.comparison import keeping_buffers
from argmax.networks.pytorch.modules import unwrapped
from argmax.plugs.checks import trial

_NOISE_METHODS = ("reset_noise", "sample_noise", "resample_noise")
_STATEFUL = (int, float, np.number, random.Random, np.random.Generator, np.random.RandomState)


def plain_module(module: Any) -> Any:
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
    return on_cpu(module)


def on_cpu(module: Any) -> Any:
    """The module itself if its tensors are on the CPU and its floats are float32, and otherwise such a copy."""
    tensors = [*module.parameters(), *module.buffers()]
    if all(x.is_cpu and (x.dtype is torch.float32 or not x.is_floating_point()) for x in tensors):
        return module
    with trial("network: the module", on="a copy to the CPU"):
        return copy.deepcopy(module).to("cpu", torch.float32)


def require_no_python_state(module: Any, call: Callable[[], Any]) -> None:
    """Refuse a module that changes a number or draws from a generator in Python at each `call`.

    A graph would keep for ever what the module did in the calls that were traced.
    """
    states = [_python_state(module)]
    for _ in range(2):  # since a module may well note a size in its first call
        with keeping_buffers(module), trial("network: the module"):
            call()
        states.append(_python_state(module))
    for name in states[-1]:
        if len({state.get(name) for state in states}) == len(states):
            raise ArgmaxError(
                f"network: the module changes {name} at each call, and its Python does not run in training. Keep "
                "counters and schedules out of forward, and for noise use dropout or network.noisy."
            )


def _python_state(module: Any) -> dict[str, bytes]:
    """The global random generators, and the numbers and generators among a module's attributes, by description."""
    state: dict[str, Any] = {
        "the state of Python's random numbers": random.getstate(),
        "the state of NumPy's random numbers": np.random.get_state(legacy=False),  # noqa: NPY002 (a module may use it)
    }
    for path, layer in module.named_modules():
        for name, value in vars(layer).items():
            if isinstance(value, _STATEFUL) and not isinstance(value, random.SystemRandom):  # which has no state
                state[f"its attribute '{path}{path and '.'}{name}'"] = value
    return {name: pickle.dumps(value) for name, value in state.items()}


@contextlib.contextmanager
def in_mode(module: Any, is_training: bool) -> Iterator[None]:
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
def plain_settings() -> Iterator[None]:
    """A block with gradients, and without the fused kernel for a whole transformer layer, which hides its operators."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)
