"""A run's folder: the files in it, and the lock that lets only one process train there."""

import contextlib
import datetime
import itertools
import json
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import pydantic

from argmax.errors import ArgmaxError, FolderBusyError
from argmax.files import FileHeldError, remove_unless_held, write_atomically
from argmax.storage.checkpoints import LOCK, MANIFEST, PREVIOUS, UNSAVED
from argmax.storage.policy_file import SavedPolicy, waiting_version, write_policy

# A folder with any of these holds a run's results, which a new run must not overwrite.
_KEPT_POLICY = re.compile(r"(?P<best>best-)?(?P<before_steps>0-)?(?P<count>[0-9]+)")  # of steps, or else of updates
_RESULTS = ("config.yaml", "metrics.jsonl", "summary.json", "best.npz", "last.npz", "tensorboard")

logger = logging.getLogger(__name__)


class _Summary(pydantic.BaseModel):
    """What Argmax reads back from `summary.json`."""

    model_config = pydantic.ConfigDict(strict=True, defer_build=True)

    finished: bool
    steps: int
    updates: int = 0
    seconds: float = 0.0
    device: str = ""
    eval_mean_return: float | None = None
    best_mean_return: float | None = None
    best_step: int | None = None


class Request(pydantic.BaseModel):
    """The settings that the user asked for when starting a run, as its `request.json` holds them.

    Attributes:
        shipped: The name of the shipped config that the run is based on, if any.
        keys: The value of each dotted key that the user set.
    """

    model_config = pydantic.ConfigDict(defer_build=True, ser_json_inf_nan="constants")

    shipped: str | None
    keys: dict[str, Any]


class Failure(pydantic.BaseModel):
    """The error that stopped a run, as its `failure.json` holds it until the run is started again.

    Attributes:
        step: The run's count of steps at that moment, as `updates` is of updates.
        is_overflow: Whether a Q-value, a loss or a weight was no longer finite.
    """

    model_config = pydantic.ConfigDict(defer_build=True)

    step: int
    updates: int
    error: str
    is_overflow: bool


def is_complete_summary(summary: dict[str, Any]) -> bool:
    """Whether a run's summary has every entry that Argmax reads back from `summary.json`."""
    return _Summary.model_fields.keys() <= summary.keys()


class RunFolder:
    """The folder of one run: the paths of its files, and the methods that lock it, read it and write to it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / "state"
        self.config_file = path / "config.yaml"
        self.request_file = path / "request.json"
        self.summary_file = path / "summary.json"
        self.failure_file = path / "failure.json"
        self.best = path / "best.npz"
        self.last = path / "last.npz"

    @staticmethod
    def new(name: str) -> "RunFolder":
        """Create a folder under `runs/` that no other run has, even a run that starts in the same second."""
        stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
        for number in itertools.count(1):
            path = Path("runs", stem if number == 1 else f"{stem}-{number}")
            try:
                path.mkdir(parents=True)
                break
            except OSError as error:
                if not path.is_dir():
                    raise ArgmaxError(f"cannot create {path}: {error.strerror}. Choose a folder with --out.") from None
        return RunFolder(path)

    def policies(self) -> list[Path]:
        """The run's policy files: the checkpoints' in order, then any earlier best ones, the best and the last."""
        if not self.last.exists():
            raise ArgmaxError(
                f"{self.path} has no last.npz: it is not a run folder, or its run has saved no policy yet."
            )
        places = {
            path: (bool(name["best"]), not name["before_steps"], int(name["count"]))
            for path in self.path.glob("policies/*.npz")
            if (name := _KEPT_POLICY.fullmatch(path.stem))
        }
        kept = sorted(places, key=places.__getitem__)
        return [*kept, *([self.best] if self.best.exists() else []), self.last]

    def has_started(self) -> bool:
        """Whether a run has begun in this folder. Raises an error if files that the run needs to go on are missing."""
        if not self.state.is_dir():
            if found := [name for name in _RESULTS if (self.path / name).exists()]:
                raise ArgmaxError(
                    f"{self.path} already has {found[0]}, but no state/ to go on from. Choose another --out."
                )
            return False
        has_manifest = any((self.state / name).exists() for name in (MANIFEST, PREVIOUS))
        has_saved = self.last.exists() or self.summary_file.exists() or any(self.state.glob("*.npz"))
        if has_saved and not has_manifest and not (self.state / UNSAVED).exists():
            raise ArgmaxError(
                f"{self.state / MANIFEST} is missing, so the run cannot go on, and nothing was changed. Restore that "
                "file, or start from the run's weights in another folder, with --out and init_from."
            )
        if has_manifest and not self.config_file.exists():
            raise ArgmaxError(f"{self.config_file} is missing. Restore it, or choose another folder with --out.")
        return self.config_file.exists()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for the length of the block, or raise `FolderBusyError` if another process has the lock.

        The system drops the lock when its process ends, however that happens.
        """
        lock = filelock.FileLock(self.state / LOCK, timeout=0)
        try:
            self.state.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise FolderBusyError(
                f"another process is training in {self.path}. Wait for it, or use another --out."
            ) from None
        except OSError as error:
            raise ArgmaxError(f"cannot write to {self.path}: {error.strerror}. Choose a folder with --out.") from None
        try:
            self._put_policies_in_place()
            yield
        finally:
            self._put_policies_in_place()
            lock.release()

    def start_writing(self, config_text: str, request: Request | None) -> None:
        """Delete what an earlier crash or error has left, and write the run's config and `request.json`.

        `request` has the settings that the user asked for. With None, as for a resumed run, the stored request stays.
        """
        for leftover in [*self.path.glob(".*.partial"), *self.path.glob(self.failure_file.name)]:
            remove_unless_held(leftover)
        self._write(self.config_file, config_text)
        if request:
            self._write(self.request_file, request.model_dump_json(indent=2) + "\n")

    def read_request(self) -> Request | None:
        """The request that the run was last started with. None if the folder has none, or a damaged one."""
        try:
            return Request.model_validate_json(self.request_file.read_bytes())
        except (OSError, ValueError):
            return None

    def write_failure(self, failure: Failure) -> None:
        """Record the error that has stopped the run, unless the disk refuses that too."""
        with contextlib.suppress(OSError, ArgmaxError):
            self._write(self.failure_file, json.dumps(failure.model_dump(), indent=2) + "\n")

    def read_failure(self) -> Failure | None:
        """The error that stopped the run's latest start. None if there was none, or if its record is damaged."""
        try:
            return Failure.model_validate(json.loads(self.failure_file.read_bytes()))
        except (OSError, ValueError, RecursionError):
            return None

    def write_policy(self, path: Path, policy: SavedPolicy) -> None:
        """Save a policy as the run's `best.npz` or `last.npz`.

        While another program holds that file open on Windows, the policy waits in a second file beside it.
        """
        waiting = waiting_version(path)
        if not waiting.exists():
            try:
                write_policy(path, policy)
                return
            except FileHeldError:
                logger.warning(
                    "%s is open in another program. Until that closes it, the newer policy waits as %s, which Argmax "
                    "reads in its place.",
                    path,
                    waiting.name,
                )
        write_policy(waiting, policy)
        self._put_policies_in_place()

    def write_summary(self, summary: dict[str, Any]) -> None:
        """Write the run's `summary.json`."""
        self._write(self.summary_file, json.dumps(summary, indent=2) + "\n")

    def read_summary(self) -> dict[str, Any]:
        """The contents of `summary.json`. Empty if the file is missing or damaged, and the run then writes it again."""
        try:
            summary = json.loads(self.summary_file.read_bytes())
            _Summary.model_validate(summary)
            return dict(summary)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, RecursionError):
            logger.warning("%s is damaged, so the run counts as unfinished. Resuming it mends that.", self.summary_file)
            return {}

    def _put_policies_in_place(self) -> None:
        """Move each waiting policy over the file that it is to replace, if that file is no longer held open."""
        for path in (self.best, self.last):
            with contextlib.suppress(OSError):  # none is waiting, or it must wait longer
                waiting_version(path).replace(path)

    @staticmethod
    def _write(path: Path, text: str) -> None:
        with write_atomically(path) as file:
            file.write(text.encode())
