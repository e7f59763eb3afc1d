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
ERROR_PREFIX = "error: "  # starts the last line in the log of a run that failed
JOB_VARIABLE = "ARGMAX_JOB"  # is in the environment of each process that a pool has started to train a job


@dataclass(frozen=True)
class Job:
    """One training run of a sweep or a tuning.

    Attributes:
        name: What messages call the run. No two jobs in a pool have the same name.
        folder: The run's folder. The job's config file and its log lie beside that folder.
        config: The run's config, as data that is not yet validated.
    """

    name: str
    folder: Path
    config: dict[str, Any]

    @property
    def config_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.yaml")

    @property
    def log_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def write_config(self) -> None:
        """Write the job's config to `config_file`, from which the process that trains it will read it."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.config_file, durable=False) as file:
            file.write(to_yaml(self.config).encode())


def train_with_log(job: Job, overrides: dict[str, Any], working_folder: Path) -> str | None:
    """Train a job in this process, with all output going to its log. Returns the error's message, or None.

    `overrides` are laid over the job's config. The process first changes to `working_folder`, if that exists, so that
    the modules and files that the config names are found.
    """
    os.environ[JOB_VARIABLE] = job.name
    if not job.config_file.exists():
        return f"this node cannot see {job.config_file}. The --out folder must be on storage that all nodes share."
    if working_folder.is_dir():  # where the config's own modules and files are
        os.chdir(working_folder)
    with (
        job.log_file.open("a", buffering=1, encoding="utf-8") as log,
        contextlib.redirect_stdout(log),
        contextlib.redirect_stderr(log),
    ):
        handler = logging.StreamHandler(log)
        logging.getLogger("argmax").addHandler(handler)
        logging.getLogger("argmax").setLevel(logging.INFO)
        handler.setFormatter(MessageFormatter())
        try:
            _train_when_unlocked(job, overrides)
            return None
        except Exception as error:
            if not isinstance(error, ArgmaxError):
                traceback.print_exc()
            message = " ".join(str(error).split()) if isinstance(error, ArgmaxError) else repr(error)
            print(ERROR_PREFIX + printable(message))
            return message


def _train_when_unlocked(job: Job, overrides: dict[str, Any]) -> None:
    """Train a job, waiting up to `SECONDS_FOR_A_LOCK` for another process to release its folder."""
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
    """Start a thread that raises SIGTERM in this process when its standard input closes.

    The parent closes that pipe to ask a run to save and stop, since Windows has no SIGTERM that a process can outlive.
    The pipe also closes if the parent is killed, so its runs stop then too.
    """
    # On Windows, loading a library can wait on a standard input that is being read. So the pipe is moved aside.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    """Train one local job, as its process's entry point. The arguments are the run's folder and overrides as JSON."""
    _stop_when_input_closes()
    folder = Path(sys.argv[1])
    overrides = json.loads(sys.argv[2])
    sys.exit(1 if train_with_log(Job(folder.name, folder, {}), overrides, Path.cwd()) else 0)


if __name__ == "__main__":
    main()
