"""A user's callbacks, which get the agent and each line of metrics, and may stop the training."""

import functools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.errors import Blame
from argmax.plugs import slots
from argmax.plugs.checks import require_signature
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.settings import Plug, plug_name
from argmax.training.driver.driver import Pause, PeriodicTask, Unit

Callback = Callable[[Agent, dict[str, Any]], bool | None]
"""A user's function that gets the agent and a line of metrics. Returning True stops the training."""
Callbacks = Callback | Iterable[Callback] | None

logger = logging.getLogger(__name__)


class CallbackTask(PeriodicTask):
    """Calls every callback with each line of metrics, in every phase.

    Attributes:
        has_stopped: Whether one of the callbacks has stopped the training.
    """

    def __init__(self, agent: Agent, callbacks: Sequence[Callback], every: Mapping[Unit, int] | None = None) -> None:
        self.every = every or {}
        self.has_stopped = False
        self._agent = agent
        self._callbacks = callbacks

    def run(self, pause: Pause) -> None:
        if not pause.row:
            return
        answers = [callback(self._agent, dict(pause.row)) for callback in self._callbacks]
        if any(map(_says_stop, answers)):
            self.has_stopped = True
            pause.stop_requested = True


def as_callbacks(callbacks: Callbacks) -> list[Callback]:
    """Turn one callback, several or None into a list, and check their signatures before any is called."""
    listed: list[Any] = (
        list(callbacks) if isinstance(callbacks, Iterable) and not isinstance(callbacks, str) else [callbacks]
    )
    listed = [callback for callback in listed if callback is not None]
    for callback in listed:
        require_signature("callbacks: each", callback, "agent", "metrics")
    return listed


def make_callbacks(names: Sequence[Plug], plugs: PlugResolver) -> list[Callback]:
    """Make the callbacks that a config names. An error in one is reported in one line, with its name and the step.

    `plugs` finds the user's own functions and objects that the config names.
    """
    return [
        _blamed(plug_name(name), plugs.make(slots.CALLBACKS.entry(index), name)) for index, name in enumerate(names)
    ]


def _blamed(name: str, callback: Callback) -> Callback:
    """Wrap a callback so that its errors, and its request to stop, are reported with its name and the step."""

    @functools.wraps(callback, assigned=(), updated=())
    def call(agent: Agent, metrics: dict[str, Any]) -> bool:
        with Blame(lambda: f"the callback {name} failed at step {agent.steps:,}"):
            says_stop = _says_stop(callback(agent, metrics))
        if says_stop:
            logger.info("The callback %s ends the run at step %s.", name, f"{agent.steps:,}")
        return says_stop

    return call


def _says_stop(answer: object) -> bool:
    return answer is True or answer is np.True_
