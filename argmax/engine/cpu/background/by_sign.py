"""The kernel that runs only some of another kernel's tasks, as the data decides."""

from dataclasses import dataclass

from argmax.engine.cpu.jit import KernelSpec
from argmax.engine.cpu.kernels.codegen import FLOAT, Emitter
from argmax.engine.cpu.processor import Processor


@dataclass(frozen=True)
class BySignKernel:
    """Runs a task of `kernel` only if that task's number in one more operand is negative, or only if it is not.

    Unlike a launch's gate, this needs nothing from the other tasks, so no thread waits for the decision.
    """

    kernel: KernelSpec
    operand: int  # the position of the operand that has a float32 for each task
    if_negative: bool

    def emit(self, code: Emitter, cpu: Processor) -> None:
        builder = code.builder
        is_negative = builder.fcmp_ordered("<", builder.load(code.at(code.pointer(self.operand), code.task)), FLOAT(0))
        with builder.if_then(is_negative if self.if_negative else builder.not_(is_negative)):
            self.kernel.emit(code, cpu)
