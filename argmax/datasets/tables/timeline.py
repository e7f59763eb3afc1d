"""Puts a table's rows in the order of time, with each episode's together."""

import logging
from typing import NamedTuple

import numpy as np

from argmax.datasets.settings import ColumnSettings
from argmax.datasets.tables import cells
from argmax.datasets.tables.reader import Selected, TableReader
from argmax.envs.encoding.names import same_names, words
from argmax.errors import ArgmaxError

# A column with such a name counts time upwards, so an episode's rows are sorted by it wherever they stand.
STEP_NAMES = ("t", "step", "timestep", "time step", "timestamp", "time stamp", "datetime", "step id", "step index")
# One with such a name may be something else, so it shows only that a log runs backwards.
TIME_NAMES = (
    "time",
    "date",
    "ts",
    "tick",
    "turn",
    "round",
    "frame",
    "period",
    "day",
    "week",
    "unix time",
    "created at",
)
LONG_STRETCH = 3  # rows of one episode on end, on average

logger = logging.getLogger(__name__)


class Clock(NamedTuple):
    """A column that may give the order of time. `can_sort` says that it surely does, if it tells the rows apart."""

    column: Selected
    can_sort: bool
    has_dates: bool = False


def select_clocks(table: TableReader, names: ColumnSettings) -> list[Clock]:
    """Select the column that `demos.columns.time` names, or else those that hold dates or are named like a time.

    A number among the observations is never taken for the time unasked, since it may be the time that is left.
    """
    if names.time:
        is_dated = cells.are_times(table.sample(names.time))
        return [Clock(table.times(names.time) if is_dated else table.numbers(names.time), True)]
    used = {table.index_of(name) for name in names.names}
    clocks = []
    for index, name in enumerate(table.names):
        if not name or same_names(name, table.names) != [index]:
            continue
        can_sort = " ".join(words(name)) in STEP_NAMES
        texts = table.sample(name)
        if cells.are_dates(texts):
            clocks.append(Clock(table.times(name), can_sort, has_dates=True))
        elif index not in used and (can_sort or " ".join(words(name)) in TIME_NAMES) and not table.holds_arrays(name):
            clocks.append(Clock(table.times(name) if cells.are_times(texts) else table.numbers(name), can_sort))
    return sorted(clocks, key=lambda clock: (not clock.can_sort, not clock.has_dates))


def order_of_rows(
    table: TableReader, clocks: list[Clock], is_named: bool, episodes: np.ndarray | None, ends: np.ndarray
) -> np.ndarray | slice:
    """The table's rows in the order to learn from them, as an index.

    Args:
        is_named: Whether the user named the one clock, which then must give an order.
        episodes: A number for each row's episode, if the table has such a column.
        ends: Whether each row is marked as the last of its episode.
    """
    count = len(ends)
    rows = _grouped(table.title, episodes, ends, is_named)
    # Whether a row and the next are surely of one episode, whichever way time runs.
    is_pair = ~(ends[1:] | ends[:-1]) if episodes is None else np.diff(episodes[rows]) == 0
    verdict = _verdict_of_ends(ends[rows], is_pair) if episodes is not None else 0
    for clock in clocks:
        times = _readings(table, clock.column, is_named, rows, is_pair)
        if times is None:
            continue
        steps = np.diff(times[rows])[is_pair]
        rises = np.count_nonzero(steps > 0)
        falls = np.count_nonzero(steps < 0)
        if rises and not falls:
            return rows
        if not falls or (verdict > 0 and not is_named):
            continue
        if not rises:
            is_sure = clock.can_sort or clock.has_dates or verdict < 0
            doubt = "" if is_sure else " If that column counts down, name one that counts up in demos.columns.time."
            message = "%s is sorted newest first by '%s', and is read from its end.%s"
            logger.log(logging.INFO if is_sure else logging.WARNING, message, table.title, clock.column.name, doubt)
            return np.arange(count)[rows][::-1]
        if clock.can_sort and (order := _sorted(times, episodes)) is not None:
            logger.info("The rows of %s are sorted by '%s'.", table.title, clock.column.name)
            return order
        if is_named:
            raise ArgmaxError(
                f"{table.title}: the times in '{clock.column.name}' go back and repeat, so they give no one order. "
                "Give each episode a value of its own, in the column that demos.columns.episode names."
            )
    if verdict < 0 and not is_named:
        logger.info("%s has each episode's end first, and so is read from its end.", table.title)
        return np.arange(count)[rows][::-1]
    return rows


def _grouped(title: str, episodes: np.ndarray | None, ends: np.ndarray, has_times: bool) -> np.ndarray | slice:
    """The rows with each episode's together and in their order, since a log may have several going on at once.

    Those alternate quickly. Long stretches with one value may be separate episodes, and so get a warning, unless
    `ends` marks where each stops, or the user has named a time.
    """
    if episodes is None:
        return slice(None)
    starts = np.flatnonzero(np.append(True, episodes[1:] != episodes[:-1]))
    _, firsts, numbers = np.unique(episodes[starts], return_index=True, return_inverse=True)
    if len(firsts) == len(starts):
        return slice(None)
    if len(episodes) >= LONG_STRETCH * len(starts) and not (has_times or ends[starts[1:] - 1].all()):
        logger.warning(
            "%s: stretches of rows with the same episode have been joined, into %s episodes. If that column's values "
            "are used again for other episodes, give each episode a value of its own.",
            title,
            f"{len(firsts):,}",
        )
    return np.argsort(np.repeat(firsts[numbers], np.diff(starts, append=len(episodes))), kind="stable")


def _verdict_of_ends(ends: np.ndarray, is_pair: np.ndarray) -> int:
    """What the rows that end episodes show: 1 if time runs down the table, -1 if it runs up, and 0 if neither.

    Backwards takes an episode of three rows, since in one of two the flag might instead be inverted.
    """
    has_next = np.append(is_pair, False)
    has_previous = np.append(False, is_pair)
    if not (ends & has_next).any():
        return int((ends & has_previous).any())
    is_first_of_three = ends[:-1] & has_next[:-1] & has_next[1:]
    return -1 if is_first_of_three.any() and not (ends & has_previous).any() else 0


def _readings(
    table: TableReader, column: Selected, is_named: bool, rows: np.ndarray | slice, is_pair: np.ndarray
) -> np.ndarray | None:
    """Each row's time, or None if the column does not give one. If the user named the column, that is an error.

    Of dates that read both day first and month first, the reading counts in which the rows are in some order.
    """
    readings = [times for times in table.peek(column).T if np.isfinite(times).all()]
    if len(readings) == 2 and (np.argsort(readings[0], stable=True) != np.argsort(readings[1], stable=True)).any():
        readings = [
            times for times in readings if not {-1, 1} <= set(np.unique(np.sign(np.diff(times[rows])[is_pair])))
        ]
        if is_named and not readings:
            raise ambiguous_dates(table, column)
    if is_named and not readings:
        table.take(column)
    return readings[0] if readings else None


def ambiguous_dates(table: TableReader, column: Selected) -> ArgmaxError:
    """The error for a column whose dates all read both day first and month first."""
    return ArgmaxError(
        f"{table.title}, column '{column.name}': {table.sample(column.name)[0]} and the other dates could have the day "
        "or the month first. Write them as 2024-03-31."
    )


def _sorted(times: np.ndarray, episodes: np.ndarray | None) -> np.ndarray | None:
    """The rows by episode and then by time, or None if times repeat."""
    firsts = np.zeros(len(times), np.intp)
    if episodes is not None:
        _, starts, numbers = np.unique(episodes, return_index=True, return_inverse=True)
        firsts = starts[numbers]
    order = np.lexsort((times, firsts))
    is_tied = (np.diff(times[order]) == 0) & (np.diff(firsts[order]) == 0)
    return None if is_tied.any() else order
