"""Upload a run's best policy to the Hugging Face Hub, with its config, scores, a video and a model card."""

import argparse
import contextlib
import shutil
import sys
import tempfile
from pathlib import Path

from argmax import hub
from argmax.cli.slow_imports import gc_paused_for_imports
from argmax.errors import ArgmaxError
from argmax.files import as_path, saving


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `argmax share` to its parser."""
    parser.add_argument("run", metavar="RUN", help="a run folder for its best.npz, or a policy")
    parser.add_argument("repository", metavar="USER/REPO", help="it is made if it does not exist")
    parser.add_argument("--episodes", metavar="N", type=int, default=30, help="to score it in (default: 30)")
    parser.add_argument("--private", action="store_true", help="make a new repository private, and refuse a public one")
    parser.add_argument("--out", metavar="DIR", type=as_path, help="write the files to this folder, and upload nothing")
    parser.add_argument("--trust", action="store_true", help="import the network or environment that the policy names")


def run(arguments: argparse.Namespace) -> None:
    """Score a policy and write its model card and other files, then upload them or copy them to `--out`."""
    repository = hub.parse_repository(arguments.repository)
    out = arguments.out
    if out is None:
        hub.check_can_upload(repository)
    elif out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ArgmaxError(f"{out} exists and is not an empty folder. Choose another --out.")
    with gc_paused_for_imports():
        from argmax.exporting.model_card import OPTIONAL_FILES, write_shared_files

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # Whatever an environment prints is not a result.
        with saving(folder, "the files"), contextlib.redirect_stdout(sys.stderr):
            write_shared_files(arguments.run, repository, folder, arguments.episodes, arguments.trust)
        if out:
            _copy_all_or_none(folder, out)
            print(f"The files are in {out}. Nothing was uploaded.", file=sys.stderr)
        else:
            outdated = [name for name in OPTIONAL_FILES if not (folder / name).exists()]
            print(hub.upload(folder, repository, arguments.private, outdated))


def _copy_all_or_none(folder: Path, out: Path) -> None:
    """Copy a folder's files to `out`. A failure leaves `out` empty, so that the same command can be given again."""
    with saving(out, "the files"), contextlib.ExitStack() as undo:
        out.mkdir(exist_ok=True)
        for file in folder.iterdir():
            undo.callback((out / file.name).unlink, missing_ok=True)
            shutil.copyfile(file, out / file.name)
        undo.pop_all()
