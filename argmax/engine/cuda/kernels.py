"""Compiles and launches CUDA kernels.

A `.cu` file holds function templates over a struct of constants. A `CudaKernel` gives one template its constants and
its arguments, so sizes and strides are known to the compiler.
"""

import functools
import hashlib
import itertools
import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from argmax.engine.plan.views import View

THREADS = 256  # in a block; the `.cu` files get their THREADS from here
# For NVRTC, the compiler. Left to itself, it fuses `a * b + c` in one kernel and not in another, so that a maximum and
# the mask of its gradient would see different values. A kernel that wants the fused operation calls `fmaf`.
OPTIONS = ("--std=c++17", "--fmad=false")
C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
}


@dataclass(frozen=True)
class CudaKernel:
    """A function template of a `.cu` file, with its compile-time constants, its views and its number of blocks."""

    file: Path
    function: str
    constants: Mapping[str, bool | int | float]
    arguments: Sequence[View]
    blocks: int = 1
    members: str = ""  # C++ source of more members of the struct, such as a generated formula
    needs_whole_block: bool = False  # whether it takes so much shared memory that no other kernel fits in its block

    def struct(self, name: str) -> str:
        """The C++ source of a struct called `name` that holds the kernel's constants and generated members."""
        constants = "".join(
            f"  static constexpr auto {key} = {literal(value)};\n" for key, value in self.constants.items()
        )
        return f"struct {name} {{\n{constants}{self.members}}};\n"


@dataclass(frozen=True)
class CudaLaunch:
    """The kernels that one CUDA launch runs.

    Either each needs a single block, and one block runs them in turn. Or they differ only in their arguments, and run
    side by side, each in a row of the grid.
    """

    kernels: Sequence[CudaKernel]

    @property
    def is_one_block(self) -> bool:
        """Whether the launch is of small kernels, which a single block runs in turn."""
        return self.kernels[0].blocks == 1 and not self.kernels[0].needs_whole_block

    @property
    def name(self) -> str:
        """The stem of the name of the launch's entry point, which a profiler shows."""
        return "sequence" if self.is_one_block and len(self.kernels) > 1 else self.kernels[0].function

    @property
    def grid(self) -> tuple[int, ...]:
        """The number of blocks along each axis of the launch's grid."""
        return (1,) if self.is_one_block else (self.kernels[0].blocks, len(self.kernels))

    @property
    def arguments(self) -> tuple[View, ...]:
        """The views that the launch's entry point takes: the arguments of each of its kernels, in order."""
        return tuple(argument for kernel in self.kernels for argument in kernel.arguments)

    def source(self, name: str) -> str:
        """The C++ source of an entry point called `name` that runs the launch's kernels, with their structs."""
        numbers = itertools.count()
        calls = [(kernel, [f"a{next(numbers)}" for _ in kernel.arguments]) for kernel in self.kernels]
        if not self.is_one_block:
            alternatives = zip(*(names for _, names in calls), strict=True)
            calls = [(self.kernels[0], [_argument_by_row(names) for names in alternatives])]
        structs = "".join(kernel.struct(f"{name}_{n}_constants") for n, (kernel, _) in enumerate(calls))
        body = "  __syncthreads();\n".join(
            f"  {kernel.function}<{name}_{n}_constants>({', '.join(names)});\n"
            for n, (kernel, names) in enumerate(calls)
        )
        return f'{structs}extern "C" __global__ void {name}({parameters(self.arguments)}) {{\n{body}}}\n'


def _argument_by_row(names: Sequence[str]) -> str:
    """A C++ expression that picks from `names` by `blockIdx.y`, so that each row of blocks gets its own argument."""
    return "".join(f"blockIdx.y == {row} ? {name} : " for row, name in enumerate(names[:-1])) + names[-1]


def blocks_for(threads: int) -> int:
    """How many blocks it takes to have at least `threads` threads."""
    return math.ceil(threads / THREADS)


def literal(value: bool | int | float) -> str:
    """A Python number or truth value as C++ source."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        if math.isnan(value):
            return "(0.0 / 0.0)"
        if math.isinf(value):
            return "(1.0 / 0.0)" if value > 0 else "(-1.0 / 0.0)"
        return repr(value)
    return str(value) if abs(value) < 2**31 else f"{value}LL"


def parameters(arguments: Sequence[View]) -> str:
    """The C++ parameter list for some views, as typed pointers called `a0`, `a1` and so on."""
    return ", ".join(f"{C_TYPES[argument.buffer.dtype.name]}* a{number}" for number, argument in enumerate(arguments))


def module_source(launches: Mapping[str, CudaLaunch]) -> str:
    """The C++ source of a CUDA module with an entry point for each launch, named by the launch's key."""
    files = dict.fromkeys(kernel.file for launch in launches.values() for kernel in launch.kernels)
    entries = "".join(launch.source(name) for name, launch in launches.items())
    return f"constexpr int THREADS = {THREADS};\n{''.join(map(_read_source, files))}{entries}"


def compile_launches(launches: Sequence[CudaLaunch]) -> list[Callable[..., None]]:
    """Compile launches into one CUDA module, which CuPy caches on disk, and return the entry point of each.

    An entry point takes the shape of the grid, that of a block, and a tuple of arrays.
    """
    if not launches:
        return []
    sources = [launch.source("") for launch in launches]
    distinct = dict(zip(sources, launches, strict=True))  # an unrolled loop has each of its kernels many times
    # CuPy's checksum of a cache file does not cover the file's name. With these names, another module's file shows.
    digest = hashlib.sha256(
        module_source({f"k{n}": one for n, one in enumerate(distinct.values())}).encode()
    ).hexdigest()
    names = {source: f"{launch.name}_{n}_{digest[:12]}" for n, (source, launch) in enumerate(distinct.items())}
    code = module_source({names[source]: launch for source, launch in distinct.items()})
    functions = _entry_points(code, list(names.values()))
    return [functions[names[source]] for source in sources]


def _entry_points(code: str, names: Sequence[str]) -> dict[str, Callable[..., None]]:
    """The functions of a CUDA module, by name. It is compiled anew if CuPy's cache gives another module or GPU's."""
    import cupy  # only here, since kernels are also described where there is no CuPy

    def load(source: str) -> dict[str, Callable[..., None]]:
        module = cupy.RawModule(code=source, options=OPTIONS)
        return {name: module.get_function(name) for name in names}

    try:
        return load(code)
    except cupy.cuda.driver.CUDADriverError:
        return load(f"{code}// {uuid.uuid4()}\n")  # the cache has no file for this text


@functools.cache
def _read_source(file: Path) -> str:
    return file.read_text(encoding="utf-8")
