"""Fits a config's schedules to the keys that they depend on."""

import math
from typing import Any

from argmax.agents.settings.exploration import ExplorationSettings
from argmax.agents.settings.presets import preset_keys, with_preset
from argmax.config.layers import Layers, flatten, layered
from argmax.config.schema import RunConfig
from argmax.settings.facts import EndOf, LastsTheRun
from argmax.settings.fields import facts_by_key, locate


def keep_schedules_falling(layers: Layers) -> None:
    """Lower the end of a falling schedule to its start, if the user set the start below it and did not set the end."""
    user_keys = flatten(layers.user_keys)
    values = flatten(layers.data)
    for end, fact in facts_by_key(RunConfig, EndOf).items():
        start = f"{end.rpartition('.')[0]}.{fact.start}"
        if isinstance(user_keys.get(start), int | float) and isinstance(values.get(end), int | float):
            layers.suggest({end: max(min(user_keys[start], values[end]), 0)})


def fit_exploration(layers: Layers, usual_steps: int, earlier: RunConfig | None) -> None:
    """Shorten the exploration schedule in proportion, if the run is shorter than its shipped config's `usual_steps`.

    A length that the user set stays, and so does that of the `earlier` run that this one resumes.
    """
    values = flatten(layers.data)
    key = "exploration.decay_steps"
    if earlier:
        layers.suggest({key: earlier.exploration.decay_steps})
    elif values.get("exploration.start") == values.get("exploration.end"):
        layers.suggest({key: ExplorationSettings().decay_steps})
    elif key not in flatten(layers.user_keys) and key in values:
        layers.suggest({key: round(values[key] * min(_length(values["steps"]) / usual_steps, 1))})


def fit_pace(layers: Layers, shipped: dict[str, Any], earlier: RunConfig | None) -> None:
    """Have a run that is shorter than its `shipped` config start learning sooner, and update and sync more often.

    The intervals shrink by the square root of the run's share of the usual steps. Those that the user or a preset set
    stay, and so do those of the `earlier` run that this one resumes.
    """
    share = min(_length(flatten(layers.data)["steps"]) / shipped["steps"], 1)
    keys = {"agent.learning_starts", "agent.train_every", "agent.target_sync_every"} - preset_keys(layers.data).keys()
    before = flatten(earlier.model_dump()) if earlier else {}
    layers.suggest({key: before.get(key, math.ceil(shipped[key] * math.sqrt(share))) for key in sorted(keys)})


def with_schedule_lengths(data: dict[str, Any], earlier: RunConfig | None) -> dict[str, Any]:
    """A copy of a config's data in which each schedule with no length lasts for the `steps` that the run began with.

    The length goes into the config, so that extending the run cannot bend the schedule. `earlier` is the stored config
    of the run that is being resumed, or None for a new run.
    """
    before = flatten(earlier.model_dump()) if earlier else {}
    steps = _length(data.get("steps", RunConfig.model_fields["steps"].default))
    with_defaults = with_preset(data)  # the preset may be what turns a section on
    lengths = {}
    for key, fact in facts_by_key(RunConfig, LastsTheRun).items():
        section_key, _, name = key.rpartition(".")
        holder, section_name = locate(with_defaults, section_key)
        section = holder.get(section_name)
        is_top_level = section_key == section_name  # a top-level section is never off
        if section is True or (section is None and is_top_level):
            section = {}
        if not isinstance(section, dict) or section.get(name) is not None:
            continue
        if fact.needed_by is None or section.get(fact.needed_by) is not None:
            lengths[key] = before.get(key) or steps
    if earlier:
        given = flatten(data)
        changes = extension_changes(earlier, steps)
        lengths |= {key: value for key, value in changes.items() if given.get(key) in (None, before[key])}
    return layered(data, lengths)


def extension_changes(earlier: RunConfig, steps: int) -> dict[str, Any]:
    """The dotted keys that follow `steps` when the run with the config `earlier` goes on to so many, with their values.

    Resets that lasted the run go on to its new end. A run that was to take no steps has not begun its schedules of the
    learning rate and the margin's weight, so they last for the steps that it now gets.
    """
    before = flatten(earlier.model_dump())
    length = _length(earlier.steps)
    changes: dict[str, Any] = {}
    if resets := earlier.agent.resets:
        ends = resets.extended_to
        if (ends or resets.until == length) and steps > max([length, *ends]):
            changes["agent.resets.extended_to"] = [*ends, steps]
        elif ends:
            changes["agent.resets.extended_to"] = ends
    if not earlier.steps:
        facts = facts_by_key(RunConfig, LastsTheRun)
        changes |= {key: steps for key, fact in facts.items() if fact.needed_by and before.get(key) == length}
    return changes


def _length(steps: Any) -> int:
    """A config's unvalidated `steps` as a schedule's length, or 1 if it is no number.

    Validation then reports the mistake in `steps`, and not its echo in a schedule.
    """
    try:
        return min(max(int(float(steps)), 1), 2**62)
    except (TypeError, ValueError, OverflowError):
        return 1
