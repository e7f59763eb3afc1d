"""Demonstrations: episodes to learn from, and the file that holds them."""

import logging
import math
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any, BinaryIO, Self

import numpy as np
from gymnasium.spaces import Discrete

from argmax.datasets.action_names import require_same_labels
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.bins import bins_of
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import build_space, require_same_space
from argmax.errors import ArgmaxError, did_you_mean
from argmax.files import PathOrFile, as_path_or_file, saving
from argmax.storage.archive import check_format, read_archive, reading, write_archive

KIND = "demonstrations"
FORMAT = 2  # 2 has observations by named fields. A file without those is still written as 1.
FACTORED_MASKS = "factored_masks"  # in a recording's metadata: its masks are of choices, and not of combinations

logger = logging.getLogger(__name__)


@dataclass(repr=False, eq=False)
class Demonstrations:
    """Logged episodes to learn from, one after another, as arrays with a row for each step.

    The last row ends an episode, whatever its flags.
    """

    observations: np.ndarray
    actions: np.ndarray
    """In the environment's units. The numbers of a Dict or a Tuple lie side by side, in the order of its parts."""
    rewards: np.ndarray
    """Each step's reward as the environment gave it, unclipped."""
    terminated: np.ndarray
    truncated: np.ndarray | None = None
    final_observations: np.ndarray | None = None
    """The observation that each episode's last step led to. Without these, a truncated episode's last row serves only
    as the next observation of the step before."""
    life_lost: np.ndarray | None = None
    """Whether each step ends the Bellman backup, though the episode goes on."""
    action_masks: np.ndarray | None = None
    """Which actions were legal at each step."""
    final_action_masks: np.ndarray | None = None
    """Which actions were legal after each episode's last step."""
    meta: dict[str, Any] = field(default_factory=dict)
    """A recording's metadata: its spaces, its environment, and who or what played."""

    def __post_init__(self) -> None:
        for name, values in self.arrays().items():
            setattr(self, name, _as_column(name, values))
        if not len(self.actions):
            raise ArgmaxError("demonstrations: there are no steps.")
        for name, values in self.arrays().items():
            if name in ("rewards", "terminated", "truncated", "life_lost") and values.ndim != 1:
                raise ArgmaxError(
                    f"demonstrations: '{name}' should have one number a step, not the shape {values.shape}."
                )
            if not name.startswith("final") and len(values) != len(self):
                raise ArgmaxError(f"demonstrations: '{name}' has {len(values)} rows, for {len(self)} actions.")
        for name, values in self.arrays().items():
            if name.startswith("final") and len(values) != len(self.ends):
                raise ArgmaxError(f"demonstrations: '{name}' has {len(values)} rows, for {len(self.ends)} episodes.")
            others = getattr(self, name.removeprefix("final_"))
            if others is not None and values.shape[1:] != others.shape[1:]:
                raise ArgmaxError(
                    f"demonstrations: a row of '{name}' has the shape {values.shape[1:]}, not {others.shape[1:]}."
                )

    def __len__(self) -> int:
        return len(self.actions)

    def __repr__(self) -> str:
        return f"<Demonstrations: {len(self.ends)} episodes, {len(self):,} steps, mean return {self.returns.mean():g}>"

    @property
    def ends(self) -> np.ndarray:
        """The row of each episode's last step."""
        is_last = np.logical_or(self.terminated, False if self.truncated is None else self.truncated)
        return np.append(np.flatnonzero(is_last[:-1]), len(self) - 1)

    @property
    def returns(self) -> np.ndarray:
        """Each episode's return. In a recording, it is from before any wrapper scaled or clipped the rewards."""
        raw_returns = self.meta.get("own_returns", ())
        if len(raw_returns) == len(self.ends):
            return np.array(raw_returns, float)
        return np.add.reduceat(self.rewards.astype(float), np.append(0, self.ends[:-1] + 1))

    def save(self, path: str | PathLike[str] | BinaryIO) -> None:
        """Save the demonstrations as a compressed `.npz` file, to a path or to an open binary file."""
        place = as_path_or_file(path)
        with saving(place, "the demonstrations"):
            self.write(place)

    @classmethod
    def load(cls, path: str | PathLike[str] | BinaryIO) -> Self:
        """Read demonstrations from a file that `save` wrote, or that `np.savez` made with this class's field names."""
        path = as_path_or_file(path)
        meta, arrays = read_archive(path, KIND)
        if meta:  # a file made with np.savez has none
            check_format(meta, KIND, FORMAT, path)
        names = [entry.name for entry in fields(cls)]
        for name in arrays.keys() - names:
            raise ArgmaxError(f"{path}: demonstrations have no array '{name}'.{did_you_mean(name, names)}")
        for name in ("observations", "actions", "rewards", "terminated"):
            if name not in arrays:
                raise ArgmaxError(f"{path}: demonstrations need the array '{name}'.")
        with reading(path, KIND):  # damaged metadata must fail here, and not when it is first used
            for key in meta.keys() & {"observation_space", "action_space"}:
                build_space(meta[key])
            meta.get("preprocessing", {}).keys()
            list(map(float, meta.get("own_returns", ())))
        return cls(**arrays, meta=meta)

    def check_compatible(
        self, observations: ObservationEncoding, actions: ActionEncoding, preprocessing: dict[str, Any]
    ) -> None:
        """Refuse demonstrations that were recorded with other spaces or other preprocessing than the agent's.

        `preprocessing` is the agent's `EnvSettings.preprocessing()`. A space or a key that `meta` lacks is not checked.
        """
        self.require_same_preprocessing(preprocessing)
        for what, ours in (("observation", observations.space), ("action", actions.space)):
            if f"{what}_space" in self.meta:
                require_same_space(what, ours, build_space(self.meta[f"{what}_space"]), "the demonstrations")
        if "action_space" in self.meta:
            require_same_labels(actions.space, build_space(self.meta["action_space"]), "the demonstrations")
        if "made_by" in self.meta and self.action_masks is not None:
            self._require_clear_masks(actions)

    def require_same_preprocessing(self, preprocessing: dict[str, Any]) -> None:
        """Refuse a recording that has another value for any key of a run's `EnvSettings.preprocessing()`."""
        theirs = self.meta.get("preprocessing", {})
        for key in preprocessing.keys() & theirs.keys():
            if preprocessing[key] != theirs[key]:
                raise ArgmaxError(
                    f"the demonstrations were recorded with {key} = {theirs[key]!r}, but this run has "
                    f"{preprocessing[key]!r}. Change one of them."
                )

    def _require_clear_masks(self, actions: ActionEncoding) -> None:
        """Refuse a recording whose masks have the other form than the agent's, if their width cannot show that."""
        are_factored = bool(self.meta.get(FACTORED_MASKS))
        if are_factored == actions.is_factored or bins_of(actions.space) or isinstance(actions.space, Discrete):
            return
        sizes = actions.dimensions.sizes
        if len(sizes) > 1 and sum(sizes) == math.prod(sizes):
            form = "factored" if are_factored else "joint"
            raise ArgmaxError(f"the demonstrations' action masks are for {form} actions. Set network.actions={form}.")

    def write(self, place: PathOrFile) -> None:
        """Write the demonstrations to a file, leaving any `OSError` for the caller to explain."""
        number = FORMAT if "fields" in self.meta.get("observation_space", {}) else 1
        write_archive(place, {**self.meta, "kind": KIND, "format": number}, self.arrays(), compress=True)

    def arrays(self) -> dict[str, Any]:
        """Each of the arrays that is present, by its field's name."""
        return {name: value for name, value in vars(self).items() if name != "meta" and value is not None}


def _as_column(name: str, raw: Any) -> np.ndarray:
    """Turn a user's values for one field into an array, and refuse any that are not finite numbers."""
    wrong = ArgmaxError(f"demonstrations: '{name}' should be an array of finite numbers, a row for each.")
    try:
        values = np.asarray(raw)
    except ValueError:
        raise wrong from None
    if not values.ndim or values.dtype.kind not in "biuf":
        raise wrong
    if values.dtype.kind == "f" and not max(values.max(initial=0), -values.min(initial=0)) <= np.finfo(np.float32).max:
        raise wrong
    if name in ("terminated", "truncated", "life_lost") and values.dtype.kind == "f" and (values % 1).any():
        raise ArgmaxError(f"demonstrations: '{name}' should be true or false for each step, not a fraction.")
    is_list = isinstance(raw, list) and len(raw) > 1 and isinstance(raw[0], np.ndarray)
    if name == "observations" and is_list and all(row is raw[0] for row in raw):
        logger.warning(
            "demonstrations: every observation is one and the same array. If the environment rewrites it, all but its "
            "last contents are lost: keep a copy at each step."
        )
    return values
