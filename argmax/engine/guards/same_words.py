"""A native loop that compares scattered words of memory with the values that they should hold.

The CPU's kernels are made by code that itself needs the guards, so this one function is given to LLVM as text.
"""

import ctypes
import functools
from collections.abc import Callable, Sequence

import llvmlite.binding as llvm
import numpy as np

from argmax.engine.forking import ForkSafeLock

Word = tuple[int, int]
"""The address of 8 bytes of memory, and the unsigned number that they should hold."""

# The function takes one uint64 array: the number of words, the address and the number of further words to copy if none
# differs, then each word's address and value, and then room for the copy. It gives 1 if no word differs.
_SOURCE = """
define i32 @same_words(ptr %table) {
start:
  %count = load i64, ptr %table
  %first = getelementptr i64, ptr %table, i64 3
  %end = getelementptr [2 x i64], ptr %first, i64 %count
  br label %next
next:
  %row = phi ptr [%first, %start], [%following, %compare]
  %is_done = icmp eq ptr %row, %end
  br i1 %is_done, label %same, label %compare
compare:
  %address = load ptr, ptr %row
  %found = load volatile i64, ptr %address
  %expected_at = getelementptr i64, ptr %row, i64 1
  %expected = load i64, ptr %expected_at
  %following = getelementptr i64, ptr %row, i64 2
  %is_same = icmp eq i64 %found, %expected
  br i1 %is_same, label %next, label %differs
differs:
  ret i32 0
same:
  %source_at = getelementptr i64, ptr %table, i64 1
  %source = load ptr, ptr %source_at
  %left_at = getelementptr i64, ptr %table, i64 2
  %to_copy = load i64, ptr %left_at
  br label %next_copy
next_copy:
  %number = phi i64 [0, %same], [%next_number, %copy]
  %is_copied = icmp eq i64 %number, %to_copy
  br i1 %is_copied, label %done, label %copy
copy:
  %from = getelementptr i64, ptr %source, i64 %number
  %to = getelementptr i64, ptr %end, i64 %number
  %word = load volatile i64, ptr %from
  store i64 %word, ptr %to
  %next_number = add i64 %number, 1
  br label %next_copy
done:
  ret i32 1
}
"""
_lock = ForkSafeLock()


@functools.cache
def _function() -> Callable[[object], int]:
    """The compiled function. It keeps the GIL, so that no Python object changes while it runs."""
    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(_SOURCE), machine)
        engine.finalize_object()
        function = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(engine.get_function_address("same_words"))
    vars(function)["engine"] = engine  # which owns the machine code
    return function


def _table(words: Sequence[Word], source: int = 0, room: int = 0) -> np.ndarray:
    return np.array([len(words), source, room, *(number for word in words for number in word), *[0] * room], np.uint64)


class SameWords:
    """A check that words of memory hold the given values, in one native call.

    A word is read only if all those before it are the same. So it may lie in memory that an earlier word points to.

    Attributes:
        hold: Tells whether each word has its value.
    """

    def __init__(self, words: Sequence[Word]) -> None:
        self._table = _table(words)
        self.hold = functools.partial(_function(), ctypes.c_void_p(self._table.ctypes.data))


def read_words(address: int, count: int, provided: Sequence[Word] = ()) -> list[Word] | None:
    """The `count` words from `address` on, or None if one of the words in `provided` differs.

    No other thread runs between that check and the reading, so `provided` can vouch that the memory is still there.
    """
    table = _table(provided, address, count)
    if not _function()(table.ctypes.data):
        return None
    return list(zip(range(address, address + 8 * count, 8), table[len(table) - count :].tolist(), strict=True))
