"""Fits a config's schedules to the keys that they depend on."""

from typing import Any

from argmax.agents.acting.exploration import ExplorationSettings
from argmax.agents.settings.presets import with_preset
from argmax.config.layers import Layers, flatten
from argmax.config.schema import RunConfig

_ENDS = {"exploration.start": "exploration.end", "optimizer.lr": "optimizer.lr_end"}
_SCHEDULE_LENGTHS = {
    "optimizer.decay_steps": "lr_end",
    "replay.beta_steps": None,
    "agent.margin.decay_steps": "weight_end",
}


def keep_schedules_falling(layers: Layers) -> None:
    """Where the user starts one below an end that is not their own, it stays there."""
    own, values = flatten(layers.own), flatten(layers.data)
    for start, end in _ENDS.items():
        if isinstance(own.get(start), int | float) and isinstance(values.get(end), int | float):
            layers.suggest({end: max(min(own[start], values[end]), 0)})


def fit_exploration(layers: Layers, usual_steps: int, earlier: RunConfig | None) -> None:
    """A run that is shorter than its starting point's `usual_steps` explores for the same share of its steps."""
    values, key = flatten(layers.data), "exploration.decay_steps"
    if earlier:
        layers.suggest({key: earlier.exploration.decay_steps})
    elif values.get("exploration.start") == values.get("exploration.end"):
        layers.suggest({key: ExplorationSettings().decay_steps})
    elif key not in flatten(layers.own) and key in values:
        layers.suggest({key: round(values[key] * min(_length(values["steps"]) / usual_steps, 1))})


def default_schedule_lengths(data: dict[str, Any], earlier: RunConfig | None) -> None:
    """A schedule lasts the run's first `steps`. That goes into the config, so extending the run cannot bend it."""
    before = flatten(earlier.model_dump()) if earlier else {}
    steps = data.get("steps", RunConfig.model_fields["steps"].default)
    for dotted, needed_by in _SCHEDULE_LENGTHS.items():
        *path, key = dotted.split(".")
        section: Any = data
        for name in path:
            section = (
                (section.get(name) if needed_by else section.setdefault(name, {}))
                if isinstance(section, dict)
                else None
            )
        if (
            isinstance(section, dict)
            and section.get(key) is None
            and (not needed_by or section.get(needed_by) is not None)
        ):
            section[key] = before.get(dotted) or _length(steps)
    _default_end_of_resets(data, before.get("agent.resets.until") or _length(steps))


def _default_end_of_resets(data: dict[str, Any], until: int) -> None:
    """Also where it is the preset that turns them on."""
    agent = with_preset(data).get("agent")
    resets = agent.get("resets") if isinstance(agent, dict) else None
    resets = {} if resets is True else resets
    if isinstance(resets, dict) and resets.get("until") is None:
        data["agent"]["resets"] = resets | {"until": until}


def _length(steps: Any) -> int:
    """If `steps` is no count, that is the mistake to report, and not its echo in a schedule."""
    try:
        return min(max(int(float(steps)), 1), 2**62)
    except (TypeError, ValueError, OverflowError):
        return 1
