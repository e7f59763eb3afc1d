"""The opponents that an agent can be scored against: random play, a saved policy, or a user's function."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np

from argmax.agents.agent import Agent, is_overridden
from argmax.agents.independent_actor import IndependentActor
from argmax.config.saved_policies import find_policy
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments
from argmax.envs.encoding.players import players_of, with_player
from argmax.envs.encoding.spaces import require_same_space
from argmax.envs.games.game import GameEnv
from argmax.envs.games.rivals import random_move
from argmax.envs.wrappers.adapter import copied
from argmax.envs.wrappers.randomness import RandomStreams, streams_for_making
from argmax.errors import ArgmaxError, Blame, did_you_mean, short_repr
from argmax.loading import load_with
from argmax.playing.episodes import Player
from argmax.playing.games.seats import games_in
from argmax.plugs import slots
from argmax.plugs.objects import name_of
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import Stage, code_named_in

RANDOM = "random"
SELF = "self"
_KEYWORDS = ("player", "mask", "info", "env")  # what a user's function may ask for, after the observation

Chooser = Callable[[GameEnv], Any]
"""Gives the move of the player whose turn it is in a game, in the game's own form."""


class Opponent(ABC):
    """Someone to play against, in any number of games at once.

    Attributes:
        name: What a result calls it.
    """

    name: str

    @abstractmethod
    def chooser(self, seed: int) -> Chooser:
        """A new chooser of moves for one game, whose random numbers follow from `seed`."""

    def player(self, envs: Environments, seed: int) -> Player:
        """The opponent as `play` takes it. It refuses an illegal move, which the game might count as a loss."""
        games = games_in(envs)
        encoding = envs.action_encoding
        choosers: dict[int, tuple[int, Chooser]] = {}  # for each environment, its episode and that one's chooser

        def moves(envs: Environments, playing: dict[int, int]) -> np.ndarray:
            actions = encoding.any_legal(envs.count, envs.masks)
            for row, episode in playing.items():
                if row not in choosers or choosers[row][0] != episode:
                    choosers[row] = episode, self.chooser(derive_seed(seed, "opponent", episode))
                with Blame(lambda: f"the opponent {self.name} failed"):
                    move = choosers[row][1](games[row])
                    action = encoding.from_user_action(move)
                if envs.masks is not None and not encoding.are_legal(action, envs.masks[[row]])[0]:
                    raise ArgmaxError(f"the opponent {self.name} chose {short_repr(move)}, which is not legal there.")
                actions[row] = action[0]
            return actions

        return moves


class RandomOpponent(Opponent):
    """Chooses evenly among the legal moves."""

    name = RANDOM

    def chooser(self, seed: int) -> Chooser:
        return functools.partial(random_move, random=np.random.default_rng(seed))


class AgentOpponent(Opponent):
    """Another agent, which makes its best moves, and has a memory of its own for each seat."""

    def __init__(self, agent: Agent, name: str) -> None:
        self.name = name
        self._agent = agent
        self._is_for_games = bool(players_of(agent.observation_space))

    def chooser(self, seed: int) -> Chooser:
        actors: dict[int, IndependentActor] = {}

        def choose(game: GameEnv) -> Any:
            turn = game.turn
            if turn.player not in actors:
                actors[turn.player] = self._agent.actor()
            observation = with_player(turn.observation, turn.player) if self._is_for_games else turn.observation
            return actors[turn.player].act(observation, mask=turn.mask)

        return choose


class FunctionOpponent(Opponent):
    """A user's function of the observation, which may also ask by name for `player`, `mask`, `info` and `env`.

    A class is made anew for each game. The global random generators are seeded for each game too.
    """

    def __init__(self, function: Any, name: str) -> None:
        self.name = name
        self._function = function
        with streams_for_making(seed=0), Blame(lambda: f"the opponent {name} could not be made"):
            signature = inspect.signature(self._made())
        self._keywords = [key for key in list(signature.parameters)[1:] if key in _KEYWORDS]
        try:
            signature.bind("observation", **dict.fromkeys(self._keywords))
        except TypeError as error:
            raise ArgmaxError(
                f"the opponent {name} should be callable as f(observation), with any of the further arguments "
                f"{', '.join(_KEYWORDS)}, and it takes {signature}: {error}."
            ) from None

    def chooser(self, seed: int) -> Chooser:
        streams = RandomStreams()
        streams.seed(seed)
        with streams:
            function = self._made()

        def choose(game: GameEnv) -> Any:
            turn = game.turn
            known = {"player": game.players[turn.player], "mask": copied(turn.mask), "info": turn.info, "env": game.env}
            with streams:
                return function(copied(turn.observation), **{key: known[key] for key in self._keywords})

        return choose

    def _made(self) -> Any:
        made = self._function() if isinstance(self._function, type) else self._function
        return getattr(made, "act", made)


def find_opponent(agent: Agent, envs: Environments, given: Any = None, trust: bool = False) -> Opponent | None:
    """The opponent for an agent in these games, or None if the agent itself has every seat.

    Args:
        given: What a user passed. By default the config's `eval.opponent`, or else random play if the game has rivals.
        trust: Import the code that an opponent's file names. Code that the agent's own config runs needs no trust.
    """
    plugs = agent.core.plugs if given is None else PlugResolver()
    if given is None:
        named = getattr(getattr(agent.config, "eval", None), "opponent", None)
        given = plugs.objects.get(slots.OPPONENT.key, named)
    if given is None:
        given = RANDOM if agent.config.self_play.has_rivals(envs) else SELF
    if isinstance(given, str) and given in (RANDOM, SELF):
        return RandomOpponent() if given == RANDOM else None
    if isinstance(given, str) and slots.OPPONENT.runs_code(given):
        return _as_opponent(plugs.find(slots.OPPONENT.key, given), given, agent)
    if isinstance(given, str | PathLike):
        return _as_opponent(_loaded(given, agent, trust), str(getattr(given, "path", given)), agent)
    return _as_opponent(given, "another agent" if isinstance(given, Agent) else name_of(given), agent)


def _loaded(source: Any, agent: Agent, trust: bool) -> Agent:
    own_code = code_named_in(agent.config.model_dump(mode="json"), Stage.NETWORK) if agent.core.plugs.trusted else {}
    try:
        return load_with(find_policy(source), agent.device, PlugResolver({}, trust, set(own_code.values())))
    except ArgmaxError as error:
        hint = did_you_mean(str(source), [RANDOM, SELF])
        raise ArgmaxError(f"an opponent is random, self, my_module:my_player or a policy: {error}{hint}") from error


def _as_opponent(thing: Any, name: str, agent: Agent) -> Opponent:
    if isinstance(thing, Agent) and not is_overridden(thing, "act"):
        require_same_space("action", agent.action_space, thing.action_space, "the opponent")
        return AgentOpponent(thing, name)
    if not (callable(thing) or hasattr(thing, "act")):
        raise ArgmaxError(f"an opponent is random, self, a policy, an agent or a function, not {short_repr(thing)}.")
    return FunctionOpponent(thing, name)
