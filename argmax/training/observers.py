"""What follows a run from outside: its callbacks and its trackers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from argmax.agents.agent import Agent
from argmax.agents.plugs import CALLBACKS, Given, require_signature
from argmax.config.schema import RunConfig
from argmax.errors import Blame
from argmax.settings import Plug, plug_name
from argmax.training.stretches import Callback
from argmax.training.trackers import trackers_of
from argmax.training.tracking import Tracker


class Observers(NamedTuple):
    from_config: Sequence[Callback]
    from_caller: Sequence[Callback]
    trackers: dict[str, Tracker]


def observers_of(config: RunConfig, given: Given, from_caller: Sequence[Callback]) -> Observers:
    from_config = [_callback(f"{CALLBACKS}.{number}", plug, given) for number, plug in enumerate(config.callbacks)]
    return Observers(from_config, from_caller, trackers_of(config, given))


def _callback(key: str, plug: Plug, given: Given) -> Callback:
    """Its errors are told as a command's user wants them: in one line, with the step."""
    callback: Callback = given.make(key, plug)
    require_signature(f"{CALLBACKS}: {plug_name(plug)}", callback, "agent", "metrics")

    def call(agent: Agent, metrics: dict[str, Any]) -> bool | None:
        with Blame(lambda: f"the callback {plug_name(plug)} failed at step {agent.steps:,}"):
            return callback(agent, metrics)

    return call
