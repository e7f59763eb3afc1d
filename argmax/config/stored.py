"""The config in a run folder: its text, reading it back, and whether another config may go on with that run."""

import contextlib
import json
import logging
from collections.abc import Iterator
from typing import Any

from argmax.agents.idle_keys import idle_keys, is_within
from argmax.config.layers import Overrides, flatten
from argmax.config.loading import Source, load_config
from argmax.config.schema import RunConfig
from argmax.config.shipped import earlier_editions
from argmax.config.yaml_reader import read_file, to_yaml
from argmax.errors import ArgmaxError
from argmax.plugs.resolver import PlugResolver, plug_names
from argmax.ray_cluster import LOCAL
from argmax.settings.validation import validate
from argmax.storage.run_folder import RunFolder

MAY_CHANGE = (
    *("steps", "eval", "checkpoint", "log.trackers", "callbacks"),
    *("device", "engine", "threads", "precision", "replay.compress", "replay.device"),
)

logger = logging.getLogger(__name__)


def config_text(config: RunConfig) -> str:
    data = config.model_dump(mode="json")
    return to_yaml({"steps": data["steps"], **data})


def stored_config(folder: RunFolder) -> RunConfig | None:
    """None if no run has started there."""
    if not folder.has_started():
        return None
    document = read_file(folder.config_file)
    if not isinstance(document.data, dict) or not (document.data.get("env") or document.data.get("demos")):
        raise ArgmaxError(f"{folder.config_file} is damaged. Restore it, or choose another folder with --out.")
    return validate(RunConfig, document.data, lambda key: f"{document.places.get(key, folder.config_file)}: ")


def config_for(folder: RunFolder | None, source: Source, overrides: Overrides) -> tuple[RunConfig, PlugResolver]:
    """The config and its objects. A run that began before a shipped config was retuned goes on as it began."""
    stored = stored_config(folder) if folder else None
    overrides = list(overrides) if isinstance(overrides, Iterator) else overrides
    config = load_config(source, overrides, given := PlugResolver(), stored)
    if stored is None:
        return config, given
    for edition in earlier_editions() if _written_differences(stored, config) else ():
        with contextlib.suppress(ArgmaxError):  # the overrides may not go with it
            older = load_config(source, overrides, its_given := PlugResolver(), stored, edition)
            if not _written_differences(stored, older):
                logger.warning("The shipped config has changed since this run began. The run keeps its own settings.")
                return older, its_given
    return config, given


def require_same(folder: RunFolder, config: RunConfig) -> None:
    """Refuse a config that would change the run in the folder, if there is one."""
    stored = stored_config(folder)
    if stored and (differences := _differences(stored, config)):
        listed = "; ".join(
            f"{key} is {json.dumps(old)} there and {json.dumps(new)} here" for key, (old, new) in differences.items()
        )
        raise ArgmaxError(
            f"{folder.path} holds a run with other settings: {listed}. To go on with it, change only "
            f"{', '.join(MAY_CHANGE)}. To start a new run, choose another folder with --out."
        )


def needs_trust(config: RunConfig) -> bool:
    """Whether going on with a run of this config imports code that it names, or connects to a cluster."""
    names = [*plug_names(config.model_dump()).values(), config.network.torso]
    if config.distributed and config.distributed.address != LOCAL:
        return True
    envs = [config.env, *([config.eval.env.over(config.env)] if config.eval.env else [])] if config.env else []
    return any(":" in name for name in names) or any(env.code() for env in envs)


def _differences(stored: RunConfig, config: RunConfig) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each key that may not change. Some runs have no record of a key that is idle."""
    old, new = (flatten(one.model_dump(mode="json")) for one in (stored, config))
    idle = idle_keys(config)
    if stored.goes_by_updates and old["demos.pretrain_updates"] <= new.get("demos.pretrain_updates", 0):
        old["demos.pretrain_updates"] = new["demos.pretrain_updates"]  # it is such a run's length, like `steps`
    return {
        key: (old.get(key), new.get(key))
        for key in {**old, **new}
        if not is_within(key, MAY_CHANGE)
        and old.get(key) != new.get(key)
        and json.dumps(old.get(key)) != json.dumps(new.get(key))  # NaN is not equal to itself
        and not (old.get(key) is None and is_within(key, idle))
    }


def _written_differences(stored: RunConfig, config: RunConfig) -> list[str]:
    """For a config that is not settled yet: without the keys that it leaves to the environment."""
    return [
        key
        for key, (_, new) in _differences(stored, config).items()
        if not (key.startswith("network.") and new in (None, "auto"))
    ]
