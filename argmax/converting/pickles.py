"""Reads a pickle as plain data. Nothing that it names is imported or called.

`pickle.Unpickler` is not used even with its `find_class` shut, since a few bytes can still make it allocate gigabytes,
or hash a tuple that is nested deep enough to crash the process.
"""

import pickletools
import re
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

MOST_OPCODES = 2_000_000  # a tensor takes about 25
_LITERAL = re.compile(r"(SHORT_)?BIN(INT|FLOAT|UNICODE|BYTES|STRING)\d?|LONG\d|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_NUMBER_TYPE = re.compile(r"[biuf][1248]")


@dataclass(eq=False, repr=False)
class Record:
    """What a pickle says of an object, in the place of that object.

    Attributes:
        name: The class or function that would make it, with its module, such as `gymnasium.spaces.box.Box`.
        arguments: What that would be called with. None for the class or the function itself.
        state: What the object would be given afterwards, which is usually a dictionary of its attributes.
    """

    name: str
    arguments: tuple[Any, ...] | None = None
    state: Any = None

    @property
    def short_name(self) -> str:
        """The name without its module, which often changes from one version of a library to the next."""
        return self.name.rpartition(".")[2]


def read_pickle(file: BinaryIO, references: list[Record] | None = None) -> Any:
    """Read the next pickle in a file, as numbers, texts, bytes, tuples, lists, dictionaries and `Record`s.

    A dictionary keeps only the entries whose keys are text. A reference to data outside the pickle is a `Record` with
    an empty name, and is also added to `references`. The result may contain itself, so never print or hash it.
    """
    machine = _Machine()
    for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
        if count > MOST_OPCODES:
            raise ValueError(f"a pickle has more than {MOST_OPCODES:,} opcodes")
        machine.follow(opcode.name, argument)
        if opcode.name == "BINPERSID" and references is not None:
            references.append(machine.stack[-1])
    return machine.stack.pop()


def as_array(value: Any) -> np.ndarray:
    """The numbers of a pickled NumPy array or scalar, or of a plain number. Raises ValueError for anything else."""
    match value:
        case int() | float():
            return np.array(value, type(value))
        case Record(short_name="scalar", arguments=(dtype, bytes(data))):
            return np.frombuffer(data, _as_dtype(dtype)).reshape(())
        case Record(short_name="_reconstruct", state=(_, tuple(shape), dtype, bool(is_fortran), bytes(data))):
            return np.frombuffer(data, _as_dtype(dtype)).reshape(shape, order="F" if is_fortran else "C")
        case Record(short_name="_frombuffer", arguments=(data, dtype, tuple(shape), "K", tuple(axes))):
            return np.frombuffer(data, _as_dtype(dtype)).reshape(shape).transpose(axes)
        case Record(short_name="_frombuffer", arguments=(data, dtype, tuple(shape), "C" | "F" as order, *_)):
            return np.frombuffer(data, _as_dtype(dtype)).reshape(shape, order=order)
    raise ValueError("a pickle holds something else where an array should be")


def _as_dtype(value: Any) -> np.dtype[Any]:
    match value:
        case Record(short_name="dtype", arguments=(str(code), *_), state=(_, "<" | ">" | "|" as byte_order, *_)):
            if _NUMBER_TYPE.fullmatch(code):
                dtype: np.dtype[Any] = np.dtype(byte_order + code)
                return dtype
    raise ValueError("an array in a pickle does not hold numbers")


class _Machine:
    """The stack machine of pickle's binary protocols, which makes a `Record` wherever the real one runs code."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def follow(self, opcode: str, argument: Any) -> None:
        """Carry out one opcode."""
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "POP" | "POP_MARK":
                self._take(1 if opcode == "POP" else None)
            case "APPEND" | "APPENDS" | "ADDITEMS":
                items = self._take(1 if opcode == "APPEND" else None)
                if isinstance(stack[-1], list):
                    stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if opcode == "SETITEM" else None)
                if isinstance(stack[-1], dict):
                    pairs = zip(items[::2], items[1::2], strict=True)
                    stack[-1].update((key, value) for key, value in pairs if isinstance(key, str))
            case "BUILD":
                state = stack.pop()
                if isinstance(stack[-1], Record):
                    stack[-1].state = state
            case _:
                stack.append(self._value(opcode, argument))

    def _value(self, opcode: str, argument: Any) -> Any:
        """The value that an opcode pushes, after taking its operands off the stack."""
        match opcode:
            case "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_DICT":
                return {}
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "TUPLE" | "FROZENSET":
                return tuple(self._take(None))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(opcode[-1])))
            case "GLOBAL":
                return Record(argument.replace(" ", "."))
            case "STACK_GLOBAL":
                return Record(".".join(text[:200] for text in self._take(2)))
            case "BINPERSID":
                return Record("", *self._take(1))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                maker, arguments, *_ = self._take(3 if opcode == "NEWOBJ_EX" else 2)
                return {} if maker.name == "collections.OrderedDict" else Record(maker.name, arguments)
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if not _LITERAL.fullmatch(opcode):
            raise ValueError(f"a pickle has the opcode {opcode}, which no saved model needs")
        return argument

    def _take(self, count: int | None) -> list[Any]:
        """Remove and return the last `count` values of the stack, or all since the latest mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        if start < 0:
            raise ValueError("a pickle takes more values than it has given")
        taken = self.stack[start:]
        del self.stack[start:]
        return taken
