"""Says what the figures were measured with: the CPU, and the versions of Argmax and its peers."""

import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path

from argmax.engine.cpu.processor import available_cores, processor

PEERS = ("torch", "stable-baselines3", "sbx-rl", "rejax", "gymnax", "jax", "envpool")
BF16_FLAGS = ("avx512_bf16", "amx_bf16", "bf16")  # as Linux names them


def describe_cpu() -> str:
    """The CPU's model, its number of usable cores, and the instruction sets that matter to the figures."""
    listing = Path("/proc/cpuinfo")
    text = listing.read_text() if listing.exists() else ""
    cpu = processor()
    named = re.search(r"^model name\s*: (.+)", text, re.MULTILINE)
    instructions = [cpu.instructions, *(flag for flag in BF16_FLAGS if flag in text.split())]
    name = named[1] if named else platform.machine()
    return f"{name} ({cpu.name}), {available_cores()} cores, with {' and '.join(instructions)}"


def describe_checkout(checkout: Path) -> str:
    """The name of a checkout's folder, with its commit if Git knows that."""
    try:
        result = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=checkout, capture_output=True)
    except FileNotFoundError:
        return checkout.name
    return checkout.name if result.returncode else f"{checkout.name}, at {result.stdout.decode().strip()}"


def describe_peers() -> str:
    """The installed version of each library that Argmax is compared with."""
    return ", ".join(f"{name} {_version(name)}" for name in PEERS)


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "is not installed"
