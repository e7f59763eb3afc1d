"""The policy file: weights, spaces and config, for any device."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from argmax.envs.spaces import Space, build_space, describe_space
from argmax.storage.archive import check_format, read_archive, reading, write_archive
from argmax.version import VERSION

KIND, FORMAT = "policy", 1
WEIGHTS = "weights/"


@dataclass
class Policy:
    observation_space: Space
    action_space: Space
    config: dict[str, Any]
    weights: dict[str, np.ndarray]
    notes: dict[str, Any] = field(default_factory=dict)  # the steps that it trained for, and any score


def write_policy(path: Path, policy: Policy) -> None:
    meta = {
        "kind": KIND,
        "format": FORMAT,
        "argmax": VERSION,
        "observation_space": describe_space(policy.observation_space),
        "action_space": describe_space(policy.action_space),
        "config": policy.config,
        "notes": policy.notes,
    }
    write_archive(path, meta, {WEIGHTS + name: array for name, array in policy.weights.items()})


def read_policy(path: Path) -> Policy:
    meta, arrays = read_archive(path, "the policy")
    check_format(meta, KIND, FORMAT, path)
    with reading(path, "the policy"):
        weights = {name.removeprefix(WEIGHTS): array for name, array in arrays.items() if name.startswith(WEIGHTS)}
        if odd := [name for name, array in weights.items() if array.dtype.kind not in "biuf"]:
            raise ValueError(f"'{odd[0]}' does not hold numbers")
        spaces = build_space(meta["observation_space"]), build_space(meta["action_space"])
        return Policy(*spaces, dict(meta["config"]), weights, dict(meta["notes"]))
