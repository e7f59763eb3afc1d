"""A config and a run's name as they may leave this machine: without its folders, and without secrets."""

import re
import tempfile
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from argmax.config.saved_policies import is_policy_name
from argmax.datasets.settings import MINARI
from argmax.plugs.edits import Edits, unpack_attributes
from argmax.ray_cluster import LOCAL
from argmax.settings.arguments import WITHHELD

_FILE_KEYS = ("demos.path", "init_from", "eval.opponent")
_SECRET_NAME = re.compile(
    r"pass(word|wd|phrase)|(^|_)(pass|pwd|user|login)($|_?name$)|secret|credential|authorization|cookie|webhook"
    r"|(api|access|private|license)_?key"
)
_MAYBE_SECRET_NAME = re.compile(r"(^|_)(token|key|auth)s?$")  # or else a piece in a game, or a dictionary's key
_SHORTEST_TOKEN = 16
_PRIVATE_TEXT = re.compile(
    r"""
    (^|[\s=,;:|@&+!?<>(\[{"'`]|(^|\s)-[a-z])           # after a separator or a short option,
    (/[^/\s]+/|~[\w.-]*[/\\]|\.\.[/\\]|[a-z]:[/\\](?!/)|\\\\\w)  # a path that leaves the current folder
    | (^|[\s=])[a-z]://                                # the same with a drive and a doubled slash
    | :///                                             # the same as a URL, such as sqlite:////home/ada/prices.db
    | ://[^/\s]+@                                      # a URL with a login
    | (key|token|secret|password|pwd|sig|signature)=\S # a URL's query, or a database's connection string
    | \b(hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|wandb_v1_|bearer\s)[\w.-]{16,}
    | (?-i:\b(AKIA|ASIA)[A-Z0-9]{16}\b|\bAIza[\w-]{30,}|\beyJ[\w-]{8,}\.[\w-]{8,}\.|PRIVATE\ KEY-----)
    """,
    re.VERBOSE | re.IGNORECASE,
)


class PublicConfig(NamedTuple):
    """A config's plain data with its private parts taken out, and the dotted keys at which `kwargs` were withheld."""

    data: dict[str, Any]
    withheld: list[str]


def public_config(data: dict[str, Any]) -> PublicConfig:
    """Take the local folders and the secrets out of a config's plain data. The result is still a valid config.

    A file that the config names keeps only its name. An entry of any `kwargs` that is a local path or looks like a
    secret becomes a placeholder, so that code which needs it asks for it again, and never runs with another value.
    """
    withheld: list[str] = []

    def public(value: Any, key: str) -> Any:
        name = key.rpartition(".")[2]
        if isinstance(value, dict) and name == "kwargs":
            return arguments(value, key)
        if isinstance(value, dict):
            return {name: public(part, f"{key}.{name}".lstrip(".")) for name, part in value.items()}
        if isinstance(value, list):
            return [public(part, key) for part in value]
        if key in _FILE_KEYS and value and not (is_policy_name(value) or value.startswith(MINARI)):
            return PureWindowsPath(value).name or "."  # it splits at either kind of slash
        return "auto" if key == "distributed.address" and value != LOCAL else value

    def arguments(values: dict[str, Any], key: str) -> dict[str, Any]:
        private = [name for name, value in values.items() if _is_private(name, value)]
        withheld.extend(f"{key}.{name}" for name in private)
        return values | {name: {"__object__": WITHHELD} for name in private}

    return PublicConfig(public(data, ""), withheld)


def public_attributes(attributes: Edits) -> Edits:
    """The attributes that a policy file holds of a user's object, without any local path or apparent secret.

    An object that the policy is loaded into keeps its own values of those.
    """
    values = unpack_attributes(attributes)
    return {path: text for path, text in attributes.items() if not _is_private_attribute(path, values.get(path))}


def public_run_name(folder: Path) -> str:
    """The default name of a tracked run: its folder's path from the current folder, or else only the end of that path.

    The end takes in the folders that a sweep or a tuning makes, since their runs differ only in those.
    """
    folder = folder.absolute()
    if Path.cwd() in folder.parents and Path.cwd() not in Path.home().parents and ".." not in folder.parts:
        return folder.relative_to(Path.cwd()).as_posix()
    top = folder
    while re.search(r"=|^trial-\d+$", top.name):
        top = top.parent
    return folder.relative_to(top.parent).as_posix()


def _is_private_attribute(path: str, value: Any) -> bool:
    """Whether an attribute is private, or its `path`, such as `torso/scale`, has a dictionary's key that is."""
    return _is_private(path.rpartition("/")[2], value) or _is_private("", path.replace("//", " /"))


def _is_private(name: str, value: Any) -> bool:
    """Whether an argument, or anything inside it, is a local path or looks like a secret."""
    if isinstance(value, dict):  # a marked value, such as a tuple, goes by the argument's own name
        return any(
            _is_private("", key) or _is_private(name if str(key).startswith("__") else str(key), part)
            for key, part in value.items()
        )
    if isinstance(value, list | tuple):
        return any(_is_private(name, part) for part in value)
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W", "_", name).lower()
    if not isinstance(value, str):
        return type(value) is int and words.endswith(("password", "passwd"))
    is_token = len(value) >= _SHORTEST_TOKEN and re.search(r"\d|[a-z][A-Z]", value) and _MAYBE_SECRET_NAME.search(words)
    is_secret = _SECRET_NAME.search(words) or is_token
    return bool(value and (is_secret or _PRIVATE_TEXT.search(value) or _names_a_local_folder(value)))


def _names_a_local_folder(text: str) -> bool:
    """Whether text holds this machine's home, current or temporary folder, with either kind of slash.

    A folder at the top, such as /tmp, counts only where no name leads up to it, since `maps/tmp` is another folder.
    """
    folders = [Path.home(), Path.cwd(), Path(tempfile.gettempdir())]
    for folder in {*folders, *(folder.resolve() for folder in folders)}:
        start = r"(?<![\w.])" if len(folder.parts) == 2 else ""
        if folder.name and re.search(rf"{start}{re.escape(folder.as_posix())}(?!\w)", text.replace("\\", "/")):
            return True
    return False
