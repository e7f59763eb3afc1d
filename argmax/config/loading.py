"""Puts a config together from a file, those that it extends, and overrides."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from argmax.config.layers import Layers, Overrides, flatten, layered
from argmax.config.saved_policies import inherited_settings
from argmax.config.schedules import with_schedule_lengths
from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config
from argmax.config.starting_points import FOR_ANY_TASK, add_starting_point, fit_starting_point, fit_to_no_environment
from argmax.config.torch_modules import spare_torch_module
from argmax.envs.making import resolve
from argmax.files import as_path
from argmax.plugs.resolver import PlugResolver
from argmax.settings.validation import validate

ConfigSource = str | PathLike[str] | Mapping[str, Any] | None
"""A file, a shipped config's name, or a config's data. None stands for the starting point that suits the overrides."""


def load_config(
    source: ConfigSource,
    overrides: Overrides = None,
    plugs: PlugResolver | None = None,
    earlier: RunConfig | None = None,
) -> RunConfig:
    """Read a config, lay the overrides over it, apply its preset, and validate the result.

    Args:
        source: A file, a shipped config's name, or a dictionary. None picks a shipped config that suits `overrides`.
        plugs: Keeps the Python objects in the config, which the result only names. With None, they are dropped.
        earlier: The config of the run that this one goes on with, whose schedules keep their lengths.
    """
    return config_from(read_layers(source, overrides, earlier), plugs or PlugResolver(), earlier)


def read_layers(source: ConfigSource, overrides: Overrides, earlier: RunConfig | None) -> Layers:
    """Merge a config, those that it extends and the overrides into `Layers`, with no validation yet.

    With no `source`, it picks a shipped config that suits the overrides. Keys that the user left open also get the
    values inherited from the policy in `init_from`. `earlier` is the stored config of the run that is being resumed, or
    None for a new run.
    """
    layers = Layers()
    if isinstance(source, Mapping):
        layers.add(source, {}, None, [])
    elif source is not None:
        layers.add_file(find_config(source if isinstance(source, str) else str(as_path(source, "config"))), [])
    layers.add_overrides(overrides)
    if source is None:
        add_starting_point(layers, earlier)
    for name in set(FOR_ANY_TASK).intersection(layers.shipped):
        fit_starting_point(layers, name, earlier)
    layers.suggest(inherited_settings(layers.data, earlier))
    return layers


def config_from(layers: Layers, plugs: PlugResolver, earlier: RunConfig | None) -> RunConfig:
    """Fill in the defaults that depend on other keys, and validate the merged layers as a `RunConfig`.

    Python objects in the layers go to `plugs`, and the config only names them. `earlier` is the stored config of the
    run that is being resumed, or None for a new run.
    """
    spare_torch_module(layers, plugs, earlier)
    data = plugs.take_objects(layers.data, earlier.model_dump() if earlier else None)
    if not data.get("env"):
        fit_to_no_environment(data)
    data = with_schedule_lengths(data, earlier)
    if earlier and earlier.network.torso == "mlp" and flatten(data).get("network.torso", "auto") == "auto":
        data = layered(data, {"network.torso": "mlp"})  # a run keeps the torso that `auto` chose when it began
    if data.get("distributed") and isinstance(data["replay"], dict):
        data["replay"].setdefault("prioritized", True)
    config = validate(RunConfig, data, layers.locate)
    return config.model_copy(update={"env": config.env and resolve(config.env)})
