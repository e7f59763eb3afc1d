"""Turns a table with a row for each step into demonstrations."""

import logging
import math
from pathlib import Path

import numpy as np

from argmax.datasets.demonstrations import Demonstrations
from argmax.datasets.settings import ColumnSettings, DemoSettings
from argmax.datasets.table_actions import check_masks, read_actions
from argmax.datasets.table_reader import TableReader
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import describe_space
from argmax.errors import ArgmaxError, short_repr

logger = logging.getLogger(__name__)


def load_table(
    path: Path, settings: DemoSettings, encoding: ObservationEncoding | None, actions: ActionEncoding | None
) -> Demonstrations:
    """Read a CSV or Parquet table with a row for each step as demonstrations.

    `encoding` and `actions` are the agent's encodings of observations and of actions, or None if its spaces are not
    known yet.
    """
    names = settings.columns
    if names is None:
        raise ArgmaxError(
            f"{path} is a table, so name its columns, as in "
            "`demos.columns: {observation: [stock, price], action: order, reward: profit, episode: day}`."
        )
    table = TableReader(path, settings.decimal)
    columns = _read_columns(table, names)
    space, indices = read_actions(table, names.action, columns.pop("action"), settings, actions and actions.space)
    if (masks := columns.get("action_mask")) is not None:
        check_masks(table, names.action, masks, indices, space)
    columns["action"] = indices if hasattr(space, "labels") else indices + int(space.start)
    if "episode" in columns:
        columns = _grouped_by_episode(columns, path)
    observations = columns["observation"]
    terminated = columns.get("terminated", np.zeros(len(indices), bool))
    if names.terminated is None:
        logger.warning(
            "%s: demos.columns names no `terminated`, so every episode counts as truncated: as if its rewards would "
            "have gone on. If episodes come to a real end, add a column that marks it.",
            path,
        )
    elif "episode" in columns:
        _warn_of_rows_after_the_end(columns["episode"], terminated, path)
    is_last = _is_last(columns) | terminated
    finals = columns["next_observation"][is_last] if "next_observation" in columns else None
    return Demonstrations(
        observations=_shaped(observations, encoding),
        actions=columns["action"],
        rewards=columns["reward"],
        terminated=terminated,
        truncated=is_last & ~terminated,
        final_observations=None if finals is None else _shaped(finals, encoding),
        action_masks=columns.get("action_mask"),
        meta={"action_space": describe_space(space)},
    )


def _read_columns(table: TableReader, names: ColumnSettings) -> dict[str, np.ndarray]:
    """Read a table's columns as arrays, by their keys in `demos.columns`.

    A key that takes a list of names gives an array of shape (rows, columns).
    """
    keys = {
        "observation": table.numbers(names.observation),
        "next_observation": table.numbers(names.next_observation or ()),
        "action_mask": table.flags(names.action_mask or ()),
        "reward": table.numbers([names.reward]),
        "terminated": table.flags([names.terminated]) if names.terminated else [],
        "truncated": table.flags([names.truncated]) if names.truncated else [],
        "action": [table.hashes(names.action)],
        "episode": [table.hashes(names.episode)] if names.episode else [],
    }
    if len(keys["next_observation"]) not in (0, len(keys["observation"])):
        raise ArgmaxError("demos.columns: next_observation should have as many numbers as observation.")
    cells = table.read()
    columns = {}
    for role, found in keys.items():
        if found and isinstance(getattr(names, role), list):
            columns[role] = np.stack([cells[key] for key in found], axis=1)
        elif len(found) > 1:
            raise ArgmaxError(f"demos.columns.{role}: that column should have one value in a row, and holds lists.")
        elif found:
            columns[role] = cells[found[0]]
    return columns


def _grouped_by_episode(columns: dict[str, np.ndarray], path: Path) -> dict[str, np.ndarray]:
    """Bring each episode's rows together, in their order, since a log may have several episodes going on at once."""
    episodes = columns["episode"]
    starts = np.flatnonzero(np.append(True, episodes[1:] != episodes[:-1]))
    _, firsts, numbers = np.unique(episodes[starts], return_index=True, return_inverse=True)
    if len(firsts) == len(starts):
        return columns
    logger.warning(
        "%s: the rows of an episode do not all stand together, and have been gathered, into %s episodes. If that "
        "column's values are used again for other episodes, give each episode a value of its own.",
        path,
        f"{len(firsts):,}",
    )
    order = np.argsort(np.repeat(firsts[numbers], np.diff(starts, append=len(episodes))), kind="stable")
    return {role: values[order] for role, values in columns.items()}


def _warn_of_rows_after_the_end(episodes: np.ndarray, terminated: np.ndarray, path: Path) -> None:
    if count := np.count_nonzero(terminated[:-1] & (episodes[1:] == episodes[:-1])):
        logger.warning(
            "%s: %s rows come after a row that has terminated their episode, and are taken to start new ones. If the "
            "table is sorted newest first, reverse it. If `terminated` is true while an episode goes on, invert it.",
            path,
            f"{count:,}",
        )


def _is_last(columns: dict[str, np.ndarray]) -> np.ndarray:
    """For each row, whether it ends an episode because the next row does not follow from its step."""
    is_last = columns["truncated"].copy() if "truncated" in columns else np.zeros(len(columns["reward"]), bool)
    is_last[-1] = True
    if "episode" in columns:
        is_last[:-1] |= columns["episode"][1:] != columns["episode"][:-1]
    if "next_observation" in columns:
        is_last[:-1] |= (columns["next_observation"][:-1] != columns["observation"][1:]).any(axis=1)
    return is_last


def _shaped(observations: np.ndarray, encoding: ObservationEncoding | None) -> np.ndarray:
    """Reshape a table's flat observations to the shape that the agent stores, if the agent's encoding is known."""
    if encoding is None:
        return observations
    shape = encoding.stored_shape
    if math.prod(shape) != observations.shape[1]:
        raise ArgmaxError(
            f"demos.columns.observation has {observations.shape[1]} numbers, and an observation of "
            f"{short_repr(encoding.space)} has {math.prod(shape)}."
        )
    return observations.reshape(len(observations), *shape)
