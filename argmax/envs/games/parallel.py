"""Plays PettingZoo's parallel environments."""

from collections.abc import Mapping
from typing import Any

from argmax.envs.encoding.values import as_reward
from argmax.envs.games.game import GameEnv, View
from argmax.errors import ArgmaxError


class ParallelGame(GameEnv):
    """A game whose players all move at once.

    They are asked one after another, and none is shown another's choice. The game steps when the last has chosen, and
    that step brings the outcomes of them all, in the order of their numbers.
    """

    is_parallel = True

    def _start(self, seed: int | None, options: Any) -> View | None:
        result = self.env.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise ArgmaxError("a parallel game's reset should return two dictionaries: observations and infos.")
        return self._start_round(list(self.env.agents), *result)

    def _move(self, action: Any) -> View | None:
        assert self.view
        self._actions[self.players[self.view.player]] = action
        if len(self._actions) < len(self._views):
            return self._views[len(self._actions)]
        movers = list(self._actions)
        observations, rewards, terminations, truncations, infos = self.env.step(self._actions)
        going_on = [name for name in self.env.agents if not (terminations.get(name) or truncations.get(name))]
        for name in movers:
            is_truncated = truncations.get(name, False)
            is_terminated = terminations.get(name, False) or not (is_truncated or name in going_on)
            view = View(self._number(name), observations.get(name), infos.get(name, {}))
            self._report(view, rewards.get(name, 0.0), is_terminated, is_truncated)
        for name in rewards.keys() - movers:  # one who has only just joined, or has left already
            self._rewards[self._number(name)] += as_reward(rewards[name])
        return self._start_round(going_on, observations, infos)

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
