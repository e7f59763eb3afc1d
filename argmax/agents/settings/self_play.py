"""The `self_play` section of a config."""

from typing import Annotated

from pydantic import Field

from argmax.envs.base import Environments
from argmax.envs.games.rivals import has_rivals
from argmax.settings.base import Settings
from argmax.settings.facts import IdleIf
from argmax.settings.values import Count, Fraction, PositiveCount

NEEDS_PLAYERS = IdleIf(lambda at: at.run.has_no_players, "the environment is not a PettingZoo game")
_NEEDS_POOL = IdleIf(lambda at: not at.section.share, "self_play.share is 0")
_NEEDS_RIVALS = IdleIf(lambda at: at.section.rivals is False, "self_play.rivals is false")


class SelfPlaySettings(Settings):
    """The `self_play` section: whether a game's players are rivals, and how they train if they are."""

    rivals: Annotated[bool | None, NEEDS_PLAYERS] = None
    """Whether the players compete, or else are a team. By default, a few games of random moves tell."""
    share: Annotated[Fraction, NEEDS_PLAYERS, _NEEDS_RIVALS] = 0.2
    """The share of the games in which the agent has one seat, and the pool has the others. 0 keeps no pool."""
    every: Annotated[PositiveCount, NEEDS_PLAYERS, _NEEDS_RIVALS, _NEEDS_POOL] = 20_000
    """Steps between two policies that join the pool."""
    size: Annotated[PositiveCount, Field(le=1000), NEEDS_PLAYERS, _NEEDS_RIVALS, _NEEDS_POOL] = 10
    """How many policies the pool keeps. The oldest leaves first."""
    opening_moves: Annotated[Count, NEEDS_PLAYERS, _NEEDS_RIVALS] = 0
    """Each game between rivals starts with 0 to this many random moves, which are not learned from."""

    def has_rivals(self, envs: Environments) -> bool:
        """Whether the players in these games compete. Finding out may abandon the first one's game under way."""
        return envs.inspect(has_rivals) if self.rivals is None else self.rivals
