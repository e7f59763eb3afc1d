"""A thin layer over llvmlite, so that a kernel reads like the loops that it emits."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir

IRValue: TypeAlias = Any
"""A value in the LLVM code being written, such as a number, a vector or a pointer. llvmlite has no type hints."""

IRType: TypeAlias = Any
"""The LLVM type of a value."""

I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
FLOAT = ir.FloatType()
DOUBLE = ir.DoubleType()
CACHE_LINE = 64  # bytes
KERNEL_TYPE = ir.FunctionType(ir.VoidType(), [I64.as_pointer(), I64])
"""Every kernel is `void kernel(int64 addresses[], int64 task)`."""


def _arithmetic(instruction: str) -> Callable[[Index, Index | int], Index]:
    def emit(self: Index, other: Index | int) -> Index:
        return Index(self.builder, getattr(self.builder, instruction)(self.value, as_value(other)))

    return emit


class Index:
    """A 64-bit integer in the kernel being written. Arithmetic on it with Python's operators emits instructions."""

    def __init__(self, builder: ir.IRBuilder, value: IRValue) -> None:
        self.builder = builder
        self.value = value

    __add__ = _arithmetic("add")
    __radd__ = _arithmetic("add")
    __mul__ = _arithmetic("mul")
    __rmul__ = _arithmetic("mul")
    __floordiv__ = _arithmetic("udiv")
    __mod__ = _arithmetic("urem")


def as_value(index: Index | int) -> IRValue:
    """The LLVM value of an index, which is a 64-bit constant for a Python int."""
    return index.value if isinstance(index, Index) else I64(int(index))


def unravel(index: Index | int, sizes: Sequence[int]) -> list[Index | int]:
    """The position along each axis of a flat index, the last axis running fastest."""
    positions: list[Index | int] = []
    for size in reversed(sizes[1:]):
        positions.insert(0, index % size)
        index = index // size
    return [index, *positions] if sizes else []


def ravel(positions: Sequence[Index | int], sizes: Sequence[int]) -> Index | int:
    """The flat index of a position along each axis, the last axis running fastest."""
    index: Index | int = 0
    for position, size in zip(positions, sizes, strict=True):
        index = index * size + position
    return index


def element_type(dtype: np.dtype[Any]) -> IRType:
    """The LLVM type of one element of a NumPy dtype."""
    return {"f4": FLOAT, "f8": DOUBLE}[dtype.str[1:]] if dtype.kind == "f" else ir.IntType(8 * dtype.itemsize)


class Emitter:
    """Writes the LLVM code of one kernel. Vectors may have any width: LLVM splits them to fit the processor.

    Attributes:
        has_bf16: Whether the code may use AVX512-BF16 instructions.
        module: The LLVM module that holds the kernel.
        function: The kernel, of the type `KERNEL_TYPE`.
        builder: llvmlite's builder, positioned where the next instruction goes.
        task: The kernel's second argument: the number of the task to run.
    """

    def __init__(self, name: str, has_bf16: bool) -> None:
        self.has_bf16 = has_bf16
        self.module = ir.Module(name)
        self.function = ir.Function(self.module, KERNEL_TYPE, name)
        self._variables = ir.IRBuilder(self.function.append_basic_block("variables"))
        self._body = self.function.append_basic_block("body")
        self.builder = ir.IRBuilder(self._body)
        self.task = Index(self.builder, self.function.args[1])

    def finish(self) -> str:
        """End the kernel's function, and return its module as LLVM assembly text."""
        self._variables.branch(self._body)
        self.builder.ret_void()
        return str(self.module)

    def pointer(self, number: int, element: IRType = FLOAT) -> IRValue:
        """A pointer to the kernel's operand with the given number, whose elements have the type `element`."""
        address = self.builder.load(self.builder.gep(self.function.args[0], [I64(number)]))
        return self.builder.inttoptr(address, element.as_pointer())

    def at(self, pointer: IRValue, offset: Index | int) -> IRValue:
        """A pointer to the element that lies `offset` elements after `pointer`."""
        return self.builder.gep(pointer, [as_value(offset)], inbounds=True)

    def variable(self, initial: IRValue) -> IRValue:
        """A new mutable variable, which LLVM keeps in a register. Use the builder's `load` and `store` on it."""
        slot = self._variables.alloca(initial.type)
        self.builder.store(initial, slot)
        return slot

    def scratch(self, floats: int) -> IRValue:
        """A pointer to room for `floats` float32 values on the thread's stack, which begins at a cache line."""
        memory = self._variables.alloca(FLOAT, floats)
        memory.align = CACHE_LINE
        return memory

    @contextlib.contextmanager
    def loop(self, count: int) -> Iterator[Index | int]:
        """Emit `for index in range(count)` around the `with` block's code. The count must be at least 1."""
        if count == 1:
            yield 0
            return
        builder = self.builder
        before = builder.block
        body = builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        index = builder.phi(I64)
        yield Index(builder, index)
        following = builder.add(index, I64(1))
        after = builder.append_basic_block()
        index.add_incoming(I64(0), before)
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, I64(count)), body, after)
        builder.position_at_end(after)

    @contextlib.contextmanager
    def loops(self, counts: Sequence[int]) -> Iterator[list[Index | int]]:
        """Emit nested loops around the `with` block's code, outermost first, and give their indices."""
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(self.loop(count)) for count in counts]

    def pieces(self, total: int, size: int) -> Iterator[tuple[Index | int, int]]:
        """Emit a loop over `range(total)` in pieces of `size`, and yield each piece's (start, length).

        The body of the caller's `for` is emitted up to twice: in a loop over the whole pieces, and for the remainder.
        """
        if total >= size:
            with self.loop(total // size) as piece:
                yield piece * size, size
        if total % size:
            yield total - total % size, total % size

    def constant(self, value: float, width: int, element: IRType = FLOAT) -> IRValue:
        """A constant vector with `value` in each of its `width` lanes."""
        return ir.Constant(ir.VectorType(element, width), [value] * width)

    def load(self, pointer: IRValue, width: int, stride: int = 1) -> IRValue:
        """Load a vector of `width` elements that lie `stride` apart. A stride of 0 repeats one element."""
        builder = self.builder
        vector_type = ir.VectorType(pointer.type.pointee, width)
        if stride == 1:
            return builder.load(builder.bitcast(pointer, vector_type.as_pointer()), align=1)
        vector = ir.Constant(vector_type, ir.Undefined)
        for lane in range(width if stride else 1):
            vector = builder.insert_element(vector, builder.load(self.at(pointer, lane * stride)), I32(lane))
        return vector if stride else builder.shuffle_vector(vector, vector, self.constant(0, width, I32))

    def store(self, pointer: IRValue, vector: IRValue, stride: int = 1) -> None:
        """Store a vector's lanes from `pointer` on, `stride` elements apart."""
        if stride == 1:
            self.builder.store(vector, self.builder.bitcast(pointer, vector.type.as_pointer()), align=1)
            return
        for lane in range(vector.type.count):
            self.builder.store(self.builder.extract_element(vector, I32(lane)), self.at(pointer, lane * stride))

    def call(self, name: str, returns: IRType, *arguments: IRValue) -> IRValue:
        """Call an external function or an LLVM intrinsic by its name, declaring it on first use."""
        signature = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.builder.call(self.module.globals.get(name) or ir.Function(self.module, signature, name), arguments)

    def math(self, intrinsic: str, *vectors: IRValue) -> IRValue:
        """Apply an elementwise LLVM intrinsic, such as "sqrt" or "fmuladd", to vectors of one type."""
        kind = vectors[0].type
        return self.call(f"llvm.{intrinsic}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)

    def nonzero_bits(self, vector: IRValue) -> IRValue:
        """A 64-bit mask with a bit set for each lane of a float32 vector that is not +0. It takes up to 64 lanes."""
        builder = self.builder
        lanes = vector.type.count
        integers = builder.bitcast(vector, ir.VectorType(I32, lanes))
        flags = builder.icmp_unsigned("!=", integers, self.constant(0, lanes, I32))
        return builder.zext(builder.bitcast(flags, ir.IntType(lanes)), I64)

    def prefetch(self, pointer: IRValue) -> None:
        """Start bringing a cache line into the second-level cache. Any address is harmless."""
        bytes_pointer = self.builder.bitcast(pointer, I8.as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), bytes_pointer, I32(0), I32(2), I32(1))
