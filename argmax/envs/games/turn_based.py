"""Plays PettingZoo's turn-based (AEC) environments."""

from typing import Any

from argmax.envs.encoding.values import as_reward
from argmax.envs.games.game import GameEnv, View
from argmax.errors import ArgmaxError

# PettingZoo's wrappers that change nothing in a legal move. They take about half of the time of Connect Four's.
_CHECKS = ("OrderEnforcingWrapper", "AssertOutOfBoundsWrapper", "TerminateIllegalWrapper")


def _only_checks(layer: Any) -> bool:
    return type(layer).__name__ in _CHECKS and type(layer).__module__.startswith("pettingzoo.")


class TurnBasedGame(GameEnv):
    """A game whose players move one at a time, in any order. A move's outcome is known at the player's next turn."""

    is_parallel = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._unchecked = env  # the game under any outer wrappers that only check
        self._punishes_illegal_moves = False
        while _only_checks(self._unchecked):
            self._punishes_illegal_moves |= type(self._unchecked).__name__ == "TerminateIllegalWrapper"
            self._unchecked = self._unchecked.env
        self._played = env  # the layer that the moves go to
        self._waiting: set[int] = set()  # the players who have moved, and have not heard the outcome
        self._had_turn: set[int] = set()  # those who have been asked to move, or told that they have finished

    def pending_rewards(self) -> list[float]:
        earned = getattr(self.env, "_cumulative_rewards", {})  # what `last` reads, and PettingZoo's wrappers pass on
        return [
            as_reward(earned.get(name, 0.0)) if player in self._waiting or player not in self._had_turn else 0.0
            for player, name in enumerate(self.players)
        ]

    def _start(self, seed: int | None, options: Any) -> View | None:
        self._waiting = set()
        self._had_turn = set()
        self._played = self._unchecked
        self.env.reset(seed=seed, options=options)
        return self._next_turn()

    def _move(self, action: Any) -> View | None:
        turn = self.turn
        self._waiting.add(turn.player)
        if self._punishes_illegal_moves and ((mask := turn.mask) is None or not mask[action]):
            self._played = self.env
            self.env.observe(self.players[turn.player])  # from which the wrapper takes its mask
        self._played.step(action)
        return self._next_turn()

    def _next_turn(self) -> View | None:
        """See off each player who has finished, until one is to move. Returns that one's view, or None at the end."""
        env = self._played
        finished = set()
        while env.agents:
            player = self._number(env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            view = View(player, observation, info)
            self._had_turn.add(player)
            if not (terminated or truncated):
                self._report(view, reward, False, False, is_shown=True)
                self._waiting.discard(player)
                return view
            if player in finished:
                self._require_all_finished()
                break
            finished.add(player)
            self._report(view, reward, terminated, truncated)
            self._waiting.discard(player)
            env.step(None)
        self._see_off_the_rest()
        return None

    def _require_all_finished(self) -> None:
        env = self.env
        if not all(env.terminations[name] or env.truncations[name] for name in env.agents):
            raise ArgmaxError(
                f"{env.agent_selection} has finished, and keeps the turn. When such a player steps with None, the "
                "game's step must call self._was_dead_step(action)."
            )

    def _see_off_the_rest(self) -> None:
        """Report the end to the players who still wait, in a game that has ended without giving them a last turn."""
        env = self.env
        for player, reward in enumerate(self.pending_rewards()):
            if player not in self._waiting:  # it has no move to learn from, but its score counts
                self._rewards[player] += reward
                continue
            name = self.players[player]
            is_cut_short = bool(env.truncations.get(name)) and not env.terminations.get(name)
            view = View(player, env.observe(name) if is_cut_short else None, env.infos.get(name, {}))
            self._report(view, reward, not is_cut_short, is_cut_short)
