"""Sorts runs into groups that differ only by seed, and gives the groups their labels and their order."""

import functools
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from argmax.config.layers import value_text
from argmax.config.measures import differing_keys, measure_of
from argmax.config.schema import RunConfig
from argmax.reports.results import RunGroups, RunResult
from argmax.settings.facts import NOT_THE_EXPERIMENT
from argmax.settings.fields import dotted_fields, is_within, keys_with, section_of

logger = logging.getLogger(__name__)


def group(results: Sequence[RunResult]) -> RunGroups:
    """Group runs by task, and then by label: a variant's name, with any config values that tell its runs apart.

    A run of no variant has its agent's name in that place. One with the same label and seed as an earlier one is left
    out, with a warning. Variants keep their sweep's order, and other groups go by their values.
    """
    groups: RunGroups = {}
    for result, label in _labelled(results):
        runs = groups.setdefault(result.task, {}).setdefault(label, [])
        if twin := next((run for run in runs if run.config.get("seed") == result.config.get("seed")), None):
            logger.warning("%s has the same settings and seed as %s, and is left out.", result.path, twin.path)
        else:
            runs.append(result)
    return {task: dict(sorted(groups[task].items(), key=_place)) for task in sorted(groups)}


def labels_in_order(groups: RunGroups) -> list[str]:
    """The labels of all tasks' groups, once each, in the order that `group` gives one task's."""
    runs = {label: runs for by_label in groups.values() for label, runs in by_label.items()}
    return [label for label, _ in sorted(runs.items(), key=_place)]


def split_by_measure(groups: RunGroups) -> RunGroups:
    """The groups, with a task of its own for each way in which a task's runs were scored.

    Such a task's name has the settings that differ, as in `CartPole-v1 (eval.max_steps=50)`.
    """
    split: RunGroups = {}
    for task, by_label in groups.items():
        labelled = [(label, run) for label, runs in by_label.items() for run in runs]
        measures = [measure_of(run.config, run.scored_by) for _, run in labelled]
        keys = differing_keys(measures)
        for (label, run), measure in zip(labelled, measures, strict=True):
            settings = ", ".join(f"{key}={measure[key]}" if key in measure else f"no {key}" for key in keys)
            split.setdefault(f"{task} ({settings})" if keys else task, {}).setdefault(label, []).append(run)
    return dict(sorted(split.items()))


def _labelled(results: Sequence[RunResult]) -> Iterable[tuple[RunResult, str]]:
    """Each run with its label."""
    by_variant = defaultdict(list)
    for run in results:
        by_variant[_variant_name(run)].append(run)
    others = by_variant.pop(None, [])
    # The grid's keys are chosen for all variants together, so that each names a point in the same words.
    in_variants = [run for runs in by_variant.values() for run in runs]
    grid = {key for run in in_variants if run.variant for key in run.variant.grid}
    candidates = [key for key in _keys_of(in_variants, grid) if is_within(key, grid) or "extends" in grid]
    of_grid = _distinguishing_keys(in_variants, [], candidates)
    taken = set()
    for name, runs in by_variant.items():
        keys = _distinguishing_keys(runs, of_grid, _keys_of(runs))
        for run in runs:
            label = _joined([name, *(_setting_text(run, key) for key in keys)])
            taken.add(label)
            yield run, label
    keys = _distinguishing_keys(others, ["agent.name"], _keys_of(others))
    for run in others:
        label = _joined(_setting_text(run, key) for key in keys).removeprefix("agent.name=")
        yield run, f"{label} (no variant)" if label in taken else label


def _keys_of(runs: Sequence[RunResult], grid: Iterable[str] = ()) -> list[str]:
    """The config keys that could tell these runs apart, with `agent.name` first. Any key of the `grid` could."""
    ignored = [*(key for key in keys_with(RunConfig, NOT_THE_EXPERIMENT) if key not in grid), "env.id"]
    keys = dict.fromkeys(["agent.name", *(key for run in runs for key in run.config)])
    return [key for key in keys if not is_within(key, ignored)]


def _distinguishing_keys(runs: Sequence[RunResult], first: list[str], candidates: list[str]) -> list[str]:
    """The keys in `first`, and then those of `candidates` that tell apart more runs of one variant on one task.

    A key whose value follows from earlier keys, as a preset's values do, is left out.
    """
    chosen = []
    names: list[tuple[str | None, ...]] = [(run.task, _variant_name(run)) for run in runs]
    for key in dict.fromkeys([*first, *candidates]):
        longer = [(*name, _setting_text(run, key)) for name, run in zip(names, runs, strict=True)]
        if key in first or len(set(longer)) > len(set(names)):
            chosen.append(key)
            names = longer
    return chosen


def _setting_text(run: RunResult, key: str) -> str:
    """How a label gives a run's value of a key, such as `agent.gamma=0.9` or `no agent.bonus`. It may be empty.

    A plug reads the same whether its config has only its name or also `kwargs`. A key that is newer than the run has
    its default.
    """
    config = run.config
    plug = key.removesuffix(".name")
    for spelling in (key, f"{plug}.name", plug):
        if config.get(spelling) is not None:
            return f"{key if f'{plug}.name' in _defaults() else plug}={value_text(config[spelling])}"
    parts = key.split(".")
    sections = [".".join(parts[:length]) for length in range(1, len(parts) + 1)]
    if unset := next((section for section in sections if config.get(section, "") is None), None):
        return f"no {unset}"
    if key not in _defaults():
        return ""
    return f"no {key}" if _defaults()[key] is None else f"{key}={value_text(_defaults()[key])}"


@functools.cache
def _defaults() -> dict[str, Any]:
    """The default of each config key that holds one plain value, which is None for a key that must be given."""
    fields = {key: field for key, field in dotted_fields(RunConfig) if not section_of(field)}
    defaults = {key: None if field.is_required() else field.default for key, field in fields.items()}
    return {key: value for key, value in defaults.items() if isinstance(value, str | int | float | list | None)}


def _joined(parts: Iterable[str | None]) -> str:
    return ", ".join(dict.fromkeys(filter(None, parts)))


def _variant_name(run: RunResult) -> str | None:
    return run.variant.name if run.variant else None


def _place(entry: tuple[str, list[RunResult]]) -> tuple[float, list[tuple[str, float, str]]]:
    """Sorts a label and its runs by the variant's position, and then by the label's values, with numbers as numbers."""
    label, (run, *_) = entry
    position = run.variant.position if run.variant else None
    parts = []
    for key, _equals, value in (part.partition("=") for part in label.split(", ")):
        try:
            parts.append((key, float(value), ""))
        except ValueError:
            parts.append((key, math.inf, value))
    return math.inf if position is None else position, parts
