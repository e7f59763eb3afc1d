"""A write that fails for lack of room ends a command with status 1 and a clear message, and loses nothing."""

import contextlib
import gc
import json
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from argmax.cli import main
from tests import toys

resource = pytest.importorskip("resource")
pytestmark = pytest.mark.filterwarnings(
    "error::pytest.PytestUnhandledThreadExceptionWarning", "error::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(autouse=True)
def _no_bytecode(monkeypatch):
    """Under a limit on a file's size, Python would cache a module's bytecode cut short, and never import it again."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@contextlib.contextmanager
def no_file_larger_than(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def failure(capsys, size, command):
    with pytest.raises(SystemExit, match=r"^1$"), no_file_larger_than(size):
        main(command.split())
    gc.collect(1)
    return capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    [
        "export run --out out.npz",
        "export run --out out.h5",
        "record run --episodes 1 --out out.npz",
        "share run ada/poles --out out",
        "evaluate run --episodes 40 --csv scores.csv",
        "evaluate run --episodes 1 --video out.mp4",
        "evaluate run --episodes 1 --video out.gif",
    ],
)
def test_a_command_says_that_there_is_no_room_and_leaves_no_part_of_its_file(command, capsys):
    toys.train(steps=0)
    said = failure(capsys, 300, command)
    assert said.splitlines()[-1].startswith("error: cannot")
    assert "Traceback" not in said
    assert not list(Path().glob("*out*"))


def test_a_run_resumes_whichever_of_its_files_had_no_room(capsys):
    toys.train(steps=100, log__every=4)
    for size in (0, 4000, 9000, 20_000):
        assert "File too large" in failure(capsys, size, "train --resume run steps=400")
    main(["train", "--resume", "run", "steps=400"])
    logged = [json.loads(line)["step"] for line in Path("run/metrics.jsonl").read_text().splitlines()]
    events = EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload()
    assert logged == [event.step for event in events.Scalars("epsilon")] == [*range(4, 401, 4)]
