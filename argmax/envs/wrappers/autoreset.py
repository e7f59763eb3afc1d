"""Lets an environment inside a vector environment wait at its episode's end, where the vector would reset it."""

from typing import Any

import numpy as np

from argmax.envs.encoding.observations import MASK
from argmax.envs.wrappers.adapter import Adapter


class VectorAdapter(Adapter):
    """The adapter around one environment of a vector environment, whose resets at an episode's end can be turned off.

    Attributes:
        argmax_autoresets: While this is false, an episode that has ended lasts until a reset with a seed. Meanwhile its
            last step is repeated, and the environment is not called.
    """

    argmax_autoresets = True
    _last_step: Any = None

    def __init__(self, env: Any, masked: bool = True) -> None:
        super().__init__(env, masked)
        self.argmax_autoresets = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is None and self._is_waiting():
            return self._last_step[0], dict(self._last_step[4])
        self._last_step = None
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = (
            self._last_step if self._is_waiting() else super().step(action)
        )
        if terminated or truncated:
            self._last_step = observation, reward, terminated, truncated, dict(info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, info: dict[str, Any]) -> dict[str, Any]:
        info = super()._with_mask(info)
        mask = info.get(MASK)
        if isinstance(mask, np.ndarray) and mask.ndim == 1 and mask.dtype != np.bool_:
            info[MASK] = mask.tolist()  # Gymnasium would force an array into the length and the type of the first
        return info

    def _is_waiting(self) -> bool:
        return self._last_step is not None and not self.argmax_autoresets
