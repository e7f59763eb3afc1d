"""Restates demonstrations in an agent's terms, where they have the same names in another order."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from argmax.datasets.demonstrations import Demonstrations
from argmax.envs.encoding.action_spaces.dimensions import Dimensions
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.bins import with_bins
from argmax.envs.encoding.factored import FactoredEncoding
from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.offsets import OffsetBox, with_leaves
from argmax.envs.encoding.schema import Schema
from argmax.envs.encoding.spaces import (
    LabelledDiscrete,
    Space,
    build_space,
    can_stand_for,
    describe_space,
    has_offsets,
    leaves,
    paths_of,
)
from argmax.errors import ArgmaxError

ROWS_TO_FIT = 100  # the observations from which offsets are taken


def in_terms_of(data: Demonstrations, observations: ObservationEncoding, actions: ActionEncoding) -> Demonstrations:
    """The demonstrations with their observations and actions laid out as an agent's encodings have them.

    They come back as they are if that is so already, or if they do not fit, which `check_compatible` then explains.
    """
    return _with_actions_of(_with_observations_of(data, observations), actions.space)


def fit_offsets(data: Demonstrations, encoding: ObservationEncoding, is_table: bool) -> None:
    """Choose an encoding's offsets from demonstrations. A table gives none here, since its fields have their own.

    An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
    """
    stored = data.observations[:: max(len(data.observations) // ROWS_TO_FIT, 1)]
    encoding.fits_next_batch = not is_table
    with contextlib.suppress(ArgmaxError):  # data that does not fit the agent is explained later
        if not encoding.is_stored_encoded:
            encoding.encode(stored)
        elif "observation_space" in data.meta and not is_table:
            theirs = build_space(data.meta["observation_space"])
            if _fits(encoding, theirs):
                _restated(stored, theirs, encoding)
    encoding.keep_offsets()


def _with_observations_of(data: Demonstrations, encoding: ObservationEncoding) -> Demonstrations:
    ours = encoding.space
    if "observation_space" in data.meta:
        theirs = build_space(data.meta["observation_space"])
    elif encoding.is_composite and has_offsets(ours) and data.observations.shape[1:] == encoding.shape:
        theirs = with_leaves(ours, lambda path, part: OffsetBox(part) if isinstance(part, OffsetBox) else part)
    else:
        return data
    if _layout(ours) == _layout(theirs) or not _fits(encoding, theirs):
        return data
    finals = data.final_observations
    return dataclasses.replace(
        data,
        observations=_restated(data.observations, theirs, encoding),
        final_observations=None if finals is None else _restated(finals, theirs, encoding),
        meta=data.meta | {"observation_space": describe_space(ours)},
    )


def _layout(space: Space) -> object:
    """What decides which number of a stored observation means what."""
    if isinstance(space, FieldBox):
        return space.fields
    is_encoded = not isinstance(space, spaces.Box)  # a Box's numbers are stored with their offsets in them
    return [
        (path, part.field.offsets if is_encoded and isinstance(part, OffsetBox) else ()) for path, part in leaves(space)
    ]


def _fits(encoding: ObservationEncoding, theirs: Space) -> bool:
    if not isinstance(theirs, FieldBox):
        return can_stand_for(encoding.space, theirs)
    named = Schema(theirs.fields)
    return encoding.schema.is_within(named) if encoding.schema else encoding.space.shape == (named.size,)


def _restated(stored: np.ndarray, theirs: Space, encoding: ObservationEncoding) -> np.ndarray:
    """Observations that were stored for the space `theirs`, as they are stored for this encoding."""
    if isinstance(theirs, FieldBox):
        columns = Schema(theirs.fields).decode(stored)
        if encoding.schema is None:
            return np.hstack(list(columns.values()))
        if isinstance(encoding.space, FieldBox):
            return encoding.encode(columns)
        values = encoding.schema.values(columns)
        return encoding.encode(encoding.from_fields(values)) if encoding.is_composite else np.hstack(values)
    their_encoding = ObservationEncoding(theirs)
    if not their_encoding.is_composite:
        return encoding.for_storing(stored)
    return encoding.for_storing([their_encoding.decode(row) for row in stored])


def _with_parts_in_order(data: Demonstrations, ours: Space, theirs: Space) -> Demonstrations:
    """The demonstrations, whose actions are a Dict's, with its parts in the order of `ours` and not of `theirs`."""
    parts = dict(leaves(theirs))

    def in_order(array: np.ndarray, width: Callable[[Space], int]) -> np.ndarray:
        edges = np.cumsum([width(part) for part in parts.values()])
        pieces = dict(zip(parts, np.split(array, edges[:-1], axis=1), strict=True))
        return np.hstack([pieces[path] for path in paths_of(ours)])

    def masks_in_order(masks: np.ndarray | None) -> np.ndarray | None:
        if masks is None:
            return None
        encoding = FactoredEncoding(with_bins(theirs))
        by_dimension = encoding.masks_for_storing(encoding.encode_masks(masks))
        return in_order(by_dimension, lambda part: 0 if isinstance(part, spaces.Box) else sum(Dimensions(part).sizes))

    return dataclasses.replace(
        data,
        actions=in_order(data.actions, lambda part: math.prod(part.shape)),
        action_masks=masks_in_order(data.action_masks),
        final_action_masks=masks_in_order(data.final_action_masks),
        meta=data.meta | {"action_space": describe_space(with_leaves(ours, lambda path, _: parts[path]))},
    )


def _with_actions_of(data: Demonstrations, ours: Space) -> Demonstrations:
    theirs = build_space(data.meta["action_space"]) if "action_space" in data.meta else None
    if theirs is not None and paths_of(ours) != paths_of(theirs) and can_stand_for(ours, theirs):
        return _with_parts_in_order(data, ours, theirs)
    if not (isinstance(ours, LabelledDiscrete) and isinstance(theirs, LabelledDiscrete)):
        return data
    if ours.labels == theirs.labels or set(ours.labels) != set(theirs.labels):
        return data
    sources = [theirs.labels.index(label) for label in ours.labels]
    return dataclasses.replace(
        data,
        actions=np.argsort(sources)[data.actions],
        action_masks=None if data.action_masks is None else data.action_masks[:, sources],
        final_action_masks=None if data.final_action_masks is None else data.final_action_masks[:, sources],
        meta=data.meta | {"action_space": describe_space(ours)},
    )
