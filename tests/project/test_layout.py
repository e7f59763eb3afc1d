"""Imports point one way, as `pyproject.toml` lays down, and a checkout can be imported beside an installed copy."""

import shutil
import subprocess
import sys
from pathlib import Path

from argmax import chainer

ROOT = Path(__file__).parent.parent.parent


def test_imports_point_one_way():
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_checkout_takes_chainer_from_the_installed_copy(tmp_path):
    shutil.copytree(ROOT / "argmax", "argmax", ignore=shutil.ignore_patterns("_carried", "__pycache__", "*.npz"))
    Path("installed/argmax").mkdir(parents=True)
    Path("installed/argmax/_carried").symlink_to(Path(chainer.__file__).parent.parent)
    script = (
        "import sys; sys.path.insert(1, 'installed'); import argmax; print(argmax.__file__, argmax.chainer.__file__)"
    )
    ours, chainers = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert Path(ours).parent == tmp_path / "argmax"
    assert "installed" in Path(chainers).parts
