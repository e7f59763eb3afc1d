"""Warns of idle keys: config keys that a user has set but that cannot take effect, as their `IdleIf` facts tell."""

import logging
from collections.abc import Iterator
from typing import Any

from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.presets import PRESETS
from argmax.settings.base import Settings
from argmax.settings.facts import IdleIf, KeyContext, LastsTheRun, RunFacts
from argmax.settings.fields import facts_of, is_within

UNKNOWN_RUN = RunFacts()

logger = logging.getLogger(__name__)


def idle_keys(config: AgentConfig, run: RunFacts = UNKNOWN_RUN) -> dict[str, str]:
    """Map each dotted key that is set but has no effect to the reason. A section with none is listed as one key."""
    found: dict[str, str] = {}
    for key, section, name in _walk(config):
        facts = facts_of(type(section).model_fields[name], IdleIf)
        if facts and not is_within(key, found) and _is_set(config, key, section):
            context = KeyContext(section, config, run)
            if reason := next((fact.reason for fact in facts if fact.condition(context)), None):
                found[key] = reason
    return found


def keys_that_are_set(config: AgentConfig) -> list[str]:
    """The dotted keys of a config whose values differ from both their defaults and the preset's values."""
    return [key for key, section, _ in _walk(config) if _is_set(config, key, section)]


def warn_of_idle_keys(config: AgentConfig, run: RunFacts, earlier: AgentConfig | None = None) -> None:
    """Warn of the config keys that are set but have no effect, with one warning for each reason.

    A run that resumes from the config `earlier` has had its warnings, and gets them only for what has changed.
    """
    known = idle_keys(earlier.model_copy(update={"steps": getattr(config, "steps", 0)}), run) if earlier else {}
    by_reason: dict[str, list[str]] = {}
    for key, reason in idle_keys(config, run).items():
        if key not in known:
            by_reason.setdefault(reason, []).append(key)
    for reason, keys in by_reason.items():
        subject = f"{', '.join(keys[:-1])} and {keys[-1]} have" if len(keys) > 1 else f"{keys[0]} has"
        logger.warning("%s no effect, because %s.", subject, reason)


def _walk(section: Settings, prefix: str = "") -> Iterator[tuple[str, Settings, str]]:
    """Each dotted key of a config, with the section that holds it and its name there."""
    for name, value in section:
        yield prefix + name, section, name
        if isinstance(value, Settings):
            yield from _walk(value, f"{prefix}{name}.")
        elif isinstance(value, dict):
            for entry, inner in value.items():
                if isinstance(inner, Settings):
                    yield from _walk(inner, f"{prefix}{name}.{entry}.")


def _is_set(config: AgentConfig, key: str, section: Settings) -> bool:
    value = getattr(section, key.rpartition(".")[2])
    return all(value != default for default in _default_values(config, key, section))


def _default_values(config: AgentConfig, key: str, section: Settings) -> Iterator[Any]:
    """The values that a key may have without the user's having set it."""
    name = key.rpartition(".")[2]
    field = type(section).model_fields[name]
    preset = PRESETS[config.agent.name]
    default = (preset.usual | preset.defining).get(key, field.default)
    value = getattr(section, name)
    yield type(value)(**default) if isinstance(default, dict) and isinstance(value, Settings) else default
    yield None
    if key.startswith("network.") and name in preset.atari_network:
        yield preset.atari_network[name]
    if LastsTheRun() in field.metadata:
        yield max(getattr(config, "steps", 0), 1)
