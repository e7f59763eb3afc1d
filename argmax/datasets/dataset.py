"""`Dataset`: the logged data of one agent, loaded once and checked against its spaces."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box, Dict, flatdim

from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.loading import infer_spaces, load_demonstrations
from argmax.datasets.renaming import fit_offsets, in_terms_of
from argmax.datasets.selections import Selection
from argmax.datasets.settings import DATA_FRAME, MINARI, DemoSettings
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.factored import encoding_for
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space, can_stand_for, describe_space, leaves
from argmax.envs.registry import atari_game
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError
from argmax.files import as_path
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.replay.storage.episodes import Episodes
from argmax.settings.validation import validate
from argmax.storage.policy_file import SavedPolicy

_ATARI = "env.atari."  # how the keys of a game begin, in a recording's preprocessing

logger = logging.getLogger(__name__)


class Dataset:
    """The demonstrations that a config's `demos` section names, encoded as an agent sees them.

    They are read on first use, so a policy can be loaded without the data that it learned from. They are then kept
    in `plugs.objects`, which holds what a user passed in the place of config values, such as `Demonstrations`.
    """

    def __init__(
        self,
        settings: DemoSettings,
        env: EnvSettings | None,
        plugs: PlugResolver,
        observations: ObservationEncoding,
        actions: ActionEncoding,
    ) -> None:
        self.settings = settings
        self._env = env
        self._plugs = plugs
        self._observations = observations
        self._actions = actions

    @functools.cached_property
    def demonstrations(self) -> Demonstrations:
        """All of the data, as it was logged."""
        found = _load_once(self._plugs, self.settings, self._env, self._observations, self._actions)
        if self._observations.lacks_offsets:
            fit_offsets(found, self._observations, is_table=self.settings.is_table)
        found = in_terms_of(found, self._observations, self._actions)
        found.check_compatible(self._observations, self._actions, self._env.preprocessing() if self._env else {})
        return found

    @property
    def has_masks(self) -> bool:
        """Whether the data says which actions were legal."""
        return self.demonstrations.action_masks is not None

    @property
    def recorded_in(self) -> EnvSettings | None:
        """The Atari game that the data was recorded in, with the keys that made its frames. None for any other data."""
        meta = self.demonstrations.meta
        if "env" not in meta or not atari_game(str(meta["env"])):
            return None
        keys = meta.get("preprocessing", {})
        atari = {key.removeprefix(_ATARI): value for key, value in keys.items() if key.startswith(_ATARI)}
        section = {"id": meta["env"], "history": keys.get("env.history"), "atari": atari}
        return validate(EnvSettings, section, lambda key: "the demonstrations' environment: ")

    def require_same_game(self, env: EnvSettings | None) -> None:
        """Refuse a recording for a run on another Atari game or on frames made otherwise, though they look alike."""
        if not (env and env.atari):
            return
        recorded_in = self.recorded_in
        if recorded_in and atari_game(recorded_in.id) != atari_game(env.id):
            raise ArgmaxError(
                f"the demonstrations were recorded in {recorded_in.id}, but this run plays {env.id}. Change env.id "
                "or demos.path. To carry one game's learning to another, train on the first and use init_from."
            )
        self.demonstrations.require_same_preprocessing(env.preprocessing())

    def write(self, path: Path) -> None:
        """Store a copy of the data, so that a run no longer needs the original."""
        self.demonstrations.write(path)

    def is_copied_in(self, copy: Demonstrations) -> bool:
        """Whether the data can still be read, and then has the same steps as an earlier `copy` of it."""
        try:
            ours = self.demonstrations.arrays()
        except ArgmaxError:
            return False
        theirs = in_terms_of(copy, self._observations, self._actions).arrays()
        return ours.keys() == theirs.keys() and all(_are_same(ours[name], theirs[name]) for name in ours)

    def held_out(self) -> Selection | None:
        """The steps that `demos.holdout` keeps back for measuring, or None if there are none."""
        if not self.settings.holdout:
            return None
        _, selection = self._split()
        if not len(selection):
            logger.warning("demos.holdout: the data is too short to hold any of it out, so nothing is measured on it.")
            return None
        return selection

    def training_episodes(self, masked: bool) -> Iterator[Episodes]:
        """The steps to learn from, encoded a few episodes at a time. They have action masks only if `masked`."""
        to_learn_from, _ = self._split()
        for piece in to_learn_from.pieces():
            yield piece.encoded(self._observations, self._actions, masked)

    def _split(self) -> tuple[Selection, Selection]:
        return Selection.of(self.demonstrations).split(self.settings.holdout or 0)


def logged_spaces(settings: DemoSettings, plugs: PlugResolver, start: SavedPolicy | None = None) -> tuple[Space, Space]:
    """The observation space and the action space of the data, for a run that has no environment to ask.

    This loads the data into `plugs.objects`, the objects that stand for config values, unless it is there already. A
    table's spaces follow those of `start`, the policy that the run starts from, wherever the two have the same names.
    """
    return infer_spaces(_load_once(plugs, settings, start=start), settings)


def with_offsets_of_table(space: Space, actions: Space, settings: DemoSettings, plugs: PlugResolver) -> Space:
    """An environment's observation space, or else a table's fields if it has numbers that float32 would merge.

    Only a vector or a Dict with numbers of 64 bits can tell those apart. A vector's table stays in `plugs.objects`.
    """
    parts = [part for _, part in leaves(space)]
    is_wide = all(isinstance(part, Box) for part in parts) and any(part.dtype.itemsize == 8 for part in parts)
    is_vector = len(space.shape or ()) == 1
    if not (is_wide and (is_vector or isinstance(space, Dict)) and settings.is_table):
        return space
    with contextlib.suppress(ArgmaxError):  # which reading the table for the agent will raise again
        found = load_demonstrations(settings, None, None, encoding_for(actions), plugs.objects.get(slots.DATASET.key))
        fields, _ = infer_spaces(found, settings)
        if can_stand_for(fields, space) and fields.shape == (flatdim(space),) and (is_vector or not fields.is_plain):
            plugs.objects[slots.DATASET.key] = found
            return space if fields.is_plain else fields
    return space


def declare_space(settings: DemoSettings, env: EnvSettings | None, plugs: PlugResolver, space: Space) -> None:
    """Record that the data's observations are of `space` unless they say otherwise, for an agent that has another.

    A table needs none of this, since it is read by the names of its columns.
    """
    if not settings.is_table and (slots.DATASET.key in plugs.objects or not is_missing(settings)):
        found = _load_once(plugs, settings, env)
        meta = {"observation_space": describe_space(space)} | found.meta
        plugs.objects[slots.DATASET.key] = dataclasses.replace(found, meta=meta)


def use_stored_copy(path: Path, plugs: PlugResolver) -> None:
    """Make a resumed run take its data from the copy in its checkpoint, whatever has become of the original.

    This reads the copy at `path` into `plugs.objects`, the objects that stand for config values, where `Dataset` looks
    first. Call it before the data is used.
    """
    plugs.objects[slots.DATASET.key] = Demonstrations.load(path)


def is_missing(settings: DemoSettings) -> bool:
    """Whether `demos.path` names a file that does not exist."""
    is_file = not (settings.path.startswith(MINARI) or settings.path.endswith(DATA_FRAME))
    return is_file and not as_path(settings.path).exists()


def _are_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two arrays are equal, but for the last digit of a float32."""
    if one.shape != other.shape:
        return False
    differs = one != other
    return bool(np.allclose(one[differs], other[differs], rtol=np.finfo(np.float32).eps, atol=0))


def _load_once(
    plugs: PlugResolver,
    settings: DemoSettings,
    env: EnvSettings | None = None,
    observations: ObservationEncoding | None = None,
    actions: ActionEncoding | None = None,
    start: SavedPolicy | None = None,
) -> Demonstrations:
    """The demonstrations that `settings` names. The first call loads them, and caches them in `plugs.objects`."""
    found = load_demonstrations(settings, env, observations, actions, plugs.objects.get(slots.DATASET.key), start)
    plugs.objects[slots.DATASET.key] = found
    return found
