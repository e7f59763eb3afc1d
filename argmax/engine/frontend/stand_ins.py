"""The few parts of Chainer that compute with raw arrays, rewritten with function nodes for a trace to see."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import F, Variable, chainer
from argmax.engine.frontend.functions import Stepwise, write

_lock = threading.RLock()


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
_STAND_INS = [  # a module, one of its attributes, and what replaces that attribute during a trace
    (F, "sign", functools.partial(_stepwise, np.sign)),
    (F, "floor", functools.partial(_stepwise, np.floor)),
    (F, "ceil", functools.partial(_stepwise, np.ceil)),
    (_SPECTRAL, "update_approximate_vectors", _power_iteration),
    (_SPECTRAL, "backend", _BackendThatWrites()),
]


@contextlib.contextmanager
def traceable_stand_ins() -> Iterator[None]:
    """Inside the block, replace the parts of Chainer that compute with raw arrays by versions that can be traced.

    The replacements give the same results, so another thread may meet them without harm.
    """
    with _lock, contextlib.ExitStack() as stack:
        for module, name, stand_in in _STAND_INS:
            stack.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, stand_in)
        yield
