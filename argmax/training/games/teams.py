"""What `agent.mixer` needs of a run: a parallel game, the size of its global state, and whole joint steps."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.algorithms.teams.joint_steps import GLOBAL_STATES, NEXT_GLOBAL_STATES
from argmax.agents.settings.config import AgentConfig
from argmax.engine.arrays import State
from argmax.envs.base import Environments, Transitions
from argmax.envs.encoding.players import players_of
from argmax.envs.games.game import game_in
from argmax.envs.games.global_state import LARGEST_STATE, state_size
from argmax.envs.games.parallel import ROUND
from argmax.errors import ArgmaxError
from argmax.training.games.source import GameSource

C = TypeVar("C", bound=AgentConfig)

logger = logging.getLogger(__name__)


def with_resolved_team(config: C, envs: Environments | None) -> C:
    """The config with the keys filled in that a mixer leaves to the game: `agent.state_size` and `self_play.rivals`.

    This may abandon the first environment's game under way. Raises ArgmaxError if the game is played in turns.
    """
    agent = config.agent
    if agent.mixer == "none" or envs is None or not players_of(envs.observation_encoding.space):
        return config
    if not envs.inspect(_is_parallel):
        raise ArgmaxError(
            "agent.mixer needs players who all move at once, and this game is played in turns. Use its parallel_env "
            "if it has one, or set agent.mixer to none."
        )
    if config.self_play.has_rivals(envs):
        logger.warning(
            "The players seem to be rivals, but agent.mixer makes them a team that seeks the highest sum of their "
            "rewards. If they should compete, set it to none. If not, self_play.rivals=false ends this warning."
        )
    if agent.mixer == "qmix" and agent.state_size is None:
        agent = agent.model_copy(update={"state_size": _usual_state_size(envs)})
    self_play = config.self_play.model_copy(update={"rivals": False})
    return config.model_copy(update={"agent": agent, "self_play": self_play})


def _is_parallel(layers: Sequence[Any]) -> bool:
    return game_in(layers).is_parallel


def _usual_state_size(envs: Environments) -> int:
    size = envs.inspect(state_size)
    if size > LARGEST_STATE:
        logger.info("QMIX reads the players' observations. To store the game's state, set agent.state_size=%d.", size)
        return 0
    return size


class TeamSource(GameSource):
    """A source of a parallel game's steps that also gives the global states, and every reward of each joint step."""

    def __init__(self, agent: Agent, envs: Environments, state: State | None = None, resumable: bool = True) -> None:
        config = agent.config
        self._state_size = config.agent.global_state_size
        # A run has resolved its config already. An agent that was made by hand has not seen the game.
        if config.self_play.rivals is not False and config.self_play.has_rivals(envs) and envs.inspect(_is_parallel):
            raise ArgmaxError(
                "the players seem to be rivals, and agent.mixer would make them a team. If that is meant, make the "
                "agent with self_play={'rivals': False}."
            )
        if (size := with_resolved_team(config, envs).agent.global_state_size) != self._state_size:
            raise ArgmaxError(
                f"the game has a global state, for which QMIX needs room. Make the agent with state_size={size}, or "
                "with state_size=0 to read the players' observations instead."
            )
        envs.set_attributes("global_state_size", [self._state_size] * envs.count)
        super().__init__(agent, envs, state, resumable)

    def end(self) -> tuple[Transitions, int]:
        steps, first_stream = super().end()
        states = np.zeros((2, self.envs.count, self._state_size), np.float32)
        for environment, info in enumerate(self.latest_moves.infos):
            if played := info.get(ROUND):
                if played.newcomers:
                    raise ArgmaxError(
                        f"{played.newcomers[0]} has joined a game that was under way. With agent.mixer, players may "
                        "leave early, but all must be there from the start. Set it to none."
                    )
                states[:, environment] = played.state, played.next_state
                steps.rewards[environment * self._players + played.first_mover] += played.other_rewards
        return replace(
            steps, extras=steps.extras | {GLOBAL_STATES: states[0], NEXT_GLOBAL_STATES: states[1]}
        ), first_stream
