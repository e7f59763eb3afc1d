"""Reads a local Minari dataset as demonstrations."""

import functools
import logging
import operator
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.datasets.atari_frames import SCREEN_SHAPE, preprocess_screens
from argmax.datasets.demonstrations import Demonstrations
from argmax.envs.atari.environments import FRAMES_IN_A_STEP
from argmax.envs.encoding.observations import ATARI_SHAPE, ObservationEncoding, is_pixels
from argmax.envs.encoding.spaces import Space, describe_space, leaves, paths_of
from argmax.envs.settings import EnvSettings
from argmax.envs.wrappers.keys_and_history import chosen_space
from argmax.errors import ArgmaxError
from argmax.importing import require_extra

logger = logging.getLogger(__name__)


def load_minari(dataset_id: str, env: EnvSettings | None, agent_encoding: ObservationEncoding | None) -> Demonstrations:
    """Read a Minari dataset as demonstrations, from Minari's local folder, which MINARI_DATASETS_PATH sets.

    Nothing is downloaded. `agent_encoding` is the agent's encoding, or None if its spaces are not known yet. `env`, if
    given, chooses the parts of an observation to keep, and whether a lost Atari life ends a Bellman backup.
    """
    minari = require_extra("minari", "minari", "demos.path: a Minari dataset")
    try:
        dataset = minari.load_dataset(dataset_id, download=False)
    except (FileNotFoundError, ValueError) as error:
        raise ArgmaxError(f"demos.path: cannot load the Minari dataset '{dataset_id}': {error}") from error
    if not dataset.total_episodes:
        raise ArgmaxError(f"demos.path: the Minari dataset '{dataset_id}' has no episodes.")
    _warn_of_jpeg(dataset)
    history = _atari_history(dataset, agent_encoding)
    space = chosen_space(dataset.observation_space, env.keys if env else None)
    encoding = ObservationEncoding(spaces.Box(0, 255, (history, *ATARI_SHAPE[1:]), np.uint8) if history else space)
    watches_lives = bool(history and env and env.atari and env.atari.life_loss_ends_backup)
    episodes = [
        _episode_arrays(episode, encoding, dataset.action_space, history, watches_lives)
        for episode in dataset.iterate_episodes()
    ]
    names = [name for name in episodes[0] if all(name in episode for episode in episodes)]
    if watches_lives and "life_lost" not in names:
        logger.warning(
            "The Minari dataset '%s' does not log the lives, so a lost life ends no backup in it.", dataset_id
        )
    arrays: dict[str, Any] = {name: np.concatenate([episode[name] for episode in episodes]) for name in names}
    meta = {"observation_space": describe_space(encoding.space), "action_space": describe_space(dataset.action_space)}
    return Demonstrations(**arrays, meta=meta)


def _episode_arrays(
    episode: Any, encoding: ObservationEncoding, action_space: Space, history: int, watches_lives: bool
) -> dict[str, Any]:
    """One Minari episode as arrays, by the names of the fields of `Demonstrations`.

    `history` is how many preprocessed Atari screens to stack, or 0 for other observations. With `watches_lives`, the
    result has `life_lost`, if the episode logs the lives.
    """
    raw = episode.observations
    infos = episode.infos or {}
    masks = encoding.masks(raw) if encoding.has_mask else infos.get("action_mask")
    observations = preprocess_screens(np.asarray(raw), history) if history else encoding.for_storing(raw)
    arrays = {
        "observations": observations[:-1],
        "final_observations": observations[-1:],
        "actions": _side_by_side(episode.actions, action_space),
        "rewards": episode.rewards,
        "terminated": episode.terminations,
        "truncated": np.append(episode.truncations[:-1], not episode.terminations[-1]),
    }
    if masks is not None and len(masks) == len(observations):
        arrays |= {"action_masks": masks[:-1], "final_action_masks": masks[-1:]}
    if watches_lives and len(infos.get("lives", ())) == len(observations):
        arrays["life_lost"] = np.diff(infos["lives"]) < 0
    return arrays


def _side_by_side(actions: Any, space: Space) -> Any:
    """An episode's actions as one array, in which the numbers of a Dict or a Tuple lie side by side."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return actions
    parts = [functools.reduce(operator.getitem, path, actions) for path in paths_of(space)]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts], dtype=float)


def _atari_history(dataset: Any, agent_encoding: ObservationEncoding | None) -> int:
    """How many frames to stack, if the dataset's raw Atari screens must be preprocessed for the agent. Otherwise 0."""
    wanted = ATARI_SHAPE if agent_encoding is None else agent_encoding.space.shape
    if dataset.observation_space.shape != SCREEN_SHAPE or not wanted or wanted[1:] != ATARI_SHAPE[1:]:
        return 0
    skipped = dataset.env_spec.kwargs.get("frameskip", FRAMES_IN_A_STEP) if dataset.env_spec else FRAMES_IN_A_STEP
    if skipped != FRAMES_IN_A_STEP:
        raise ArgmaxError(
            f"demos.path: the Minari dataset '{dataset.id}' was recorded with frameskip={skipped}, and a step of an "
            f"Atari game here is {FRAMES_IN_A_STEP} frames."
        )
    return int(wanted[0])


def _warn_of_jpeg(dataset: Any) -> None:
    if getattr(dataset.storage, "jpeg_encoding", True) and any(
        _is_image(part) for _, part in leaves(dataset.observation_space)
    ):
        logger.warning(
            "The Minari dataset '%s' stores its images as JPEG, which changes their pixels. The agent learns from "
            "slightly other images than an environment will show it. Minari's jpeg_encoding=False avoids that.",
            dataset.id,
        )


def _is_image(space: Space) -> bool:
    """Whether Minari takes a space for an image, which it may store as JPEG."""
    return is_pixels(space) and len(space.shape) in (2, 3) and min(space.shape[:2]) >= 32 and not space.low.any()
