"""Compiles kernels to machine code, and keeps that code on disk for later runs."""

import contextlib
import functools
import hashlib
import os
import threading
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from argmax.engine.cpu.kernels.codegen import Emitter
from argmax.engine.cpu.processor import Processor, processor
from argmax.files import write_atomically

_DIGEST_SIZE = hashlib.sha256().digest_size
_lock = threading.Lock()


class Kernel(Protocol):
    """A frozen dataclass whose `repr` settles the code that it emits."""

    def emit(self, code: Emitter, cpu: Processor) -> None: ...


def cache_folder() -> Path:
    return Path(os.environ.get("ARGMAX_CACHE") or platformdirs.user_cache_dir("argmax")) / "kernels"


def function_address(kernel: Kernel) -> int:
    cpu = processor()
    name = "kernel_" + hashlib.sha256(f"{_compiler_version()}{cpu}{kernel}".encode()).hexdigest()[:32]
    with _lock:
        engine, loaded = _linker()
        if name not in loaded:
            engine.add_object_file(llvm.ObjectFileRef.from_data(_cached_object(kernel, name, cpu)))
            engine.finalize_object()
            loaded[name] = engine.get_function_address(name)
        return loaded[name]


def optimized_module(kernel: Kernel, name: str, cpu: Processor) -> Any:
    code = Emitter(name, cpu.has_bf16)
    kernel.emit(code, cpu)
    machine = target_machine(cpu)
    module = llvm.parse_assembly(code.finish())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False  # the kernels do their own
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module


def target_machine(cpu: Processor) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu.name, features=cpu.features, opt=3, jit=True)


def _cached_object(kernel: Kernel, name: str, cpu: Processor) -> bytes:
    """A cache file is a checksum and then an object file: loading a damaged one would crash the process."""
    path = cache_folder() / name
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[_DIGEST_SIZE:]).digest() == stored[:_DIGEST_SIZE]:
            return stored[_DIGEST_SIZE:]
    code: bytes = target_machine(cpu).emit_object(optimized_module(kernel, name, cpu))
    with contextlib.suppress(OSError):  # without a writable cache, runs only start more slowly
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, durable=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
    return code


@functools.cache
def _linker() -> tuple[Any, dict[str, int]]:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(processor())), {}


@functools.cache
def _compiler_version() -> str:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    return f"{llvmlite.__version__}{llvm.get_process_triple()}{hashlib.sha256(sources).hexdigest()}"
