"""Lets trainers and players, which work on encoded batches, obey an `act` or `observe` that a user has overridden."""

import inspect
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from argmax.agents.acting.actor import Actor
from argmax.agents.agent import Agent
from argmax.agents.core import OverrideContext
from argmax.envs.base import Environments, Transitions

logger = logging.getLogger(__name__)


def is_overridden(agent: Agent, method: str) -> bool:
    """Whether a subclass, or an attribute set on the agent, has replaced the method of `Agent` with this name."""
    return getattr(getattr(agent, method), "__func__", None) is not getattr(Agent, method)


def takes_keyword(agent: Agent, method: str, keyword: str) -> bool:
    """Whether the agent's method of this name accepts the keyword argument, by name or through `**kwargs`."""
    parameters = inspect.signature(getattr(agent, method)).parameters.values()
    return any(parameter.name == keyword or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def overridden_method(
    agent: Agent, method: str, environments: int, masked: bool, explore: bool = False
) -> "OverriddenMethod | None":
    """A caller for a user's override of `act` or `observe`, or None if the method is not overridden.

    An override that cannot take the arguments that it would be given also gives None, with a warning.

    Args:
        environments: How many there are. With several, an override that takes no `stream` gets a warning.
        masked: Whether the override must take `mask`, and for `observe` also `next_mask`.
        explore: Whether the override must take `explore`.
    """
    if not is_overridden(agent, method):
        return None
    name = f"{type(agent).__name__}.{method}"
    is_act = method == "act"
    keywords = ["explore"] if explore else []
    if masked:
        keywords += ["mask"] if is_act else ["mask", "next_mask"]
    try:
        inspect.signature(getattr(agent, method)).bind(*range(1 if is_act else 6), **dict.fromkeys(keywords))
    except TypeError as error:
        logger.warning("%s is not used, because it does not take the arguments of Agent.%s: %s.", name, method, error)
        return None
    if environments > 1 and not takes_keyword(agent, method, "stream"):
        logger.warning(
            "%s is called for each of %d environments, and cannot be told which. If it keeps anything from one step to "
            "the next, give it the keyword argument stream=None.",
            name,
            environments,
        )
    return OverriddenMethod(agent, method)


class OverriddenMethod:
    """Calls a subclass's `act` or `observe` once for each environment, with values in the spaces' own form."""

    def __init__(self, agent: Agent, method: str) -> None:
        self._agent = agent
        self._policy = agent.core.policy
        self._method = method
        self._takes_stream = takes_keyword(agent, method, "stream")
        self._takes_explore = takes_keyword(agent, method, "explore")

    def act(self, actor: Actor, envs: Environments, rows: Iterable[int], explore: bool) -> np.ndarray:
        """Call the user's `act` for each environment in `rows`, within `actor`'s episodes, and give encoded actions.

        The environments that are not in `rows` get an arbitrary legal action.
        """
        actions = self._policy.greedy(np.zeros((envs.count, self._policy.actions.count)), envs.masks)
        for row in rows:
            mask = _row(envs.masks, row)
            observation = envs.observation_encoding.decode(envs.observations[row], mask)
            keywords = {"explore": explore if self._takes_explore else None, "mask": mask}
            (actions[row],) = self._policy.actions.from_user_action(
                self._call(OverrideContext(row, actor), observation, **keywords)
            )
        return actions

    def observe(self, transitions: Transitions, first_stream: int) -> None:
        """Call the user's `observe` with one step of each environment. Their numbers start at `first_stream`."""
        decode = self._policy.observations.decode
        for row in transitions.streams:
            mask = _row(transitions.masks, row)
            next_mask = _row(transitions.next_masks, row)
            extras = {name: column[[row]] for name, column in transitions.extras.items()}
            self._call(
                OverrideContext(first_stream + row, life_lost=bool(transitions.life_lost[row]), extras=extras),
                decode(transitions.observations[row], mask),
                self._policy.actions.to_user_action(transitions.actions[row]),
                float(transitions.rewards[row]),
                decode(transitions.next_observations[row], next_mask),
                bool(transitions.terminated[row]),
                bool(transitions.truncated[row]),
                mask=mask,
                next_mask=next_mask,
            )

    def _call(self, context: OverrideContext, *arguments: Any, **keywords: Any) -> Any:
        keywords = {name: value for name, value in keywords.items() if value is not None}
        if self._takes_stream:
            keywords["stream"] = context.stream
        core = self._agent.core
        with core.device:  # so that no other thread takes the context for its own
            core.override = context
            try:
                return getattr(self._agent, self._method)(*arguments, **keywords)
            finally:
                core.override = None


def _row(masks: np.ndarray | None, row: int) -> np.ndarray | None:
    return None if masks is None else masks[row].copy()
