"""Windows lets no one replace or delete a file that is open. Elsewhere, these tests bring that rule with them."""

import contextlib
import errno
import sys
import threading
import types
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import argmax
from argmax import files
from tests import toys
from tests.toys import assert_same, small_agent, warnings_in, weights_of


@pytest.fixture
def holding_open(monkeypatch):
    """A context manager that holds some files open, so that they cannot be replaced or deleted."""
    held = set()

    def refusing(method):
        def guarded(*paths, **options):
            if held & {Path(path).absolute() for path in paths}:
                raise PermissionError(errno.EACCES, "Access is denied")
            return method(*paths, **options)

        return guarded

    @contextlib.contextmanager
    def holding_open(*paths):
        with contextlib.ExitStack() as stack:
            stack.callback(held.clear)
            for path in paths:
                stack.enter_context(Path(path).open("rb"))
                held.add(Path(path).absolute())
            yield

    if sys.platform != "win32":
        monkeypatch.setattr(Path, "replace", refusing(Path.replace))
        monkeypatch.setattr(Path, "unlink", refusing(Path.unlink))
    monkeypatch.setattr(files, "SECONDS_FOR_A_READER", 0.1)
    return holding_open


def test_a_run_goes_on_while_its_files_are_open_and_loses_nothing(holding_open, caplog):
    settings = {"eval__every": 50, "checkpoint__every": 50, "optimizer__lr": 0.03}
    toys.train("plain", **settings)
    toys.train(**settings, steps=20)
    with holding_open(
        "run/best.npz", "run/last.npz", *Path("run").glob("state/*.npz"), *Path("run").glob("tensorboard/*")
    ):
        toys.train(**settings, steps=200)
        toys.train(**settings)
        for name in ("best.npz", "last.npz"):
            assert Path(f"run/{name}.waiting").exists()
            assert_same(weights_of(argmax.load(f"run/{name}")), weights_of(argmax.load(f"plain/{name}")))
    assert ["open in another program" in said for said in warnings_in(caplog)] == [True, True]
    steps = [event.step for event in EventAccumulator("run/tensorboard").Reload().Scalars("epsilon")]
    assert steps == [20, *range(50, 301, 50)]
    toys.train(**settings)
    assert not list(Path("run").glob("*.waiting"))
    for name in ("best.npz", "last.npz"):
        assert_same(weights_of(Path("run", name)), weights_of(Path("plain", name)))


def test_saving_waits_for_a_brief_reader_and_names_a_lasting_one(holding_open, monkeypatch):
    first = small_agent(seed=1)
    second = small_agent(seed=2)
    first.save("agent.npz")
    with contextlib.ExitStack() as reader:
        reader.enter_context(holding_open("agent.npz"))
        with pytest.raises(argmax.ArgmaxError, match="open in another program"):
            second.save("agent.npz")
        assert_same(weights_of(argmax.load("agent.npz")), weights_of(first))
        monkeypatch.setattr(files, "SECONDS_FOR_A_READER", 60)
        threading.Timer(0.1, reader.close).start()
        second.save("agent.npz")
    assert_same(weights_of(argmax.load("agent.npz")), weights_of(second))
    assert [path.name for path in Path().iterdir()] == ["agent.npz"]


def test_on_macos_the_drive_is_told_to_empty_its_cache_before_a_file_takes_its_place(monkeypatch):
    calls = []
    fcntl = types.SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, order: calls.append((order, Path("a").exists())))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setitem(sys.modules, "fcntl", fcntl)
        with files.write_atomically(Path("a")) as file:
            file.write(b"text")
    assert calls == [(51, False)]
