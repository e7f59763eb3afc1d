"""Loads demonstrations from any source, and infers their spaces when there is no environment to ask."""

from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.datasets.action_names import space_that_holds
from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.minari import load_minari
from argmax.datasets.settings import MINARI, DemoSettings
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.bins import with_bins, without_bins
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space, build_space
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError, short_repr
from argmax.storage.policy_file import SavedPolicy


def load_demonstrations(
    settings: DemoSettings,
    env: EnvSettings | None = None,
    observations: ObservationEncoding | None = None,
    actions: ActionEncoding | None = None,
    passed: Any = None,
    start: SavedPolicy | None = None,
) -> Demonstrations:
    """Load the data that `demos.path` names: a demonstration file, a table or a Minari dataset.

    `observations` and `actions` are the agent's encodings, or None if its spaces are not known yet. `env` matters
    only for a Minari dataset, to which its `keys` and its Atari setting for lost lives apply. `passed` is the
    object that the user gave in the place of a path, if any. A table's spaces follow those of `start`, the policy that
    the agent starts from.
    """
    from argmax.datasets.tables.loading import load_table  # here, so that a run with no data starts sooner

    if isinstance(passed, Demonstrations):
        return passed
    if hasattr(passed, "iloc") and hasattr(passed, "columns"):
        return load_table(settings, passed, observations, actions, start)
    if passed is not None:
        raise ArgmaxError(
            f"demos.path should be a path, a pandas DataFrame or argmax.Demonstrations, not {short_repr(passed)}."
        )
    if settings.path.startswith(MINARI):
        return load_minari(settings.path.removeprefix(MINARI), env, observations)
    if settings.is_table:
        return load_table(settings, None, observations, actions, start)
    return Demonstrations.load(settings.path)


def infer_spaces(demonstrations: Demonstrations, settings: DemoSettings) -> tuple[Space, Space]:
    """The demonstrations' observation and action spaces: as recorded, or else the simplest that hold the data."""
    meta = demonstrations.meta
    logged = demonstrations.observations
    if "observation_space" in meta:
        observations = build_space(meta["observation_space"])
    elif logged.dtype == np.uint8:
        observations = spaces.Box(0, 255, logged.shape[1:], np.uint8)
    else:
        observations = spaces.Box(-np.inf, np.inf, logged.shape[1:], np.float32)
    if "action_space" in meta:
        return observations, _with_bins(build_space(meta["action_space"]), settings)
    actions = demonstrations.actions
    if actions[0].size > 1 or (actions % 1).any() or settings.action_bins:
        return observations, _with_bins(space_that_holds(actions, bool(settings.action_bins)), settings)
    masks = demonstrations.action_masks
    if not all(isinstance(action, int) for action in settings.actions):
        raise ArgmaxError("the demonstrations' actions are whole numbers, one a step, and so should demos.actions be.")
    known = [int(actions.min()), int(actions.max()), *map(int, settings.actions)]
    lowest = min(0, *known)
    return observations, spaces.Discrete(max(known) + 1 - lowest if masks is None else masks[0].size, start=lowest)


def _with_bins(space: Space, settings: DemoSettings) -> Space:
    bins = settings.action_bins
    return with_bins(without_bins(space), bins, "demos.action_bins") if bins else space
