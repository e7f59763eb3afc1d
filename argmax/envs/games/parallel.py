"""Plays PettingZoo's parallel environments."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.envs.encoding.values import as_reward
from argmax.envs.games.game import GameEnv, View
from argmax.envs.games.global_state import checked_state, final_state
from argmax.errors import ArgmaxError

ROUND = "argmax.round"  # the key in `info` of the `Round` that a move has completed, if it has and one is wanted


class Round(NamedTuple):
    """What a team learns from in one step of a parallel game, beside its movers' own outcomes.

    Attributes:
        state: The flat global state before the step.
        next_state: That after the step, or zeros if the game has terminated.
        first_mover: The lowest number among the players who moved.
        other_rewards: The sum of the rewards of those who did not move.
        newcomers: The names of those who have joined the game with this step.
    """

    state: np.ndarray
    next_state: np.ndarray
    first_mover: int
    other_rewards: float
    newcomers: list[Any]


class ParallelGame(GameEnv):
    """A game whose players all move at once.

    They are asked one after another, and none is shown another's choice. The game steps when the last has chosen, and
    that step brings the outcomes of them all, in the order of their numbers.

    Attributes:
        global_state_size: If it is set, each step of the game gives a `Round`, whose states have this many numbers.
    """

    is_parallel = True
    global_state_size: int | None = None

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._round: Round | None = None
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, info | {ROUND: self._round} if self._round else info

    def _start(self, seed: int | None, options: Any) -> View | None:
        result = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ArgmaxError("a parallel game's reset should return two dictionaries: observations and infos.")
        self._state: np.ndarray | None = None  # the global state, if it has been read since the last step
        return self._start_round(list(self.env.agents), *result)

    def _move(self, action: Any) -> View | None:
        assert self.view
        self._actions[self.players[self.view.player]] = action
        if len(self._actions) < len(self._views):
            return self._views[len(self._actions)]
        movers = list(self._actions)
        state = self._global_state() if self._state is None else self._state
        observations, rewards, terminations, truncations, infos = self.env.step(self._actions)
        going_on = [name for name in self.env.agents if not (terminations.get(name) or truncations.get(name))]
        for name in movers:
            is_truncated = truncations.get(name, False)
            is_terminated = terminations.get(name, False) or not (is_truncated or name in going_on)
            view = View(self._number(name), observations.get(name), infos.get(name, {}))
            self._report(view, rewards.get(name, 0.0), is_terminated, is_truncated)
        other_rewards = 0.0
        for name in rewards:
            if name not in self._actions:  # one who has only just joined, or has left already
                self._rewards[self._number(name)] += as_reward(rewards[name])
                other_rewards += as_reward(rewards[name])
        if self.global_state_size is not None:
            has_terminated = all(outcome.terminated for outcome in self._outcomes)
            self._state = np.zeros_like(state) if has_terminated else self._global_state(is_over=not going_on)
            newcomers = [name for name in going_on if name not in self._actions]
            self._round = Round(state, self._state, self._number(movers[0]), other_rewards, newcomers)
        return self._start_round(going_on, observations, infos)

    def _global_state(self, is_over: bool = False) -> np.ndarray:
        read = final_state if is_over else checked_state
        return read(self.env, self.global_state_size) if self.global_state_size else np.zeros(0, np.float32)

    def _start_round(self, names: list[Any], observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> View | None:
        """Line up the players who are to choose. Returns the first one's view, or None if there is nobody."""
        if missing := [name for name in names if name not in observations]:
            raise ArgmaxError(f"{missing[0]} is among the game's agents, and has been given no observation.")
        self._actions: dict[Any, Any] = {}
        self._views = [
            View(self._number(name), observations[name], infos.get(name, {}))
            for name in sorted(names, key=self._number)
        ]
        return self._views[0] if self._views else None
