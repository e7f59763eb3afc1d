"""The Hugging Face Hub: policies that go by names such as `hf:user/repo`, and uploading a folder there."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from argmax.errors import ArgmaxError
from argmax.importing import require_extra

PREFIX = "hf:"
POLICY_FILE = "policy.npz"
_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
_LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN"


def download_policy(name: str) -> Path:
    """The file for `hf:user/repo[/file.npz][@revision]`, in the Hub's own cache. Nothing else is fetched."""
    parts = re.fullmatch(rf"{PREFIX}({_REPOSITORY})(?:/([^@]+))?(?:@(.+))?", name)
    if not parts:
        raise ArgmaxError(f"'{name}' should be {PREFIX}user/repo, {PREFIX}user/repo/file.npz or either with @revision.")
    repository, file, revision = parts.groups()
    with _asking(f"cannot download {name}") as hub:
        return Path(hub.hf_hub_download(repository, file or POLICY_FILE, revision=revision))


def check_can_upload(repository: str) -> None:
    """Call before long work whose result is to go there."""
    with _asking(f"cannot upload to {repository}") as hub:
        if not hub.get_token():
            raise ArgmaxError(f"uploading needs an account on the Hub. {_LOG_IN}. --out writes the files without one.")
        hub.whoami()


def repository_in(name: str) -> str:
    if not re.fullmatch(_REPOSITORY, repository := name.removeprefix(PREFIX)):
        raise ArgmaxError(f"'{name}' should name a repository on the Hub, as user/repo.")
    return repository


def upload(folder: Path, repository: str, private: bool, outdated: list[str]) -> str:
    """Put the folder's files there in one commit, which also deletes the `outdated` ones. Gives the address."""
    with _asking(f"cannot upload to {repository}") as hub:
        address = hub.create_repo(repository, private=private or None, exist_ok=True)
        if private and not hub.model_info(repository).private:
            raise ArgmaxError(f"{repository} exists and is public, so nothing was uploaded. Change that on the Hub.")
        hub.upload_folder(
            repo_id=repository, folder_path=folder, delete_patterns=outdated, commit_message="Share an Argmax policy"
        )
    return str(address)


@contextlib.contextmanager
def _asking(failure: str) -> Iterator[Any]:
    """Gives the client, and explains its errors. Their classes depend on the HTTP library of its version."""
    hub = require_extra("huggingface_hub", "hub", "The Hugging Face Hub")
    try:
        yield hub
    except ArgmaxError:
        raise
    except Exception as error:
        raise ArgmaxError(f"{failure}: {_cause(error, hub.errors)}") from error


def _cause(error: Exception, errors: Any) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "the Hub cannot be reached, and the file is not in this machine's cache."
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision."
    if isinstance(error, errors.EntryNotFoundError):
        return f"the repository has no such file. Unless another is named, Argmax looks for {POLICY_FILE}."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"there is no such repository, or it is not open to you. {_LOG_IN}, if it is private."
    if status in (401, 403):
        return f"the Hub refuses your token for that. {_LOG_IN}, with one that may write there."
    return " ".join(str(error).split())
