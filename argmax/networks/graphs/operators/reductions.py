"""The operators that reduce along axes: sums, moments, extremes, norms and the softmax family."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from argmax.engine.chainer_loader import F, Variable
from argmax.networks.graphs.operators.tensors import detach, positions, require, stepwise, where

Dims = int | Sequence[int] | None


def _axes(x: Variable, dim: Dims) -> tuple[int, ...]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    return tuple(sorted(axis % x.ndim for axis in dims))


def _sum(x: Variable, dim: Dims = None, keepdim: bool = False) -> Variable:
    return F.sum(x, _axes(x, dim), keepdim)


def _mean(x: Variable, dim: Dims = None, keepdim: bool = False) -> Variable:
    return F.mean(x, _axes(x, dim), keepdims=keepdim)


def _variance(
    x: Variable, dim: Dims = None, unbiased: bool = True, keepdim: bool = False, correction: float | None = None
) -> Variable:
    count = math.prod(x.shape[axis] for axis in _axes(x, dim))
    freedom = count - (unbiased if correction is None else correction)
    return _sum(F.square(x - _mean(x, dim, keepdim=True)), dim, keepdim) / freedom


def _root(x: Variable) -> Variable:
    """The square root, with a gradient of 0 at 0, as in PyTorch's norms and deviations."""
    is_zero = stepwise(np.equal, x, 0)
    return where(is_zero, 0.0, F.sqrt(x + is_zero))


def _norm(x: Variable, order: float | None = 2, dim: Dims = None, keepdim: bool = False) -> Variable:
    require(order in (None, 1, 2), f"a norm of order {order}")
    return _sum(abs(x), dim, keepdim) if order == 1 else _root(_sum(x * x, dim, keepdim))


def _amax(x: Variable, dim: Dims = None, keepdim: bool = False) -> Variable:
    """The maximum. Equal maxima share its gradient, where `F.max` would give each all of it."""
    largest = F.max(x, _axes(x, dim), keepdim)
    ties = _sum(stepwise(np.equal, x, F.max(x, _axes(x, dim), keepdims=True)), dim, keepdim)
    return (largest - detach(largest)) / ties + detach(largest)


def _argmax(x: Variable, dim: int, keepdim: bool = False) -> Variable:
    index = F.cast(F.argmax(detach(x), dim % x.ndim), np.float32)
    return F.expand_dims(index, dim % x.ndim) if keepdim else index


def max_along(x: Variable, dim: int, keepdim: bool = False) -> tuple[Variable, Variable]:
    """The maximum along an axis, and its index. The first of equal maxima gets the gradient."""
    is_first = stepwise(np.equal, _argmax(x, dim, keepdim=True), positions(x, dim))
    return _sum(where(is_first, x, 0.0), dim, keepdim), _argmax(x, dim, keepdim)


def _min_along(x: Variable, dim: int, keepdim: bool = False) -> tuple[Variable, Variable]:
    values, index = max_along(-x, dim, keepdim)
    return -values, index


def _logsumexp(x: Variable, dim: Dims, keepdim: bool = False) -> Variable:
    kept = [1 if axis in _axes(x, dim) else size for axis, size in enumerate(x.shape)]
    result = F.logsumexp(x, _axes(x, dim))
    return F.reshape(result, kept) if keepdim else result


def _cumsum(x: Variable, dim: int) -> Variable:
    terms = F.expand_dims(x, dim % x.ndim)
    after = dim % x.ndim + 1
    is_summed = stepwise(np.greater_equal, F.expand_dims(positions(x, dim), 1), positions(terms, after))
    return F.sum(where(is_summed, terms, 0.0), axis=after)


def _count_true(x: Variable, dim: Dims, keepdim: bool, of_zeros: bool) -> Variable:
    is_zero = stepwise(np.equal, x, 0)
    return _sum(is_zero if of_zeros else 1 - is_zero, dim, keepdim)


def _softmax(function: Callable[..., Variable], x: Variable, dim: int, dtype: None = None) -> Variable:
    return function(x, axis=dim % x.ndim)


OPERATORS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "var": _variance,
    "std": lambda x, *arguments, **options: _root(_variance(x, *arguments, **options)),
    "linalg_vector_norm": _norm,
    "amax": _amax,
    "amin": lambda x, dim=None, keepdim=False: -_amax(-x, dim, keepdim),
    "max": max_along,
    "min": _min_along,
    "argmax": _argmax,
    "argmin": lambda x, dim, keepdim=False: _argmax(-x, dim, keepdim),
    "any": lambda x, dim=None, keepdim=False: stepwise(np.greater, _count_true(x, dim, keepdim, False), 0),
    "all": lambda x, dim=None, keepdim=False: stepwise(np.equal, _count_true(x, dim, keepdim, True), 0),
    "cumsum": _cumsum,
    "logsumexp": _logsumexp,
    "softmax": functools.partial(_softmax, F.softmax),
    "log_softmax": functools.partial(_softmax, F.log_softmax),
}
