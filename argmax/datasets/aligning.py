"""Lays out a new run's observations and actions as a saved policy has them, so that its weights keep their meaning."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.bins import BinnedBox, boxes_in, with_bins, without_bins
from argmax.envs.encoding.fields import Field, FieldBox, split_inputs
from argmax.envs.encoding.names import Label, label_order, same_names
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.offsets import offsets_of, with_leaves
from argmax.envs.encoding.schema import Schema
from argmax.envs.encoding.spaces import Space, can_stand_for, labels_of, leaves, schema_of
from argmax.storage.policy_file import SavedPolicy


def aligned_observations(space: Space, policy: SavedPolicy) -> Space:
    """The observation space in which to take the values of `space`, so that each reaches the policy's input for it.

    Whatever has the same name in both is put where the policy has it, and the rest fill the other places in order.
    """
    theirs = policy.observation_space
    names = schema_of(theirs, _column_names(policy.config.get("demos")))
    if isinstance(space, FieldBox) and (offsets := offsets_of(theirs)) is not None and space.shape == theirs.shape:
        return _with_offsets(space, offsets)
    if names is None:
        return _aligned_dict(space, theirs, ())
    if not isinstance(space, FieldBox):
        is_table = isinstance(theirs, FieldBox)
        is_needed = isinstance(space, spaces.Dict) or (is_table and not theirs.is_plain)
        if is_needed and not isinstance(theirs, spaces.Dict):
            table = FieldBox(names.fields)
            named = ObservationEncoding(space).schema
            has_no_more = named is None or named.size == names.size
            if has_no_more and can_stand_for(table, space):
                return table
        return _aligned_dict(space, theirs, names.names)
    if isinstance(theirs, spaces.Dict):
        names = ObservationEncoding(theirs).schema or names
        ours = Schema(space.fields)
        if not any(field.categories for field in space.fields) and ours.size == names.size and names.is_within(ours):
            return theirs
    fields = [space.fields[index] for index in _order([field.name for field in space.fields], names.names)]
    return FieldBox([_aligned_field(field, names) for field in fields])


def aligned_actions(logged: Sequence[Label], policy: SavedPolicy) -> list[Label]:
    """A table's actions in the order of the policy's outputs, with any of the policy's that the table lacks."""
    theirs = labels_of(policy.action_space) if isinstance(policy.action_space, spaces.Discrete) else []
    if set(logged) <= set(theirs):
        return theirs
    ours = sorted(set(logged), key=label_order)
    is_named = any(isinstance(label, str) for label in ours)
    return [ours[index] for index in _order(ours, theirs)] if is_named and len(ours) == len(theirs) else ours


def aligned_action_space(space: Space, policy: SavedPolicy, has_own_bins: bool) -> Space:
    """An action space with its parts in the policy's order. Unless `has_own_bins`, its Boxes get the policy's bins.

    A Box that the policy lacks gets the count that all the policy's real numbers have, if they share one.
    """
    theirs = policy.action_space
    their_parts = dict(leaves(theirs))
    real = [box for box in boxes_in(theirs) if isinstance(box, BinnedBox) and np.issubdtype(box.dtype, np.floating)]
    counts = {count for box in real for count in box.bins if count > 1}
    shared = min(counts) if len(counts) == 1 else None

    def cut(path: tuple[Any, ...], part: Space) -> Space:
        if has_own_bins or not (isinstance(part, spaces.Box) and part.is_bounded()):
            return part
        other = their_parts.get(path)
        if isinstance(other, BinnedBox) and other.shape == part.shape:
            # A number with one bin had equal bounds, which says nothing of how to cut it now.
            return with_bins(without_bins(part), [count if count > 1 else shared for count in other.bins])
        return with_bins(without_bins(part), shared) if shared and np.issubdtype(part.dtype, np.floating) else part

    return with_leaves(_aligned_dict(space, theirs, ()), cut)


def _column_names(demos: dict[str, Any] | None) -> list[str]:
    """The columns of observations that the `demos` section of a policy's config names, if any."""
    return list(((demos or {}).get("columns") or {}).get("observation") or ())


def _aligned_dict(space: Space, theirs: Space, names: Sequence[str]) -> Space:
    """A space with its keys in the order of `theirs`, at every depth. If that is no Dict, `names` are its fields."""
    if isinstance(space, spaces.Tuple) and isinstance(theirs, spaces.Tuple) and len(space) == len(theirs):
        return spaces.Tuple([_aligned_dict(part, other, ()) for part, other in zip(space, theirs, strict=True)])
    if not isinstance(space, spaces.Dict):
        return space
    keys = list(space.spaces)
    parts = theirs.spaces if isinstance(theirs, spaces.Dict) else dict.fromkeys(names)
    ordered = [keys[index] for index in _order(keys, list(parts))]
    return spaces.Dict([(key, _aligned_dict(space[key], parts.get(key), ())) for key in ordered])


def _with_offsets(space: FieldBox, offsets: np.ndarray) -> FieldBox:
    """A table's space with the `offsets` of a policy that learned in an environment, in the order of the inputs.

    An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
    """
    parts = split_inputs(space.fields, offsets[None])
    return FieldBox(
        [
            field if field.categories else dataclasses.replace(field, offsets=tuple(part[0].tolist()), scales=())
            for field, part in zip(space.fields, parts, strict=True)
        ]
    )


def _aligned_field(field: Field, theirs: Schema) -> Field:
    """A field with the offsets and scales, or the order of categories, of the policy's field of the same name.

    An offset is subtracted from a number far from 0, such as a Unix time, so that float32 keeps its last digits.
    """
    found = same_names(field.name, theirs.names)
    other = theirs.fields[found[0]] if found else None
    if other is None or other.size != field.size:
        return field
    if other.categories and field.categories:
        added = tuple(label for label in field.categories if label not in other.categories)
        return dataclasses.replace(field, categories=other.categories + added)
    if field.categories or other.categories:
        return field
    return dataclasses.replace(field, offsets=other.offsets, scales=other.scales)


def _order(ours: Sequence[Any], theirs: Sequence[Any]) -> list[int]:
    """The indices of `ours` in the order that puts each name where `theirs` has it, as far as the two agree."""
    places: dict[int, int] = {}
    for place, name in enumerate(theirs[: len(ours)]):
        if free := [index for index in same_names(name, ours) if index not in places.values()]:
            places[place] = free[0]
    others = (index for index in range(len(ours)) if index not in set(places.values()))
    return [places[place] if place in places else next(others) for place in range(len(ours))]
