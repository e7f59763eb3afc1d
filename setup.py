"""Builds Argmax with Chainer and the shipped configs inside it. The metadata is in pyproject.toml.

Chainer cannot be an ordinary dependency: it has only an sdist, whose build fails with current setuptools. So it is
built here, where the setuptools version is ours to choose, and unpacked unchanged into a private folder.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py
from setuptools.errors import SetupError

ROOT = Path(__file__).parent
CHAINER = "chainer==7.8.1"
CHAINER_SHA256 = "179f06176f8d7a42385bc7811956db04e68213cfe30f5081491b9e2b6ff70de8"


def carry_chainer(folder: Path) -> None:
    """Build Chainer from its pinned sdist and unpack it, with its metadata and licence, into `folder`."""
    with tempfile.TemporaryDirectory() as scratch:
        requirements = Path(scratch, "requirements.txt")
        requirements.write_text(f"{CHAINER} --hash=sha256:{CHAINER_SHA256}\n")
        command = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
        command += ["--require-hashes", "--requirement", str(requirements), "--wheel-dir", scratch]
        environment = {**os.environ, "CHAINER_BUILD_CHAINERX": "0"}
        result = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        if result.returncode:
            raise SetupError(
                f"Argmax carries {CHAINER}, which pip could not download or build:\n\n{result.stderr}\n"
                "Check that pip reaches a package index. Offline, put chainer-7.8.1.tar.gz in a folder and set "
                "PIP_FIND_LINKS to it, or install an Argmax wheel built elsewhere. Building with "
                "--no-build-isolation needs `pip install 'setuptools>=77,<81' wheel` first."
            )
        shutil.rmtree(folder, ignore_errors=True)
        with zipfile.ZipFile(next(Path(scratch).glob("chainer-*.whl"))) as wheel:
            wanted = ("chainer/", "chainerx/", "chainer-")
            wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(wanted)])


class BuildWithChainer(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:  # configs are then read from the checkout
            carry_chainer(ROOT / "argmax" / "_carried")
            return
        package = Path(self.build_lib, "argmax")
        carry_chainer(package / "_carried")
        shutil.rmtree(package / "_configs", ignore_errors=True)
        shutil.copytree(ROOT / "configs", package / "_configs")


setup(cmdclass={"build_py": BuildWithChainer})
