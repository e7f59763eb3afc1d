"""Restates demonstrations in an agent's terms, where they have the same names in another order."""

import dataclasses

import numpy as np

from argmax.datasets.demonstrations import Demonstrations
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.fields import FieldBox
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.schema import Schema
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, build_space, can_stand_for, describe_space, leaves


def in_terms_of(data: Demonstrations, observations: ObservationEncoding, actions: ActionEncoding) -> Demonstrations:
    """The demonstrations with their observations and actions laid out as an agent's encodings have them.

    They come back as they are if that is so already, or if they do not fit, which `check_compatible` then explains.
    """
    return _with_actions_of(_with_observations_of(data, observations), actions.space)


def _with_observations_of(data: Demonstrations, encoding: ObservationEncoding) -> Demonstrations:
    ours = encoding.space
    if "observation_space" not in data.meta:
        return data
    theirs = build_space(data.meta["observation_space"])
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
    return space.fields if isinstance(space, FieldBox) else [path for path, _ in leaves(space)]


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


def _with_actions_of(data: Demonstrations, ours: Space) -> Demonstrations:
    theirs = build_space(data.meta["action_space"]) if "action_space" in data.meta else None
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
