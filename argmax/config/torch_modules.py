"""Turns off the keys of a shipped config that would change what a user's PyTorch module computes."""

import contextlib

from argmax.config.layers import Layers, flatten
from argmax.config.saved_policies import inherited_settings
from argmax.config.schema import RunConfig
from argmax.errors import ArgmaxError
from argmax.networks.pytorch.modules import find_module
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import PlugSettings
from argmax.plugs.slots import is_custom


def spare_torch_module(layers: Layers, plugs: PlugResolver, earlier: RunConfig | None) -> None:
    """If the torso is a PyTorch module, keep its inputs, and any Q-values that it gives, in the task's own units.

    A module may have been trained already. Keys that the user set, or that come with `init_from`, stay. It changes
    `layers` in place. `earlier` is the stored config of the run that is being resumed, or None for a new run.
    """
    keys = flatten(layers.data)
    neutral: dict[str, object] = {"network.normalize": False}
    if keys.get("network.whole"):
        neutral |= {"agent.reward_scale": 1.0, "network.dueling": False, "network.layer_norm": False}
        neutral |= {"network.hidden": None}
    chosen = flatten(layers.user_keys)
    changes = {key: value for key, value in neutral.items() if keys.get(key, value) != value and key not in chosen}
    if changes and (earlier.network.graph if earlier else _names_module(layers, plugs.trusted)):
        inherited = inherited_settings(layers.data, earlier)
        layers.suggest({key: value for key, value in changes.items() if key not in inherited})


def _names_module(layers: Layers, is_trusted: bool) -> bool:
    """Whether the torso is a PyTorch module. Any mistake in it is left for building the network to report."""
    plugs = PlugResolver(trusted=is_trusted)
    with contextlib.suppress(ArgmaxError, AttributeError, ValueError):
        network = plugs.take_objects(layers.data).get("network", {})
        plug = PlugSettings(name=network.get("torso", "auto"), kwargs=network.get("kwargs") or {})
        return is_custom(plug.name) and find_module(plug, plugs, seed=0) is not None
    return False
