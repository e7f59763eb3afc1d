"""Works out which action each row of a table stands for."""

import logging
from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from argmax.datasets.action_names import require_same_actions
from argmax.datasets.aligning import aligned_actions
from argmax.datasets.settings import DemoSettings
from argmax.datasets.tables.reader import MOST_LABELS, Selected, TableReader
from argmax.envs.encoding.labels import as_labels, index_of_label
from argmax.envs.encoding.names import Label, as_label, in_order_of
from argmax.envs.encoding.spaces import LabelledDiscrete, Space, labels_of, space_of_actions
from argmax.errors import ArgmaxError, short_repr
from argmax.storage.policy_file import SavedPolicy

MOST_ACTIONS_SHOWN = 20  # in the log line that counts each action's rows

logger = logging.getLogger(__name__)


def read_actions(
    table: TableReader,
    name: str,
    hashes: np.ndarray,
    settings: DemoSettings,
    known: Space | None,
    start: SavedPolicy | None,
) -> tuple[Space, np.ndarray]:
    """Work out a table's action space, and return it with the index of each row's action in it.

    `name` is the column of actions, and `hashes` has the hash of each of its cells, or 0 in a closing row. `known` is
    the agent's action space, or None if the agent has none yet. The order of the actions then follows that of `start`,
    the policy that the agent starts from, unless `demos.actions` gives it.
    """
    theirs = start.action_space if known is None and start else known
    in_use = labels_of(theirs) if isinstance(theirs, spaces.Discrete) else []
    labels = table.labels(name, [*in_use, *as_labels(settings.actions, in_use).values()])
    if labels is None:
        raise ArgmaxError(
            f"{table.title}: the column '{name}' has more than {MOST_LABELS:,} different values, and Q-learning "
            "chooses from a list of actions. Round them to a few levels, or have demos.action_bins do so."
        )
    distinct = np.array(sorted(labels.keys() - {0}), np.uint64)
    label_indices = np.searchsorted(distinct, hashes)  # each row's place in `logged`
    logged = [labels[cell_hash] for cell_hash in distinct.tolist()]
    listed = list(as_labels(settings.actions, logged).values())
    _refuse_stray_text(table, name, logged, label_indices, listed)
    is_ordered = set(logged) <= set(listed)
    space = space_of_actions(logged, aligned_actions(logged + listed, start) if start and not is_ordered else listed)
    choices = labels_of(space)
    if known is not None:
        if (
            listed and isinstance(space, LabelledDiscrete) and not isinstance(known, LabelledDiscrete)
        ):  # names for its numbers
            require_same_actions(known, space, "the table")
        else:
            choices = labels_of(known)
        space = known
    places = [choices.index(label) if label in choices else index_of_label(label, choices) for label in logged]
    for number, label in enumerate(logged):
        if places[number] is None:
            problem = (
                f"{label!r} is not in the action space {space}. If the table has other names for the actions, list "
                "them all in demos.actions, in the environment's order."
            )
            raise table.error(int((label_indices == number).argmax()), name, problem)
    indices = np.array(places, np.int32)[label_indices]
    _report_actions(table, choices, indices[hashes != 0], listed)
    return space, indices


def read_masks(
    table: TableReader,
    name: str,
    columns: dict[str, Selected],
    indices: np.ndarray,
    space: Space,
    is_closing: np.ndarray,
) -> np.ndarray:
    """A table's action masks, as (rows, actions). Each must allow its row's own action.

    Args:
        name: The column of actions.
        columns: The columns of masks, by name. If each name has an action's in it, their order does not matter.
        indices: The index of each row's action in `space`.
        is_closing: The rows that have no action. Where they have no mask either, every action is legal.
    """
    ordered = in_order_of(labels_of(space), list(columns))
    masks = np.hstack([table.take(columns[column], is_closing) != 0 for column in ordered])
    if masks.shape[1] != space.n:
        raise ArgmaxError(
            f"demos.columns.action_mask has {masks.shape[1]} columns, for the {space.n} actions of "
            f"{short_repr(space)}. It needs one for each. List the actions that the table lacks in demos.actions."
        )
    if (is_illegal := ~masks[np.arange(len(masks)), indices] & ~is_closing).any():
        problem = (
            f"the row's own mask forbids this action. The columns {short_repr(ordered)} are taken to be for "
            f"{short_repr(labels_of(space))}, in that order, which demos.actions can change."
        )
        raise table.error(int(is_illegal.argmax()), name, problem)
    return masks


def _refuse_stray_text(
    table: TableReader, name: str, logged: list[Label], label_indices: np.ndarray, listed: list[Label]
) -> None:
    """Refuse a column of actions that mixes numbers and text, unless the first value of the rarer kind is in `listed`.

    `name` is the column, `logged` has its distinct values, and `label_indices` has each row's index in `logged`.
    `listed` is `demos.actions`.
    """
    is_text = np.array([isinstance(as_label(label, table.decimal), str) for label in logged])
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
    logger.info("%s has these rows for each action: %s.", table.title, shown)
    by_lower_case = {str(label).casefold(): label for label in choices}
    unlisted = [label for label in choices if counts[label] and label not in listed]
    if twins := [label for label in choices if by_lower_case[str(label).casefold()] != label]:
        logger.warning(
            "%s: %r and %r count as two actions. If they are one, spell them alike.",
            table.title,
            twins[0],
            by_lower_case[str(twins[0]).casefold()],
        )
    elif unlisted and any(counts.get(label) for label in listed):
        logger.warning(
            "%s: demos.actions lacks the table's %s, so it does not give their order, and they are %s.",
            table.title,
            short_repr(unlisted),
            short_repr(choices),
        )
