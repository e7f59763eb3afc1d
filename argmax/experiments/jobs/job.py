"""One run of a sweep or a tuning, and what happens inside the process or the Ray task that trains it."""

import contextlib
import json
import logging
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from argmax.config.yaml_reader import to_yaml
from argmax.errors import ArgmaxError, FolderBusyError
from argmax.files import write_atomically
from argmax.terminal import MessageFormatter, printable
from argmax.training.train import train

SECONDS_FOR_A_LOCK = 90  # the runs of a lost node, or of a command that was killed, take a moment to end
ERROR = "error: "  # starts the last line in the log of a run that failed


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # the run's; its config and its log lie beside it
    config: dict[str, Any]

    @property
    def config_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.yaml")

    @property
    def log_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def write_config(self) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.config_file, durable=False) as file:
            file.write(to_yaml(self.config).encode())


def train_with_log(job: Job, overrides: dict[str, Any], working_folder: Path) -> str | None:
    """Train, with all output going to the job's log. Gives the error, if it failed."""
    if not job.config_file.exists():
        return f"this node cannot see {job.config_file}. The --out folder must be on storage that all nodes share."
    if working_folder.is_dir():  # where the config's own modules and files are
        os.chdir(working_folder)
    with (
        job.log_file.open("a", buffering=1, encoding="utf-8") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        logging.getLogger("argmax").addHandler(handler := logging.StreamHandler(log))
        logging.getLogger("argmax").setLevel(logging.INFO)
        handler.setFormatter(MessageFormatter())
        try:
            _train_once_free(job, overrides)
            return None
        except Exception as error:
            if not isinstance(error, ArgmaxError):
                traceback.print_exc()
            message = " ".join(str(error).split()) if isinstance(error, ArgmaxError) else repr(error)
            print(ERROR + printable(message))
            return message


def _train_once_free(job: Job, overrides: dict[str, Any]) -> None:
    deadline = time.monotonic() + SECONDS_FOR_A_LOCK
    while True:
        try:
            train(job.config_file, overrides, job.folder)
            return
        except FolderBusyError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def _stop_when_input_closes() -> None:
    """That is how the parent asks a run to save and stop, since Windows has no SIGTERM that a process can outlive.

    It also stops the runs of a parent that was killed.
    """
    # On Windows, loading a library can wait on a standard input that is being read. So the pipe is moved aside.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    """The process of a local job. Its arguments are the run's folder, and overrides as JSON."""
    _stop_when_input_closes()
    folder, overrides = Path(sys.argv[1]), json.loads(sys.argv[2])
    sys.exit(1 if train_with_log(Job(folder.name, folder, {}), overrides, Path.cwd()) else 0)


if __name__ == "__main__":
    main()
