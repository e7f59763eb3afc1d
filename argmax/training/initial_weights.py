"""Weights to start a run from: those of any policy, or of a ChainerRL Nature DQN."""

import numpy as np

from argmax.agents.agent import Agent
from argmax.errors import ArgmaxError
from argmax.files import Place
from argmax.playing.loading import find_policy
from argmax.storage.archive import read_archive
from argmax.storage.policy_file import LARGEST_EXPANSION, read_policy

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
        path = find_policy(source)
        meta, arrays = read_archive(path, "the weights", LARGEST_EXPANSION)
        policy = read_policy(path) if meta else None
        agent._networks.set_weights(policy.weights if policy else _renamed(arrays, path))
        agent._statistics.update(policy.statistics if policy else {})
    except ArgmaxError as error:
        raise ArgmaxError(f"init_from: {error}") from None


def _renamed(arrays: dict[str, np.ndarray], path: Place) -> dict[str, np.ndarray]:
    if odd := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise ArgmaxError(f"'{odd[0]}' in {path} does not hold numbers.")
    is_chainerrl = arrays.keys() == _CHAINERRL_NAMES.keys()
    return {_CHAINERRL_NAMES[name]: array for name, array in arrays.items()} if is_chainerrl else arrays
