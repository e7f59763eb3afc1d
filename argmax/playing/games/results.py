"""The result of a match: an evaluation with wins, draws and losses."""

import collections
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from argmax.envs.encoding.players import number_of
from argmax.playing.scoring import Evaluation
from argmax.terminal import printable

Result = Literal["win", "draw", "loss"]


class Tally(NamedTuple):
    """How many games were won, drawn and lost."""

    wins: int
    draws: int
    losses: int

    def __str__(self) -> str:
        return f"{self.wins:,} won, {self.draws:,} drawn, {self.losses:,} lost"


def rounding_error(rewards: Iterable[float]) -> float:
    """How far rounding to float32 may have moved sums of these rewards. Whole numbers are taken to be exact."""
    return 2.0**-22 * sum(abs(reward) for reward in rewards if reward % 1)


def result_for(player: int, returns: Sequence[float], tolerance: float = 0.0) -> Result:
    """A game is drawn if all the players' returns are equal, and otherwise won by those with the highest.

    Returns that differ by no more than `tolerance` are equal.
    """
    lowest_winning = max(returns) - tolerance
    if min(returns) >= lowest_winning:
        return "draw"
    return "win" if returns[player] >= lowest_winning else "loss"


@dataclass(frozen=True, repr=False)
class MatchEvaluation(Evaluation):
    """The evaluation of an agent that had one seat in each game. The returns are those of that seat.

    Attributes:
        opponent: Who had the other seats.
        players: The names of all the game's players.
        seats: The name of the agent's player in each game.
        results: Each game's result for the agent.
        opponent_returns: The mean return of the other seats in each game.
    """

    opponent: str = ""
    players: list[str] = field(default_factory=list)
    seats: list[str] = field(default_factory=list)
    results: list[Result] = field(default_factory=list)
    opponent_returns: list[float] = field(default_factory=list)

    def tally(self, seat: Any = None) -> Tally:
        """The wins, draws and losses from one seat, or from all. A game that was bound to repeat counts once."""
        name = None if seat is None else self.players[number_of(seat, self.players)]
        games = range(len(self.results)) if self.involves_chance else set(self.same_as)
        counts = collections.Counter(self.results[game] for game in games if name in (None, self.seats[game]))
        return Tally(counts["win"], counts["draw"], counts["loss"])

    def further_metrics(self) -> dict[str, float]:
        tally = self.tally()
        return {f"eval_{name}": count / sum(tally) for name, count in zip(Tally._fields, tally, strict=True)}

    def further_fields(self) -> dict[str, Any]:
        return self.tally()._asdict() | {"by_seat": {seat: self.tally(seat)._asdict() for seat in self._seats()}}

    def __str__(self) -> str:
        by_seat = "; ".join(f"as {seat}: {self.tally(seat)}" for seat in self._seats())
        text = f"against {self.opponent}: {self.tally()} ({by_seat}); mean return {self.mean_return:.2f}"
        if sum(self.tally()) < len(self.results):
            text += f". The other {len(self.results) - sum(self.tally()):,} games were repeats: opening moves vary them"
        return printable(text)

    def _seats(self) -> list[str]:
        return list(dict.fromkeys(self.seats))
