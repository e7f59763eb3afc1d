"""The config in a run folder: its text, reading it back, and whether another config may go on with that run."""

import json

from argmax.config.loading import flatten
from argmax.config.schema import RunConfig
from argmax.config.yaml_reader import read_file, to_yaml
from argmax.errors import ArgmaxError
from argmax.storage.folder import RunFolder
from argmax.validation import validate

MAY_CHANGE = ("steps", "device", "engine", "threads", "eval", "checkpoint")


def config_text(config: RunConfig) -> str:
    data = config.model_dump(mode="json")
    return to_yaml({"steps": data["steps"], **data})


def stored_config(folder: RunFolder) -> RunConfig | None:
    """None if no run has started there."""
    if not folder.has_started():
        return None
    document = read_file(folder.config_file)
    return validate(RunConfig, document.data, lambda key: f"{document.places.get(key, folder.config_file)}: ")


def require_same(folder: RunFolder, config: RunConfig) -> None:
    """Refuse a config that would change the run in the folder, if there is one."""
    stored = stored_config(folder)
    if stored is None:
        return
    old, new = (flatten(one.model_dump(mode="json")) for one in (stored, config))
    differences = [
        f"{key} is {json.dumps(old.get(key))} there and {json.dumps(new.get(key))} here"
        for key in {**old, **new}
        if key.partition(".")[0] not in MAY_CHANGE and old.get(key) != new.get(key)
    ]
    if differences:
        raise ArgmaxError(
            f"{folder.path} holds a run with other settings: {'; '.join(differences)}. To go on with it, change only "
            f"{', '.join(MAY_CHANGE)}. To start a new run, choose another folder with --out."
        )
