"""Lets trainers and players, which work on encoded batches, obey an `act` or `observe` that a user has overridden."""

import inspect
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from argmax.agents.acting.actor import Actor
from argmax.agents.acting.override_context import OverrideContext
from argmax.agents.agent import Agent, is_overridden
from argmax.envs.base import Environments, Transitions
from argmax.errors import ArgmaxError

logger = logging.getLogger(__name__)


def takes_keyword(agent: Agent, method: str, keyword: str) -> bool:
    """Whether the agent's method of this name accepts the keyword argument, by name or through `**kwargs`."""
    parameters = inspect.signature(getattr(agent, method)).parameters.values()
    return any(parameter.name == keyword or parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)


def overridden_method(agent: Agent, method: str, environments: int, explore: bool = False) -> "OverriddenMethod | None":
    """An object that calls a user's own version of the agent's `act` or `observe`, or None if there is no such version.

    Args:
        environments: How many there are. With several, a method that takes no `stream` (the environment's number) gets
            a warning.
        explore: Whether `act` is to explore.

    Raises:
        ArgmaxError: If the user's method has a parameter for which no value is known.
    """
    if not is_overridden(agent, method):
        return None
    name = f"{type(agent).__name__}.{method}"
    caller = OverriddenMethod(agent, method)
    if reason := caller.why_unusable(explore):
        raise ArgmaxError(f"{name} cannot be called: {reason}. Give it the arguments of Agent.{method}.")
    if environments > 1 and not takes_keyword(agent, method, "stream"):
        logger.warning(
            "%s is called for each of %d environments, and cannot be told which. If it keeps anything from one step to "
            "the next, give it the keyword argument stream=None.",
            name,
            environments,
        )
    return caller


class OverriddenMethod:
    """Calls a subclass's `act` or `observe` once for each environment, with values in the spaces' own form.

    It passes the arguments that the subclass's method takes. The rest still reach `Agent`'s method, as its defaults.
    """

    def __init__(self, agent: Agent, method: str) -> None:
        self._agent = agent
        self._policy = agent.core.policy
        self._method = method
        self._signature = inspect.signature(getattr(agent, method))
        keywords = ("explore", "mask", "stream") if method == "act" else ("mask", "next_mask", "stream")
        self._keywords = [name for name in keywords if takes_keyword(agent, method, name)]
        parameters = self._signature.parameters
        self._required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
        if method == "observe" and "info" in parameters:  # not through `**kwargs`, whose keys its author has foreseen
            self._keywords.append("info")
        self._positional = 1
        if method == "observe":  # `truncated` may come by position, by name, or not at all
            self._positional = 5 if self._why_not_bound(6) else 6
            if self._positional == 5 and takes_keyword(agent, method, "truncated"):
                self._keywords.append("truncated")

    def why_unusable(self, explore: bool) -> str | None:
        """Why the user's own `act` or `observe` cannot be called, or None if it can.

        `explore` says whether `act` is to explore.
        """
        if explore and "explore" not in self._keywords:
            for parameter in list(self._signature.parameters.values())[1:2]:
                if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and parameter.name not in self._keywords:
                    return f"it has '{parameter.name}' in the place of 'explore', and that may mean the opposite"
        return self._why_not_bound(self._positional)

    def act(self, actor: Actor, envs: Environments, rows: Iterable[int], explore: bool) -> np.ndarray:
        """Call the user's `act` for each environment whose index is in `rows`, and give encoded actions.

        The calls are within `actor`'s episodes. The other environments get an arbitrary legal action.
        """
        actions = self._policy.greedy(np.zeros((envs.count, self._policy.actions.count)), envs.masks)
        for row in rows:
            mask = _row(envs.masks, row)
            observation = envs.observation_encoding.decode(envs.observations[row], mask)
            context = OverrideContext(row, actor, explore=explore and "explore" not in self._keywords, mask=mask)
            action = self._call(context, observation, explore=explore, mask=mask)
            (actions[row],) = self._policy.actions.from_user_action(action)
        return actions

    def observe(self, transitions: Transitions, first_stream: int) -> None:
        """Call the user's `observe` with one step of each environment. Their numbers start at `first_stream`."""
        decode = self._policy.observations.decode
        for row in transitions.streams:
            mask = _row(transitions.masks, row)
            next_mask = _row(transitions.next_masks, row)
            extras = {name: column[[row]] for name, column in transitions.extras.items()}
            info = transitions.infos[row] if transitions.infos else {}
            truncated = bool(transitions.truncated[row])
            takes_truncated = self._positional == 6 or "truncated" in self._keywords
            context = OverrideContext(
                first_stream + row,
                life_lost=bool(transitions.life_lost[row]),
                extras=extras,
                truncated=truncated and not takes_truncated,
                mask=mask,
                next_mask=next_mask,
                info=info,
            )
            self._call(
                context,
                decode(transitions.observations[row], mask),
                self._policy.actions.to_user_action(transitions.actions[row]),
                float(transitions.rewards[row]),
                decode(transitions.next_observations[row], next_mask),
                bool(transitions.terminated[row]),
                truncated,
                truncated=truncated,
                mask=mask,
                next_mask=next_mask,
                info=info,
            )

    def _call(self, context: OverrideContext, /, *arguments: Any, **known: Any) -> Any:
        """Call the user's method with as many of the `arguments`, and those of the `known` keywords, as it takes.

        `context` describes the step to `Agent`'s own method, in case the user's calls it.
        """
        known["stream"] = context.stream
        keywords = {name: known[name] for name in self._keywords if known[name] is not None or name in self._required}
        core = self._agent.core
        with core.device:  # so that no other thread takes the context for its own
            core.override = context
            try:
                return getattr(self._agent, self._method)(*arguments[: self._positional], **keywords)
            finally:
                core.override = None

    def _why_not_bound(self, positional: int) -> str | None:
        try:
            self._signature.bind(*range(positional), **dict.fromkeys(self._keywords))
        except TypeError as error:
            return str(error)
        return None


def _row(masks: np.ndarray | None, row: int) -> np.ndarray | None:
    return None if masks is None else masks[row].copy()
