"""Puts a config together from a file, those that it extends, and overrides."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from argmax.config.layers import Layers, Overrides, flatten, layered
from argmax.config.saved_policies import brought_settings
from argmax.config.schedules import default_schedule_lengths
from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config
from argmax.config.starting_points import FOR_ANY_TASK, add_starting_point, fit_starting_point
from argmax.envs.making import resolve
from argmax.errors import ArgmaxError
from argmax.files import as_path
from argmax.plugs.resolver import PlugResolver
from argmax.settings.validation import validate

Source = str | PathLike[str] | Mapping[str, Any] | None
"""None stands for the shipped starting point that suits the overrides."""

HOLDOUT_WITHOUT_ENV = 0.1


def load_config(
    source: Source,
    overrides: Overrides = None,
    given: PlugResolver | None = None,
    earlier: RunConfig | None = None,
    edition: Path | None = None,
) -> RunConfig:
    """The config, checked and with its preset applied.

    Args:
        given: Collects the objects in the config.
        earlier: The config of the run that this one goes on with, whose schedules keep their lengths.
        edition: One of `earlier_editions`, to read the shipped configs as they were then.
    """
    layers = Layers(edition)
    if isinstance(source, Mapping):
        layers.add(source, {}, None, [])
    elif source is not None:
        layers.add_file(find_config(source if isinstance(source, str) else str(as_path(source, "config"))), [])
    layers.add_overrides(overrides)
    if source is None:
        add_starting_point(layers, earlier, edition)
    for name in set(FOR_ANY_TASK).intersection(layers.shipped):
        fit_starting_point(layers, name, earlier, edition)
    layers.suggest(brought_settings(layers.data, earlier))
    data = (given or PlugResolver()).take_from(layers.data, earlier.model_dump() if earlier else None)
    if not data.get("env"):
        _do_without_env(data)
    default_schedule_lengths(data, earlier)
    if earlier and earlier.network.torso == "mlp" and flatten(data).get("network.torso", "auto") == "auto":
        data = layered(data, {"network.torso": "mlp"})  # which `auto` once chose for any Dict or Tuple
    if data.get("distributed") and isinstance(data["replay"], dict):
        data["replay"].setdefault("prioritized", True)
    config = validate(RunConfig, data, layers.locate)
    return config.model_copy(update={"env": config.env and resolve(config.env)})


def _do_without_env(data: dict[str, Any]) -> None:
    """Such a run takes no steps, and has only held-out episodes to measure itself on."""
    if not isinstance(data.get("demos"), dict):
        raise ArgmaxError(
            "the config names no environment. Add one, as in `env: {id: CartPole-v1}`, or logged data as demos.path."
        )
    if data.setdefault("steps", 0) or data.get("distributed"):
        raise ArgmaxError(
            "the config names no environment to take steps in. Add one as env.id. To learn from the data alone, leave "
            "out steps and distributed: demos.pretrain_updates is then the run's length."
        )
    data["env"] = None
    if data["demos"].get("holdout") is None:
        data["demos"]["holdout"] = HOLDOUT_WITHOUT_ENV
