"""A batch of joint steps, in which the networks see each player by itself, and the TD loss sees their team."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple

from argmax.agents.algorithms.recurrent import SequenceBatch
from argmax.agents.algorithms.teams.joint_steps import GLOBAL_STATES, NEXT_GLOBAL_STATES, PLAYS, ROLES, STAYS
from argmax.agents.heads.action_values import ActionValues
from argmax.agents.heads.factored import FactoredHead
from argmax.agents.learning.batch import Batch
from argmax.engine.chainer_loader import F, Variable
from argmax.networks.branches import Branches
from argmax.networks.mixer import QMixer


class TeamRows(NamedTuple):
    """The order of a batch's rows: by the step of a sequence, if it has any, then by player, and then by sample."""

    players: int
    samples: int

    def side_by_side(self, x: Variable) -> Variable:
        """Turn (rows, ...) into (joint steps, players, ...)."""
        rest = x.shape[1:]
        by_player = F.reshape(x, (-1, self.players, self.samples, *rest))
        return F.reshape(F.swapaxes(by_player, 1, 2), (-1, self.players, *rest))

    def for_each_player(self, x: Variable) -> Variable:
        """Turn (joint steps, ...) into (rows, ...), in which each player has its team's entry."""
        rest = x.shape[1:]
        by_step = F.reshape(x, (-1, 1, self.samples, *rest))
        return F.reshape(F.broadcast_to(by_step, (len(by_step), self.players, self.samples, *rest)), (-1, *rest))


class TeamValues(ActionValues):
    """The players' utilities, with a row for each. Its Bellman targets and TD losses are those of the row's team.

    A team's reward and value are the sums over its players, divided by their number. That keeps them the size of one
    player's, and changes no choice. A player who is not there adds nothing.

    Args:
        is_there: (joint steps, players), with 1 for each player whose utility counts.
        mixing: QMIX's mixer with its states, as (joint steps, size). None for VDN.
    """

    def __init__(
        self, values: ActionValues, rows: TeamRows, is_there: Variable, mixing: tuple[QMixer, Variable] | None
    ) -> None:
        vars(self).update(vars(values))
        self._rows = rows
        self._is_there = is_there
        self._mixing = mixing

    def backup(self, actions: Variable, rewards: Variable, discounts: Variable) -> Variable:
        team_rewards = F.mean(self._rows.side_by_side(rewards), axis=1)
        return super().backup(actions, self._rows.for_each_player(team_rewards), discounts)

    def _combined(self, outcomes: Variable) -> Variable:
        head = self.head.dimension_head
        utilities = self._rows.side_by_side(outcomes)
        if self._mixing is None:  # VDN is the factored head, with a dimension for each player
            value = FactoredHead(head, Branches((1,) * self._rows.players)).mix(utilities, self._is_there)
        else:
            mixer, states = self._mixing
            value = head.to_prediction_space(mixer(head.q(utilities) * self._is_there, states))
        return self._rows.for_each_player(value)


@dataclass(frozen=True, kw_only=True)
class TeamBatch(Batch):
    """A batch with a row for each player of each joint step. A row has that player's own reward.

    Attributes:
        mixers: QMIX's online mixer, and its target copy if there is one. Empty for VDN.
        shares: (rows,): 0 for a player who is not there, and otherwise the factor that makes each joint step count once
            in a mean over the rows.
    """

    team_rows: TeamRows
    mixers: Sequence[QMixer]
    shares: Variable

    def combined(self, values: ActionValues, observations: Variable, is_online: bool) -> ActionValues:
        if observations is self.observations:
            flags = self.columns[ROLES][:, PLAYS]
            parts = self.columns.get(GLOBAL_STATES)
        elif observations is self.next_observations:
            flags = self.columns["last_roles"][:, STAYS]
            parts = self.columns.get(NEXT_GLOBAL_STATES)
        else:
            return values
        is_there = self.team_rows.side_by_side(flags)
        if not self.mixers:
            return TeamValues(values, self.team_rows, is_there, None)
        if parts is None:
            parts = F.reshape(observations, (len(flags), -1)) * flags[:, None]
        states = F.concat([F.reshape(self.team_rows.side_by_side(parts), (len(is_there), -1)), is_there])
        return TeamValues(values, self.team_rows, is_there, (self.mixers[0 if is_online else -1], states))

    def sample_errors(self, errors: Variable) -> Variable:
        return F.mean(self.team_rows.side_by_side(abs(super().sample_errors(errors))), axis=1)

    def for_logging(self, values: Variable) -> Variable:
        return super().for_logging(values) * self.shares


@dataclass(frozen=True, kw_only=True)
class TeamSequenceBatch(TeamBatch, SequenceBatch):
    """A batch of sequences of joint steps, in which each player has a recurrent state of its own."""


def as_team_batch(batch: Batch, rows: TeamRows, mixers: Sequence[QMixer]) -> TeamBatch:
    """Tie together the rows of a batch whose players' steps or sequences were made as if they were independent."""
    plays = batch.columns[ROLES][:, PLAYS]
    present = F.clip(F.sum(rows.side_by_side(plays), axis=1), 1.0, None)
    shares = plays * rows.for_each_player(rows.players / present)
    given = {field.name: getattr(batch, field.name) for field in fields(batch)}
    given["weights"] = batch.weights * shares
    kind = TeamSequenceBatch if isinstance(batch, SequenceBatch) else TeamBatch
    return kind(**given, team_rows=rows, mixers=mixers, shares=shares)
