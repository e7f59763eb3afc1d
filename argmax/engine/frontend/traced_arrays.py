"""The arrays that code gets during a trace, which record or refuse whatever is done with their numbers.

They follow JAX's tracers. They are no subclass of NumPy's or CuPy's array and have no buffer, so compiled code cannot
read their memory either: every way to the numbers leads through a method here.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, address, allocation, array_module, is_array
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.array_functions import ARRAY_FUNCTIONS
from argmax.engine.frontend.functions import write
from argmax.engine.guards import statistics
from argmax.engine.guards.reads import current_reads, watching_reads

CURE = "Use chainer.functions on the variables themselves, and F.where in the place of `if`"
FLOAT32_CURE = "Make your own arrays float32"
_LAYOUT = {"shape", "dtype", "ndim", "size", "itemsize", "nbytes", "device"}
_LAYOUT_FUNCTIONS = {"shape", "ndim", "size", "result_type", "zeros_like", "ones_like", "empty_like", "full_like"}
_VIEWS = {"getitem", "reshape", "transpose", "ravel", "squeeze", "expand_dims", "swapaxes", "broadcast_to", "astype"}
_WRITING_METHODS = {"fill", "put", "sort", "partition", "resize", "setfield"}
_BINARY = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "matmul": "matmul"}
_BINARY |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor", "floordiv": "floor_divide"}
_BINARY |= {"mod": "remainder", "lshift": "left_shift", "rshift": "right_shift"}
_OTHERS = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
_OTHERS |= {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert", "getitem": "getitem"}
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, bytes, str, repr, format, round, hash)},
    "index": operator.index,
    "contains": operator.contains,
    "buffer": lambda array, flags: memoryview(array),
    "array": lambda array, dtype=None, copy=None: np.array(array, dtype, copy=copy),
    "reduce_ex": lambda array, protocol: array.__reduce_ex__(protocol),
}


class TracedArray:
    """A proxy for an array during a trace, which sees every use of it. Outside a trace it acts as the array itself.

    A variable's array has other numbers in each call. What is computed from it is recorded as function nodes, and
    taking its numbers out ends the trace. An array that `is_held` belongs to a user's object. Its numbers may be taken
    out, and the compiled code then assumes that they stay the same, unless the traced call itself writes them.
    """

    __slots__ = ("_array", "_is_held")

    def __init__(self, array: Array, is_held: bool = False) -> None:
        self._array = array
        self._is_held = is_held

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # type: ignore[override,unused-ignore]
        """The array's own class, so that `isinstance` gives the same answers as outside a trace."""
        return type(self._array)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Any:
        return iter([_call("getitem", operator.getitem, self, row) for row in range(len(self))])

    def __setitem__(self, index: Any, value: Any) -> None:
        if not (self._may_be_written() and self._record_write(index, value)):
            _write(operator.setitem, self, index, value)

    def __getattr__(self, name: str) -> Any:
        if name in _LAYOUT:
            return getattr(self._array, name)
        if name == "T":
            return self.transpose()
        if not callable(getattr(type(self._array), name)):
            return getattr(self.numbers(name), name)

        def method(array: Array, *arguments: Any, **options: Any) -> Any:
            return getattr(array, name)(*arguments, **options)

        return (
            functools.partial(_write, method, self)
            if name in _WRITING_METHODS
            else functools.partial(_call, name, method, self)
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call(name, getattr(ufunc, method), *inputs, **options)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function.__name__ in _LAYOUT_FUNCTIONS and arguments and arguments[0] is self:
            return function(self._array, *with_numbers(arguments[1:], function.__name__), **options)
        return _call(function.__name__, function, *arguments, **options)

    def unread(self) -> Array:
        """The real array, for a variable or a function node, through which compiled code reads it anew in each call."""
        return self._array

    def is_held(self) -> bool:
        """Whether the array belongs to a user's object, rather than to a variable."""
        return self._is_held

    def is_statistic(self) -> bool:
        """Whether the array belongs to a user's object, and the traced call is known to write it."""
        reads = current_reads()
        return self._is_held and reads is not None and reads.statistics.is_written(self._array)

    def in_place(self, name: str, other: Any) -> Any:
        """Do `self += other` or the like, where `name` is the operator's, such as `add`."""
        is_an_element = not self.ndim and not self._is_held and watching_reads()  # which NumPy gives as a number
        if not (is_an_element or self._may_be_written()):
            _write(getattr(operator, f"__i{name}__"), self, other)
            return self
        result = getattr(operator, f"__{name}__")(self, other)
        if is_an_element:
            return result
        self[...] = result
        return self

    def _may_be_written(self) -> bool:
        reads = watching_reads()
        return self._is_held and reads is not None and reads.statistics.may_write(self._array)

    def _record_write(self, index: Any, value: Any) -> bool:
        """Do `self[index] = value` as a function node, and tell whether that was possible."""
        reads = watching_reads()
        assert reads
        index = index if isinstance(index, tuple) else (index,)
        if not all(part is ... or isinstance(part, int | np.integer | slice | None) for part in index):
            return False
        target = self._array[index if any(part is ... for part in index) else (*index, ...)]
        if isinstance(value, chainer.Variable) or not target.size:
            return False
        reads.statistics.written.add(allocation(target))
        with chainer.no_backprop_mode():
            x = _variable_of(value) if type(value) is TracedArray else array_module(target).array(value, np.float32)
            x = F.cast(x, np.float32)
            write(target, F.broadcast_to(F.reshape(x, x.shape[max(x.ndim - target.ndim, 0) :]), target.shape))
        return True

    def numbers(self, use: str) -> Array:
        """The real array, for code that the trace cannot see into, which `use` names.

        For a variable's array this ends the trace. For a user's own array, its contents are assumed to stay the same.
        """
        array = self._array
        if not self._is_held and (reads := current_reads()):
            reads.refuse(f"it takes the numbers out of a variable's array, with `{use}`", CURE)
        if self.is_statistic() and (reads := watching_reads()):
            reads.refuse(f"it takes the numbers out of an array that it also writes, with `{use}`", CURE)
        if reads := watching_reads():
            contents = array.tobytes()
            key = (address(array), array.shape, array.strides, array.dtype)
            reads.assume(key, lambda: array.tobytes() == contents, array)
        return array


def replace_traced(value: Any, replace: Callable[[TracedArray], Any]) -> Any:
    """`value` with `replace` applied to each traced array, also within tuples, lists and dictionaries."""
    if type(value) is TracedArray:
        return replace(value)
    if type(value) in (tuple, list):
        return type(value)(replace_traced(part, replace) for part in value)
    if type(value) is dict:
        return {key: replace_traced(part, replace) for key, part in value.items()}
    if type(value) is slice:
        return slice(*with_numbers((value.start, value.stop, value.step), "a slice"))
    return value


def unread(value: Any) -> Any:
    """`value` with each traced array replaced by the array itself, without that counting as a read."""
    return replace_traced(value, TracedArray.unread)


def with_numbers(value: Any, use: str) -> Any:
    """`value` with each traced array replaced by its numbers, which counts as a read of them by `use`."""
    return replace_traced(value, lambda array: array.numbers(use))


def traced_in(value: Any) -> list[TracedArray]:
    """The traced arrays in `value`, also within tuples, lists and dictionaries."""
    found: list[TracedArray] = []
    replace_traced(value, found.append)
    return found


def _call(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Call one of NumPy's functions on traced arrays: as function nodes if need be, and if that is possible."""
    traced = traced_in((arguments, options))
    if not traced:  # NumPy found one in a container of another kind, and would only hand it back again
        raise TypeError(f"{name} takes traced arrays only in tuples and lists")
    if traced_in(options.get("out")):
        return _write(function, *arguments, **options)
    result = None
    if watching_reads() and not all(array.is_held() for array in traced):
        result = _record(name, function, arguments, options)
    elif watching_reads() and name in _VIEWS and len(traced) == 1 and traced[0] is arguments[0]:
        result = _part_of_held(name, function, arguments, options)
    if result is None and watching_reads() and any(array.is_statistic() for array in traced):
        result = _record(name, function, arguments, options)
    if result is not None:
        return result
    is_in_double = any(array.is_held() and array.dtype == np.float64 for array in traced)
    if is_in_double and not all(array.is_held() for array in traced) and (reads := watching_reads()):
        reads.refuse(f"it takes the numbers out of a variable's array, with `{name}` in float64", FLOAT32_CURE)
    return function(*with_numbers(arguments, name), **with_numbers(options, name))


def _record(name: str, function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """The result of a call as a traced array, computed by function nodes. None if they cannot do just as NumPy does."""
    if name not in ARRAY_FUNCTIONS or options.get("out") is not None:
        return None
    expected = function(*unread(arguments), **unread(options))
    if not hasattr(expected, "dtype") or (expected.dtype.kind == "f" and expected.dtype != np.float32):
        return None
    if name == "getitem":  # an index stays an array, as it does for a variable
        operands = [replace_traced(arguments[0], _variable_of), arguments[1]]
    else:
        operands = replace_traced(arguments, _variable_of)
    try:
        with chainer.no_backprop_mode():
            found = ARRAY_FUNCTIONS[name](*operands, **options)
    except Exception:
        return None
    return found.array if (found.shape, found.dtype) == (expected.shape, expected.dtype) else None


def _variable_of(array: TracedArray) -> Variable:
    """A traced array as a variable. That of a statistic is a copy, which a later write leaves as it is."""
    variable = chainer.as_variable(array.unread())
    return variable * 1 if array.is_statistic() else variable


def _part_of_held(name: str, function: Callable[..., Any], arguments: Any, options: Any) -> Any:
    """A view or an element of a user's own array, which counts as a read of that part at most. Otherwise None."""
    array = arguments[0].unread()
    result = function(array, *arguments[1:], **options)
    if is_array(result) and allocation(result) == allocation(array):
        return TracedArray(result, is_held=True)
    if name == "getitem" and not arguments[0].is_statistic() and (reads := watching_reads()):
        index = arguments[1]
        if isinstance(result, np.generic):  # an array of no dimensions gives its bytes sooner than a number does
            index = (*index, ...) if isinstance(index, tuple) else (index, ...)
        contents = array[index].tobytes()
        reads.assume(
            (address(array), array.strides, repr(index), contents), lambda: array[index].tobytes() == contents, array
        )
        return result
    return None


def _write(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    if reads := watching_reads():
        reads.refuse("it changes an array in place, outside Chainer's functions", statistics.CURE)
    return function(*unread(arguments), **unread(options))


def _operator(name: str, function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def apply(*operands: Any) -> Any:
        if isinstance(operands[-1], chainer.Variable):  # as an array does, leave it to the variable's own operator
            return NotImplemented
        return _call(name, function, *(reversed(operands) if is_reflected else operands))

    return apply


def _conversion(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    use = {"bool": "if", "array": "NumPy"}.get(name, name)
    return lambda self, *arguments, **options: function(self.numbers(use), *arguments, **options)


def _add_special_methods() -> None:
    """Give `TracedArray` Python's operators and conversions, which are looked up on the class."""
    methods = {short: _operator(name, getattr(operator, f"__{short}__")) for short, name in (_BINARY | _OTHERS).items()}
    for short, name in _BINARY.items():
        methods[f"r{short}"] = _operator(name, getattr(operator, f"__{short}__"), is_reflected=True)
        methods[f"i{short}"] = functools.partialmethod(TracedArray.in_place, short)  # type: ignore[assignment]
    methods |= {name: _conversion(name, function) for name, function in _CONVERSIONS.items()}
    for short, method in methods.items():
        setattr(TracedArray, f"__{short}__", method)


_add_special_methods()
