"""A run folder, and the claim that one process has on it."""

import contextlib
import datetime
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from argmax.config.loading import flatten
from argmax.config.schema import RunConfig
from argmax.config.yaml_reader import read_file, to_yaml
from argmax.errors import ArgmaxError, FolderBusyError
from argmax.files import write_atomically
from argmax.training.checkpoints import LOCK
from argmax.validation import validate

MAY_CHANGE = ("steps", "device", "engine", "threads", "eval", "checkpoint")
_RESULTS = ("config.yaml", "metrics.jsonl", "summary.json", "best.npz", "last.npz", "tensorboard")


def config_text(config: RunConfig) -> str:
    data = config.model_dump(mode="json")
    return to_yaml({"steps": data["steps"], **data})


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.state = path, path / "state"
        self.config_file, self.best, self.last = path / "config.yaml", path / "best.npz", path / "last.npz"

    @staticmethod
    def new(name: str) -> "RunFolder":
        """A folder under `runs` that no other run has, even one that starts in the same second."""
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
        """Those that `checkpoint.keep_policies` kept, in order, then the best and the last."""
        if not self.last.exists():
            raise ArgmaxError(
                f"{self.path} has no last.npz: it is not a run folder, or its run has saved no policy yet."
            )
        kept = sorted(
            (path for path in self.path.glob("policies/*.npz") if path.stem.isdecimal()),
            key=lambda path: int(path.stem),
        )
        return [*kept, *([self.best] if self.best.exists() else []), self.last]

    def stored_config(self) -> RunConfig | None:
        """None if no run has started here."""
        if not self.state.is_dir():
            if found := [name for name in _RESULTS if (self.path / name).exists()]:
                raise ArgmaxError(
                    f"{self.path} already has {found[0]}, but no state/ to go on from. Choose another --out."
                )
            return None
        if not self.config_file.exists():
            if any(self.state.glob("manifest*")):
                raise ArgmaxError(f"{self.config_file} is missing. Restore it, or choose another folder with --out.")
            return None
        document = read_file(self.config_file)
        return validate(RunConfig, document.data, lambda key: f"{document.places.get(key, self.config_file)}: ")

    def require_same(self, stored: RunConfig, config: RunConfig) -> None:
        old, new = (flatten(one.model_dump(mode="json")) for one in (stored, config))
        differences = [
            f"{key} is {json.dumps(old.get(key))} there and {json.dumps(new.get(key))} here"
            for key in {**old, **new}
            if key.partition(".")[0] not in MAY_CHANGE and old.get(key) != new.get(key)
        ]
        if differences:
            raise ArgmaxError(
                f"{self.path} holds a run with other settings: {'; '.join(differences)}. To go on with it, change only "
                f"{', '.join(MAY_CHANGE)}. To start a new run, choose another folder with --out."
            )

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """The system drops the lock when its process ends, however that happens."""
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
            yield
        finally:
            lock.release()

    def start_writing(self, config: RunConfig) -> None:
        for leftover in self.path.glob(".*.partial"):
            leftover.unlink()
        self._write(self.config_file, config_text(config))

    def write_summary(self, summary: dict[str, Any]) -> None:
        self._write(self.path / "summary.json", json.dumps(summary, indent=2) + "\n")

    def read_summary(self) -> dict[str, Any]:
        with contextlib.suppress(OSError, ValueError, TypeError):  # the run writes it again
            return dict(json.loads((self.path / "summary.json").read_bytes()))
        return {}

    @staticmethod
    def _write(path: Path, text: str) -> None:
        with write_atomically(path) as file:
            file.write(text.encode())
