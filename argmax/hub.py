"""Downloads policies named like `hf:user/repo` from the Hugging Face Hub, and uploads folders to the Hub."""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from types import ModuleType

from argmax.errors import ArgmaxError
from argmax.files import is_failed_write
from argmax.importing import require_extra

PREFIX = "hf:"
POLICY_FILE = "policy.npz"
STATISTICS_FILE = "vec_normalize.pkl"  # as Stable-Baselines3's tools upload it
_REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
_LOG_IN = "Log in with `hf auth login`, or set HF_TOKEN"


def download_policy(name: str) -> Path:
    """Download the policy `hf:user/repo[/file.npz][@revision]` into the Hub's local cache, and return its path.

    With no file named, it is `policy.npz`, or else the Stable-Baselines3 zip that is named after the repository. A
    zip's statistics of `VecNormalize` are put beside it. No other file is fetched.
    """
    parts = re.fullmatch(rf"{PREFIX}({_REPOSITORY})(?:/([^@]+))?(?:@(.+))?", name)
    if not parts:
        raise ArgmaxError(f"'{name}' should be {PREFIX}user/repo, {PREFIX}user/repo/file.npz or either with @revision.")
    repository, file, revision = parts.groups()
    with _hub_client(f"cannot download {name}") as hub:
        fetch = functools.partial(hub.hf_hub_download, repository, revision=revision)
        if not file:
            try:
                return Path(fetch(POLICY_FILE))
            except hub.errors.EntryNotFoundError:
                file = f"{repository.partition('/')[2]}.zip"
        path = Path(fetch(file))
        if path.suffix == ".zip":
            for name in (STATISTICS_FILE, f"{path.stem}.vecnormalize.pkl"):
                with contextlib.suppress(hub.errors.EntryNotFoundError):
                    fetch(PurePosixPath(file).with_name(name).as_posix())
        return path


def check_can_upload(repository: str) -> None:
    """Raise an error unless the user is logged in to the Hub. Call this before long work that ends in an upload."""
    with _hub_client(f"cannot upload to {repository}", is_upload=True) as hub:
        if not hub.get_token():
            raise ArgmaxError(f"uploading needs an account on the Hub. {_LOG_IN}. --out writes the files without one.")
        hub.whoami()


def parse_repository(name: str) -> str:
    """The `user/repo` in a Hub repository's name, which may start with `hf:`. Any other form is refused."""
    repository = name.removeprefix(PREFIX)
    if not re.fullmatch(_REPOSITORY, repository):
        raise ArgmaxError(f"'{name}' should name a repository on the Hub, as user/repo.")
    return repository


def upload(folder: Path, repository: str, private: bool, outdated: list[str]) -> str:
    """Upload a folder's files to a Hub repository, which is created if need be, and return the repository's URL.

    The upload is one commit, which also deletes the files that match the patterns in `outdated`.
    """
    with _hub_client(f"cannot upload to {repository}", is_upload=True) as hub:
        address = hub.create_repo(repository, private=private or None, exist_ok=True)
        if private and not hub.model_info(repository).private:
            raise ArgmaxError(f"{repository} exists and is public, so nothing was uploaded. Change that on the Hub.")
        hub.upload_folder(
            repo_id=repository, folder_path=folder, delete_patterns=outdated, commit_message="Share an Argmax policy"
        )
    return str(address)


@contextlib.contextmanager
def _hub_client(failure: str, is_upload: bool = False) -> Iterator[ModuleType]:
    """Yield the `huggingface_hub` module, and turn any error in the block into a message that starts with `failure`.

    Every exception is caught, since their classes depend on which HTTP library the installed version uses.
    """
    hub = require_extra("huggingface_hub", "hub", "The Hugging Face Hub")
    try:
        yield hub
    except ArgmaxError:
        raise
    except Exception as error:
        raise ArgmaxError(f"{failure}: {_explain_hub_error(error, hub.errors, is_upload)}") from error


def _explain_hub_error(error: BaseException, errors: ModuleType, is_upload: bool) -> str:
    # Where it has no cached copy, the client wraps most of the Hub's answers in the error for a lost connection.
    if isinstance(error, errors.LocalEntryNotFoundError):
        if _status_of(error.__cause__) is None:
            is_offline = isinstance(error.__cause__, errors.OfflineModeIsEnabled)
            why = " while HF_HUB_OFFLINE is set" if is_offline else ""
            return f"the Hub cannot be reached{why}, and the file is not in this machine's cache."
        error = error.__cause__ or error
    status = _status_of(error)
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision."
    if isinstance(error, errors.EntryNotFoundError):
        return f"the repository has no such file. Unless another is named, Argmax looks for {POLICY_FILE} and REPO.zip."
    if isinstance(error, errors.GatedRepoError):
        return f"the repository is gated. Ask for access on its page. {_LOG_IN}, once you have that."
    if isinstance(error, errors.DisabledRepoError):
        return "the Hub has disabled this repository."
    if isinstance(error, errors.RepositoryNotFoundError):
        return f"there is no such repository, or it is not open to you. {_LOG_IN}, if it is private."
    if status is None:
        return f"{error.strerror}." if is_failed_write(error) and isinstance(error, OSError) else _one_line(error)
    said = getattr(error, "server_message", None)
    return _explain_status(status, is_upload) + (f" The Hub says: {_one_line(said)}" if said else "")


def _explain_status(status: int, is_upload: bool) -> str:
    from http import HTTPStatus  # here, because it is slow to import and `--help` does not need it

    if status == HTTPStatus.UNAUTHORIZED:
        return f"the Hub refuses your token as wrong or expired (401). {_LOG_IN}, with a valid one."
    if status == HTTPStatus.FORBIDDEN:
        right = "write" if is_upload else "read"
        return f"the Hub refuses your token for that (403). {_LOG_IN}, with one that may {right} there."
    if status == HTTPStatus.NOT_FOUND:
        return "the server has no such address (404). Check the name, and HF_ENDPOINT if that is set."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return "the Hub has had too many requests from you (429). Try again in a few minutes."
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return f"the Hub has a fault of its own ({status}). Try again later."
    return f"the Hub refuses the request ({status})."


def _status_of(error: BaseException | None) -> int | None:
    """The HTTP status of the answer that caused an error. None if there was no answer."""
    status: int | None = getattr(getattr(error, "response", None), "status_code", None)
    return status


def _one_line(text: object) -> str:
    return " ".join(str(text).split())
