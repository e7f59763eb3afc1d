"""Fills in the keys of a config that depend on the game, so that the run's files say how it was trained and scored."""

import logging
from collections.abc import Sequence
from typing import Any, TypeVar

from argmax.agents.settings.config import AgentConfig
from argmax.envs.base import Environments
from argmax.envs.encoding.players import players_of
from argmax.envs.games.game import game_in
from argmax.envs.games.global_state import LARGEST_STATE, state_size
from argmax.errors import ArgmaxError

C = TypeVar("C", bound=AgentConfig)

logger = logging.getLogger(__name__)


def with_resolved_game(config: C, envs: Environments | None) -> C:
    """The config with the keys filled in that it leaves to the game: `self_play.rivals`, and QMIX's `agent.state_size`.

    This may abandon the first environment's game under way. Raises ArgmaxError for a mixer in a turn-based game.
    """
    agent = config.agent
    if envs is None or not players_of(envs.observation_encoding.space):
        return config
    if agent.mixer == "none":
        return _with_rivals(config, config.self_play.has_rivals(envs))
    if not envs.inspect(is_parallel):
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
    return _with_rivals(config.model_copy(update={"agent": agent}), False)


def is_parallel(layers: Sequence[Any]) -> bool:
    """Whether all the players move at once, in the game that has these layers."""
    return game_in(layers).is_parallel


def _with_rivals(config: C, rivals: bool) -> C:
    return config.model_copy(update={"self_play": config.self_play.model_copy(update={"rivals": rivals})})


def _usual_state_size(envs: Environments) -> int:
    size = envs.inspect(state_size)
    if size > LARGEST_STATE:
        logger.info("QMIX reads the players' observations. To store the game's state, set agent.state_size=%d.", size)
        return 0
    return size
