"""Chainer functions of our own, for what a compiled function needs and Chainer does only with raw arrays.

Each runs in plain Chainer too. A `count` is a float64 array of one element, which says how many calls came before.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from argmax.engine.arrays import Array, array_module, to_numpy
from argmax.engine.chainer_loader import Variable, chainer
from argmax.engine.random_streams import derive_seed, numbers_at, stream_numbers

BELOW_ONE = 1 - 2.0**-24  # the largest float32 that is


class _Flat(chainer.FunctionNode):
    """A function through which no gradient flows."""

    def of(self, *inputs: Variable | Array) -> Variable:
        with chainer.no_backprop_mode():
            (result,) = self.apply(inputs)
        return chainer.Variable(result.array, requires_grad=False)


class Stepwise(_Flat):
    """A NumPy ufunc whose graph is made of steps: a comparison, the sign, or rounding."""

    def __init__(self, ufunc: np.ufunc, dtype: Any) -> None:
        self.ufunc = ufunc
        self.dtype = np.dtype(dtype)

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        xp = array_module(inputs[0])
        return (xp.asarray(getattr(xp, self.ufunc.__name__)(*inputs), self.dtype),)


def greater(a: Variable, b: Variable) -> Variable:
    """1 where `a > b`, and 0 elsewhere."""
    return Stepwise(np.greater, a.dtype).of(a, b)


def equal(a: Variable | Array, b: Variable | Array, dtype: Any = np.float32) -> Variable:
    """1 where `a == b`, and 0 elsewhere."""
    return Stepwise(np.equal, dtype).of(a, b)


class Write(_Flat):
    def __init__(self, target: Array) -> None:
        self.target = target

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        self.target[...] = inputs[0]
        return (self.target,)


def write(target: Array, value: Variable | Array) -> None:
    """`target[...] = value`: the way for a compiled function to keep state."""
    Write(target).of(value)


class Increment(_Flat):
    """Adds 1 to a count, in place."""

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        inputs[0][...] += 1
        return (inputs[0],)


class Scheduled(_Flat):
    """A schedule's value at a count. The schedule is a dataclass, so that two can be compared."""

    def __init__(self, schedule: Callable[[Any], Any]) -> None:
        self.schedule = schedule

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (count,) = inputs
        return (array_module(count).asarray(np.array(self.schedule(to_numpy(count)[0]), np.float32)),)


class Random(_Flat):
    """The numbers of a random stream that belong to a count: uniform on [0, 1), or standard normal."""

    def __init__(self, seed: int, shape: tuple[int, ...], is_normal: bool = False) -> None:
        self.seed = seed
        self.shape = shape
        self.is_normal = is_normal

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (count,), size = inputs, math.prod(self.shape)
        each_call = 2 * size if self.is_normal else size
        uniform = stream_numbers(self.seed, int(to_numpy(count)[0]) * each_call, each_call)
        if self.is_normal:
            numbers = box_muller((1 - uniform[:size]).astype(np.float32), uniform[size:].astype(np.float32))
        else:
            numbers = np.minimum(uniform.astype(np.float32), BELOW_ONE)
        return (array_module(count).asarray(numbers.reshape(self.shape)),)


class RandomRows(_Flat):
    """For each of some whole numbers, the row of a random table that has that number: uniform on [0, 1)."""

    def __init__(self, seed: int, width: int) -> None:
        self.seed = seed
        self.width = width

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        (rows,) = inputs
        places = to_numpy(rows).astype(np.int64)[:, None] * self.width + np.arange(self.width)
        return (array_module(rows).asarray(np.minimum(numbers_at(self.seed, places).astype(np.float32), BELOW_ONE)),)


class Shift(_Flat):
    """Pads each image by `most` copies of its edges, and crops it back, with its own top row and left column.

    Those two are whole numbers from 0 to twice `most`. `axis` is that of the rows, and the next that of the columns.
    """

    def __init__(self, most: int, axis: int) -> None:
        self.most = most
        self.axis = axis

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        images, *corners = inputs
        xp = array_module(images)
        for axis, starts in enumerate(corners, self.axis):
            size = images.shape[axis]
            places = xp.clip(starts.astype(np.int32)[:, None] + xp.arange(size) - self.most, 0, size - 1)
            shape = [len(images), *(size if other == axis else 1 for other in range(1, images.ndim))]
            images = xp.take_along_axis(images, places.reshape(shape), axis)
        return (images,)


def box_muller(first: Any, second: Any) -> Any:
    """A standard normal number from two uniform ones, of which the first is not 0."""
    return np.sqrt(-2 * np.log(first)) * np.cos(2 * math.pi * second)


class SeededDropout(chainer.FunctionHook):
    """Within this block, `F.dropout` takes its masks from our random streams, which are the same on every device."""

    name = "argmax.dropout"

    def __init__(self, seed: int, count: Variable) -> None:
        self._seed = seed
        self._count = count
        self._masks = 0

    def forward_preprocess(self, function: Any, in_data: Sequence[Array]) -> None:
        if type(function) is chainer.functions.noise.dropout.Dropout and function.mask is None:
            (x,), ratio = in_data, function.dropout_ratio
            uniform = Random(derive_seed(self._seed, "mask", self._masks), x.shape).of(self._count)
            is_kept = Stepwise(np.greater_equal, x.dtype).of(uniform, array_module(x).full((), ratio, np.float32))
            function.mask = (is_kept * (1 / (1 - ratio))).array
            self._masks += 1


_is_rehearsal = contextvars.ContextVar("is_rehearsal", default=False)


@contextlib.contextmanager
def tracing() -> Iterator[None]:
    """A block whose calls are only for compiling or checking, which the code in an `Opaque` node must not notice."""
    token = _is_rehearsal.set(True)
    try:
        yield
    finally:
        _is_rehearsal.reset(token)


class Opaque(chainer.FunctionNode):
    """Any Chainer code as one node, which therefore runs anew on each call. Only its first argument is a variable.

    In a rehearsal, `stand_in` is called in its place. That gives a result of the same shape.
    """

    def __init__(self, function: Callable[..., Variable], stand_in: Callable[..., Variable], known_as: str) -> None:
        self.function = function
        self.stand_in = stand_in
        self.known_as = known_as

    def forward(self, inputs: Sequence[Array]) -> tuple[Array]:
        self._variable = chainer.Variable(inputs[0])
        function = self.stand_in if _is_rehearsal.get() else self.function
        with chainer.force_backprop_mode():
            self._result = function(self._variable, *inputs[1:])
        return (self._result.array,)

    def backward(self, indexes: Sequence[int], gradients: Sequence[Variable]) -> list[Variable]:
        (gradient,) = chainer.grad([self._result], [self._variable], list(gradients))
        return [gradient if index == 0 else None for index in indexes]
