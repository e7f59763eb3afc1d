"""Runs one contender once, in a new process, with this checkout of Argmax or with another."""

import functools
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from argmax.engine.cpu.processor import processor
from benchmarks.harness.rows import WHOLE_PROCESS, Contender

ROOT = Path(__file__).resolve().parents[2]
ABSENT = "absent"
FAILED = "failed"
NO_BF16 = "not measured: this CPU lacks bf16"
KEEP_TO_ONE_CORE = "import psutil; process = psutil.Process(); process.cpu_affinity(process.cpu_affinity()[:1])\n"


class Measurement(NamedTuple):
    """One run of a contender: its figure, and the seconds that its whole process took."""

    figure: float
    seconds: float


def measure(contender: Contender, unit: str, checkout: Path) -> Measurement | str:
    """Run a contender once with a checkout's Argmax, and return its measurement or why there is none.

    The reason is ABSENT if the checkout lacks the feature, NO_BF16, or FAILED, in which case stderr has the error.
    """
    module, function = contender.call.partition("(")[0].split(".")
    if contender.needs and contender.needs not in _config_keys(checkout):
        return ABSENT
    if contender.lacking and _release(checkout) in contender.lacking:
        return ABSENT
    if contender.uses_bf16 and not processor().has_bf16:
        return NO_BF16  # Argmax would go on in float32, and PyTorch would emulate it
    package = "benchmarks.peers" if contender.is_peer else "benchmarks"
    script = KEEP_TO_ONE_CORE if contender.on_one_core else ""
    script += f"from {package} import {module}\n"
    script += f"print({contender.call} if hasattr({module}, {function!r}) else {ABSENT!r})"
    started = time.perf_counter()
    result = _python(script, checkout, {"ARGMAX_CPU": contender.instructions} if contender.instructions else {})
    seconds = time.perf_counter() - started
    if result.returncode:
        hint = " Peers come from benchmarks/requirements.txt." if contender.is_peer else ""
        print(f"{contender.call} failed in {checkout}.{hint}\n{result.stderr[-2000:]}", file=sys.stderr)
        return FAILED
    if (figure := result.stdout.split()[-1]) == ABSENT:
        return ABSENT
    return Measurement(seconds if unit == WHOLE_PROCESS else float(figure), seconds)


def _release(checkout: Path) -> str:
    return _ask("import argmax; print(argmax.__version__)", checkout)[0]


def _config_keys(checkout: Path) -> list[str]:
    """The top-level keys of an agent's config in a checkout, read through the interface that every release has."""
    return _ask(
        "from argmax.agents import DQN; from gymnasium.spaces import Discrete; "
        "print(*dict(DQN(Discrete(2), Discrete(2), device='cpu').config))",
        checkout,
    )


@functools.cache
def _ask(script: str, checkout: Path) -> list[str]:
    """The words that a script prints with a checkout's Argmax."""
    result = _python(script, checkout, {})
    if result.returncode:
        sys.exit(f"Argmax cannot be imported from {checkout}.\n{result.stderr[-2000:]}")
    return result.stdout.split()


def _python(script: str, checkout: Path, variables: dict[str, str]) -> subprocess.CompletedProcess[str]:
    """Run a script in a new process that imports Argmax from `checkout`, with further environment variables.

    Another checkout uses its own benchmark modules, and ours where it has none.
    """
    script = f"import benchmarks; benchmarks.__path__.append({str(ROOT / 'benchmarks')!r})\n{script}"
    variables = os.environ | {"PYTHONPATH": str(checkout)} | variables
    return subprocess.run([sys.executable, "-c", script], cwd=checkout, env=variables, capture_output=True, text=True)
