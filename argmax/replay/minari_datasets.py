"""Reads a local Minari dataset as demonstrations."""

from typing import Any

import numpy as np

from argmax.envs.observations import ObservationEncoding
from argmax.envs.spaces import describe_space
from argmax.errors import ArgmaxError
from argmax.importing import require_extra
from argmax.replay.demonstrations import Demonstrations


def load_minari(dataset_id: str) -> Demonstrations:
    """Nothing is downloaded: the dataset is in Minari's own folder, which MINARI_DATASETS_PATH sets."""
    minari = require_extra("minari", "minari", "demos.path: a Minari dataset")
    try:
        dataset = minari.load_dataset(dataset_id, download=False)
    except (FileNotFoundError, ValueError) as error:
        raise ArgmaxError(f"demos.path: cannot load the Minari dataset '{dataset_id}': {error}") from error
    encoding, episodes = ObservationEncoding(dataset.observation_space), list(dataset.iterate_episodes())
    if not episodes:
        raise ArgmaxError(f"demos.path: the Minari dataset '{dataset_id}' has no episodes.")
    seen = [encoding.encode(e.observations) if encoding.is_composite else np.asarray(e.observations) for e in episodes]
    arrays: dict[str, Any] = {
        "observations": np.concatenate([observations[:-1] for observations in seen]),
        "final_observations": np.stack([observations[-1] for observations in seen]),
        "actions": np.concatenate([episode.actions for episode in episodes]),
        "rewards": np.concatenate([episode.rewards for episode in episodes]),
        "terminated": np.concatenate([episode.terminations for episode in episodes]),
        "truncated": np.concatenate([np.append(e.truncations[:-1], not e.terminations[-1]) for e in episodes]),
    }
    masks: list[Any] = [
        encoding.masks(e.observations) if encoding.has_mask else (e.infos or {}).get("action_mask") for e in episodes
    ]
    if all(mask is not None and len(mask) == len(observations) for mask, observations in zip(masks, seen, strict=True)):
        arrays["action_masks"] = np.concatenate([mask[:-1] for mask in masks])
        arrays["final_action_masks"] = np.stack([mask[-1] for mask in masks])
    spaces = {"observation_space": dataset.observation_space, "action_space": dataset.action_space}
    return Demonstrations(**arrays, meta={key: describe_space(space) for key, space in spaces.items()})
