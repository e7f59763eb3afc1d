"""Checks and compares Gymnasium spaces, and describes them as JSON, so that a file can carry them without pickle."""

import dataclasses
import inspect
import json
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from argmax.envs.encoding.bins import BinnedBox
from argmax.envs.encoding.dates import DAY_FIRST, MONTH_FIRST
from argmax.envs.encoding.fields import Field, FieldBox
from argmax.envs.encoding.names import Label, label_order
from argmax.envs.encoding.offsets import OffsetBox, offsets_of
from argmax.envs.encoding.schema import Schema
from argmax.errors import ArgmaxError, short_repr

Space: TypeAlias = Any
"""A `gymnasium.Space`."""

LARGEST_OBSERVATION = 2**24  # the most numbers that one observation may have
_READABLE = spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
_SUPPORTED_NAMES = "Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict"


class LabelledDiscrete(spaces.Discrete):  # type: ignore[type-arg,unused-ignore]
    """A Discrete space whose actions have labels: names, or numbers with gaps between them, as a table may log.

    An agent gives a user these labels as its actions.
    """

    def __init__(self, labels: Sequence[Label]) -> None:
        super().__init__(len(labels))
        self.labels = list(labels)

    def __repr__(self) -> str:
        return f"Discrete({self.n}) for {short_repr(self.labels)}"


def space_of_actions(logged: Sequence[Label], listed: Sequence[Label]) -> Space:
    """The discrete space that has every action in `logged` and in `listed`.

    The actions are in the order of `listed` if that has them all, and otherwise sorted.
    """
    labels = list(dict.fromkeys(listed))
    if not set(logged) <= set(listed):
        labels = sorted({*logged, *listed}, key=label_order)
    first = labels[0]
    if isinstance(first, int) and abs(first) < 2**30 and labels == list(range(first, first + len(labels))):
        return spaces.Discrete(len(labels), start=first)
    return LabelledDiscrete(labels)


def labels_of(space: Space) -> list[Label]:
    """What the actions of a Discrete are called, in the order of a network's outputs."""
    return (
        space.labels
        if isinstance(space, LabelledDiscrete)
        else list(range(int(space.start), int(space.start + space.n)))
    )


def describe_space(space: Space) -> dict[str, Any]:
    """Describe a space as data for JSON. For an agent, two spaces are the same if their descriptions are equal."""
    match space:
        case spaces.Box():
            bounds = {"low": _compact(space.low), "high": _compact(space.high)}
            names = {"fields": list(map(dataclasses.asdict, space.fields))} if isinstance(space, FieldBox) else {}
            shift = {} if (offsets := offsets_of(space)) is None else {"offsets": offsets.ravel().tolist()}
            bins = {"bins": space.bins} if isinstance(space, BinnedBox) else {}
            extras = names | shift | bins
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds, **extras}
        case spaces.Discrete():
            labels = {"labels": space.labels} if isinstance(space, LabelledDiscrete) else {}
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start), **labels, **_own_dtype(space)}
        case spaces.MultiDiscrete():
            choices = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", **choices, **_own_dtype(space)}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[key, describe_space(part)] for key, part in space.spaces.items()]}
    raise ArgmaxError(f"{short_repr(space)} is not a space that Argmax takes. Those are {_SUPPORTED_NAMES}.")


def require_readable(space: Space) -> None:
    """Refuse an observation space with a part that is not numbers, naming that part and the way to leave it out."""
    unreadable = [(path, part) for path, part in leaves(space) if not isinstance(part, _READABLE)]
    if not (unreadable and isinstance(space, spaces.Dict | spaces.Tuple)):
        describe_space(space)
        return
    names = " and ".join(f"'{'.'.join(map(str, path))}' ({type(part).__name__})" for path, part in unreadable)
    cure = "Turn it into numbers with an ObservationWrapper of your own"
    if keep := readable_keys(space):
        cure = f"Leave it out with `env.keys: {json.dumps(keep)}`, or turn it into numbers with a wrapper of your own"
    raise ArgmaxError(f"Argmax cannot read {names} in the observation: it takes {_SUPPORTED_NAMES}. {cure}.")


def readable_keys(space: Space) -> list[Any]:
    """The keys of a Dict's or a Tuple's parts that hold only numbers."""
    return [key for key, part in named_parts(space) if all(isinstance(leaf, _READABLE) for _, leaf in leaves(part))]


def named_parts(space: Space) -> list[tuple[Any, Space]]:
    """The parts of a Dict or a Tuple space, each with its key or index."""
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def leaves(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    """Yield each space within `space` that is neither a Dict nor a Tuple, after the path of keys that leads to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in named_parts(space):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def paths_of(space: Space) -> list[tuple[Any, ...]]:
    """The path of keys that leads to each of a space's `leaves`, in order."""
    return [path for path, _ in leaves(space)]


def has_offsets(space: Space) -> bool:
    """Whether a constant is subtracted from any number of an observation, to keep its last digits in float32."""
    return any(offsets_of(part) is not None for _, part in leaves(space))


def schema_of(space: Space, columns: Sequence[str] = ()) -> Schema | None:
    """The named fields of a space, or None if nothing in it has a name.

    A Dict's fields are its parts, with their values as the environment gives them. A plain vector's are `columns`,
    those of the table that the agent learns from, if there is one for each number.
    """
    if isinstance(space, FieldBox):
        return Schema(space.fields)
    if isinstance(space, spaces.Dict):
        return Schema([Field(".".join(map(str, path)), math.prod(part.shape)) for path, part in leaves(space)])
    is_named = isinstance(space, spaces.Box) and space.shape == (len(columns),)
    return Schema([Field(name) for name in columns]) if is_named else None


def assembled(space: Space, parts: Iterator[np.ndarray]) -> Any:
    """A batch of a space's observations, as a vector environment gives it, from a batch for each of its `leaves`."""
    if isinstance(space, spaces.Dict):
        return {key: assembled(part, parts) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assembled(part, parts) for part in space.spaces)
    return next(parts).reshape(-1, *space.shape)


def build_space(description: dict[str, Any], most: int = LARGEST_OBSERVATION) -> Space:
    """Rebuild a space from the result of `describe_space`. Raises ValueError if its Boxes exceed `most` numbers."""
    if (size := _numbers_in_boxes(description)) > min(most, LARGEST_OBSERVATION):
        raise ValueError(f"it claims a space of {size:,} numbers, which is more than its contents allow")
    match description:
        case {"type": "Box", "shape": shape, "fields": described}:
            fields = [_build_field(**field) for field in described]
            if [sum(field.width for field in fields)] != list(shape):
                raise ValueError("its fields do not add up to its observations")
            return FieldBox(fields)
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            low, high = (np.broadcast_to(np.array(bound, dtype), shape).copy() for bound in (low, high))
            box = spaces.Box(low, high, tuple(shape), np.dtype(dtype).type)
            if "bins" in description:
                return BinnedBox(box, description["bins"])
            if "offsets" not in description:
                return box
            return OffsetBox(box, np.array(description["offsets"], float).reshape(shape))
        case {"type": "Discrete", "labels": list(labels)}:
            return LabelledDiscrete(labels)
        case {"type": "Discrete", "n": n, "start": start}:
            takes_dtype = "dtype" in description and "dtype" in inspect.signature(spaces.Discrete).parameters
            return spaces.Discrete(n, start=start, **({"dtype": description["dtype"]} if takes_dtype else {}))
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, description.get("dtype", "int64"), start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([build_space(part) for part in parts])
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, build_space(part)) for key, part in parts])
    raise ValueError(f"unknown space {description!r}")


def _build_field(
    name: str,
    size: int,
    offsets: list[float],
    categories: list[Label],
    scales: Sequence[float] = (),
    date_order: str | None = None,
) -> Field:
    has_sizes = size >= 1 and {len(offsets), len(scales)} <= {0, size}
    has_known_order = date_order in (DAY_FIRST, MONTH_FIRST, None)
    if not (has_sizes and has_known_order and all(scales) and all(isinstance(label, Label) for label in categories)):
        raise ValueError(f"the field {short_repr(name)} is damaged")
    return Field(
        str(name),
        operator.index(size),
        tuple(map(float, offsets)),
        tuple(categories),
        tuple(map(float, scales)),
        date_order,
    )


def _numbers_in_boxes(description: Any) -> int:
    match description:
        case {"type": "Box", "shape": shape}:
            return math.prod(abs(operator.index(side)) for side in shape)
        case {"parts": parts}:
            return sum(_numbers_in_boxes(part[1] if isinstance(part, list) else part) for part in parts)
    return 0


def require_same_space(what: str, ours: Space, theirs: Space, owner: str) -> None:
    """Refuse a space, `theirs`, that differs from the agent's, `ours`, in a way that matters to the agent.

    The message calls it the `what` space of `owner`. The bounds of a Box may differ: nothing reads them but the scaling
    of bytes, which is the agent's. So may its kind of number, other than bytes and bits, since all those become
    float32. Actions with labels stand for plain ones in the same order. Whatever has names is matched by them, so a
    Dict's keys may be in another order, and a table's fields may come from any space that has their values.
    """
    if not can_stand_for(ours, theirs):
        raise ArgmaxError(f"the {what} space of {owner} is {theirs}, but the agent's is {ours}.")


def can_stand_for(ours: Space, theirs: Space) -> bool:
    """Whether an agent with the space `ours` can take the values of `theirs`, as `require_same_space` lays down."""
    if isinstance(ours, LabelledDiscrete) and isinstance(theirs, LabelledDiscrete):
        return ours.labels == theirs.labels
    if not isinstance(ours, FieldBox):
        return bool(_comparable(describe_space(ours)) == _comparable(describe_space(theirs)))
    if isinstance(theirs, FieldBox):
        return ours.fields == theirs.fields
    if isinstance(theirs, spaces.Tuple) or any(isinstance(c, str) for field in ours.fields for c in field.categories):
        return False
    schema = Schema(ours.fields)
    named = schema_of(theirs)
    return schema.is_within(named) if named else schema.size == math.prod(theirs.shape)


def _comparable(part: Any) -> Any:
    """A space's description, cut down to what two spaces must share for one policy to serve both.

    Bounds, bins, labels, columns' names, offsets and the order of keys go. So do dtypes, but a Box's `uint8` or `bool`.
    """
    if not isinstance(part, dict):
        return [_comparable(value) for value in part] if isinstance(part, list) else part
    if part.get("type") == "Dict":
        return {key: _comparable(value) for key, value in part["parts"]}
    ignored = ["low", "high", "labels", "fields", "offsets", "bins"]
    if part.get("type") != "Box" or part["dtype"] not in ("uint8", "bool"):
        ignored.append("dtype")
    return {key: _comparable(value) for key, value in part.items() if key not in ignored}


def _own_dtype(space: Space) -> dict[str, str]:
    """The entry for a discrete space's dtype in its description, which has none for Gymnasium's default."""
    return {} if space.dtype == np.int64 else {"dtype": str(space.dtype)}


def _compact(bound: np.ndarray) -> Any:
    """A Box's bound as one number if all its entries are equal, and otherwise as nested lists."""
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
