"""Copies of a GPU's arrays on the host, on which the CPU can do what the GPU is about to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, address, allocation, array_module, to_numpy
from argmax.engine.devices import Cpu
from argmax.engine.plan.operations import LoadedPlan, Operation, PythonCall, Take
from argmax.engine.plan.routines import Routine
from argmax.engine.plan.views import Buffer, View


class HostCopy:
    """Downloads each block of a GPU's memory when it is first asked for. Arrays that overlap there do so here too."""

    def __init__(self) -> None:
        self._blocks: dict[int, np.ndarray] = {}
        self._buffers: dict[Buffer, Buffer] = {}

    def array(self, original: Array) -> np.ndarray:
        """The host's twin of an array."""
        if isinstance(original, np.ndarray) or not original.size:
            return to_numpy(original)
        start = allocation(original)
        if start not in self._blocks:
            cupy = array_module(original)
            memory: Any = original.data.mem
            self._blocks[start] = cupy.ndarray((memory.size,), np.uint8, cupy.cuda.MemoryPointer(memory, 0)).get()
        offset = address(original) - start
        return np.ndarray(original.shape, original.dtype, self._blocks[start], offset, original.strides)

    def load(self, operations: Sequence[Operation]) -> LoadedPlan:
        """Compile operations on a GPU's arrays for the CPU, which runs them on those arrays' twins."""
        return Cpu(threads=1).load([self._operation(operation) for operation in operations])

    def _operation(self, op: Operation) -> Operation:
        if isinstance(op, Routine):
            operands = tuple(map(self._view, op.operands))
            return replace(op, operands=operands, written=tuple(map(self._view, op.written)))
        if isinstance(op, Take) and (source := op.source.buffer.external_array) is not None:
            # The source may be all of a replay's frames, so only the chosen rows are downloaded.
            def take(inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
                outputs[0][...] = to_numpy(source[array_module(source).asarray(inputs[0])])

            return PythonCall(take, (self._view(op.indices),), (self._view(op.out),))
        return op.with_views(self._view)

    def _view(self, view: View) -> View:
        buffer = view.buffer
        if buffer not in self._buffers:
            original = buffer.external_array
            twin = None if original is None else self.array(original)
            self._buffers[buffer] = Buffer(
                buffer.size, buffer.dtype, twin, buffer.fill, buffer.contents, buffer.is_external
            )
        return replace(view, buffer=self._buffers[buffer])
