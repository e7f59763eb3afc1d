"""`init_from`: starts a run from the weights of a saved policy, a `state_dict` or a ChainerRL Nature DQN."""

import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from argmax.agents.agent import Agent
from argmax.config.saved_policies import find_policy
from argmax.converting.policies import read_start
from argmax.converting.state_dicts import by_our_paths
from argmax.converting.tensors import StateDict
from argmax.datasets.action_names import check_against_policy
from argmax.engine.frontend.links import get_weights
from argmax.errors import ArgmaxError, short_repr
from argmax.networks.layer_names import is_named, layer_name, require_layers
from argmax.plugs import slots
from argmax.plugs.objects import name_of
from argmax.storage.policy_file import SavedPolicy
from argmax.training.carried_inputs import with_inputs_of
from argmax.training.carried_outputs import misread_layers
from argmax.training.carried_scales import REWARD_FACTOR, REWARD_SCALE, carry_scales

logger = logging.getLogger(__name__)

# Our name for each layer in the model.npz of ChainerRL's
# Sequence(NatureDQNHead(), Linear(512, actions), DiscreteActionValue).
_CHAINERRL_LAYERS = {
    "0/0": "torso/conv1",
    "0/1": "torso/conv2",
    "0/2": "torso/conv3",
    "0/3": "hidden/0/linear",
    "1": "output",
}
_CHAINERRL_NAMES = {f"{theirs}/{name}": f"{ours}/{name}" for theirs, ours in _CHAINERRL_LAYERS.items() for name in "Wb"}


def load_initial_weights(agent: Agent, source: str, wanted: Sequence[str] | None = None) -> None:
    """Copy layers from the saved policy or weights file `source` into an agent's networks.

    It takes the `wanted` layers, or by default all that fit. The others keep their random initial weights.
    """
    networks = agent.core.networks
    networks.settle()
    require_layers(networks.online, wanted or (), "init_layers")
    try:
        start = _read(agent, source)
        policy = start if isinstance(start, SavedPolicy) else None
        ours = get_weights(networks.online)
        if isinstance(start, SavedPolicy):
            theirs = with_inputs_of(agent.observation_space, ours, start.observation_space, start.weights)
        elif isinstance(start, StateDict):
            theirs = by_our_paths(start, ours, agent.config.network, wanted)
        else:
            theirs = _with_argmax_names(start, source)
        if policy and (REWARD_FACTOR in ours) != (REWARD_FACTOR in theirs):  # `carry_scales` converts the units
            theirs = {path: array for path, array in theirs.items() if not is_named(path, [REWARD_SCALE])}
            theirs |= {path: array for path, array in ours.items() if is_named(path, [REWARD_SCALE])}
        misread = misread_layers(agent, policy, ours, theirs, wanted) if policy else {}
        taken = _fitting_weights(ours, theirs, wanted, misread)
        takes_values = taken.keys() == ours.keys() or "output" in _layers(taken)
        if policy and takes_values:
            check_against_policy(agent.action_space, policy)
        if policy and taken.keys() == ours.keys():
            networks.edits.restore(policy.edits, networks.online, networks.head)
        networks.set_weights(ours | taken)
        if policy:
            carry_scales(agent, policy, takes_values)
    except ArgmaxError as error:
        raise ArgmaxError(f"init_from: {error}") from None


def _read(agent: Agent, source: str) -> SavedPolicy | StateDict | dict[str, np.ndarray]:
    """What `init_from` holds: the object that the user passed, or else the contents of the file that it names."""
    if (passed := agent.core.plugs.objects.get(slots.INIT_FROM.key)) is not None:
        if not isinstance(passed, StateDict):
            raise ArgmaxError(f"it should be a path, a policy's name or a state_dict, not {short_repr(passed)}.")
        return passed
    if source == name_of(StateDict):
        raise ArgmaxError("this config's run was given a state_dict in Python. Give that again, or name a file.")
    history = agent.core.policy.observations.history if agent.config.env else None
    return read_start(find_policy(source), agent.observation_space, history)


def _fitting_weights(
    ours: Mapping[str, np.ndarray],
    theirs: Mapping[str, np.ndarray],
    wanted: Sequence[str] | None,
    misread: Mapping[str, str],
) -> dict[str, np.ndarray]:
    """The weights of `theirs` in each wanted layer whose shapes all match `ours`. Logs which layers are left out.

    `ours` are the new network's weights and `theirs` the file's, by path. If `wanted` is None, every layer is wanted.
    The layers in `misread` do not fit either, for the reasons given there.
    Raises ArgmaxError if a layer named in `wanted` does not fit, or if misfits leave no weight matrix to take.
    """
    misfits: dict[str, str] = {}
    for path in sorted(ours.keys() | theirs.keys()):
        there = theirs[path].shape if path in theirs else "absent"
        here = ours[path].shape if path in ours else "absent"
        if there != here:
            misfits.setdefault(layer_name(path), f"'{path}' is {there} in them and {here} in it")
    misfits = {**misread, **misfits}
    candidates = [path for path in ours if wanted is None or is_named(path, wanted)]
    taken = {path: theirs[path] for path in candidates if layer_name(path) not in misfits}
    if unfit := [misfits[layer] for layer in _layers(candidates) if layer in misfits]:
        has_a_matrix = any(array.ndim > 1 for array in taken.values())
        if wanted is not None or not has_a_matrix:
            raise ArgmaxError(
                f"the weights do not fit the network: {unfit[0]}. A layer is taken only as a whole, so the keys of "
                "`network` that shape it, such as hidden and noisy, should be as they were."
            )
    fresh = _layers(ours.keys() - taken.keys())
    unused = sorted(set(_layers(theirs)) - set(_layers(ours)))
    if fresh or unused:
        account = [f"takes {', '.join(_layers(taken)) or 'no layer'}"]
        if fresh:
            account.append(f"draws {', '.join(fresh)} anew")
        if unused:
            account.append(f"has no place for the file's {', '.join(unused)}")
        why = f" The weights do not fit the network: {unfit[0]}." if unfit else ""
        logger.log(logging.INFO if wanted else logging.WARNING, "init_from %s.%s", "; and ".join(account), why)
    return taken


def _layers(paths: Iterable[str]) -> list[str]:
    return sorted(set(map(layer_name, paths)))


def _with_argmax_names(arrays: dict[str, np.ndarray], path: str) -> dict[str, np.ndarray]:
    """A plain weights file's arrays, renamed to Argmax's paths if they are those of a ChainerRL Nature DQN."""
    if non_numeric := [name for name, array in arrays.items() if array.dtype.kind not in "biuf"]:
        raise ArgmaxError(f"'{non_numeric[0]}' in {path} does not hold numbers.")
    is_chainerrl = arrays.keys() == _CHAINERRL_NAMES.keys()
    return {_CHAINERRL_NAMES[name]: array for name, array in arrays.items()} if is_chainerrl else arrays
