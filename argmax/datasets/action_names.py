"""Checks that the named actions of logged data mean the same in an environment, or in another policy."""

import logging

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from argmax.datasets.settings import DemoSettings
from argmax.envs.encoding.action_spaces.dimensions import SLACK
from argmax.envs.encoding.bins import BinnedBox
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, labels_of, leaves, require_same_space
from argmax.errors import ArgmaxError, short_repr
from argmax.storage.policy_file import SavedPolicy

logger = logging.getLogger(__name__)


def require_same_actions(ours: Space, theirs: Space, owner: str) -> None:
    """Refuse an action space of `owner`, `theirs`, that does not match the agent's, `ours`.

    Actions with labels stand for as many plain ones in order, unless that would make one number mean another.
    """
    are_as_many = isinstance(ours, Discrete) and isinstance(theirs, Discrete) and ours.n == theirs.n
    one_has_labels = isinstance(ours, LabelledDiscrete) != isinstance(theirs, LabelledDiscrete)
    if not (are_as_many and one_has_labels):
        require_same_space("action", ours, theirs, owner)
        _require_within_bounds(ours, theirs, owner)
    elif set(labels_of(ours)) == set(labels_of(theirs)):
        raise ArgmaxError(
            f"the actions of {owner} are {short_repr(labels_of(theirs))}, and the agent's are the same numbers in "
            f"another order, {short_repr(labels_of(ours))}. List them in rising order in demos.actions."
        )


def space_that_holds(actions: np.ndarray, is_real: bool) -> Space:
    """The smallest space with logged actions of several numbers: a MultiDiscrete if they are whole, or else a Box.

    With `is_real`, it is a Box in either case.
    """
    actions = actions.reshape(len(actions), *(actions.shape[1:] or [1]))
    low = actions.min(axis=0)
    high = actions.max(axis=0)
    if is_real or (actions % 1).any():
        return Box(low.astype(np.float32), high.astype(np.float32))
    return MultiDiscrete(high.astype(np.int64) - low.astype(np.int64) + 1, start=low.astype(np.int64))


def require_same_labels(ours: Space, theirs: Space, owner: str) -> None:
    """Refuse a Dict of actions that has other labels in some part than the agent's, `ours`, which it otherwise fits."""
    their_parts = dict(leaves(theirs))
    for path, part in leaves(ours):
        require_same_space(f"'{'.'.join(map(str, path))}' action", part, their_parts[path], owner)


def _require_within_bounds(ours: Space, theirs: Space, owner: str) -> None:
    """Refuse a space whose Boxes lack some of the values that the agent chooses from."""
    their_parts = dict(leaves(theirs))
    for path, box in leaves(ours):
        if isinstance(box, BinnedBox):
            other = their_parts[path]
            slack = SLACK * (box.high.astype(float) - box.low)
            if (box.low < other.low - slack).any() or (box.high > other.high + slack).any():
                raise ArgmaxError(
                    f"the agent acts in {box}, and {owner} takes only {other}. Wrap that in RescaleAction, to give it "
                    "the agent's bounds."
                )


def check_against_environment(ours: Space, theirs: Space, data: DemoSettings | None) -> None:
    """Refuse an environment whose actions are not the agent's, and warn where their order is only assumed.

    `ours` is the agent's action space, and `theirs` the environment's. `data` is the agent's `demos` section, or None
    if it has no logged data. The warning is for labelled actions whose order `demos.actions` does not give.
    """
    try:
        require_same_actions(ours, theirs, "the environment")
    except ArgmaxError as error:
        if data and isinstance(ours, Discrete) and isinstance(theirs, Discrete) and ours.n < theirs.n:
            hint = "If the logged data lacks some actions, list them in demos.actions and train again."
            raise ArgmaxError(f"{error} {hint}") from None
        raise
    if isinstance(ours, LabelledDiscrete) and not (data and data.actions == ours.labels):
        logger.warning(
            "The logged actions %s are taken to be the environment's, in that order. demos.actions sets the order.",
            short_repr(ours.labels),
        )


def check_against_policy(space: Space, policy: SavedPolicy) -> None:
    """Refuse to start from a saved policy whose outputs stand for the same named actions in another order.

    Where the two lists of actions differ otherwise, and so are only assumed to match by position, this warns.
    """
    spaces = space, policy.action_space
    if not any(isinstance(one, Discrete) for one in spaces) and str(space) != str(spaces[1]):
        logger.warning(
            "init_from: the policy's outputs are for the actions %s, and are taken to be for %s, in that order.",
            short_repr(spaces[1]),
            short_repr(space),
        )
    if not (
        all(isinstance(space, Discrete) for space in spaces) and any(isinstance(s, LabelledDiscrete) for s in spaces)
    ):
        return
    ours, theirs = map(labels_of, spaces)
    if ours != theirs and set(ours) == set(theirs):
        raise ArgmaxError(
            f"the policy has its actions in the order {short_repr(theirs)}, and this run in the order "
            f"{short_repr(ours)}. Give the policy's order in demos.actions, or leave out the layer `output` with "
            "init_layers."
        )
    is_declared = (policy.config.get("demos") or {}).get("actions") == theirs and not isinstance(
        spaces[0], LabelledDiscrete
    )
    if ours != theirs and not is_declared:
        logger.warning(
            "init_from: the policy's actions %s are taken to be %s, in that order.",
            short_repr(theirs),
            short_repr(ours),
        )
