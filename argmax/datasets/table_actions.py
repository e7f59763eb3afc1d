"""Works out which action each row of a table stands for."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from argmax.datasets.settings import DemoSettings
from argmax.datasets.table_reader import TableReader
from argmax.envs.encoding.spaces import Label, Labelled, Space, labels_of, require_same_actions, space_of_actions
from argmax.errors import ArgmaxError, brief

MOST_SHOWN = 20  # actions, in the line that counts them

logger = logging.getLogger(__name__)


def read_actions(
    table: TableReader, name: str, identities: np.ndarray, settings: DemoSettings, known: Space | None
) -> tuple[Space, np.ndarray]:
    """The action space, and the index of each row's action in it. `known` is the agent's space, if it has one yet."""
    if known is not None and not isinstance(known, spaces.Discrete):
        raise ArgmaxError(f"a table's actions are a choice from one list, and the action space is {known}.")
    texts = table.texts(name)
    distinct = np.array(sorted(texts), np.uint64)
    which = np.searchsorted(distinct, identities)  # each row's place in `logged`
    logged = [_as_label(texts[identity], settings.decimal) for identity in distinct.tolist()]
    listed = [_as_label(label, ".") if isinstance(label, str) else label for label in settings.actions]
    _refuse_stray_text(table, name, logged, which, listed)
    space = space_of_actions(logged, listed)
    choices = labels_of(space)
    if known is not None:
        if listed and isinstance(space, Labelled) and not isinstance(known, Labelled):  # names for its numbers
            require_same_actions(known, space, "the table")
        else:
            choices = labels_of(known)
        space = known
    for number, label in enumerate(logged):
        if label not in choices:
            problem = (
                f"{label!r} is not in the action space {space}. If the table has other names for the actions, list "
                "them all in demos.actions, in the environment's order."
            )
            raise table.error(int((which == number).argmax()), name, problem)
    indices = np.array([choices.index(label) for label in logged], np.int32)[which]
    _tell_of(table, choices, indices, listed)
    return space, indices


def check_masks(table: TableReader, name: str, masks: np.ndarray, indices: np.ndarray, space: Space) -> None:
    """`name` is that of the column of actions."""
    if masks.shape[1] != space.n:
        raise ArgmaxError(
            f"demos.columns.action_mask has {masks.shape[1]} columns, for the {space.n} actions of {brief(space)}. "
            "It needs one for each, in that order. List the actions that the table lacks in demos.actions."
        )
    if (is_illegal := ~masks[np.arange(len(masks)), indices]).any():
        problem = (
            f"the row's own mask forbids this action. Its columns are taken to be for {brief(labels_of(space))}, in "
            "that order, which demos.actions can change."
        )
        raise table.error(int(is_illegal.argmax()), name, problem)


def _as_label(text: str, decimal: str) -> Label:
    """A number, if it is one, so that 2 and 2.0 are the same action."""
    try:
        number = float({"true": "1", "false": "0"}.get(text.lower(), text.replace(decimal, ".")))
    except ValueError:
        return text
    return text if not math.isfinite(number) else int(number) if number.is_integer() else number


def _refuse_stray_text(
    table: TableReader, name: str, logged: list[Label], which: np.ndarray, listed: list[Label]
) -> None:
    is_text = np.array([isinstance(label, str) for label in logged])
    if is_text.all() or not is_text.any():
        return
    is_odd = is_text[which] if is_text[which].mean() < 0.5 else ~is_text[which]
    if (odd := logged[which[is_odd.argmax()]]) not in listed:
        problem = f"the actions mix numbers and text, such as {odd!r}. If that is an action, list it in demos.actions."
        raise table.error(int(is_odd.argmax()), name, problem)


def _tell_of(table: TableReader, choices: Sequence[Label], indices: np.ndarray, listed: Sequence[Label]) -> None:
    """Say how often each action was taken, and warn of any that looks like a slip of the pen."""
    counts = dict(zip(choices, np.bincount(indices, minlength=len(choices)).tolist(), strict=True))
    shown = ", ".join(f"{label!r} {counts[label]:,}" for label in choices[:MOST_SHOWN])
    logger.info("%s has these rows for each action: %s%s.", table.path, shown, ", ..." * (len(choices) > MOST_SHOWN))
    by_letters = {str(label).casefold(): label for label in choices}
    unlisted = [label for label in choices if counts[label] and label not in listed]
    if twins := [label for label in choices if by_letters[str(label).casefold()] != label]:
        logger.warning(
            "%s: %r and %r count as two actions. If they are one, spell them alike.",
            *(table.path, twins[0], by_letters[str(twins[0]).casefold()]),
        )
    elif unlisted and any(counts.get(label) for label in listed):
        logger.warning(
            "%s: demos.actions lacks the table's %s, so it does not give their order, and they are %s.",
            *(table.path, brief(unlisted), brief(choices)),
        )
