"""Finds the statistics of `VecNormalize`, which are in a file of their own, and puts them into the network.

A zip does not say whether that wrapper was used. It does have the last observation twice, as the network saw it and as
the replay stored it, and so a file of statistics can be checked against it.
"""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from argmax.converting.pickles import as_array, read_pickle
from argmax.converting.sb3.inputs import Input
from argmax.converting.sb3.saved_model import AS_A_MODULE, SavedModel
from argmax.errors import ArgmaxError
from argmax.networks.layers.normalization import CLIP_DEVIATIONS
from argmax.storage.archive import reading

NAMES = "*vec*normalize*.pkl"  # fits the names that the library's manual, its callback, its Zoo and the Hub use
LARGEST_FILE = 2**28
MOST_NUMBERS = 2**26  # in a last observation that is looked at. A pickle may repeat one array without end
LARGEST_DRIFT = 0.05  # in deviations. A checkpoint's statistics have seen one step more than its zip
LARGE_STEP = 0.5  # the change in one number that is more like normalizing than like one step of an environment

logger = logging.getLogger(__name__)


class Moments(NamedTuple):
    """The mean of one part of the observations, and its variance with the wrapper's epsilon."""

    mean: np.ndarray
    variance: np.ndarray
    samples: float


@dataclass
class VecNormalize:
    """A saved `VecNormalize`.

    Attributes:
        moments: Those of each part that it normalizes, by its key. An observation that is no Dict has the key None.
        reward_scale: What it multiplies the rewards by.
    """

    path: Path
    moments: dict[Any, Moments]
    clip: float
    reward_scale: float

    def applied(self, key: Any, values: np.ndarray) -> np.ndarray:
        """One part of a batch of observations, as the wrapper gives it."""
        if key not in self.moments:
            return values
        mean, variance, _ = self.moments[key]
        return np.asarray(np.clip((values - mean) / np.sqrt(variance), -self.clip, self.clip))


class _LastObservation(NamedTuple):
    """One part of the last observation. Under `VecNormalize` the two are of one step, and otherwise one step apart."""

    seen: np.ndarray
    stored: np.ndarray


def find_statistics(model: SavedModel) -> VecNormalize | None:
    """The `VecNormalize` that a model was trained under: the file that is named after its zip, or one that fits it.

    Raises ArgmaxError if there are signs of that wrapper and its file is not known.
    """
    last = _last_observation(model)
    path = model.path if isinstance(model.path, Path) else Path("NAME.zip")
    own = path.with_name(f"{path.stem}.vecnormalize.pkl")
    found = []
    if isinstance(model.path, Path):
        if own.is_file():
            return _read(own)
        beside = [*path.parent.glob(NAMES), *(path.parent / path.stem).glob(NAMES)]  # the Zoo has a folder
        found = sorted(file for file in beside if not file.name.endswith(".vecnormalize.pkl"))
    gap = max((np.abs(seen - stored).max() for seen, stored in last.values() if seen.shape == stored.shape), default=0)
    errors = {file: _error(_read(file), last) for file in found}
    if errors and (error := min(errors.values())) <= min(LARGEST_DRIFT, gap / 2):
        return _read(next(file for file in found if errors[file] == error))
    if found:
        raise ArgmaxError(
            f"{path} does not show whether it was trained under the VecNormalize in {found[-1]}. If it was, copy that "
            f"file to {own}. If it was trained under none, move the zip to a folder of its own."
        )
    if any(_is_normalized(model, key, part) for key, part in last.items()):
        raise ArgmaxError(
            f"{path} seems to have been trained under VecNormalize, whose statistics are not in the zip. Put their "
            f"file beside it, as {own.name}. If it was not, save it again with model.save(FILE, exclude=['_last_obs'])."
        )
    return None


def warn_of_missing_statistics(model: SavedModel) -> None:
    """Warn if a model's last observation may be a normalized one, though nothing proves it."""
    for key, (seen, stored) in _last_observation(model, kinds="f").items():
        space = _space_of(model, key)
        if isinstance(space, spaces.Box) and _reach(space) <= 1:
            continue  # it needs no normalizing, and normalized numbers would mostly have left it, which is refused
        moved = np.abs(seen - stored).reshape(len(seen), -1).max(axis=1)
        if np.abs(seen).max() <= CLIP_DEVIATIONS and moved.min() > LARGE_STEP and (seen % 1).any():
            logger.warning(
                "If %s was trained under VecNormalize, it acts wrongly without the statistics, which a zip does not "
                "hold. In that case, put their file beside it.",
                model.path,
            )
            return


def normalizer_weights(
    wrapper: VecNormalize, inputs: Sequence[Input], shape: tuple[int, ...], batch_size: int
) -> dict[str, np.ndarray]:
    """The weights of a `Normalizer` that does what `wrapper` does, to encoded observations of this `shape`."""
    if wrapper.clip != CLIP_DEVIATIONS:
        raise ArgmaxError(
            f"{wrapper.path} clips at {wrapper.clip:g} deviations, and Argmax at {CLIP_DEVIATIONS:g}. In "
            f"Stable-Baselines3, set the wrapper's clip_obs to {CLIP_DEVIATIONS:g}, check the score, and save it again."
        )
    shapes = {one.part.name: one.space.shape for one in inputs}
    if any(moments.mean.shape != shapes.get(key) for key, moments in wrapper.moments.items()):
        raise ArgmaxError(
            f"{wrapper.path} has statistics of other observations than the network takes. If VecFrameStack came after "
            f"it, both must be wrappers of your own. {AS_A_MODULE}."
        )
    mean = np.zeros(shape, np.float32)
    variance = np.ones(shape, np.float32)
    for one in inputs:
        if moments := wrapper.moments.get(one.part.name):
            mean.reshape(-1)[one.part.span] = moments.mean.ravel()[one.places] * one.our_scale
            variance.reshape(-1)[one.part.span] = moments.variance.ravel()[one.places] * one.our_scale**2
        elif isinstance(one.space, spaces.Box) and _reach(one.space) * one.our_scale > CLIP_DEVIATIONS:
            raise ArgmaxError(
                f"{wrapper.path} leaves {one.part.name!r} as it is, and Argmax would clip that part at "
                f"{CLIP_DEVIATIONS:g}. Normalize the others in a wrapper of your own. {AS_A_MODULE}."
            )
    batches = max(moments.samples for moments in wrapper.moments.values()) / batch_size
    arrays = {"mean": mean, "variance": variance, "batches": np.array([max(round(batches), 1)], np.float32)}
    return {f"normalizer/{name}": array for name, array in arrays.items()}


def _space_of(model: SavedModel, key: Any) -> Any:
    return model.observation_space if key is None else model.observation_space[key]


def _reach(box: spaces.Box) -> float:
    return float(np.abs(np.array([box.low, box.high], float)).max())


def _read(path: Path) -> VecNormalize:
    with reading(path, "the statistics of VecNormalize"):
        if path.stat().st_size > LARGEST_FILE:
            raise ValueError("it is too large")
        state = read_pickle(io.BytesIO(path.read_bytes())).state
        epsilon = float(as_array(state["epsilon"]))
        running = state["obs_rms"] if state["norm_obs"] else {}
        parts = running if isinstance(running, dict) else {None: running}
        moments = {key: _moments(part.state, epsilon) for key, part in parts.items()}
        variance = _moments(state["ret_rms"].state, epsilon).variance.item() if state["norm_reward"] else 1.0
        return VecNormalize(path, moments, float(as_array(state["clip_obs"])), variance**-0.5)


def _moments(state: dict[str, Any], epsilon: float) -> Moments:
    mean = as_array(state["mean"])
    variance = as_array(state["var"]) + epsilon
    if mean.shape != variance.shape or not (np.isfinite([mean, variance]).all() and (variance > 0).all()):
        raise ValueError("its statistics are not a mean and a variance")
    return Moments(mean, variance, float(as_array(state["count"])))


def _last_observation(model: SavedModel, kinds: str = "biuf") -> dict[Any, _LastObservation]:
    """The last observation's parts with these `kinds` of numbers, by key. Empty if the model has taken no step."""
    seen = model.unpickled("_last_obs")
    stored = model.unpickled("_last_original_obs")
    if seen is None or stored is None:
        return {}
    space = model.observation_space
    pairs = {key: (seen[key], stored[key]) for key in space} if isinstance(seen, dict) else {None: (seen, stored)}
    if sum(as_array(one).size for pair in pairs.values() for one in pair) > MOST_NUMBERS:
        return {}
    return {
        key: _LastObservation(as_array(one).astype(float), as_array(other).astype(float))
        for key, (one, other) in pairs.items()
        if as_array(one).dtype.kind in kinds
    }


def _error(wrapper: VecNormalize, last: dict[Any, _LastObservation]) -> float:
    """How far from what the network last saw is what `wrapper` makes of the stored observation."""
    if not last or not wrapper.moments.keys() <= last.keys():
        return np.inf
    errors = []
    for key, (seen, stored) in last.items():
        if seen.shape != stored.shape or (key in wrapper.moments and wrapper.moments[key].mean.shape != seen.shape[1:]):
            return np.inf
        errors.append(np.abs(wrapper.applied(key, stored) - seen).max())
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def _is_normalized(model: SavedModel, key: Any, last: _LastObservation) -> bool:
    """Whether the network last saw something that the environment cannot have given, and the replay did not."""
    space = _space_of(model, key)
    if not isinstance(space, spaces.Box):
        return False
    if last.seen.shape != last.stored.shape:
        return True
    is_seen_within, is_stored_within = (bool(((space.low <= one) & (one <= space.high)).all()) for one in last)
    return is_stored_within and not is_seen_within
