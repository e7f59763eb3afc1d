"""The commands that a GPU is given: kernel launches and library calls, on views. Describing them needs no card."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from argmax.engine.cuda.kernels import CudaKernel, CudaLaunch
from argmax.engine.plan.operations import Operation, PythonCall
from argmax.engine.plan.views import Shape, View

Direction = Literal["forward", "input gradient", "weight gradient"]


class Gemm(NamedTuple):
    """A call to cuBLAS for `out = a @ b`, of two matrices or of two stacks of them.

    The layouts are those of a `MatMul` or a `StackedMatMul`. `part_of` is the operation that the product serves, which
    says how its factors may be rounded.
    """

    a: View
    b: View
    out: View
    part_of: Operation


class CudnnProblem(NamedTuple):
    """One direction of a convolution without padding, by all that the choice of its algorithm depends on.

    The shapes are (samples or filters, channels, rows, columns). `rounding` is `float32`, `tf32` or `bf16`.
    """

    direction: Direction
    image: Shape
    filters: Shape
    result: Shape
    stride: Shape
    dilation: Shape
    rounding: str

    @property
    def written(self) -> int:
        """Which of the image (0), the filters (1) and the result (2) it computes, or computes the gradient of."""
        return ("input gradient", "weight gradient", "forward").index(self.direction)


class CudnnAlgorithm(NamedTuple):
    """One of cuDNN's algorithms for a problem, with the size of the workspace that it needs for that problem."""

    number: int
    workspace_floats: int


class CudnnCall(NamedTuple):
    """A call to cuDNN. `operands` are the image, the filters and the result, each dense and channels-last."""

    problem: CudnnProblem
    algorithm: CudnnAlgorithm
    operands: tuple[View, ...]
    workspace: View


class GpuCommand(NamedTuple):
    """A kernel launch, or a call to cuBLAS, cuDNN or Python, with the views that it reads and writes.

    The views must take in all the memory that it uses, since both its stream and its memory are chosen by them. It sets
    every element of a view that it writes and does not read. A workspace is such a view, of a new buffer.
    """

    work: CudaLaunch | Gemm | CudnnCall | PythonCall
    reads: Sequence[View]
    writes: Sequence[View]


def kernel_command(op: Operation, kernel: CudaKernel) -> GpuCommand:
    """The command for an operation that one kernel carries out alone."""
    return GpuCommand(CudaLaunch([kernel]), op.reads(), op.writes())


def gemm_command(a: View, b: View, out: View, part_of: Operation) -> GpuCommand:
    """The command for one `Gemm`."""
    return GpuCommand(Gemm(a, b, out, part_of), [a, b], [out])
