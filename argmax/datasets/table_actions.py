"""Works out which action each row of a table stands for."""

import logging
import math
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from argmax.datasets.action_names import require_same_actions
from argmax.datasets.settings import DemoSettings
from argmax.datasets.table_reader import TableReader
from argmax.envs.encoding.spaces import Label, LabelledDiscrete, Space, labels_of, space_of_actions
from argmax.errors import ArgmaxError, short_repr

MOST_ACTIONS_SHOWN = 20  # in the log line that counts each action's rows

logger = logging.getLogger(__name__)


def read_actions(
    table: TableReader, name: str, hashes: np.ndarray, settings: DemoSettings, known: Space | None
) -> tuple[Space, np.ndarray]:
    """Work out a table's action space, and return it with the index of each row's action in it.

    `name` is the column of actions, and `hashes` has the hash of each of its cells. `known` is the agent's action
    space, or None if the agent has none yet.
    """
    if known is not None and not isinstance(known, spaces.Discrete):
        raise ArgmaxError(f"a table's actions are a choice from one list, and the action space is {known}.")
    texts = table.texts_by_hash(name)
    distinct = np.array(sorted(texts), np.uint64)
    label_indices = np.searchsorted(distinct, hashes)  # each row's place in `logged`
    logged = [_as_label(texts[cell_hash], settings.decimal) for cell_hash in distinct.tolist()]
    listed = [_as_label(label, ".") if isinstance(label, str) else label for label in settings.actions]
    _refuse_stray_text(table, name, logged, label_indices, listed)
    space = space_of_actions(logged, listed)
    choices = labels_of(space)
    if known is not None:
        if (
            listed and isinstance(space, LabelledDiscrete) and not isinstance(known, LabelledDiscrete)
        ):  # names for its numbers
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
            raise table.error(int((label_indices == number).argmax()), name, problem)
    indices = np.array([choices.index(label) for label in logged], np.int32)[label_indices]
    _report_actions(table, choices, indices, listed)
    return space, indices


def check_masks(table: TableReader, name: str, masks: np.ndarray, indices: np.ndarray, space: Space) -> None:
    """Refuse a table's action masks unless they have a column for each action, and allow each row's own action.

    `name` is the column of actions, and `indices` has the index of each row's action in `space`.
    """
    if masks.shape[1] != space.n:
        raise ArgmaxError(
            f"demos.columns.action_mask has {masks.shape[1]} columns, for the {space.n} actions of "
            f"{short_repr(space)}. It needs one for each, in that order. List the actions that the table lacks in "
            "demos.actions."
        )
    if (is_illegal := ~masks[np.arange(len(masks)), indices]).any():
        problem = (
            f"the row's own mask forbids this action. Its columns are taken to be for {short_repr(labels_of(space))}, "
            "in that order, which demos.actions can change."
        )
        raise table.error(int(is_illegal.argmax()), name, problem)


def _as_label(text: str, decimal: str) -> Label:
    """The action that a cell names: a number if the text is one, so that 2 and 2.0 are the same, and else the text.

    `decimal` is the table's decimal separator. "true" and "false" count as 1 and 0.
    """
    try:
        number = float({"true": "1", "false": "0"}.get(text.lower(), text.replace(decimal, ".")))
    except ValueError:
        return text
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() else number


def _refuse_stray_text(
    table: TableReader, name: str, logged: list[Label], label_indices: np.ndarray, listed: list[Label]
) -> None:
    """Refuse a column of actions that mixes numbers and text, unless the first value of the rarer kind is in `listed`.

    `name` is the column, `logged` has its distinct values, and `label_indices` has each row's index in `logged`.
    `listed` is `demos.actions`.
    """
    is_text = np.array([isinstance(label, str) for label in logged])
    if is_text.all() or not is_text.any():
        return
    is_odd = is_text[label_indices] if is_text[label_indices].mean() < 0.5 else ~is_text[label_indices]
    if (odd := logged[label_indices[is_odd.argmax()]]) not in listed:
        problem = f"the actions mix numbers and text, such as {odd!r}. If that is an action, list it in demos.actions."
        raise table.error(int(is_odd.argmax()), name, problem)


def _report_actions(table: TableReader, choices: Sequence[Label], indices: np.ndarray, listed: Sequence[Label]) -> None:
    """Log how often each action was taken, and warn of any action that looks like a typo.

    `choices` has all the actions in order, `indices` has each row's index in it, and `listed` is `demos.actions`.
    """
    counts = dict(zip(choices, np.bincount(indices, minlength=len(choices)).tolist(), strict=True))
    shown = ", ".join(f"{label!r} {counts[label]:,}" for label in choices[:MOST_ACTIONS_SHOWN])
    if len(choices) > MOST_ACTIONS_SHOWN:
        shown += ", ..."
    logger.info("%s has these rows for each action: %s.", table.path, shown)
    by_lower_case = {str(label).casefold(): label for label in choices}
    unlisted = [label for label in choices if counts[label] and label not in listed]
    if twins := [label for label in choices if by_lower_case[str(label).casefold()] != label]:
        logger.warning(
            "%s: %r and %r count as two actions. If they are one, spell them alike.",
            table.path,
            twins[0],
            by_lower_case[str(twins[0]).casefold()],
        )
    elif unlisted and any(counts.get(label) for label in listed):
        logger.warning(
            "%s: demos.actions lacks the table's %s, so it does not give their order, and they are %s.",
            table.path,
            short_repr(unlisted),
            short_repr(choices),
        )
