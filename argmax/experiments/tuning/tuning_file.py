"""Reads a tuning file: the base config, and the space of values to search."""

import json
import logging
import random
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import Field, JsonValue, model_validator

from argmax.agents.checks.idle_keys import idle_keys, keys_that_are_set
from argmax.config.layers import Layers, flatten, layered
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config, shipped_configs
from argmax.config.yaml_reader import read_file
from argmax.errors import ArgmaxError
from argmax.experiments.sweeps.sweep_file import StudySettings, read_settings, refuse_if_all_are_wrong
from argmax.experiments.tuning.fairness import evaluation_pins
from argmax.settings.base import Settings
from argmax.settings.fields import is_within
from argmax.settings.validation import validate
from argmax.settings.values import ONE_OR_LIST, Count, Integer, PositiveCount, Real

POINTS_CHECKED = 30  # random points whose configs are validated before the search starts
MOST_SEEDS = 1000


Point = dict[str, Any]
"""One point of a search space: a value for each config key that is tuned."""

logger = logging.getLogger(__name__)


class Bounds(Settings):
    """A range of numbers as a tuning file writes it, such as `{low: 0.1, high: 1, log: true}`."""

    low: Integer | Real
    high: Integer | Real
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high. To fix a key, set it in base.")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above 0.")
        return self


@dataclass(frozen=True)
class Range:
    """The numbers that a search may try for one config key, ends included. `trials.json` stores the fields by name.

    Attributes:
        log: Whether to search on a logarithmic scale.
        is_whole: Whether to try only integers.
    """

    low: float
    high: float
    log: bool
    is_whole: bool


SearchSpace = dict[str, Range | list[Any]]
"""For each config key that is tuned, its range of numbers or its list of choices."""


class TuningSettings(StudySettings):
    """The keys of a tuning file, as they are written."""

    space: Annotated[dict[str, JsonValue], Field(min_length=1)]
    trials: PositiveCount = 30
    seeds: Annotated[list[Count], Field(min_length=1)] | PositiveCount = 2
    fresh_seeds: Annotated[PositiveCount, Field(le=MOST_SEEDS)] = 5
    prune: bool = True
    same_returns: Annotated[list[str], ONE_OR_LIST] = []


@dataclass(frozen=True)
class Tuning:
    """A hyperparameter search as a tuning file asks for it, checked and ready to run.

    Attributes:
        base: The base config's data. It extends no file of the user's, so that it means the same in any folder.
        seeds: The seeds that each trial is trained with.
        pins: The dotted keys of `eval.env` that have every trial scored in the base's environment, with their values.
            None for a tuning that scores each trial in its own.
    """

    settings: TuningSettings
    base: dict[str, Any]
    space: SearchSpace
    seeds: list[int]
    pins: dict[str, Any] | None

    @property
    def fresh_seeds(self) -> range:
        """The seeds on which the winner and the base are scored at the end. No trial uses them."""
        first = max(self.seeds) + 1
        return range(first, first + self.settings.fresh_seeds)

    def config(self, point: Point) -> dict[str, Any]:
        """The base config's data with the values of `point` laid over it, and evaluation kept as the base's."""
        return layered(self.base, point, self.pins or {})


def read_tuning(name: str, is_unpinned: bool = False) -> Tuning:
    """Read and check the tuning file `name`. Warns of values that must fail, and of keys that change nothing.

    `is_unpinned` is for going on with a tuning that began by scoring each trial in its own environment.
    """
    path = find_config(name)
    settings = read_settings(TuningSettings, path)
    places = read_file(path).places
    seeds = settings.seed_list
    if len(seeds) > MOST_SEEDS or len(set(seeds)) < len(seeds):
        raise ArgmaxError(f"{places['seeds']}: a trial may have up to {MOST_SEEDS:,} seeds, and none twice.")
    written = {
        key: _choices_or_bounds(key, value, f"{places.get(f'space.{key}', path)}: space: {key}")
        for key, value in _dotted(settings.space).items()
    }
    base = _self_contained(settings.base_config(path))
    points = _sample_points(written)
    config = refuse_if_all_are_wrong(base, points, path)
    if not config.is_scored:
        raise ArgmaxError(f"{path}: trials are scored by their last evaluation, which the base turns off.")
    if unknown := [key for key in settings.same_returns if not (key in written and is_within(key, ["env"]))]:
        raise ArgmaxError(f"{places['same_returns']}: {unknown[0]} is not one of the keys of env in the space.")
    try:
        pins = None if is_unpinned else evaluation_pins(base, config, _options(written), settings.same_returns)
    except ArgmaxError as error:
        raise ArgmaxError(f"{path}: {error}") from None
    own = [key for key in written if is_within(key, ["env", "eval"]) and key not in settings.same_returns]
    if is_unpinned and own:
        logger.info("As when this tuning began, each trial is scored in its own environment: %s.", ", ".join(own))
    _warn_of_wasted_keys(base, points)
    values = flatten(config.model_dump())
    space = {key: _as_range(x, values.get(key)) if isinstance(x, Bounds) else x for key, x in written.items()}
    return Tuning(settings, base, space, list(seeds), pins)


def _dotted(space: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Flatten a search space to dotted keys, since it may be written in sections as a config is."""
    found: dict[str, Any] = {}
    for key, value in space.items():
        is_section = isinstance(value, dict) and value and all(isinstance(x, dict | list) for x in value.values())
        found |= _dotted(value, f"{prefix}{key}.") if is_section else {prefix + key: value}
    return found


def _choices_or_bounds(key: str, value: Any, where: str) -> Bounds | list[Any]:
    if key == "seed":
        raise ArgmaxError(f"{where} is not a thing to tune. List the seeds under `seeds`.")
    if key == "extends" and not (isinstance(value, list) and all(map(_is_shipped, value))):
        raise ArgmaxError(f"{where} may list only shipped configs. Compare your own as a sweep's variants.")
    if isinstance(value, dict):
        return validate(Bounds, value, lambda _: f"{where}: ")
    if not (isinstance(value, list) and value):
        raise ArgmaxError(f"{where} should be a list of values, or a range such as {{low: 0.1, high: 1, log: true}}.")
    if len({json.dumps(choice) for choice in value}) < len(value):
        raise ArgmaxError(f"{where} lists a value twice.")
    return value


def _is_shipped(name: Any) -> bool:
    return bool({str(name), f"{name}.yaml"} & shipped_configs("**/*.yaml").keys())


def _as_range(bounds: Bounds, loaded: Any) -> Range:
    """The range for a key's bounds, which is of integers only if the bounds are whole and the key holds an integer.

    `loaded` is one of the bounds as a loaded config holds it: as its key's type of number or, in kwargs, as written.
    """
    is_whole = isinstance(loaded, int) and bounds.low % 1 == 0 and bounds.high % 1 == 0
    return Range(bounds.low, bounds.high, bounds.log, is_whole)


def _self_contained(base: dict[str, Any]) -> dict[str, Any]:
    """A config's data with the user's files that it extends merged in, so that it extends at most a shipped config."""
    layers = Layers()
    layers.add(base, {}, None, [])
    return ({"extends": layers.shipped[-1]} if layers.shipped else {}) | layers.user_keys


def _sample_points(written: dict[str, Bounds | list[Any]]) -> list[Point]:
    """Distinct random points at which to check a search space, made of its choices and the ends of its ranges."""
    rng = random.Random(0)
    options = _options(written)
    points = [{key: rng.choice(values) for key, values in options.items()} for _ in range(POINTS_CHECKED)]
    return list({json.dumps(point): point for point in points}.values())


def _options(written: dict[str, Bounds | list[Any]]) -> dict[str, list[Any]]:
    """Each tuned key's choices, or the ends of its range."""
    return {key: x if isinstance(x, list) else _ends(x) for key, x in written.items()}


def _ends(bounds: Bounds) -> list[Any]:
    """The low and high bounds. If either is written with a decimal point, both are floats."""
    ends = [bounds.low, bounds.high]
    return ends if all(isinstance(end, int) for end in ends) else [float(end) for end in ends]


def _warn_of_wasted_keys(base: dict[str, Any], points: list[Point]) -> None:
    """Warn of values that can only fail, and of tuned keys that change nothing, before any time is spent on them."""
    configs: list[RunConfig] = []
    problems: dict[str, None] = {}
    for point in points:
        try:
            configs.append(load_config(layered(base, point)))
        except ArgmaxError as error:
            problems[str(error).partition("\n")[0]] = None
    for problem in problems:
        logger.warning("Some trials may fail: %s", problem)
    idle = [idle_keys(config) for config in configs]
    checked = list(zip(configs, idle, strict=True))
    for key in points[0]:
        # A key at its default is never called idle, so only the other points can tell.
        reasons = [found[key] for found in idle if key in found]
        if reasons and all(_is_idle_or_default(key, config, found) for config, found in checked):
            logger.warning("Tuning %s is of no use, because %s.", key, reasons[0])


def _is_idle_or_default(key: str, config: RunConfig, idle: dict[str, str]) -> bool:
    return is_within(key, idle) or key not in keys_that_are_set(config)
