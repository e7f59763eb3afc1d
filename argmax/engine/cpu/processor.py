"""What the kernels need to know about this machine."""

import functools
import math
import os
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from argmax.errors import ArgmaxError


@dataclass(frozen=True)
class Processor:
    """A CPU to generate code for.

    Attributes:
        name: The CPU's name in LLVM.
        features: LLVM's comma-separated feature flags, such as "+avx2".
        instructions: The vector instruction set: "avx512", "avx2", "sse" or "neon".
        lanes: How many float32 values a vector register holds.
        registers: How many vector registers there are.
    """

    name: str
    features: str
    instructions: str
    lanes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.instructions in ("avx512", "avx2", "sse")

    @property
    def has_bf16(self) -> bool:
        """Whether the CPU has AVX512-BF16, the instructions that multiply pairs of bfloat16."""
        return self.instructions == "avx512" and "+avx512bf16" in self.features.split(",")


OLDER_X86 = {
    "avx2": Processor("x86-64-v3", "", "avx2", 8, 16),
    "sse": Processor("x86-64", "", "sse", 4, 16),
}
"""The processors that the variable ARGMAX_CPU can ask for."""


def processor() -> Processor:
    """The CPU to compile for: this machine's, unless the variable ARGMAX_CPU names an older instruction set."""
    host = host_processor()
    wanted = os.environ.get("ARGMAX_CPU")
    if not wanted or wanted == host.instructions:
        return host
    if wanted not in OLDER_X86 or not host.is_x86 or OLDER_X86[wanted].lanes > host.lanes:
        raise ArgmaxError(
            f"ARGMAX_CPU={wanted} is not an instruction set below this CPU's {host.instructions}; unset it."
        )
    return OLDER_X86[wanted]


@functools.cache
def host_processor() -> Processor:
    name = llvm.get_host_cpu_name()
    try:
        features = llvm.get_host_cpu_features()
    except RuntimeError:  # not every system reports the features; the CPU's name then implies them
        features = llvm.FeatureMap()
    if not llvm.get_process_triple().startswith("x86_64"):
        return Processor(name, features.flatten(), "neon", 4, 32)
    if features.get("avx512f"):
        return Processor(name, features.flatten(), "avx512", 16, 32)
    if features.get("avx2"):
        return Processor(name, features.flatten(), "avx2", 8, 16)
    return Processor(name, features.flatten(), "sse", 4, 16)


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The number of cores that this process may use, given its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, then v1
        try:
            quota, period = (int(word) for name in files for word in (cgroup / name).read_text().split())
        except (OSError, ValueError):  # no such controller, or "max"
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores
