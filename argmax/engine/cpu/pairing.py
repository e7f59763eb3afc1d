"""Prepares a product for the CPU's bfloat16 instruction, which multiplies two pairs of numbers in each lane.

A sum may take its terms in any order. So both factors are folded along the summed axis: an element of its first half
and the same of its second half, each rounded, share the 32 bits of one float32. What is left is the same product with
half as many terms, and the usual kernels run it with that instruction in the place of a multiply-add.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from argmax.engine.cpu.launches import CpuLaunch, assign
from argmax.engine.plan.formulas import Call
from argmax.engine.plan.operations import (
    Convolution,
    ConvolutionInputGradient,
    ConvolutionWeightGradient,
    MatMul,
    Product,
)
from argmax.engine.plan.views import ContentHint, View

P = TypeVar("P", bound=Product)
_Folded = tuple[View, Iterable[CpuLaunch]]
"""A view of packed bfloat16 pairs, and the launches that fill it."""

SUMMED_AXES: dict[type, dict[str, int]] = {
    MatMul: {"a": 1, "b": 0},
    Convolution: {"windows": 1, "weights": 1},
    ConvolutionWeightGradient: {"windows": 0, "gradient": 0},
    ConvolutionInputGradient: {"gradient": 1, "weights": 0},
}
"""For each kind of product, its two factors, and the axis along which each is folded."""


def pack_pairs(op: P) -> tuple[P, list[CpuLaunch]]:
    """Rewrite a product that may round to bfloat16 so that both its factors are packed pairs.

    Returns:
        The product to launch, and the packing launches that must come first. The product is `in_bf16` only if its
        factors were packed: where they cannot be folded, it stays in float32.
    """
    if not op.in_bf16:
        return op, []
    factors: dict[str, Any] = {}
    launches: list[CpuLaunch] = []
    for name, axis in SUMMED_AXES[type(op)].items():
        view = getattr(op, name)
        if view.shape[axis] % 2 or (name == "windows" and not _can_fold_image(view, axis)):
            return replace(op, in_bf16=False), []
        factors[name], filling = (_fold_image if name == "windows" else _fold)(view, axis)
        launches += filling
        if view.buffer.contents is ContentHint.MANY_ZEROS and isinstance(op, MatMul):
            factors[name].buffer.contents = ContentHint.MANY_ZEROS
    return replace(op, **factors), launches


def _fold(view: View, axis: int) -> _Folded:
    """Pack the two halves of a view along `axis` into a new buffer of bfloat16 pairs.

    Returns a view of the pairs, half as long along `axis`, and the launches that fill it.
    """
    half = view.shape[axis] // 2
    before = (slice(None),) * axis
    first = view[(*before, slice(half))]
    second = view[(*before, slice(half, None))]
    pairs = View.new(first.shape, view.order)
    return pairs, assign(pairs, Call.of("pair", first, second))


def _fold_image(windows: View, axis: int) -> _Folded:
    """Pack a convolution's windows into bfloat16 pairs along `axis`.

    Windows overlap, so the image under them is packed. Returns the windows of the packed image, and the launches that
    fill it. `_can_fold_image` must hold.
    """
    batch = windows.shape[0]
    count = windows.shape[axis]
    step = windows.strides[axis]
    whole = View(windows.buffer, (windows.buffer.size,), (1,))
    pairs, launches = _fold(whole.reshape(batch if axis else 1, -1, count, step), 2)
    strides = tuple(stride // 2 if stride >= count * step else stride for stride in windows.strides)
    shape = (*windows.shape[:axis], count // 2, *windows.shape[axis + 1 :])
    return View(pairs.buffer, shape, strides), launches


def _can_fold_image(windows: View, axis: int) -> bool:
    """Whether the image under a convolution's windows can be packed into pairs along `axis`.

    The image must be its whole buffer, and each other axis must lie in memory either outside `axis` or within it.
    """
    buffer = windows.buffer
    step = windows.strides[axis]
    is_dense = buffer.external_array is None or buffer.external_array.flags.c_contiguous
    if windows.offset or min(windows.strides) < 1 or not is_dense:
        return False
    period = windows.shape[axis] * step
    reach_within = sum((size - 1) * stride for size, stride in windows.layout if stride < step)
    are_outside = all(stride % period == 0 for _, stride in windows.layout if stride > step)
    is_whole = windows.shape[0] * windows.strides[0] == buffer.size and buffer.size % period == 0
    return is_whole and are_outside and reach_within < step and [s for _, s in windows.layout].count(step) == 1
