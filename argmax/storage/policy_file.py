"""The policy file: weights, spaces and config, for any device."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from argmax.envs.encoding.spaces import LARGEST_OBSERVATION, Space, build_space, describe_space
from argmax.envs.running_statistics import Statistics
from argmax.envs.wrappers.layers import KINDS
from argmax.files import Place
from argmax.plugs.slots import is_custom
from argmax.storage.archive import check_format, read_archive, reading, write_archive
from argmax.version import VERSION

KIND, FORMAT = "policy", 1
WEIGHTS, STATISTICS = "weights/", "statistics/"
LARGEST_EXPANSION = 20  # Argmax does not compress weights, and they hardly shrink
# A file's observations have at most so many numbers, and so many more for each weight. Making a space takes memory.
NUMBERS_FOR_FREE, NUMBERS_FOR_A_WEIGHT = 2**20, 4


@dataclass
class SavedPolicy:
    observation_space: Space
    action_space: Space
    config: dict[str, Any]
    weights: dict[str, np.ndarray]
    notes: dict[str, Any] = field(default_factory=dict)  # the steps that it trained for, and any score
    statistics: dict[str, Statistics] = field(default_factory=dict)  # of the environment's normalizing wrappers


def write_policy(path: Place, policy: SavedPolicy) -> None:
    meta = {
        "kind": KIND,
        "format": FORMAT,
        "argmax": VERSION,
        "observation_space": describe_space(policy.observation_space),
        "action_space": describe_space(policy.action_space),
        "config": policy.config,
        "notes": policy.notes,
    }
    arrays = {WEIGHTS + name: array for name, array in policy.weights.items()}
    for kind, statistics in policy.statistics.items():
        arrays |= {f"{STATISTICS}{kind}/{name}": array for name, array in statistics.arrays().items()}
    write_archive(path, meta, arrays)


def waiting_version(path: Path) -> Path:
    """Where a run keeps a policy that cannot take its place yet, because the old file is open in another program."""
    return path.with_name(f"{path.name}.waiting")


def read_policy(path: Place) -> SavedPolicy:
    if isinstance(path, Path) and path.is_file() and waiting_version(path).exists():
        path = waiting_version(path)
    meta, arrays = read_archive(path, "the policy", LARGEST_EXPANSION)
    check_format(meta, KIND, FORMAT, path)
    with reading(path, "the policy"):
        if odd := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
            raise ValueError(f"'{odd[0].removeprefix(WEIGHTS)}' does not hold numbers")
        weights = _under(WEIGHTS, arrays)
        statistics = {
            kind: Statistics.of_arrays(found) for kind in KINDS if (found := _under(f"{STATISTICS}{kind}/", arrays))
        }
        # A link of the user's own may take observations of any size with few weights.
        is_own = is_custom(meta["config"]["network"]["torso"])
        most = NUMBERS_FOR_FREE + NUMBERS_FOR_A_WEIGHT * sum(array.size for array in weights.values())
        observations = build_space(meta["observation_space"], LARGEST_OBSERVATION if is_own else most)
        actions = build_space(meta["action_space"], NUMBERS_FOR_FREE)
        return SavedPolicy(observations, actions, dict(meta["config"]), weights, dict(meta["notes"]), statistics)


def _under(prefix: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
