"""What `agent.mixer` needs of a run: a parallel game, the size of its global state, and whole joint steps."""

from dataclasses import replace

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.algorithms.teams.joint_steps import GLOBAL_STATES, NEXT_GLOBAL_STATES
from argmax.engine.arrays import State
from argmax.envs.base import Environments, Transitions
from argmax.envs.games.parallel import ROUND
from argmax.errors import ArgmaxError
from argmax.training.games.resolving import is_parallel, with_resolved_game
from argmax.training.games.source import GameSource


class TeamSource(GameSource):
    """A source of a parallel game's steps that also gives the global states, and every reward of each joint step."""

    def __init__(self, agent: Agent, envs: Environments, state: State | None = None, resumable: bool = True) -> None:
        config = agent.config
        self._state_size = config.agent.global_state_size
        # A run has resolved its config already. An agent that was made by hand has not seen the game.
        if config.self_play.rivals is not False and config.self_play.has_rivals(envs) and envs.inspect(is_parallel):
            raise ArgmaxError(
                "the players seem to be rivals, and agent.mixer would make them a team. If that is meant, make the "
                "agent with self_play={'rivals': False}."
            )
        if (size := with_resolved_game(config, envs).agent.global_state_size) != self._state_size:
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
