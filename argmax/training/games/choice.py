"""Chooses the source of steps that suits a run's environments."""

from argmax.agents.agent import Agent
from argmax.engine.arrays import State
from argmax.envs.base import Environments
from argmax.envs.encoding.players import players_of
from argmax.training.driver.sources import LocalSource
from argmax.training.games.source import GameSource
from argmax.training.games.teams import TeamSource


def source_for(agent: Agent, envs: Environments, state: State | None = None, resumable: bool = True) -> LocalSource:
    """The source of steps from environments in this process. The arguments are those of `LocalSource`."""
    if not players_of(envs.observation_encoding.space):
        return LocalSource(agent, envs, state, resumable)
    kind = GameSource if agent.config.agent.mixer == "none" else TeamSource
    return kind(agent, envs, state, resumable)


def stream_count(envs: Environments) -> int:
    """How many streams of the replay that source feeds: one for each environment, or for each of its players."""
    return envs.count * max(len(players_of(envs.observation_encoding.space)), 1)
