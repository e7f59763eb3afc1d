"""Fits a config's schedules to the keys that they depend on."""

from typing import Any

from argmax.agents.settings.exploration import ExplorationSettings
from argmax.agents.settings.presets import with_preset
from argmax.config.layers import Layers, flatten, layered
from argmax.config.schema import RunConfig
from argmax.settings.facts import EndOf, LastsTheRun
from argmax.settings.fields import facts_by_key, locate


def keep_schedules_falling(layers: Layers) -> None:
    """Where the user starts a falling schedule below an end that is not their own, lower the end to that start."""
    own = flatten(layers.own)
    values = flatten(layers.data)
    for end, fact in facts_by_key(RunConfig, EndOf).items():
        start = f"{end.rpartition('.')[0]}.{fact.start}"
        if isinstance(own.get(start), int | float) and isinstance(values.get(end), int | float):
            layers.suggest({end: max(min(own[start], values[end]), 0)})


def fit_exploration(layers: Layers, usual_steps: int, earlier: RunConfig | None) -> None:
    """A run that is shorter than its starting point's `usual_steps` explores for the same share of its steps."""
    values = flatten(layers.data)
    key = "exploration.decay_steps"
    if earlier:
        layers.suggest({key: earlier.exploration.decay_steps})
    elif values.get("exploration.start") == values.get("exploration.end"):
        layers.suggest({key: ExplorationSettings().decay_steps})
    elif key not in flatten(layers.own) and key in values:
        layers.suggest({key: round(values[key] * min(_length(values["steps"]) / usual_steps, 1))})


def with_schedule_lengths(data: dict[str, Any], earlier: RunConfig | None) -> dict[str, Any]:
    """A config's data in which each schedule that has no length lasts for the run's first `steps`.

    The length goes into the config, so that extending the run cannot bend the schedule.
    """
    before = flatten(earlier.model_dump()) if earlier else {}
    steps = _length(data.get("steps", RunConfig.model_fields["steps"].default))
    with_defaults = with_preset(data)  # which may be what turns a section on
    lengths = {}
    for key, fact in facts_by_key(RunConfig, LastsTheRun).items():
        section_key, _, name = key.rpartition(".")
        holder, section_name = locate(with_defaults, section_key)
        section = holder.get(section_name)
        is_top_level = section_key == section_name  # and so never off
        if section is True or (section is None and is_top_level):
            section = {}
        is_missing = isinstance(section, dict) and section.get(name) is None
        if is_missing and (fact.needed_by is None or section.get(fact.needed_by) is not None):
            lengths[key] = before.get(key) or steps
    return layered(data, lengths)


def _length(steps: Any) -> int:
    """If `steps` is no count, that is the mistake to report, and not its echo in a schedule."""
    try:
        return min(max(int(float(steps)), 1), 2**62)
    except (TypeError, ValueError, OverflowError):
        return 1
