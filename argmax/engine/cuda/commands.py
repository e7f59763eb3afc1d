"""The commands that a GPU is given: kernel launches and library calls, on views. Describing them needs no card."""

from collections.abc import Sequence
from typing import NamedTuple

from argmax.engine.cuda.kernels import CudaKernel, CudaLaunch
from argmax.engine.plan.operations import Operation, PythonCall
from argmax.engine.plan.views import View


class Gemm(NamedTuple):
    """A call to cuBLAS for `out = a @ b`, of two matrices or of two stacks of them.

    The layouts are those of a `MatMul` or a `StackedMatMul`. `part_of` is the operation that the product serves, which
    says how its factors may be rounded.
    """

    a: View
    b: View
    out: View
    part_of: Operation


class GpuCommand(NamedTuple):
    """A kernel launch, or a call to cuBLAS or to Python, with the views that it reads and writes.

    The views must take in all the memory that it uses, since both its stream and its memory are chosen by them. It sets
    every element of a view that it writes and does not read. A workspace is such a view, of a new buffer.
    """

    work: CudaLaunch | Gemm | PythonCall
    reads: Sequence[View]
    writes: Sequence[View]


def kernel_command(op: Operation, kernel: CudaKernel) -> GpuCommand:
    """The command for an operation that one kernel carries out alone."""
    return GpuCommand(CudaLaunch([kernel]), op.reads(), op.writes())


def gemm_command(a: View, b: View, out: View, part_of: Operation) -> GpuCommand:
    """The command for one `Gemm`."""
    return GpuCommand(Gemm(a, b, out, part_of), [a, b], [out])
