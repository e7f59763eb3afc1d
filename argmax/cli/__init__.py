"""The command-line interface. Each command parses and prints, and imports what is slow only when it runs."""

import argparse
import logging
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

import argmax
from argmax.cli import configs, doctor, evaluate, export, play, record, report, share, sweep, train, tune
from argmax.cli.pipes import exit_on_broken_pipe
from argmax.errors import ArgmaxError, TrainingError, did_you_mean, explain
from argmax.files import is_failed_write
from argmax.terminal import MessageFormatter, printable, write_utf_8

COMMANDS = {
    command.__name__.rpartition(".")[2]: command
    for command in (train, evaluate, play, record, sweep, tune, report, export, share, doctor, configs)
}
EXIT_MISTAKE = 2  # a mistake in the arguments, the config or a file
EXIT_FAILURE = 1  # the work began, and then failed
EXIT_INTERRUPTED = 130  # what a shell reports after Ctrl-C


class _ArgumentParser(argparse.ArgumentParser):
    """An argument parser that raises ArgmaxError for a mistake, and suggests the closest option."""

    def error(self, message: str) -> NoReturn:
        unknown = message.removeprefix("unrecognized arguments: ").split()[0].partition("=")[0]
        hint = did_you_mean(unknown, self._option_string_actions) if unknown.startswith("-") else ""
        raise ArgmaxError(f"{message}.{hint} See {self.prog} --help.")


class _RepeatFilter(logging.Filter):
    """Drops a log message that has been shown already. Warnings repeat, since a config is validated more than once."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        message = record.getMessage()
        is_new = message not in self._shown
        self._shown.add(message)
        return is_new


@exit_on_broken_pipe()
def main(arguments: Sequence[str] | None = None) -> None:
    """The entry point of `argmax COMMAND ...`. `arguments` are by default those of the command line."""
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in COMMANDS:
        _run(name, f"argmax {name}", rest)
    elif name == "--version":
        print(argmax.__version__)
    elif name in ("-h", "--help"):
        print(f"usage: argmax COMMAND [--help] ...\n\n{argmax.__doc__}\n")
        print("\n".join(f"  {name:<10}{command.__doc__}" for name, command in COMMANDS.items()))
    else:
        _fail(f"there is no command '{name}'.{did_you_mean(name, COMMANDS)} See argmax --help.", EXIT_MISTAKE)


@exit_on_broken_pipe()
def train_agent() -> None:
    """The entry point of `train-agent`, which is the same as `argmax train`."""
    _run("train", "train-agent", sys.argv[1:])


@exit_on_broken_pipe()
def evaluate_agent() -> None:
    """The entry point of `evaluate-agent`, which is the same as `argmax evaluate`."""
    _run("evaluate", "evaluate-agent", sys.argv[1:])


def _run(name: str, program: str, arguments: Sequence[str]) -> None:
    """Run the command `name`, with Argmax's log on standard error, and turn its errors into exit statuses."""
    write_utf_8()
    command = COMMANDS[name]
    logger = logging.getLogger("argmax")
    handler = logging.StreamHandler()
    parser = _ArgumentParser(program, description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    handler.setFormatter(MessageFormatter())
    handler.addFilter(_RepeatFilter())
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        _run_to_its_end(command, parser.parse_intermixed_args(arguments))
    except ArgmaxError as error:
        has_begun = isinstance(error, TrainingError) or is_failed_write(error)
        _fail(str(error), EXIT_FAILURE if has_begun else EXIT_MISTAKE)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _run_to_its_end(command: ModuleType, arguments: argparse.Namespace) -> None:
    """Run a command, and raise TrainingError if a user's code calls `sys.exit(0)` inside it.

    Status 0 must mean that the command's work is done.
    """
    try:
        command.run(arguments)
    except SystemExit as error:
        if error.code:
            raise
        raise TrainingError(f"the work was left unfinished: {explain(error)}") from error


def _fail(message: str, status: int) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
