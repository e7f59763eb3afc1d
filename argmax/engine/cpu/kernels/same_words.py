"""The kernel that compares scattered words of memory with the values that they should hold."""

import ctypes
import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from argmax.engine.cpu.jit import function_address
from argmax.engine.cpu.kernels.codegen import I64, Emitter
from argmax.engine.cpu.processor import Processor

Word = tuple[int, int]
"""The address of 8 bytes of memory, and the unsigned number that they should hold."""

# The kernel's table is one uint64 array: a header, the address and the value of each word, and room for a copy.
DIFFERS = 0  # set to 1 once a word has differed, and never cleared
COUNT = 1  # how many words there are
SOURCE = 2  # the address of further words, to copy if none differs
HEADER = 3


@dataclass(frozen=True)
class _SameWordsKernel:
    """Compares the table's words in order, and stops at the first that differs. If none does, it copies `task` more."""

    def emit(self, code: Emitter, cpu: Processor) -> None:
        b = code.builder
        table = code.function.args[0]
        end = b.add(b.shl(b.load(code.at(table, COUNT)), I64(1)), I64(HEADER))
        cursor = code.variable(I64(HEADER))
        copied = code.variable(I64(0))
        test, compare, differs, test_copy, copy, done = (b.append_basic_block() for _ in range(6))
        b.branch(test)

        b.position_at_end(test)
        b.cbranch(b.icmp_signed("<", b.load(cursor), end), compare, test_copy)
        b.position_at_end(compare)
        row = b.gep(table, [b.load(cursor)])
        b.store(b.add(b.load(cursor), I64(2)), cursor)
        found = b.load(b.inttoptr(b.load(row), I64.as_pointer()))
        b.cbranch(b.icmp_unsigned("==", found, b.load(code.at(row, 1))), test, differs)
        b.position_at_end(differs)
        b.store(I64(1), code.at(table, DIFFERS))
        b.branch(done)

        b.position_at_end(test_copy)
        number = b.load(copied)
        b.cbranch(b.icmp_signed("<", number, code.task.value), copy, done)
        b.position_at_end(copy)
        source = b.inttoptr(b.load(code.at(table, SOURCE)), I64.as_pointer())
        # An atomic load, so that LLVM does not turn the loop into a call of the C library.
        b.store(b.load_atomic(b.gep(source, [number]), "monotonic", 8), b.gep(table, [b.add(end, number)]))
        b.store(b.add(number, I64(1)), copied)
        b.branch(test_copy)
        b.position_at_end(done)


@functools.cache
def _kernel() -> "ctypes._FuncPointer":
    """The kernel as a function that keeps the GIL, so that no Python object changes while it runs."""
    return ctypes.PYFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(function_address(_SameWordsKernel()))


def _table(words: Sequence[Word], source: int = 0, room: int = 0) -> np.ndarray:
    return np.array([0, len(words), source, *(number for word in words for number in word), *[0] * room], np.uint64)


class SameWords:
    """A check that words of memory hold the given values, in one native call.

    A word is read only if all those before it are the same. So it may lie in memory that an earlier word points to.
    """

    def __init__(self, words: Sequence[Word]) -> None:
        table = _table(words)
        self._table = table.data
        self._compare = functools.partial(_kernel(), ctypes.c_void_p(table.ctypes.data), ctypes.c_int64(0))

    def hold(self) -> bool:
        """Whether each word has had its value at this call and at all earlier ones."""
        self._compare()
        return not self._table[DIFFERS]


def read_words(address: int, count: int, provided: Sequence[Word] = ()) -> list[Word] | None:
    """The `count` words from `address` on, or None if one of the words in `provided` differs.

    No other thread runs between that check and the reading, so `provided` can vouch that the memory is still there.
    """
    table = _table(provided, address, count)
    _kernel()(table.ctypes.data, count)
    if table[DIFFERS]:
        return None
    return list(zip(range(address, address + 8 * count, 8), table[len(table) - count :].tolist(), strict=True))
