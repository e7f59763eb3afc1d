"""Weights to start a run from: those of any policy, or of a ChainerRL Nature DQN."""

from pathlib import Path

import numpy as np

from argmax.agents.agent import Agent
from argmax.errors import ArgmaxError
from argmax.playing.loading import find_policy
from argmax.storage.archive import read_archive
from argmax.storage.policy_file import read_policy

# ChainerRL's Sequence(NatureDQNHead(), Linear(512, actions), DiscreteActionValue), in its model.npz.
_CHAINERRL_LAYERS = {
    "0/0": "torso/conv1",
    "0/1": "torso/conv2",
    "0/2": "torso/conv3",
    "0/3": "hidden/0/linear",
    "1": "output",
}
_CHAINERRL_NAMES = {f"{theirs}/{name}": f"{ours}/{name}" for theirs, ours in _CHAINERRL_LAYERS.items() for name in "Wb"}


def start_from(agent: Agent, source: str) -> None:
    try:
        agent._networks.set_weights(_read_weights(find_policy(source)))
    except ArgmaxError as error:
        raise ArgmaxError(f"init_from: {error}") from None


def _read_weights(path: Path) -> dict[str, np.ndarray]:
    meta, arrays = read_archive(path, "the weights")
    if meta:
        return read_policy(path).weights
    if odd := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise ArgmaxError(f"'{odd[0]}' in {path} does not hold numbers.")
    is_chainerrl = arrays.keys() == _CHAINERRL_NAMES.keys()
    return {_CHAINERRL_NAMES[name]: array for name, array in arrays.items()} if is_chainerrl else arrays
