"""The config in a run folder: its text, reading it back, and whether another config may go on with that run."""

import json
from typing import Any

from argmax.agents.checks.idle_keys import idle_keys
from argmax.config.layers import flatten
from argmax.config.schedules import extension_changes
from argmax.config.schema import RunConfig
from argmax.config.yaml_reader import read_file, to_yaml
from argmax.errors import ArgmaxError
from argmax.plugs.slots import code_named_in
from argmax.ray_cluster import LOCAL
from argmax.settings.arguments import DESCRIBING_TEXT_ARRAYS
from argmax.settings.facts import MAY_CHANGE_ON_RESUME
from argmax.settings.fields import is_within, keys_with
from argmax.settings.validation import validate
from argmax.storage.run_folder import RunFolder

MAY_CHANGE = keys_with(RunConfig, MAY_CHANGE_ON_RESUME)  # the dotted keys that a resume may change
LEFT_TO_THE_GAME = ("self_play.rivals", "agent.state_size")  # where these are None, a run finds them out


def config_text(config: RunConfig) -> str:
    """The config as the YAML that a run folder holds, with every key spelled out."""
    data = config.model_dump(mode="json")
    return to_yaml({"steps": data["steps"], **data})


def stored_config(folder: RunFolder) -> RunConfig | None:
    """The config of the run in a folder. None if no run has started there."""
    if not folder.has_started():
        return None
    document = read_file(folder.config_file)
    if isinstance(document.data, dict):
        config = validate(RunConfig, document.data, lambda key: f"{document.places.get(key, folder.config_file)}: ")
        if config.env or config.length.unit == "updates":  # or else it has nothing to learn from
            return config
    raise ArgmaxError(f"{folder.config_file} is damaged. Restore it, or choose another folder with --out.")


def require_same(folder: RunFolder, config: RunConfig) -> None:
    """Refuse a config that changes keys which a resume may not change, if `folder` holds a run already."""
    stored = stored_config(folder)
    if stored and (changes := forbidden_changes(stored, config)):
        listed = "; ".join(
            "the PyTorch module has changed"
            if key == "network.graph"
            else f"{key} is {json.dumps(old)} there and {json.dumps(new)} here"
            for key, (old, new) in changes.items()
        )
        raise ArgmaxError(
            f"{folder.path} holds a run with other settings: {listed}. To go on with it, change only "
            f"{', '.join(MAY_CHANGE)}. With no other overrides, --resume takes the run's own settings, even if an "
            "upgrade has changed a shipped config. To start a new run, choose another folder with --out."
        )


def forbidden_changes(stored: RunConfig, config: RunConfig) -> dict[str, tuple[Any, Any]]:
    """The stored and the new value of each dotted key that differs and that a resume may not change.

    A key that has no effect, or that is left to the game, may be missing from the stored config.
    """
    old = flatten(stored.model_dump(mode="json"))
    new = flatten(config.model_dump(mode="json"))
    described = flatten(config.model_dump(mode="json", context=DESCRIBING_TEXT_ARRAYS))
    if (described.keys() - new.keys()) & old.keys():  # release 0.2.0 stored only the description of an array of text
        new = described
    idle = idle_keys(config)
    extension = extension_changes(stored, max(config.steps, 1))
    length = stored.length
    is_extended = length.amount <= new.get(length.key, 0)
    return {
        key: (old.get(key), new.get(key))
        for key in old | new
        if not is_within(key, MAY_CHANGE)
        and not (key == length.key and is_extended)
        and not (key in extension and extension[key] == new.get(key))
        and old.get(key) != new.get(key)
        and json.dumps(old.get(key)) != json.dumps(new.get(key))  # NaN is not equal to itself
        and not (old.get(key) is None and is_within(key, [*idle, *LEFT_TO_THE_GAME]))
    }


def needs_trust(config: RunConfig) -> bool:
    """Whether going on with a run of this config imports code that it names, or connects to a cluster."""
    has_cluster = config.distributed is not None and config.distributed.address != LOCAL
    return has_cluster or bool(code_named_in(config.model_dump()))
