"""`GameSource`: the source of steps from games with several players."""

from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.engine.arrays import State
from argmax.envs.base import Environments, Transitions
from argmax.envs.encoding.players import players_of
from argmax.envs.games.game import OUTCOMES
from argmax.training.driver.sources import LocalSource
from argmax.training.games.openings import RandomOpenings
from argmax.training.games.pool import Pool
from argmax.training.games.turns import TurnJoiner
from argmax.training.logs.episode_returns import EpisodeStatistics


class GameSource(LocalSource):
    """Plays every seat of some games with the agent's policy, and gives each player's own transitions.

    A step is one move, and the log's episodes are whole games, with the rewards of all the players summed. Between
    rivals, earlier policies take some of the seats, and a game may open at random. Neither kind of move is stored.

    Attributes:
        pool: The earlier policies, or None if none play.
        latest_moves: The latest move of each environment, from which `end` made its transitions.
    """

    latest_moves: Transitions

    def __init__(self, agent: Agent, envs: Environments, state: State | None = None, resumable: bool = True) -> None:
        settings = agent.config.self_play
        has_pool = bool(state["pool"] if state else settings.share and settings.has_rivals(envs))
        has_openings = bool(state.get("openings") if state else settings.opening_moves and settings.has_rivals(envs))
        super().__init__(agent, envs, state, resumable)
        self._players = len(players_of(agent.observation_space))
        self.streams = envs.count * self._players
        self.pool = Pool(agent.core, envs.count, self._players) if has_pool else None
        self._openings = RandomOpenings(agent.core, envs.count) if has_openings else None
        self._turns = TurnJoiner(envs, self._players)
        self._states = np.zeros((self.streams, agent.core.policy.state_size), np.float32)  # each player's memory
        if state and self.pool:
            self.pool.set_state(state["pool"])
        if state and self._openings:
            self._openings.set_state(state["openings"])
        if state and self.is_restored:
            self._turns.set_state(state["turns"])
            self._states = state["player_states"].copy()
        else:
            self._start_games(list(range(envs.count)))

    @property
    def acts_plainly(self) -> bool:
        return False

    def choose_actions(self, step: int) -> np.ndarray:
        streams = self._turns.streams_to_move(self.envs.observations)
        if self._states.size:
            self.actor.episodes.states |= dict(enumerate(self._states[streams]))
        actions = super().choose_actions(step)
        if self.pool:
            self.pool.add_if_due(step)
            self.pool.move(self.envs, streams, actions)
        if self._openings:
            self._openings.move(self.envs, actions)
        return actions

    def end(self) -> tuple[Transitions, int]:
        moves, _ = super().end()
        self.latest_moves = moves
        streams = self._turns.streams_to_move(moves.observations)
        is_kept = ~self.pool.has_turn(streams) if self.pool else np.ones(len(streams), bool)
        if self._openings:
            is_kept &= ~self._openings.made_latest_move
        with self.blame:
            transitions = self._turns.join(moves, is_kept)
        if self._states.size:
            self._states[streams] = moves.extras["next_states"]
            self._forget_those_who_left(moves)
        self._start_games(np.flatnonzero(moves.terminated | moves.truncated).tolist())
        return transitions, 0

    def score(self, episode_stats: EpisodeStatistics, transitions: Transitions, step: int, first_stream: int) -> None:
        episode_stats.add(self.latest_moves, step)

    def restart(self) -> None:
        super().restart()
        self._turns.forget()
        self._start_games(list(range(self.envs.count)))

    def summary(self) -> dict[str, Any]:
        members = self.pool.members if self.pool else []
        return {"pool": [{"step": member.step, "rating": member.rating} for member in members]} if members else {}

    def get_state(self) -> State:
        return super().get_state() | {
            "turns": self._turns.get_state(),
            "player_states": self._states.copy(),
            "pool": self.pool and self.pool.get_state(),
            "openings": self._openings and self._openings.get_state(),
        }

    def _forget_those_who_left(self, moves: Transitions) -> None:
        """Clear the memory of each player who has finished, since one of that name may join the game again."""
        for row, info in enumerate(moves.infos):
            for outcome in info[OUTCOMES]:
                if outcome.terminated or outcome.truncated:
                    self._states[row * self._players + outcome.player] = 0

    def _start_games(self, environments: list[int]) -> None:
        for row in environments:
            self._states[row * self._players : (row + 1) * self._players] = 0
        if self.pool:
            self.pool.start_games(environments)
        if self._openings:
            self._openings.start_games(environments)
