"""Stores and samples a team's joint steps, each of which is one row of the replay for every player, side by side.

A player who is not there gets a row of padding. So the streams of a team's players all have the same episodes, and an
n-step return or a sequence covers the same joint steps in each.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from argmax.agents.learning.learner import Learner, LearnerParts
from argmax.envs.base import Transitions
from argmax.errors import ArgmaxError
from argmax.replay.sampling.columns import Column, SamplingScheme
from argmax.replay.sampling.row_sampling import Workspace
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.side_tables import ExtraRecorder, Recorder, Shapes, SideTables

# The extras with which a source gives whole joint steps: (environments, size), before and after the step. The size is
# 0 where no global state is read. A replay's side tables of these names have an equal share of it in each player's row.
GLOBAL_STATES = "global_states"
NEXT_GLOBAL_STATES = "next_global_states"
ROLES = "roles"  # the side table with these three flags for each row:
PLAYS = 0  # the player acted in this step
STAYS = 1  # its value after this step counts toward the team's
LEADS = 2  # the row is the first of its joint step


def padded(steps: Transitions, players: int) -> Transitions:
    """Give every player a row in each environment that has stepped, and end all of a team's episodes together.

    Rows are `environment * players + player`. Padding is a copy of a teammate's row with no reward, so that the network
    and its normalizer only ever see real observations. The team's episode lasts until its last players leave. If time
    ran out for any of those, it is truncated, and their values are bootstrapped from.
    """
    plays = np.zeros(len(steps.rewards), bool)
    plays[list(steps.streams)] = True
    survives = (plays & ~steps.terminated).reshape(-1, players)
    goes_on = survives & ~steps.truncated.reshape(-1, players)
    has_ended = ~goes_on.any(axis=1, keepdims=True)
    stays = np.where(has_ended, survives, goes_on)
    is_terminal = ~stays.any(axis=1, keepdims=True)
    teams = plays.reshape(-1, players)
    before = _own_or_teammates_rows(teams)
    after = _own_or_teammates_rows(np.where(is_terminal, teams, stays))

    extras = {ROLES: np.stack([plays, stays.ravel(), np.arange(len(plays)) % players == 0], axis=1)}
    for name, values in steps.extras.items():
        extras[name] = _shares(values, players) if name in (GLOBAL_STATES, NEXT_GLOBAL_STATES) else values[before]
    return Transitions(
        observations=steps.observations[before],
        actions=steps.actions[before],
        rewards=np.where(plays, steps.rewards, 0),
        next_observations=steps.next_observations[after],
        terminated=is_terminal.repeat(players),
        truncated=(has_ended & ~is_terminal).repeat(players),
        life_lost=np.zeros_like(plays),
        streams=np.flatnonzero(teams.any(axis=1).repeat(players)).tolist(),
        masks=None if steps.masks is None else steps.masks[before],
        next_masks=None if steps.next_masks is None else steps.next_masks[after],
        extras=extras,
    )


def share_size(state_size: int, players: int) -> int:
    """How many of a global state's numbers each player's row stores."""
    return -(-state_size // players)


def _own_or_teammates_rows(is_there: np.ndarray) -> np.ndarray:
    """For (environments, players) flags, each flagged player's own row, and for the others their team's first one."""
    rows = np.arange(is_there.size).reshape(is_there.shape)
    return np.where(is_there, rows, rows[:, :1] + is_there.argmax(axis=1, keepdims=True)).ravel()


def _shares(states: np.ndarray, players: int) -> np.ndarray:
    """Deal each environment's state out among its players' rows, with zeros after its end."""
    environments, size = states.shape
    shares = np.zeros((environments, players * share_size(size, players)), np.float32)
    shares[:, :size] = states
    return shares.reshape(environments * players, share_size(size, players))


class TeamLearner(Learner):
    """A learner that stores whole joint steps."""

    def __init__(self, parts: LearnerParts, players: int) -> None:
        super().__init__(parts)
        self._players = players

    def store(self, transitions: Transitions, first_stream: int = 0) -> None:
        if GLOBAL_STATES not in transitions.extras:
            raise ArgmaxError(
                "agent.mixer learns from all the players' steps at once, and `observe` takes one player's. Train with "
                "argmax.train or Trainer, and do not override `observe`. Or set agent.mixer to none."
            )
        if transitions.streams:
            super().store(padded(transitions, self._players), first_stream)


@dataclass(frozen=True)
class TeamScheme(SamplingScheme):
    """A sampling scheme in which each sample is one of the `inner` scheme for every player, from one joint step on.

    The inner scheme's samples are the first player's in every team, then the second player's, and so on. Only the first
    player's rows have a priority. The replay's capacity must be a multiple of `players`.

    Attributes:
        share: How many of the global state's numbers each row has. 0 if none is stored.
    """

    inner: SamplingScheme
    players: int
    share: int

    samples_some_rows = True

    @property
    def steps_in_sample(self) -> int:
        return self.inner.steps_in_sample * self.players

    def side_tables(self, layout: Layout) -> Shapes:
        own = {name: ((layout.rows, width), np.float32) for name, width in self._widths.items()}
        return {**self.inner.side_tables(layout), **own}

    def recorders(self, side: SideTables) -> list[Recorder]:
        return [*self.inner.recorders(side), *(ExtraRecorder(side, name) for name in self._widths)]

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        roles = (steps, self._widths[ROLES])
        columns = {
            ROLES: Column(roles, limit=2, side_table=ROLES),
            "last_roles": Column(roles, limit=2, side_table=ROLES, rows_from="last_rows"),
        }
        if self.share:
            shape = (steps, self.share)
            columns[GLOBAL_STATES] = Column(shape, side_table=GLOBAL_STATES)
            columns[NEXT_GLOBAL_STATES] = Column(shape, side_table=NEXT_GLOBAL_STATES, rows_from="last_rows")
        return self.inner.columns(layout, steps) | columns

    def can_sample(self, side: SimpleNamespace, row: Any) -> Any:
        return side.roles[row, LEADS] * self.inner.can_sample(side, row)

    def read_sample(self, work: Workspace, n: int, row: int, count: int) -> None:
        for player in range(self.players):  # the first row is the first to be evicted, so the others are still there
            self.inner.read_sample(work, player * count + n, row + player, self.players * count)

    @property
    def _widths(self) -> dict[str, int]:
        states = dict.fromkeys((GLOBAL_STATES, NEXT_GLOBAL_STATES), self.share) if self.share else {}
        return {ROLES: 3, **states}
