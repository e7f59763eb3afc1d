"""Lets the command that started a run go on with it, even after an upgrade has retuned a shipped config.

A run folder keeps the user's *request*: which shipped configs the command named, and the keys that the user set. If
the same request comes again and yet gives other settings, only the shipped configs can have changed, and the run keeps
the settings that it has.
"""

import json
import logging
from typing import Any, NamedTuple

from argmax.config.layers import Layers, Overrides, flatten
from argmax.config.loading import ConfigSource, config_from, load_config, read_layers
from argmax.config.schema import RunConfig
from argmax.config.stored import LEFT_TO_THE_GAME, MAY_CHANGE, forbidden_changes, stored_config
from argmax.plugs.resolver import PlugResolver
from argmax.settings.fields import is_within
from argmax.storage.run_folder import Request, RunFolder

logger = logging.getLogger(__name__)


class RequestedRun(NamedTuple):
    """A run's config, the user's objects in it, and the request that it came from, which is None for a resume."""

    config: RunConfig
    plugs: PlugResolver
    request: Request | None = None


def config_for(folder: RunFolder | None, source: ConfigSource, overrides: Overrides) -> RequestedRun:
    """Load the config for training in `folder`, which may hold the same run already.

    If that run began with the same shipped config and user's keys, and the shipped config has changed since, it keeps
    its stored settings. `folder` is None if a new one is yet to be made.
    """
    stored = stored_config(folder) if folder else None
    layers = read_layers(source, overrides, stored)
    plugs = PlugResolver()
    config = config_from(layers, plugs, stored)
    request = _request_in(layers, config)
    if folder and stored and _is_retuned(stored, config):
        before = folder.read_request()
        if before and _fixed_part(before, stored) == _fixed_part(request, stored):
            logger.warning("The shipped config has changed since this run began. The run keeps its own settings.")
            values = flatten(config.model_dump())
            withdrawn = {key: values[key] for key in before.keys.keys() - request.keys.keys() if key in values}
            plugs = PlugResolver()
            config = load_config(folder.config_file.absolute(), withdrawn | layers.user_keys, plugs, stored)
    return RequestedRun(config, plugs, request)


def _request_in(layers: Layers, config: RunConfig) -> Request:
    """The request that the layers make: the shipped config that they build on, and the keys that the user set.

    The keys get their values from `config`, where they are plain data in one spelling.
    """
    user_keys = flatten(layers.user_keys)
    values = flatten(config.model_dump(mode="json"))
    return Request(
        shipped=layers.starting_point or next(reversed(layers.shipped), None),
        keys={key: value for key, value in values.items() if is_within(key, user_keys) or f"{key}.name" in user_keys},
    )


def _fixed_part(request: Request, stored: RunConfig) -> str:
    """The request without the keys that a resume may change, as text to compare."""
    keys: dict[str, Any] = {
        key: value for key, value in request.keys.items() if not is_within(key, [*MAY_CHANGE, stored.length.key])
    }
    return json.dumps([request.shipped, keys], sort_keys=True)


def _is_retuned(stored: RunConfig, config: RunConfig) -> bool:
    """Whether a config differs from the stored one in a key that a resume may not change.

    A key of `network`, or one that is left to the game, does not count while it is None or `auto`, since the
    environment will settle it.
    """
    changes = forbidden_changes(stored, config).items()
    return any(
        not (is_within(key, ["network", *LEFT_TO_THE_GAME]) and new in (None, "auto")) for key, (_, new) in changes
    )
