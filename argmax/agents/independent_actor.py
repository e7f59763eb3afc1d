"""`IndependentActor`, which `agent.actor()` gives, and the reading of `act`'s arguments that it shares with `Agent`."""

from typing import Any

import numpy as np

from argmax.agents.acting.policy import Encoded
from argmax.agents.acting.seating import Seating
from argmax.agents.core import AgentCore
from argmax.envs.encoding.values import as_flag


class IndependentActor:
    """A player from `agent.actor()`, which uses the agent's current weights but has an episode of its own."""

    def __init__(self, core: AgentCore) -> None:
        self.core = core
        self._actor = core.new_actor()
        self._seating = Seating(core.policy.observations.space)

    def act(self, observation: Any, explore: bool = False, mask: Any = None, *, player: Any = None) -> Any:
        """Choose an action in this actor's episode: the best one, or the explorer's choice with `explore`.

        `mask` marks the legal actions. Each call advances this actor's recurrent state, if the network has one.
        In a game, `player` is the name of the one whose turn it is.
        """
        observation = self._seating.observation(observation, player)
        stream = self._seating.stream(0, observation)
        if as_flag(explore, "explore"):
            self.core.fit_offsets(observation)
        with self.core.device:
            return self.core.act(self._actor, encode_for_acting(self.core, observation, mask), explore, stream)

    def q_values(self, observations: Any, *, player: Any = None) -> Any:
        """The Q-values of each observation if it came next in this actor's episode, as `Agent.q_values` gives them."""
        policy = self.core.policy
        encoded = policy.observations.encode(self._seating.batch(observations, player))
        return policy.actions.for_user(self._actor.peek(encoded, self._seating.stream_of(0, player))["q"])

    def start_episode(self) -> None:
        """Start a new episode for this actor: clear its recurrent state and its member, and tell the explorer."""
        with self.core.device:
            for seat in self._seating.streams(0):
                self._actor.start_episode(seat)


def encode_for_acting(core: AgentCore, observation: Any, mask: Any) -> Encoded:
    """Encode the observation and the action mask that were passed to `act`.

    With no mask, that of a trainer's current step is used, or else a mask of the actions ever legal in training.
    """
    observations, masks = core.encode(observation, mask)
    if core.override:
        return observations, masks_or(masks, core.override.mask)
    return observations, core.policy.mask_history.stand_in() if masks is None else masks


def masks_or(masks: np.ndarray | None, mask: np.ndarray | None) -> np.ndarray | None:
    """A batch of one mask: `masks` if there are any, and otherwise `mask`."""
    return mask[None] if masks is None and mask is not None else masks
