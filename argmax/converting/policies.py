"""Reads a policy from a file of any kind that holds one, so that the rest of Argmax sees only its own kind."""

from pathlib import Path
from typing import Any

import numpy as np

from argmax.converting.sb3 import policy as sb3
from argmax.converting.sb3.saved_model import is_model
from argmax.converting.sb3.settings import atari_settings
from argmax.converting.tensors import StateDict, exported_config, read_tensors
from argmax.envs.encoding.spaces import Space
from argmax.envs.registry import atari_game
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError
from argmax.files import PathOrFile
from argmax.storage.archive import read_archive
from argmax.storage.policy_file import LARGEST_EXPANSION, SavedPolicy, read_policy


def is_foreign_policy(path: PathOrFile) -> bool:
    """Whether a file is another library's whole model, which says nothing of its environment."""
    return is_model(path)


def read_any_policy(
    path: PathOrFile, given: Space | None = None, history: int | None = None, quiet: bool = False
) -> SavedPolicy:
    """Read a policy file, or convert a Stable-Baselines3 zip.

    Args:
        given: The observation space of the environment, if that is known. A zip's policy then takes its images and its
            stacks of frames in the layout that they have there.
        history: The environment's `env.history`, if that is known.
        quiet: Log nothing, since the file will be read again.
    """
    if is_model(path):
        return sb3.convert(path, given, history, quiet)
    if isinstance(path, Path) and path.suffix in (".pt", ".pth", ".safetensors"):
        try:
            return read_policy(path)
        except ArgmaxError as error:
            raise ArgmaxError(f"{error} A state_dict is only weights: start a run from it, with init_from.") from None
    return read_policy(path)


def read_start(
    path: PathOrFile, given: Space | None = None, history: int | None = None, quiet: bool = False
) -> SavedPolicy | StateDict | dict[str, np.ndarray]:
    """Read any file that a run can start from: a policy, a `state_dict`, or Chainer's weights by their paths.

    The arguments are those of `read_any_policy`.
    """
    if not is_model(path):
        if (tensors := read_tensors(path)) is not None:
            return StateDict(tensors, exported_config(path))
        meta, arrays = read_archive(path, "the weights", LARGEST_EXPANSION)
        if not meta:
            return arrays
    return read_any_policy(path, given, history, quiet)


def env_defaults(
    origin: str | None, observations: Space, learned_in: EnvSettings | None, env_id: Any
) -> dict[str, Any]:
    """The keys of `env`, dotted, with which `env_id` is played as it was where a policy learned.

    An Atari game takes no keys from an environment of another kind, nor such an environment from a game.

    Args:
        origin: The library that the policy was converted from, if any.
        observations: The policy's observation space.
        learned_in: The environment that the policy learned in, if that is known.
    """
    is_atari = isinstance(env_id, str) and atari_game(env_id) is not None
    of_library = atari_settings(observations) if is_atari and origin == sb3.ORIGIN else {}
    if learned_in is None or learned_in.is_atari != is_atari:
        return of_library
    return of_library | learned_in.interface() | learned_in.habits()
