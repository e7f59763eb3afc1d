"""Turns a table with a row for each step into demonstrations."""

import contextlib
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from argmax.datasets.aligning import aligned_observations
from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.settings import ColumnSettings, DemoSettings
from argmax.datasets.tables import cells
from argmax.datasets.tables.action_columns import select_actions
from argmax.datasets.tables.episodes import Rows, as_demonstrations
from argmax.datasets.tables.observations import ObservationColumn, field_for, fitting_float32, holds_categories
from argmax.datasets.tables.reader import Selected, TableReader
from argmax.datasets.tables.timeline import order_of_rows, select_clocks
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.fields import Field, FieldBox
from argmax.envs.encoding.names import Label, in_order_of, same_names
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space
from argmax.errors import ArgmaxError
from argmax.storage.policy_file import SavedPolicy

logger = logging.getLogger(__name__)


def load_table(
    settings: DemoSettings,
    frame: Any,
    encoding: ObservationEncoding | None,
    actions: ActionEncoding | None,
    start: SavedPolicy | None = None,
) -> Demonstrations:
    """Read a table with a row for each step as demonstrations: the DataFrame `frame`, or with None `demos.path`.

    `encoding` and `actions` are the agent's encodings of observations and of actions, or None if its spaces are to be
    made from the table. They then follow those of `start`, the policy that the agent starts from, if there is one.
    """
    if settings.columns is None:
        raise ArgmaxError(
            f"{settings.path} is a table, so name its columns, as in "
            "`demos.columns: {observation: [stock, price], action: order, reward: profit, episode: day}`."
        )
    with contextlib.ExitStack() as stack:
        rows = _read_rows(TableReader(settings, frame, stack), settings, encoding, actions and actions.space, start)
    if encoding is None:
        later = rows.later if len(rows.later) == len(rows.observations) else [None] * len(rows.observations)
        space = FieldBox(list(map(field_for, rows.observations, later)))
        encoding = ObservationEncoding(aligned_observations(space, start) if start else space)
    return as_demonstrations(rows, encoding)


def _read_rows(
    table: TableReader,
    settings: DemoSettings,
    encoding: ObservationEncoding | None,
    known_actions: Space | None,
    start: SavedPolicy | None,
) -> Rows:
    names = settings.columns
    assert names
    spaces = [encoding and encoding.space, start and start.observation_space]
    fields = [field for space in spaces if isinstance(space, FieldBox) for field in space.fields]
    now, later = _select_observations(table, settings, encoding, fields)
    reward = table.numbers(names.reward)
    action = select_actions(table, settings, known_actions, start)
    episode = table.hashes(names.episode) if names.episode else None
    flags = [table.flags(name) if name else None for name in (names.terminated, names.truncated)]
    masks = {name: table.flags(name) for name in names.action_mask or ()}
    clocks = select_clocks(table, names)
    needs_float64 = any(field.offsets or field.scales for field in fields)
    narrow = [] if needs_float64 else fitting_float32(table, now + later)
    table.read([column for column in narrow if all(clock.column != column for clock in clocks)])

    is_closing = action.is_empty() & (np.nan_to_num(table.peek(reward)[:, 0]) == 0)
    terminated, truncated = (
        np.zeros_like(is_closing) if flag is None else _one(table, flag, is_closing) == 1 for flag in flags
    )
    episodes = _one(table, episode) if episode else None
    order = order_of_rows(table, clocks, bool(names.time), episodes, terminated | truncated | is_closing)
    is_last = (terminated | truncated | is_closing)[order]
    is_last[-1] = True
    is_same_episode = np.ones(len(is_last) - 1, bool)
    if episodes is not None:
        is_same_episode = np.diff(episodes[order]) == 0
        is_last[:-1] |= ~is_same_episode
    closes = is_closing[order]
    is_stray = closes & np.append(True, ~is_same_episode | closes[:-1])  # it has no step before it
    if episodes is not None:
        is_stray[:-1] |= closes[:-1] & is_same_episode
    is_closing[np.arange(len(closes))[order][is_stray]] = False  # and so its empty cells are refused
    is_last[:-1] &= ~closes[1:]
    _report_ends(table, names, terminated[order][:-1] & is_same_episode & ~closes[1:] if episode else None)

    rewards = _one(table, reward, is_closing).astype(np.float32)
    observations = [column.values().rows(order) for column in now]
    space, actions, legal = action.read(masks, is_closing)
    return Rows(
        observations=observations,
        later=[column.values(is_closing | terminated).rows(order) for column in later],
        action_space=space,
        actions=actions[order],
        rewards=rewards[order],
        masks=None if legal is None else legal[order],
        terminated=terminated[order],
        is_closing=closes,
        is_last=is_last,
    )


def _select_observations(
    table: TableReader, settings: DemoSettings, encoding: ObservationEncoding | None, fields: Sequence[Field]
) -> tuple[list[ObservationColumn], list[ObservationColumn]]:
    """Select the columns of observations and of next observations, in the same order, and settle the decimal mark.

    `fields` are those of the agent and of the policy that it starts from, whose categories the table's follow.
    """
    names = settings.columns
    assert names
    declared = list(names.categories or ())
    if encoding and isinstance(encoding.space, FieldBox):
        declared += [field.name for field in encoding.space.fields if field.categories]
    is_category = {name: holds_categories(table, name, declared) for name in names.observation}
    later = in_order_of(names.observation, names.next_observation or [])
    is_category |= dict.fromkeys(set(later) - is_category.keys(), False)
    if len(later) == len(names.observation):
        is_category |= {name: is_category[now] for name, now in zip(later, names.observation, strict=True)}
    if settings.decimal is None:
        numbers = [
            name for name, is_text in is_category.items() if not (is_text or cells.are_times(table.sample(name)))
        ]
        table.settle_decimal([*numbers, names.reward])
    following = dict(zip(names.observation, later, strict=True)) if len(later) == len(names.observation) else {}
    before = {after: name for name, after in following.items()}

    def column(name: str, twin: str | None, field_name: str) -> ObservationColumn:
        known: list[Label] = [label for f in fields if same_names(field_name, [f.name]) for label in f.categories]
        return ObservationColumn(table, name, is_category[name], known, twin)

    return (
        [column(name, following.get(name), name) for name in names.observation],
        [column(name, before.get(name), before.get(name, name)) for name in later],
    )


def _one(table: TableReader, column: Selected, optional: np.ndarray | None = None) -> np.ndarray:
    """The values of a column that must have one in a row."""
    if len(column.expressions) > 1:
        raise ArgmaxError(f"demos.columns: '{column.name}' should have one value in a row, and holds lists.")
    return table.take(column, optional)[:, 0]


def _report_ends(table: TableReader, names: ColumnSettings, is_early_end: np.ndarray | None) -> None:
    """Warn where the table leaves it open how its episodes end. `is_early_end` marks ends with more rows after them."""
    if names.terminated is None:
        logger.warning(
            "%s: demos.columns names no `terminated`, so every episode counts as truncated: as if its rewards would "
            "have gone on. If episodes come to a real end, add a column that marks it.",
            table.title,
        )
    elif is_early_end is not None and is_early_end.any():
        logger.warning(
            "%s: %s rows come after a row that has terminated their episode, and are taken to start new ones. If the "
            "table is sorted newest first, name its column of times in demos.columns.time. If `terminated` is true "
            "while an episode goes on, invert it.",
            table.title,
            f"{np.count_nonzero(is_early_end):,}",
        )
