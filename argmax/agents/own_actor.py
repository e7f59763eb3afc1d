"""What `agent.actor()` gives."""

from typing import TYPE_CHECKING, Any

import numpy as np

from argmax.agents.acting.episode_state import EpisodeState

if TYPE_CHECKING:
    from argmax.agents.agent import Agent


class OwnActor:
    """Plays one episode after another with an agent's current weights, and keeps the memory's state to itself."""

    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self._carried = EpisodeState(agent._actor.state_size)

    def act(self, observation: Any, explore: bool = False, mask: Any = None) -> Any:
        """As `Agent.act`."""
        with self._agent._networks.device, self._agent._actor.carrying(self._carried):
            return self._agent._choose(*self._agent._encode(observation, mask), explore, stream=0)

    def q_values(self, observations: Any) -> np.ndarray:
        """As `Agent.q_values`."""
        with self._agent._actor.carrying(self._carried):
            return self._agent._outputs(observations, stream=0)["q"]

    def start_episode(self) -> None:
        """Forget the episode so far."""
        self._carried.forget()
