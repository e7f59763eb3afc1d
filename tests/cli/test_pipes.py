"""Commands whose output goes to a pipe, which its reader may have closed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from argmax.config.yaml_reader import to_yaml
from tests import toys


@pytest.fixture
def unread():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("arguments", ["configs", "--version"])
def test_output_that_nobody_reads_ends_a_command_quietly(unread, arguments, unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    ended = subprocess.run([sys.executable, "-m", "argmax", arguments], stdout=unread, stderr=subprocess.PIPE)
    assert (ended.returncode, ended.stderr) == (141, b"")


def test_a_run_outlives_the_reader_of_its_progress(unread):
    Path("small.yaml").write_text(to_yaml(toys.SMALL))
    arguments = ["train", "--config", "small.yaml", "steps=80", "eval.every=40", "--out", "run"]
    ended = subprocess.run([sys.executable, "-m", "argmax", *arguments], stdout=unread, stderr=unread)
    assert ended.returncode == 141
    assert json.loads(Path("run/summary.json").read_text())["steps"] == 80


def test_another_broken_pipe_is_not_hidden():
    script = (
        "from argmax.cli.pipes import exit_on_broken_pipe\nwith exit_on_broken_pipe(): raise BrokenPipeError('other')"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode == 1
    assert "BrokenPipeError: other" in ended.stderr


def test_redirected_output_is_utf_8_whatever_the_code_page(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert "ε" in subprocess.check_output([sys.executable, "-m", "argmax", "configs"]).decode()
