"""Warns of a setting that a user assigns as an attribute of an agent, where nothing reads it."""

import functools
import logging
from typing import Any

from argmax.agents.settings.config import AgentConfig
from argmax.errors import short_repr
from argmax.settings.fields import dotted_fields

_SECTIONS = ("", "replay", "exploration", "optimizer", "agent")  # where two have a key of one name, the later counts
_OTHER_NAMES = {"epsilon": "exploration.start", "learning_rate": "optimizer.lr"}
_LABELS = ("name", "env", "start", "end")  # more likely a user's own notes than settings

logger = logging.getLogger(__name__)


def warn_if_a_setting(name: str, value: Any) -> None:
    """Warn that setting an agent's attribute `name` to `value` has no effect, if that is the name of a config key."""
    if key := _keys_by_name().get(name):
        logger.warning(
            "agent.%s = %s changes nothing, since the agent reads %s from its config, which is fixed. Give that key "
            "when you make the agent, or to argmax.load in overrides=.%s",
            name,
            short_repr(value),
            key,
            " For the best action, call act(observation, explore=False)." if name == "epsilon" else "",
        )


@functools.cache
def _keys_by_name() -> dict[str, str]:
    keys = [key for key, _ in dotted_fields(AgentConfig)]
    found = {key.rpartition(".")[2]: key for section in _SECTIONS for key in keys if key.rpartition(".")[0] == section}
    return {name: key for name, key in found.items() if name not in _LABELS} | _OTHER_NAMES
