"""The parts of Chainer that are replaced during a trace, so that the trace sees every use of a variable's numbers.

A variable gives out its array as a `TracedArray`, and variables and function nodes take such an array back. The few
functions that compute with raw arrays are rewritten with function nodes.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.forking import ForkSafeLock
from argmax.engine.frontend.functions import Stepwise, write
from argmax.engine.frontend.traced_arrays import TracedArray, replace_traced, unread, with_numbers
from argmax.engine.frontend.watched_objects import contents_of, watched_object
from argmax.engine.guards.reads import watching_reads
from argmax.engine.guards.user_code import is_user_code

# The function nodes whose array attributes a plan reads anew in each call. In others, an array may decide a shape.
_HOLD_ARRAYS = {"Where", "GetItem", "Dropout", "Write", "BatchNormalization", "SoftmaxCrossEntropy", "ScatterAdd"}
_PLAIN = {bool, int, float, str, type(None)}
_CHAINER_CORE = {"chainer.variable", "chainer.function_node"}  # these pass arrays from variables to nodes

_lock = ForkSafeLock()


def hand_over_attributes(node: Any) -> None:
    """Replace the tracing proxies among a function node's attributes by the real arrays and objects."""
    function = node.function if isinstance(node, chainer.FunctionAdapter) else node
    name = type(function).__name__
    is_users = is_user_code(type(function).__module__)

    def array_of(traced: TracedArray) -> Array:
        is_mask = name in ("GetItem", "ScatterAdd") and traced.dtype == np.bool_  # its numbers decide a shape
        return traced.unread() if is_users or (name in _HOLD_ARRAYS and not is_mask) else traced.numbers(name)

    def handed_over(part: Any) -> Any:
        if type(part) in _PLAIN:
            return part
        if type(part) in (tuple, list):
            parts = [handed_over(item) for item in part]
            return part if all(new is old for new, old in zip(parts, part, strict=True)) else type(part)(parts)
        if type(part) is dict:  # no trace looks for arrays in one
            return part if is_users else with_numbers(part, name)
        return replace_traced(watched_object(part) if is_users else contents_of(part), array_of)

    vars(function).update({key: handed_over(part) for key, part in vars(function).items()})


def _traced_property(original: Any, is_raw_in_core: bool = True) -> property:
    """A version of one of a variable's array properties that gives a `TracedArray` to the traced code."""

    def get(owner: Any) -> Any:
        array = original.fget(owner)
        if array is None or type(array) is TracedArray or not watching_reads():
            return array
        is_raw = is_raw_in_core and sys._getframe(1).f_globals.get("__name__") in _CHAINER_CORE  # noqa: SLF001
        return array if is_raw else TracedArray(array)

    return property(get, original.fset and (lambda owner, array: original.fset(owner, unread(array))))


def _init_variable(original: Callable[..., None]) -> Callable[..., None]:
    return lambda variable, data=None, **options: original(variable, unread(data), **options)


def _apply_node(original: Callable[..., Any]) -> Callable[..., Any]:
    def apply(node: Any, inputs: Sequence[Any]) -> Any:
        if watching_reads():
            hand_over_attributes(node)
        return original(node, unread(inputs))

    return apply


def _as_array(original: Callable[..., Array]) -> Callable[..., Array]:
    """A version of `asarray` that leaves a traced array traced, as the original leaves an array as it is."""

    def asarray(a: Any, dtype: Any = None, *arguments: Any, **options: Any) -> Any:
        is_on_device = type(a) is TracedArray and isinstance(a, np.ndarray) == (original is _NUMPY_ASARRAY)
        if is_on_device and not arguments and not options and watching_reads():
            return a if dtype is None else a.astype(dtype, copy=False)
        return original(a.numbers("asarray") if type(a) is TracedArray else a, dtype, *arguments, **options)

    return asarray


def _stepwise(ufunc: np.ufunc, x: Variable | Array) -> Variable:
    return Stepwise(ufunc, x.dtype).of(x)


def _power_iteration(matrix: Variable, u: Array, iterations: int, eps: float) -> tuple[Array, Array]:
    """Spectral normalization's estimate of a matrix's first singular vectors (Miyato et al., 2018).

    It starts from the left vector `u`, and returns the new (left, right) vectors. `eps` keeps their normalization from
    dividing by 0.
    """
    left = chainer.as_variable(u)
    with chainer.no_backprop_mode():
        for _ in range(iterations):
            right = F.normalize(F.matmul(left, matrix), eps, axis=0)
            left = F.normalize(F.matmul(matrix, right), eps, axis=0)
    return left.array, right.array


class _BackendThatWrites:
    """A proxy for `chainer.backend` whose `copyto` is a function node, so that a trace sees the write.

    Spectral normalization stores its vector with `copyto`.
    """

    copyto = staticmethod(write)

    def __getattr__(self, name: str) -> Any:
        return getattr(chainer.backend, name)


_SPECTRAL = chainer.link_hooks.spectral_normalization
_NUMPY_ASARRAY = np.asarray
_CORE: Any = sys.modules["chainer.variable"]
_ARRAY_MODULES = [np, *([sys.modules["cupy"]] if sys.modules["chainer.backends.cuda"].available else [])]
_STAND_INS: list[tuple[Any, str, Any]] = [  # a module or a class, one of its attributes, and what replaces that
    (_CORE.Variable, "array", _traced_property(_CORE.Variable.array, is_raw_in_core=False)),
    (_CORE.Variable, "raw_array", _traced_property(_CORE.Variable.raw_array)),
    (_CORE.Variable, "grad", _traced_property(_CORE.Variable.grad)),
    (_CORE.VariableNode, "data", _traced_property(_CORE.VariableNode.data)),
    (_CORE.Variable, "__init__", _init_variable(_CORE.Variable.__init__)),
    (chainer.FunctionNode, "apply", _apply_node(chainer.FunctionNode.apply)),
    *((module, "asarray", _as_array(module.asarray)) for module in _ARRAY_MODULES),
    (F, "sign", functools.partial(_stepwise, np.sign)),
    (F, "floor", functools.partial(_stepwise, np.floor)),
    (F, "ceil", functools.partial(_stepwise, np.ceil)),
    (_SPECTRAL, "update_approximate_vectors", _power_iteration),
    (_SPECTRAL, "backend", _BackendThatWrites()),
]


@contextlib.contextmanager
def traceable_stand_ins() -> Iterator[None]:
    """Inside the block, replace the parts of Chainer that give out or use raw arrays by versions that can be traced.

    The replacements give the same results, so another thread may meet them without harm.
    """
    with _lock, contextlib.ExitStack() as stack:
        for module, name, stand_in in _STAND_INS:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, stand_in)
        yield
