"""Turns a table with a row for each step into demonstrations."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.envs.actions import ActionEncoding
from argmax.envs.observations import ObservationEncoding
from argmax.envs.spaces import Label, Space, describe_space, space_of_actions
from argmax.errors import ArgmaxError, brief
from argmax.replay.demonstrations import Demonstrations
from argmax.replay.settings import ColumnSettings, DemoSettings
from argmax.replay.table_cells import Table

logger = logging.getLogger(__name__)


def load_table(
    path: Path, settings: DemoSettings, seen_as: ObservationEncoding | None, actions: ActionEncoding | None
) -> Demonstrations:
    """The encodings are the agent's, where its spaces are known already."""
    names = settings.columns
    if names is None:
        raise ArgmaxError(
            f"{path} is a table, so name its columns, as in "
            "`demos.columns: {observation: [stock, price], action: order, reward: profit, episode: day}`."
        )
    table = Table(path, settings.decimal)
    columns = _read(table, names)
    space, indices = _actions(table, names.action, columns.pop("action"), settings, actions and actions.space)
    if (masks := columns.get("action_mask")) is not None:
        _check_masks(table, names, masks, indices, space)
    columns["action"] = indices if hasattr(space, "labels") else indices + int(space.start)
    if "episode" in columns:
        columns = _grouped_by_episode(columns, path)
    observations, terminated = columns["observation"], columns.get("terminated", np.zeros(len(indices), bool))
    if names.terminated is None:
        logger.warning(
            "%s: demos.columns names no `terminated`, so every episode counts as truncated: as if its rewards would "
            "have gone on. If episodes come to a real end, add a column that marks it.",
            path,
        )
    is_last = _is_last(columns) | terminated
    finals = columns["next_observation"][is_last] if "next_observation" in columns else None
    return Demonstrations(
        observations=_shaped(observations, seen_as),
        actions=columns["action"],
        rewards=columns["reward"],
        terminated=terminated,
        truncated=is_last & ~terminated,
        final_observations=None if finals is None else _shaped(finals, seen_as),
        action_masks=columns.get("action_mask"),
        meta={"action_space": describe_space(space)},
    )


def _read(table: Table, names: ColumnSettings) -> dict[str, np.ndarray]:
    """By their keys in `demos.columns`. Those that are lists there are (rows, columns)."""
    keys = {
        "observation": table.numbers(names.observation),
        "next_observation": table.numbers(names.next_observation or ()),
        "action_mask": table.flags(names.action_mask or ()),
        "reward": table.numbers([names.reward]),
        "terminated": table.flags([names.terminated]) if names.terminated else [],
        "truncated": table.flags([names.truncated]) if names.truncated else [],
        "action": [table.identities(names.action)],
        "episode": [table.identities(names.episode)] if names.episode else [],
    }
    if len(keys["next_observation"]) not in (0, len(keys["observation"])):
        raise ArgmaxError("demos.columns: next_observation should have as many numbers as observation.")
    cells, columns = table.read(), {}
    for role, found in keys.items():
        if found and isinstance(getattr(names, role), list):
            columns[role] = np.stack([cells[key] for key in found], axis=1)
        elif len(found) > 1:
            raise ArgmaxError(f"demos.columns.{role}: that column should have one value in a row, and holds lists.")
        elif found:
            columns[role] = cells[found[0]]
    return columns


def _actions(
    table: Table, name: str, identities: np.ndarray, settings: DemoSettings, known: Space | None
) -> tuple[Space, np.ndarray]:
    """The action space, and the index of each row's action in it."""
    texts = table.texts(name)
    distinct = np.array(sorted(texts), np.uint64)
    which = np.searchsorted(distinct, identities)
    logged = [_as_label(texts[identity], settings.decimal) for identity in distinct.tolist()]
    listed = [_as_label(label, ".") if isinstance(label, str) else label for label in settings.actions]
    is_text = np.array([isinstance(label, str) for label in logged])
    if is_text.any() and not is_text.all():
        is_odd = is_text[which] if is_text[which].mean() < 0.5 else ~is_text[which]
        if (odd := logged[which[is_odd.argmax()]]) not in listed:
            problem = (
                f"the actions mix numbers and text, such as {odd!r}. If that is an action, list it in demos.actions."
            )
            raise table.error(int(is_odd.argmax()), name, problem)
    if known is not None and not isinstance(known, spaces.Discrete):
        raise ArgmaxError(f"a table's actions are a choice from one list, and the action space is {known}.")
    space = space_of_actions(logged, listed)
    if known is not None and (hasattr(known, "labels") or not (listed and hasattr(space, "labels"))):
        space = known
    choices = getattr(space, "labels", None) or range(int(space.start), int(space.start + space.n))
    for number, label in enumerate(logged):
        if label not in choices:
            problem = (
                f"{label!r} is not in the action space {space}. If the table has other names for the actions, list "
                "them all in demos.actions, in the environment's order."
            )
            raise table.error(int((which == number).argmax()), name, problem)
    return space, np.array([choices.index(label) for label in logged], np.int32)[which]  # type: ignore[arg-type]


def _as_label(text: str, decimal: str) -> Label:
    """A number, if it is one, so that 2 and 2.0 are the same action."""
    try:
        number = float({"true": "1", "false": "0"}.get(text.lower(), text.replace(decimal, ".")))
    except ValueError:
        return text
    return text if not math.isfinite(number) else int(number) if number.is_integer() else number


def _check_masks(table: Table, names: ColumnSettings, masks: np.ndarray, indices: np.ndarray, space: Space) -> None:
    assert names.action_mask
    if masks.shape[1] != space.n:
        raise ArgmaxError(
            f"demos.columns.action_mask has {masks.shape[1]} columns, for the {space.n} actions of {brief(space)}. "
            "It needs one for each, in that order. List the actions that the table lacks in demos.actions."
        )
    if (is_illegal := ~masks[np.arange(len(masks)), indices]).any():
        raise table.error(int(is_illegal.argmax()), names.action, "the row's own mask forbids this action.")


def _grouped_by_episode(columns: dict[str, np.ndarray], path: Path) -> dict[str, np.ndarray]:
    """A log may have several episodes going on at once. Each keeps the order of its own rows."""
    episodes = columns["episode"]
    starts = np.flatnonzero(np.append(True, episodes[1:] != episodes[:-1]))
    _, firsts, numbers = np.unique(episodes[starts], return_index=True, return_inverse=True)
    if len(firsts) == len(starts):
        return columns
    logger.warning(
        "%s: the rows of an episode do not all stand together, and have been gathered, into %s episodes. If that "
        "column's values are used again for other episodes, give each episode a value of its own.",
        *(path, f"{len(firsts):,}"),
    )
    order = np.argsort(np.repeat(firsts[numbers], np.diff(starts, append=len(episodes))), kind="stable")
    return {role: values[order] for role, values in columns.items()}


def _is_last(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Whether the next row is anything but what came of a row's step."""
    is_last = columns["truncated"].copy() if "truncated" in columns else np.zeros(len(columns["reward"]), bool)
    is_last[-1] = True
    if "episode" in columns:
        is_last[:-1] |= columns["episode"][1:] != columns["episode"][:-1]
    if "next_observation" in columns:
        is_last[:-1] |= (columns["next_observation"][:-1] != columns["observation"][1:]).any(axis=1)
    return is_last


def _shaped(observations: np.ndarray, seen_as: ObservationEncoding | None) -> np.ndarray:
    if seen_as is None:
        return observations
    shape: Sequence[Any] = seen_as.shape if seen_as.is_composite else seen_as.space.shape
    if math.prod(shape) != observations.shape[1]:
        raise ArgmaxError(
            f"demos.columns.observation has {observations.shape[1]} numbers, and an observation of "
            f"{brief(seen_as.space)} has {math.prod(shape)}."
        )
    return observations.reshape(len(observations), *shape)
