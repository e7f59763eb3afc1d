"""Cuts a table's rows into episodes, each with the observation that it ended with, and makes demonstrations of them."""

from dataclasses import dataclass

import numpy as np

from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.tables.fitting import stored_observations
from argmax.datasets.tables.observations import Values
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space, describe_space
from argmax.errors import ArgmaxError


@dataclass
class Rows:
    """A table's rows in the order of time, with each episode's together.

    Attributes:
        later: The columns of next observations, if there are any.
        is_closing: Whether a row has no step, and only the observation that its episode ended with.
        is_last: Whether the next row is of another episode.
    """

    observations: list[Values]
    later: list[Values]
    action_space: Space
    actions: np.ndarray
    rewards: np.ndarray
    masks: np.ndarray | None
    terminated: np.ndarray
    is_closing: np.ndarray
    is_last: np.ndarray


def as_demonstrations(rows: Rows, encoding: ObservationEncoding) -> Demonstrations:
    """Make demonstrations of a table's rows, with the observations that the episodes ended with, if it has them."""
    is_last = rows.is_last
    terminated = rows.terminated
    is_step = ~rows.is_closing
    columns = rows.observations
    if rows.later:
        later = _next_observations(columns, rows.later, terminated | rows.is_closing)
        is_last[:-1] |= ~_leads_on(columns, later) & is_step[1:]
    ends = np.flatnonzero(is_last)
    starts = np.append(0, ends[:-1] + 1)
    lengths = ends - starts + 1
    finals = None
    final_masks = None
    if not is_step.all():
        terminated[ends[~is_step[ends]] - 1] |= terminated[ends[~is_step[ends]]]
        if not rows.later:  # as with no closing rows, the last row of an episode that was cut off closes it
            is_step[ends[~terminated[ends]]] = False
        has_steps = is_step[starts]
        finals = stored_observations(columns, encoding, ends[has_steps], starts[has_steps])
        if rows.masks is not None:
            final_masks = (rows.masks[ends] | is_step[ends, None])[has_steps]
        is_last[ends[~is_step[ends] & has_steps] - 1] = True
    if rows.later:
        finals = _final_observations(columns, later, encoding, ends - ~is_step[ends], starts)
    steps = np.flatnonzero(is_step)
    kept = slice(None) if len(steps) == len(is_step) else steps
    firsts = np.repeat(starts, lengths)[kept] if encoding.history > 1 else steps
    meta = {"action_space": describe_space(rows.action_space)}
    if encoding.is_stored_encoded:
        meta["observation_space"] = describe_space(encoding.space)
    return Demonstrations(
        observations=stored_observations(columns, encoding, steps, firsts),
        actions=rows.actions[kept],
        rewards=rows.rewards[kept],
        terminated=terminated[kept],
        truncated=(is_last & ~terminated)[kept],
        final_observations=finals,
        action_masks=None if rows.masks is None else rows.masks[kept],
        final_action_masks=final_masks,
        meta=meta,
    )


def _next_observations(columns: list[Values], later: list[Values], is_optional: np.ndarray) -> list[Values]:
    """The columns of next observations, laid out and named as the observations' `columns` are.

    Where a row in `is_optional` lacks a number, its own observation stands in, since no value is read from it.
    """
    sizes = [column.array.shape[1] for column in columns]
    if sizes != [column.array.shape[1] for column in later]:
        if sum(sizes) != sum(column.array.shape[1] for column in later) or any(c.labels for c in (*columns, *later)):
            raise ArgmaxError("demos.columns: next_observation should have as many numbers as observation.")
        arrays = np.split(np.hstack([column.array for column in later]), np.cumsum(sizes)[:-1], axis=1)
        later = [Values("", array) for array in arrays]
    found = []
    for column, after in zip(columns, later, strict=True):
        array = after.array
        is_blank = ~np.isfinite(array)
        if column.labels is not None and after.labels is not None:
            column.labels.extend(label for label in dict.fromkeys(after.labels) if label not in column.labels)
            is_blank = np.array([label == "" for label in after.labels])[array]
            array = np.array([column.labels.index(label) for label in after.labels], np.int16)[array]
        found.append(column._replace(array=np.where(is_blank & is_optional[:, None], column.array, array)))
    return found


def _leads_on(columns: list[Values], later: list[Values]) -> np.ndarray:
    """For each row but the last, whether its next observation is the next row's observation, up to rounding."""
    leads_on = np.ones(len(columns[0].array) - 1, bool)
    for column, after in zip(columns, later, strict=True):
        spread = np.ptp(column.array, axis=0)
        tolerance = np.finfo(np.float32).eps * np.minimum(np.abs(column.array[1:]), spread)
        leads_on &= (np.abs(after.array[:-1] - column.array[1:]) <= tolerance).all(axis=1)
    return leads_on


def _final_observations(
    columns: list[Values], later: list[Values], encoding: ObservationEncoding, lasts: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """The next observation of each episode's last step, on top of as many of the steps before as a history takes."""
    recent = np.maximum(lasts[:, None] - np.arange(encoding.history - 1)[::-1], starts[:, None])
    joined = [
        column._replace(
            array=np.hstack([column.array[recent], after.array[lasts, None]]).reshape(-1, column.array.shape[1])
        )
        for column, after in zip(columns, later, strict=True)
    ]
    firsts = np.arange(len(lasts)) * encoding.history
    return stored_observations(joined, encoding, firsts + encoding.history - 1, firsts)
