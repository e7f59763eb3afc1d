"""Checks that a same-step vector environment gives what a truncated episode's target bootstraps from."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.envs.encoding.observations import MASK
from argmax.envs.vector.episode_ends import final_observation
from argmax.envs.vector.infos import info_of
from argmax.envs.wrappers.adapter import copied
from argmax.envs.wrappers.layers import Shim, class_names, is_from_gymnasium, layers_of
from argmax.errors import ArgmaxError

COMPARED_STEPS = 1000  # how many steps are searched for a sign that a wrapper changes observations


class _Given(NamedTuple):
    """What one layer gave in a step."""

    batch: Any  # a copy of the observations, or None if they are not compared
    goes_on: np.ndarray  # whether each environment's episode does
    finals: dict[int, tuple[Any, Any]]  # each truncated row's last observation, and a copy of it


class WrapperWatch:
    """Notices a vector wrapper that changes observations, and passes on an episode's last one in `info` untouched.

    That observation cannot be put through the wrapper afterwards, since its `step` may keep state or have effects.

    Attributes:
        pairs: Each wrapper that is still in doubt, with the layer below it.
    """

    def __init__(self, vector: Any) -> None:
        layers = [layer for layer in layers_of(vector) if not isinstance(layer, Shim)]
        self.pairs = [
            (wrapper, inner)
            for wrapper, inner in itertools.pairwise(layers)
            if not is_from_gymnasium(wrapper) or "VectorObservationWrapper" in class_names(wrapper)
        ]
        self._given: dict[int, _Given] = {}  # in the last step, by the layer's id
        self._changing: set[int] = set()  # the ids of the wrappers that have changed observations
        self._compared = 0  # steps
        self._has_compared_within_episodes = False

    def step(self, vector: Any, actions: Any) -> Any:
        """Step `vector`, and note what its layers give. They are as they were afterwards."""
        layers = {id(layer): layer for pair in self.pairs for layer in pair}
        own_steps = {key: vars(layer).get("step") for key, layer in layers.items()}
        self._given = {}
        for key, layer in layers.items():
            vars(layer)["step"] = functools.partial(self._noting, key, layer.step)
        try:
            result = vector.step(actions)
        finally:
            for key, layer in layers.items():
                del vars(layer)["step"]
                if own_steps[key] is not None:
                    vars(layer)["step"] = own_steps[key]
        if self._compared < COMPARED_STEPS:
            self._compare()
        return result

    def check_truncation(self, row: int) -> None:
        """Refuse the last observation that the last step gave for `row`, if a wrapper has missed it."""
        for wrapper, above, below in self._last_step():
            if id(wrapper) not in self._changing or row not in above.finals or row not in below.finals:
                continue
            final, value = above.finals[row]
            inner_final, inner_value = below.finals[row]
            if _is_same_object(final, inner_final) and _has_values_of(value, inner_value):
                raise ArgmaxError(
                    f"the vector wrapper {type(wrapper).__name__} changes observations, but not a truncated episode's "
                    "last one, from which the target bootstraps. Have it put a changed one in info['final_obs'], or "
                    "wrap each environment instead, or use the autoreset mode 'NextStep'."
                )
            self.pairs = [pair for pair in self.pairs if pair[0] is not wrapper]

    def _noting(self, key: int, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = step(*args, **kwargs)
        batch, _, terminated, truncated, info = result
        finals = {}
        for row in np.flatnonzero(truncated).tolist() if np.count_nonzero(truncated) else ():
            if (final := final_observation(info_of(info, row))) is not None:
                finals[row] = (final, copied(final))
        goes_on = ~np.logical_or(terminated, truncated).ravel()
        self._given[key] = _Given(copied(batch) if self._compared < COMPARED_STEPS else None, goes_on, finals)
        return result

    def _last_step(self) -> list[tuple[Any, _Given, _Given]]:
        """Each wrapper in doubt, with what it gave in the last step and what it was given."""
        given = self._given
        pairs = [(wrapper, inner) for wrapper, inner in self.pairs if id(wrapper) in given and id(inner) in given]
        return [(wrapper, given[id(wrapper)], given[id(inner)]) for wrapper, inner in pairs]

    def _compare(self) -> None:
        """Note which wrappers changed the last step's observations, and in the end clear those that never did.

        A wrapper may change only those that start episodes, so these count only for want of any other.
        """
        for wrapper, above, below in self._last_step():
            outer = above.batch
            inner = below.batch
            if below.goes_on.all():
                self._has_compared_within_episodes = True
            elif below.goes_on.any() and isinstance(outer, np.ndarray) and isinstance(inner, np.ndarray):
                outer = outer[below.goes_on] if len(outer) == len(inner) else outer
                inner = inner[below.goes_on]
            elif self._has_compared_within_episodes:
                continue
            if id(wrapper) not in self._changing and not _has_values_of(outer, inner):
                self._changing.add(id(wrapper))
        self._compared += 1
        if self._compared == COMPARED_STEPS:
            self.pairs = [pair for pair in self.pairs if id(pair[0]) in self._changing]


class MaskWatch:
    """Notices a vector environment that has a mask for every observation but a truncated episode's last.

    Attributes:
        is_needed: False once a mask has been left out elsewhere, which is then its way to allow every action.
    """

    def __init__(self, is_needed: bool) -> None:
        self.is_needed = is_needed
        self._has_forbidden = False

    def note(self, given: Any, masks: np.ndarray) -> None:
        """Note the masks that were `given`, in a form of `column`, and the booleans that they were read as."""
        if given is None or (isinstance(given, list) and any(mask is None for mask in given)):
            self.is_needed = False
        elif not self._has_forbidden:
            self._has_forbidden = not masks.all()

    def check_missing_mask(self) -> None:
        """Refuse a truncation that came without a mask, unless that means that every action is legal."""
        if self.is_needed and self._has_forbidden:
            raise ArgmaxError(
                "the vector environment truncated an episode and reset in the same step, without the action mask of "
                "the episode's last observation, so the target could bootstrap from an illegal action. Give it as "
                f"info['final_info']['{MASK}'], or use the autoreset mode 'NextStep'."
            )


def _is_same_object(outer: Any, inner: Any) -> bool:
    """Whether a wrapper has passed an observation on, and has not made a new one, be it with the same values."""
    if isinstance(outer, Mapping) and isinstance(inner, Mapping):
        return all(key in inner and _is_same_object(part, inner[key]) for key, part in outer.items())
    if isinstance(outer, np.ndarray) and isinstance(inner, np.ndarray):
        return bool(np.may_share_memory(outer, inner))
    return outer is inner or (np.isscalar(outer) and type(outer) is type(inner))


def _has_values_of(outer: Any, inner: Any) -> bool:
    """Whether observations have the values of those below a wrapper, but for shape, precision and dropped keys."""
    if isinstance(outer, Mapping):
        return isinstance(inner, Mapping) and all(
            key in inner and _has_values_of(part, inner[key]) for key, part in outer.items()
        )
    if isinstance(outer, list | tuple) and isinstance(inner, list | tuple):
        return len(outer) == len(inner) and all(map(_has_values_of, outer, inner))
    try:
        values = np.ravel(outer)
        is_float = values.dtype.kind == "f"
        return bool(np.array_equal(values, np.ravel(np.asarray(inner, values.dtype if is_float else None)), is_float))
    except (TypeError, ValueError):  # they are not even of one structure
        return False
