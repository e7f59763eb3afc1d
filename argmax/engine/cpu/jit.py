"""Compiles kernels to machine code, and keeps that code on disk for later runs."""

import contextlib
import functools
import hashlib
import os
from pathlib import Path
from typing import Protocol

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from argmax.engine.cpu.kernels.codegen import Emitter
from argmax.engine.cpu.processor import Processor, processor
from argmax.engine.forking import ForkSafeLock
from argmax.files import write_atomically

_DIGEST_SIZE = hashlib.sha256().digest_size
_lock = ForkSafeLock()


class KernelSpec(Protocol):
    """The description of a CPU kernel, from which its code is generated.

    Each is a frozen dataclass. Its `repr` is part of the cache's key, so it must determine the code completely.
    """

    def emit(self, code: Emitter, cpu: Processor) -> None:
        """Write the LLVM code for one task of the kernel, tiled for the vector registers of `cpu`."""


def cache_folder() -> Path:
    """The folder of compiled kernels: under ARGMAX_CACHE if that is set, and otherwise in the user's cache."""
    return Path(os.environ.get("ARGMAX_CACHE") or platformdirs.user_cache_dir("argmax")) / "kernels"


def function_address(kernel: KernelSpec) -> int:
    """The address of a kernel's machine code in this process. The first call compiles it, or loads it from disk."""
    cpu = processor()
    name = "kernel_" + hashlib.sha256(f"{_compiler_version()}{cpu}{kernel}".encode()).hexdigest()[:32]
    with _lock:
        engine, loaded = _linker()
        if name not in loaded:
            engine.add_object_file(llvm.ObjectFileRef.from_data(_cached_object(kernel, name, cpu)))
            engine.finalize_object()
            loaded[name] = engine.get_function_address(name)
        return loaded[name]


def optimized_module(kernel: KernelSpec, name: str, cpu: Processor) -> llvm.ModuleRef:
    """An optimized LLVM module that holds the kernel as a function called `name`."""
    code = Emitter(name, cpu.has_bf16)
    kernel.emit(code, cpu)
    machine = target_machine(cpu)
    module = llvm.parse_assembly(code.finish())
    module.triple = machine.triple
    module.data_layout = str(machine.target_data)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    # The kernels unroll and vectorize their own loops.
    tuning.loop_unrolling = False
    tuning.loop_vectorization = False
    tuning.slp_vectorization = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def target_machine(cpu: Processor) -> llvm.TargetMachine:
    """LLVM's code generator for a processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu.name, features=cpu.features, opt=3, jit=True)


def _cached_object(kernel: KernelSpec, name: str, cpu: Processor) -> bytes:
    """A kernel's object file, read from the disk cache, or else compiled and written there.

    A cache file begins with a checksum, because loading a damaged object file would crash the process. The checksum
    also covers the name, which stands for the kernel, the CPU and the compiler, so it fails for another kernel's file.
    """
    path = cache_folder() / name
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if _checksum(name, stored[_DIGEST_SIZE:]) == stored[:_DIGEST_SIZE]:
            return stored[_DIGEST_SIZE:]
    code: bytes = target_machine(cpu).emit_object(optimized_module(kernel, name, cpu))
    with contextlib.suppress(OSError):  # without a writable cache, runs only start more slowly
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, durable=False) as file:
            file.write(_checksum(name, code) + code)
    return code


def _checksum(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@functools.cache
def _linker() -> tuple[llvm.ExecutionEngine, dict[str, int]]:
    """The process's one JIT engine, and the addresses of the kernels loaded into it, by name."""
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(processor())), {}


@functools.cache
def _compiler_version() -> str:
    """A cache key that changes with llvmlite's version, the platform, or any source file that kernels come from."""
    engine = Path(__file__).parent.parent
    files = [*engine.glob("cpu/**/*.py"), *engine.glob("plan/*.py"), engine / "random_streams.py"]
    sources = b"".join(path.read_bytes() for path in sorted(files))
    return f"{llvmlite.__version__}{llvm.get_process_triple()}{hashlib.sha256(sources).hexdigest()}"
