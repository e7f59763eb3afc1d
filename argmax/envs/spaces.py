"""Gymnasium spaces as JSON, so that a file can carry them without pickle."""

import math
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from argmax.errors import ArgmaxError

Space: TypeAlias = Any
"""A `gymnasium.Space`."""

LARGEST_OBSERVATION = 2**24  # numbers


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
    raise ArgmaxError(
        f"{space!r} is not a space that Argmax takes. Those are Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, "
        "Tuple and Dict."
    )


def build_space(description: dict[str, Any]) -> Space:
    match description:
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            if math.prod(shape) > LARGEST_OBSERVATION:
                raise ValueError(f"a space of shape {shape} has more than {LARGEST_OBSERVATION:,} numbers")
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
