"""Gymnasium spaces as JSON, so that a file can carry them without pickle."""

import json
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from argmax.errors import ArgmaxError, brief

Space: TypeAlias = Any
"""A `gymnasium.Space`."""

LARGEST_OBSERVATION = 2**24  # numbers
_TAKEN = "Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Tuple and Dict"


def describe_space(space: Space) -> dict[str, Any]:
    """Two spaces are the same, for an agent, if their descriptions are equal."""
    match space:
        case spaces.Box():
            bounds = {"low": _compact(space.low), "high": _compact(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[key, describe_space(part)] for key, part in space.spaces.items()]}
    raise ArgmaxError(f"{brief(space)} is not a space that Argmax takes. Those are {_TAKEN}.")


def require_readable(space: Space) -> None:
    """Refuse an observation space with a part that is not numbers, naming that part and the way to leave it out."""
    if not (isinstance(space, spaces.Dict | spaces.Tuple) and (found := list(_unreadable_parts(space)))):
        describe_space(space)
        return
    keep = [key for key, _ in _parts(space) if all(path[0] != key for path, _ in found)]
    names = " and ".join(f"'{'.'.join(map(str, path))}' ({type(part).__name__})" for path, part in found)
    cure = "Turn it into numbers with an ObservationWrapper of your own"
    if keep:
        wrapper = f"{{name: FilterObservation, kwargs: {{filter_keys: {json.dumps(keep)}}}}}"
        cure = f"Leave it out with `env.wrappers: [{wrapper}]`, or turn it into numbers with a wrapper of your own"
    raise ArgmaxError(f"Argmax cannot read {names} in the observation: it takes {_TAKEN}. {cure}.")


def _parts(space: Space) -> Iterable[tuple[Any, Space]]:
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def _unreadable_parts(space: Space, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in _parts(space):
            yield from _unreadable_parts(part, (*path, key))
    elif not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space


def build_space(description: dict[str, Any], most: int = LARGEST_OBSERVATION) -> Space:
    """The reverse of `describe_space`. Its boxes may have `most` numbers in all."""
    if (size := _numbers_in_boxes(description)) > min(most, LARGEST_OBSERVATION):
        raise ValueError(f"it claims a space of {size:,} numbers, which is more than its contents allow")
    match description:
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            low, high = (np.broadcast_to(np.array(bound, dtype), shape).copy() for bound in (low, high))
            return spaces.Box(low, high, tuple(shape), np.dtype(dtype).type)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([build_space(part) for part in parts])
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, build_space(part)) for key, part in parts])
    raise ValueError(f"unknown space {description!r}")


def _numbers_in_boxes(description: Any) -> int:
    match description:
        case {"type": "Box", "shape": shape}:
            return math.prod(abs(operator.index(side)) for side in shape)
        case {"parts": parts}:
            return sum(_numbers_in_boxes(part[1] if isinstance(part, list) else part) for part in parts)
    return 0


def require_same_space(what: str, ours: Space, theirs: Space, owner: str) -> None:
    """The bounds of a Box may differ: nothing reads them but the scaling of bytes, which is the agent's."""
    if _without_bounds(describe_space(ours)) != _without_bounds(describe_space(theirs)):
        raise ArgmaxError(f"the {what} space of {owner} is {theirs}, but the agent's is {ours}.")


def _without_bounds(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _without_bounds(value) for key, value in part.items() if key not in ("low", "high")}
    return [_without_bounds(value) for value in part] if isinstance(part, list) else part


def _compact(bound: np.ndarray) -> Any:
    return bound.flat[0].item() if bound.size and (bound == bound.flat[0]).all() else bound.tolist()
