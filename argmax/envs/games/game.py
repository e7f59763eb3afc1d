"""`GameEnv`: a PettingZoo environment as one Gymnasium environment, in which a step is one player's move."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from argmax.envs.base import Info
from argmax.envs.encoding.actions import ActionEncoding
from argmax.envs.encoding.factored import encoding_for
from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.players import space_with_players, with_player
from argmax.envs.encoding.spaces import Space, can_stand_for
from argmax.envs.encoding.values import as_flag, as_reward
from argmax.envs.wrappers.adapter import copied
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.errors import ArgmaxError, short_repr

OUTCOMES = "argmax.outcomes"  # the key in `info` of the list of `Outcome`s that a move has brought
REWARDS = "argmax.rewards"  # the key in `info` of each player's reward, by its number
MOST_EMPTY_GAMES = 100  # a game of chance may be over before the first move, but not this often in a row


class View(NamedTuple):
    """What the player to move has been shown, in the game's own form."""

    player: int
    observation: Any
    info: Info

    @property
    def mask(self) -> Any:
        """The player's action mask, from its observation or else from its info. None if there is none."""
        is_in_observation = isinstance(self.observation, Mapping) and MASK in self.observation
        return self.observation[MASK] if is_in_observation else self.info.get(MASK)


class Outcome(NamedTuple):
    """What a player's latest move has led to, by the time that it must choose again or has finished.

    Attributes:
        observation: What it sees then, with its number added. None if that is the observation which the step returns.
        reward: All that it has got since that move.
    """

    player: int
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: Info


def spaces_of(env: Any) -> tuple[Space, Space]:
    """The observation and action spaces of one policy for all the players of a PettingZoo environment."""
    players = list(getattr(env, "possible_agents", ()))
    if not players:
        raise ArgmaxError("a PettingZoo environment needs possible_agents, which lists everyone who may ever play.")
    observations = [modern_space(env.observation_space(player)) for player in players]
    actions = [modern_space(env.action_space(player)) for player in players]
    has_masks = isinstance(observations[0], spaces.Dict) and MASK in observations[0].spaces
    for player, seen, choices in zip(players, observations, actions, strict=True):
        if seen != observations[0] and not can_stand_for(observations[0], seen):
            raise _unlike_spaces("observation", {players[0]: observations[0], player: seen}, has_masks)
        if choices != actions[0]:
            raise _unlike_spaces("action", {players[0]: actions[0], player: choices}, has_masks)
    return space_with_players(observations[0], list(map(str, players))), actions[0]


def _unlike_spaces(what: str, found: dict[Any, Space], has_masks: bool) -> ArgmaxError:
    described = " and ".join(f"{player} has {short_repr(space)}" for player, space in found.items())
    cure = f"Give them all the largest space in the game itself, and any {MASK} a 0 for each action that this adds."
    if not has_masks and all(isinstance(space, spaces.Box | spaces.Discrete) for space in found.values()):
        wrapper = "pad_observations_v0" if what == "observation" else "pad_action_space_v0"
        cure += f" Or, if it has no masks, pip install supersuit and add supersuit:{wrapper} to env.wrappers."
    return ArgmaxError(f"the players share one network, so they need the same {what} space, but {described}. {cure}")


class GameEnv(gymnasium.Env[Any, Any], ABC):
    """Shows a game as one episode, whose observations are those of whoever is to move, with that player's number.

    A step's reward is the sum over the players. What each of them can learn from is in `info[OUTCOMES]`.

    Attributes:
        env: The PettingZoo environment.
        players: Its `possible_agents`. A player's number is its place there.
        view: What the player to move has been shown. None before the first reset, and once the game is over.
        has_rivals: Whether the players' interests are opposed. None until `rivals.has_rivals` finds out.
    """

    is_parallel: ClassVar[bool]

    def __init__(self, env: Any) -> None:
        self.env = env
        self.observation_space, self.action_space = spaces_of(env)
        self.players = list(env.possible_agents)
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        self.view: View | None = None
        self.has_rivals: bool | None = None
        self._numbers = {name: number for number, name in enumerate(self.players)}
        self._seen: dict[int, Any] = {}  # the observation of each player's latest turn
        self._outcomes: list[Outcome] = []
        self._rewards = [0.0] * len(self.players)  # those that no step has returned yet

    @property
    def turn(self) -> View:
        """The `view`, in a game that is under way."""
        assert self.view, "the game is over"
        return self.view

    @functools.cached_property
    def action_encoding(self) -> ActionEncoding:
        """An encoding of the actions, for players other than an agent."""
        return encoding_for(self.action_space)

    def legal_moves(self) -> np.ndarray:
        """A flag for each column of `action_encoding`, which says whether the player to move may choose it."""
        mask = self.turn.mask
        encoding = self.action_encoding
        return np.ones(encoding.count, bool) if mask is None else np.asarray(encoding.encode_masks([mask])[0])

    def pending_rewards(self) -> list[float]:
        """What each player has earned in the game under way that no step has returned yet, by its number."""
        return [0.0] * len(self.players)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        for attempt in range(MOST_EMPTY_GAMES):
            self._seen = {}
            self._outcomes = []  # the last step's info still holds the old list
            self._rewards = [0.0] * len(self.players)
            self.view = self._start(None if attempt else seed, options)
            if self.view:
                return self._show(self.view)
        raise ArgmaxError("the game is over as soon as it is reset: no player is left to move.")

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        mover = self.turn
        self._outcomes = []
        self.view = self._move(action)
        rewards = self._rewards
        self._rewards = [0.0] * len(self.players)
        results = {OUTCOMES: self._outcomes, REWARDS: rewards}
        if self.view:
            observation, info = self._show(self.view)
            return observation, sum(rewards), False, False, info | results
        last = self._outcomes[-1] if self._outcomes else None
        observation = last.observation if last else with_player(mover.observation, mover.player)
        info = {key: value for key, value in (last.info if last else {}).items() if key != MASK}
        is_cut_short = any(outcome.truncated and not outcome.terminated for outcome in self._outcomes)
        return observation, sum(rewards), not is_cut_short, is_cut_short, info | results

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    @abstractmethod
    def _start(self, seed: int | None, options: Any) -> View | None:
        """Reset the game, and return the view of the first player to move, or None if there is none."""

    @abstractmethod
    def _move(self, action: Any) -> View | None:
        """Make the present player's move and `_report` its outcomes. Returns the next view, or None at the end."""

    def _number(self, name: Any) -> int:
        if name not in self._numbers:
            raise ArgmaxError(f"the game has a player {short_repr(name)}, who is not in its possible_agents.")
        return self._numbers[name]

    def _report(self, view: View, reward: Any, terminated: Any, truncated: Any, is_shown: bool = False) -> None:
        """Add a player's outcome to this step's. `is_shown` says that the step will return this very observation."""
        player, observation, info = view
        reward = as_reward(reward)
        self._rewards[player] += reward
        terminated = as_flag(terminated, "terminated")
        truncated = as_flag(truncated, "truncated")
        if observation is None:  # as some games give to a player who has finished
            observation = self._seen.get(player, next(iter(self._seen.values()), None))
            terminated |= truncated  # to bootstrap from this stand-in would repeat the last reward for ever
        kept = None if is_shown else with_player(copied(observation), player)
        if not is_shown:
            info = {**info, MASK: copied(info[MASK])} if MASK in info else dict(info)
        self._outcomes.append(Outcome(player, kept, reward, terminated, truncated, info))

    def _show(self, view: View) -> tuple[Any, dict[str, Any]]:
        self._seen[view.player] = view.observation
        return with_player(view.observation, view.player), dict(view.info)


def game_in(layers: Sequence[Any]) -> GameEnv:
    """The `GameEnv` among the layers of an environment that is a game."""
    return next(layer for layer in layers if isinstance(layer, GameEnv))
