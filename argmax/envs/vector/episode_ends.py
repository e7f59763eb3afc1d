"""Finds out what a vector environment does at an episode's end, from what it declares and from what it gives."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from argmax.envs.base import Info
from argmax.envs.encoding.observations import MASK
from argmax.envs.step_arrays import StepArrays
from argmax.envs.wrappers.layers import Shim, class_names, is_from_gymnasium, layers_of
from argmax.errors import ArgmaxError

# The keys in `info` of an episode's last observation: Gymnasium's, its older one, and Stable-Baselines3's.
_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
# The packages whose vector environments do what they declare.
_TRUSTED = {"gymnasium", "ale_py", "envpool", "argmax"}
# The arrays in which Gymnasium's vector wrappers keep something about each environment's episode.
_EPISODE_TOTALS = {
    "NormalizeReward": ("accumulated_reward", "_prev_dones"),
    "RecordEpisodeStatistics": ("episode_returns", "episode_lengths", "episode_start_times", "prev_dones"),
}
DECLARE = (
    "Set its metadata['autoreset_mode'] to what it does: 'SameStep' if it resets in the step that ends an episode, "
    "'NextStep' if the step after that only resets, or 'Disabled' if it waits for reset with "
    "options['reset_mask']."
)


class EpisodeEnds:
    """A vector environment's autoreset mode, which is the declared one until its steps show another.

    Attributes:
        mode: How to treat an episode's end. Gymnasium's default is the next step.
        is_watched: Whether the declaration may be missing or wrong, so that steps must be held against it.
    """

    def __init__(self, vector: Any) -> None:
        declared = getattr(vector.unwrapped, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        self.mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self._declared = self.mode if declared else None
        *wrappers, inner = [layer for layer in layers_of(vector) if not isinstance(layer, Shim)]
        resetting = [inner, *wrappers] if self.mode is AutoresetMode.DISABLED else [inner]  # a wrapper may do the job
        is_trusted = all(type(layer).__module__.partition(".")[0] in _TRUSTED for layer in resetting)
        self.is_watched = not is_trusted and self.mode is not AutoresetMode.SAME_STEP
        names = {name for wrapper in wrappers for name in class_names(wrapper)}
        self._changes_observations = "VectorObservationWrapper" in names
        may_shift_rewards = "VectorRewardWrapper" in names or not all(map(is_from_gymnasium, wrappers))
        self._heeds_rewards = not (declared or may_shift_rewards)  # many pay every row alike, also one that only resets
        self._gives_final = False
        self._has_truncated = False
        self._doubts_final = False  # whether the observation that comes with an end may be the next episode's first

    def note_final_observation(self, differs: bool) -> None:
        """Note that `info` has an episode's last observation, and whether it `differs` from what `step` gave."""
        self._gives_final = True
        if self._declared is None or (differs and not self._changes_observations):
            self._take_same_step()

    def rows_to_reset(self, arrays: StepArrays) -> list[int]:
        """Check the rows in which a step was only to reset, clear their flags, and return those that need a reset.

        A row that ends again has not been reset. One that pays a reward was stepped, in a new episode or beyond the old
        one's end. A reset is right for both, but where a truncated episode ended can then not be told.
        """
        if not np.count_nonzero(np.logical_or(arrays.scores, arrays.terminated | arrays.truncated) > arrays.is_step):
            return []
        skipped = ~arrays.is_step
        ends_again = skipped & (arrays.terminated | arrays.truncated)
        pays = self._heeds_rewards and bool(np.any(arrays.scores[skipped & ~ends_again]))
        arrays.terminated &= arrays.is_step
        arrays.truncated &= arrays.is_step
        if self._gives_final and (pays or ends_again.any()):
            self._take_same_step()
            return []
        if pays:
            self.mode = AutoresetMode.DISABLED
            self._doubts_final = True
        rows: list[int] = (skipped if pays else ends_again).nonzero()[0].tolist()
        return rows

    def check_truncations(self, arrays: StepArrays, ended: Sequence[int]) -> None:
        """Refuse to go on if a target bootstraps from an observation that may not be its episode's last."""
        self._has_truncated = self._has_truncated or int(np.count_nonzero(arrays.terminated)) < len(ended)
        if self._has_truncated and self._doubts_final:
            raise ArgmaxError(
                "the vector environment paid a reward in the step after an episode's end, so that step was no reset, "
                f"and it is unclear where a truncated episode ended. {DECLARE} With 'SameStep', give that last "
                "observation as info['final_obs']."
            )

    def _take_same_step(self) -> None:
        if self._changes_observations:
            raise ArgmaxError(
                "the vector environment resets in the step that ends an episode, but does not say so, and a wrapper "
                f"that changes its observations misses each episode's last. {DECLARE}"
            )
        self.mode = AutoresetMode.SAME_STEP
        self.is_watched = False


class EpisodeTotals:
    """What Gymnasium's vector wrappers keep about each environment's episode. Any reset clears it for all of them."""

    def __init__(self, vector: Any) -> None:
        self._places = [
            (layer, name)
            for layer in layers_of(vector)
            for kind in class_names(layer) & _EPISODE_TOTALS.keys()
            for name in _EPISODE_TOTALS[kind]
            if isinstance(vars(layer).get(name), np.ndarray)
        ]

    @contextlib.contextmanager
    def kept(self, rows: np.ndarray) -> Iterator[None]:
        """A block after which the environments where `rows` is true have the totals that they had before it."""
        before = [getattr(layer, name)[rows] for layer, name in self._places]
        yield
        for (layer, name), values in zip(self._places, before, strict=True):
            getattr(layer, name)[rows] = values


def may_have_final(info: Any) -> bool:
    """Whether a vector environment's whole `info` needs a search for episodes' last observations."""
    return not info.keys().isdisjoint(_FINAL_KEYS) if isinstance(info, Mapping) else info is not None


def final_observation(info: Info) -> Any:
    """The last observation of the episode that has just ended, from one environment's `info`, or None."""
    return next((info[key] for key in _FINAL_KEYS if info.get(key) is not None), None)


def final_info(info: Info, masked: bool) -> dict[str, Any]:
    """The info of an episode's last step, from that of an environment which has reset within the step."""
    if info.get("final_info") is not None:
        return dict(info["final_info"])
    if masked and info.get("terminal_observation") is not None and info.get(MASK) is not None:
        raise ArgmaxError(
            f"beside info['terminal_observation'], info['{MASK}'] may be for that observation or for the next "
            "episode's first. Give the first's there, and the last's in info['final_info']."
        )
    return {key: value for key, value in info.items() if key != MASK and key not in _FINAL_KEYS}
