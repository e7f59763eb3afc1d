"""Finds the convolutions over game frames in a list of operations, and gives each the background that suits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from argmax.engine.cpu.background.changes import OverWindows, suits_changed_pixels
from argmax.engine.cpu.background.features import FeatureRows, suits_feature_rows
from argmax.engine.cpu.background.rows import FrameRows
from argmax.engine.cpu.background.shared import SharedBackground, suits_shared_background
from argmax.engine.plan.operations import Convolution, Map, Operation, Product
from argmax.engine.plan.views import Buffer, View

Background = SharedBackground | FrameRows | FeatureRows


@dataclass(frozen=True)
class FindBackground(Operation):
    """The operation that computes the background of a batch of images, for convolutions to share."""

    background: Background


@dataclass(frozen=True)
class ConvolveOverBackground(Operation):
    """A convolution over game frames, or its weight gradient, that convolves their background only once.

    It then adds what the pixels that differ from the background contribute. If those are many, it convolves densely.
    """

    product: OverWindows
    background: Background


def with_backgrounds(operations: Sequence[Operation]) -> list[Operation]:
    """Rewrite a list of operations so that suitable convolutions over game frames convolve their background once.

    Each becomes a `ConvolveOverBackground`, and a `FindBackground` goes before the first one over each batch of images.
    Frames are whatever is computed from bytes without a matrix product or a convolution.
    """
    result: list[Operation] = []
    backgrounds: dict[object, dict[object, Background]] = {}  # by the images' memory, and then by how it is read
    frames: set[Buffer] = set()
    features: set[Buffer] = set()  # the results of convolutions over frames, and what is computed from those
    for operation in operations:
        written = [view.buffer for view in operation.writes()]
        if isinstance(operation, OverWindows) and (kind := _kind_of_background(operation, frames, features)):
            windows = operation.windows
            known = backgrounds.setdefault(windows.buffer.memory, {})
            key = (kind, _frames_key(windows) if kind is SharedBackground else windows)
            if key not in known:
                if kind is SharedBackground and (conversion := _skippable_conversion(windows, operations)):
                    result = [earlier for earlier in result if earlier is not conversion]
                    known[key] = SharedBackground(windows, conversion)
                else:
                    known[key] = kind(windows)
                result.append(FindBackground(known[key]))
            result.append(ConvolveOverBackground(operation, known[key]))
            if isinstance(operation, Convolution):
                features.update(written)
        else:
            result.append(operation)
        if not isinstance(operation, Product):
            read = [view.buffer for view in operation.reads()]
            if any(buffer.dtype == np.uint8 or buffer in frames for buffer in read):
                frames.update(written)
            if not features.isdisjoint(read):
                features.update(written)
        for buffer in written:
            backgrounds.pop(buffer.memory, None)
    return result


def _kind_of_background(op: OverWindows, frames: set[Buffer], features: set[Buffer]) -> type[Background] | None:
    """The kind of background that a convolution may gain by, given the buffers of frames and of their features."""
    if suits_shared_background(op.windows):
        return SharedBackground
    if op.windows.buffer in features:
        return FeatureRows if suits_feature_rows(op) else None
    return FrameRows if op.windows.buffer in frames and suits_changed_pixels(op.windows) else None


def _can_share(operation: Operation) -> TypeGuard[OverWindows]:
    """Whether an operation is a convolution whose frames may all have one background image."""
    return isinstance(operation, OverWindows) and suits_shared_background(operation.windows)


def _frames_key(windows: View) -> tuple[Buffer, int, int]:
    """A key that is equal for convolutions that read the same batch of frames, whatever their windows' size.

    `windows` is a convolution's input, as sliding windows. The key is its buffer, and its channel and row strides.
    """
    return windows.buffer, windows.strides[1], windows.strides[4]


def _skippable_conversion(windows: View, operations: Sequence[Operation]) -> Map | None:
    """The operation that converts a convolution's input frames from bytes to floats, or None if it must always run.

    `windows` is that input, as sliding windows. The kernel that visits only pixels which differ from the batch's
    background image reads bytes. So the conversion can be skipped if only such convolutions read the floats, and
    nothing later overwrites the bytes.
    """
    frames = windows.buffer
    places = [place for place, op in enumerate(operations) if any(view.buffer is frames for view in op.writes())]
    if frames.is_external or len(places) != 1:
        return None
    conversion = operations[places[0]]
    if not isinstance(conversion, Map) or len(conversion.writes()) != 1 or len(conversion.reads()) != 1:
        return None
    (floats,) = conversion.writes()
    (source,) = conversion.reads()
    later = operations[places[0] :]
    if source.buffer.dtype != np.uint8 or source.offset or not floats.is_whole or source.layout != floats.layout:
        return None
    if any(view.buffer.memory == source.buffer.memory for op in later for view in op.writes()):
        return None
    readers = [op for op in later if any(view.buffer is frames for view in op.reads())]
    return (
        conversion
        if all(_can_share(op) and _frames_key(op.windows) == _frames_key(windows) for op in readers)
        else None
    )
