"""Checks that the named actions of logged data mean the same in an environment, or in another policy."""

import logging

from gymnasium.spaces import Discrete

from argmax.datasets.settings import DemoSettings
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, labels_of, require_same_space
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
    elif set(labels_of(ours)) == set(labels_of(theirs)):
        raise ArgmaxError(
            f"the actions of {owner} are {short_repr(labels_of(theirs))}, and the agent's are the same numbers in "
            f"another order, {short_repr(labels_of(ours))}. List them in rising order in demos.actions."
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
