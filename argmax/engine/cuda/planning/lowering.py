"""Turns a plan's operations into commands for a GPU, and places their temporaries. This needs no CuPy and no card."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from argmax.engine.cuda import routine_kernel
from argmax.engine.cuda.kernels import C_TYPES, CudaKernel, blocks_for
from argmax.engine.cuda.planning.commands import GpuCommand, gemm_command, kernel_command
from argmax.engine.cuda.planning.convolutions import convolution_commands
from argmax.engine.cuda.planning.cudnn_commands import ChooseAlgorithm
from argmax.engine.cuda.planning.joining import join_launches
from argmax.engine.cuda.planning.maps import gather_command, map_commands, scatters_after
from argmax.engine.cuda.planning.memory import share_blocks, temporaries
from argmax.engine.cuda.planning.products import matmul_commands
from argmax.engine.cuda.planning.shift import shift_kernel
from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    Map,
    MatMul,
    Operation,
    PythonCall,
    ShiftImages,
    StackedMatMul,
    Take,
)
from argmax.engine.plan.routines import Routine
from argmax.engine.plan.views import Buffer, View


class GpuPlan(NamedTuple):
    """A plan as a GPU runs it.

    Attributes:
        placed: Gives, for any of the commands' views, the view of the memory in which it really lies.
        is_serial: Whether the commands must run in their order, because one calls Python.
    """

    commands: list[GpuCommand]
    placed: Callable[[View], View]
    is_serial: bool

    def accesses(self) -> list[tuple[list[View], list[View]]]:
        """The memory that each command reads, and the memory that it writes."""
        return [([*map(self.placed, one.reads)], [*map(self.placed, one.writes)]) for one in self.commands]

    @property
    def bytes(self) -> int:
        """How much memory the plan's temporaries and workspaces take."""
        return sum(buffer.bytes for buffer in self.buffers())

    def buffers(self) -> list[Buffer]:
        """The memory in which the plan's temporaries and workspaces lie."""
        return temporaries(view for reads, writes in self.accesses() for view in (*reads, *writes))


def lower_for_gpu(operations: Sequence[Operation], choose: ChooseAlgorithm | None = None) -> GpuPlan:
    """Choose the commands for a plan's operations, join their launches, and let their temporaries share memory.

    `choose` says which large convolutions go to cuDNN. Without it, none does.
    """
    commands = list(_commands(operations, choose))
    # A callback may touch memory that it does not declare, so a plan that has one must run in its given order.
    is_serial = any(isinstance(operation, PythonCall) for operation in operations)
    joined = commands if is_serial else join_launches(commands)
    return GpuPlan(joined, share_blocks(commands, joined), is_serial)


def _commands(operations: Sequence[Operation], choose: ChooseAlgorithm | None) -> Iterator[GpuCommand]:
    place = 0
    while place < len(operations):
        if scatters := scatters_after(operations, place):
            yield gather_command(operations[place].writes()[0], scatters)
        else:
            yield from _commands_for(operations[place], choose)
        place += 1 + len(scatters)


def _commands_for(op: Operation, choose: ChooseAlgorithm | None) -> Iterator[GpuCommand]:
    """The kernel launches, library calls and Python calls that carry out one operation, in order."""
    match op:
        case Map():
            yield from map_commands(op)
        case MatMul():
            yield from matmul_commands(op)
        case StackedMatMul():
            yield gemm_command(op.a, op.b, op.out, op)
        case Convolution() | ConvolutionWeightGradient() | ConvolutionInputGradient():
            yield from convolution_commands(op, choose)
        case Take():
            yield kernel_command(op, _take(op))
        case ShiftImages():
            yield kernel_command(op, shift_kernel(op))
        case Routine():
            yield kernel_command(op, routine_kernel.routine_kernel(op))
        case PythonCall():
            yield GpuCommand(op, op.inputs, op.outputs)


def _take(op: Take) -> CudaKernel:
    word_bytes = math.gcd(op.out.shape[1], 8)
    words = op.out.size // word_bytes
    constants = {"WORDS": words, "ROW_WORDS": op.out.shape[1] // word_bytes}
    members = f"  typedef {C_TYPES[f'uint{8 * word_bytes}']} Word;\n"
    views = [op.out, op.indices, op.source]
    return CudaKernel(routine_kernel.SOURCE, "take_rows", constants, views, blocks_for(words), members)
