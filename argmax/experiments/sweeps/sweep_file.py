"""Reads a sweep file, and expands its variants, its grid and its seeds into jobs."""

import itertools
import json
import logging
import math
import os
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, JsonValue

from argmax.config.layers import layered
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config
from argmax.config.yaml_reader import read_file
from argmax.errors import ArgmaxError, short_repr
from argmax.experiments.jobs.job import Job
from argmax.experiments.jobs.pools import Resources
from argmax.experiments.sweeps.folder_names import point_folder, variant_folder
from argmax.experiments.sweeps.variants import Locate, check_axes, read_variants, variant_keys
from argmax.files import as_path
from argmax.settings.base import Settings
from argmax.settings.validation import S, validate
from argmax.settings.values import Count, PositiveCount
from argmax.storage.variant_file import Variant

MOST_RUNS = 100_000
MOST_VARIANTS = 200
MOST_POINTS_TRIED = 60  # after the first, in the search for a point whose config is valid
HOW_TO_NAME_CODE = (
    "Each run has a process of its own, so put your code in a module other than the script or notebook that starts the "
    "sweep, and name it as 'module:name'."
)

SweepSource = str | os.PathLike[str] | Mapping[str, Any]
"""A sweep's file, the name of a shipped sweep, or a sweep's data."""

logger = logging.getLogger(__name__)


class StudySettings(Settings):
    """The keys that a sweep file and a tuning file share: the base config, the seeds and each job's resources."""

    base: str | dict[str, JsonValue]
    seeds: Annotated[list[Count], Field(min_length=1)] | PositiveCount = [0]
    resources: Resources = Field(default_factory=Resources)

    @property
    def seed_list(self) -> Sequence[int]:
        """The seeds to run. A count `n` in the file stands for the seeds 0 to `n - 1`."""
        return range(self.seeds) if isinstance(self.seeds, int) else self.seeds

    def base_config(self, path: Path | None) -> dict[str, Any]:
        """The base config as data, with `extends` made absolute by a search from the sweep or tuning file `path`."""
        return _with_found_config({"extends": self.base} if isinstance(self.base, str) else self.base, path)


class SweepSettings(StudySettings):
    """The keys of a sweep file. `variants` names sets of config keys, and `grid` lists values to try for each key."""

    base: str | dict[str, JsonValue] = {}
    variants: dict[str, JsonValue] = {}
    baseline: JsonValue = None
    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = {}


@dataclass(frozen=True)
class SweepJob(Job):
    """A job of a sweep, with the variant that it belongs to if the sweep has any."""

    variant: Variant | None

    @property
    def variant_folder(self) -> Path:
        """The folder that holds all the runs of the job's variant."""
        return self.folder.parents[self.name.count("/") - 1]


def read_settings(schema: type[S], path: Path) -> S:
    """Read a YAML file and validate it against `schema`. An error names the line with the mistake."""
    return validate(schema, *_read(path))


def read_sweep(source: SweepSource, out: Path) -> tuple[list[SweepJob], Resources]:
    """Read a sweep, and return a job under `out` for each variant, grid point and seed, and a job's resources."""
    locate: Locate = _nowhere
    if isinstance(source, Mapping):
        path = None
        data = _as_plain_data(source)
    else:
        path = find_config(source if isinstance(source, str) else str(as_path(source, "the sweep")))
        data, locate = _read(path)
    settings = validate(SweepSettings, data, locate)
    _check_runs(settings, locate)
    keys = {name: variant_keys(name, written, locate) for name, written in settings.variants.items()}
    variants = read_variants(keys, settings.baseline, settings.grid, locate)
    points = _grid_points(settings.grid, path, locate)
    base = settings.base_config(path)
    jobs = []
    names_by_config: dict[str, str] = {}
    for variant in variants if variants else (None,):
        start = base
        where = str(path or "the sweep")
        if variant:
            where = f"{locate(f'variants.{variant.name}')}the variant '{variant.name}'"
            start = layered(base, _with_found_config(keys[variant.name], path, f"{where}: "))
        config = refuse_if_all_are_wrong(start, list(points.values()), where)
        if variant and (twin := names_by_config.setdefault(config.model_dump_json(), variant.name)) != variant.name:
            when = " at a point of the grid" if settings.grid else ""
            logger.warning("The variants '%s' and '%s' come to the same config%s.", twin, variant.name, when)
        for (folder, point), seed in itertools.product(points.items(), settings.seed_list):
            parents = [variant_folder(variant.name), *([folder] if point else [])] if variant else [folder]
            name = "/".join([*parents, f"seed={seed}"])
            jobs.append(SweepJob(name, out.absolute() / name, layered(start, {**point, "seed": seed}), variant))
    return jobs, settings.resources


def refuse_if_all_are_wrong(base: dict[str, Any], points: list[dict[str, Any]], where: Path | str) -> RunConfig:
    """Return a valid config made of `base` and one of `points`, or raise `ArgmaxError` if none is found.

    So a mistake in one value fails only its own runs. A large grid is judged by a sample of its points. Each point
    holds values by dotted key, and there must be at least one. `where` is what the error is to name.
    """
    problem = None
    for point in [points[0], *random.Random(0).sample(points[1:], min(len(points) - 1, MOST_POINTS_TRIED))]:
        try:
            return load_config(layered(base, point))
        except ArgmaxError as error:
            problem = problem or error
    raise ArgmaxError(f"{where}: {problem}")


def _read(path: Path) -> tuple[Any, Locate]:
    """A YAML file's data, and the function that finds a key's line in it."""
    document = read_file(path)
    return document.data, lambda key: f"{document.places.get(key, path)}: "


def _nowhere(key: str) -> str:
    return ""


def _as_plain_data(sweep: Mapping[str, Any]) -> Any:
    """A sweep's dictionary as a file would give it, with text for paths, and lists for arrays, tuples and ranges."""

    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, Mapping):
            return dict(value)
        if isinstance(value, range):
            return list(value[: MOST_RUNS + 1])
        if hasattr(type(value), "tolist"):
            return value.tolist()
        raise ArgmaxError(f"a sweep holds only plain data, unlike {short_repr(value)}. {HOW_TO_NAME_CODE}")

    try:
        return json.loads(json.dumps(sweep, default=plain))
    except ArgmaxError:
        raise
    except (TypeError, ValueError) as error:
        raise ArgmaxError(f"a sweep holds only plain data: {error}.") from None


def _check_runs(settings: SweepSettings, locate: Locate) -> None:
    """Refuse a sweep with too many runs or variants, with a seed twice, or with code that no run can import."""
    seeds = settings.seed_list
    count = len(seeds) * max(len(settings.variants), 1) * math.prod(map(len, settings.grid.values()))
    if count > MOST_RUNS:
        raise ArgmaxError(f"{locate('')}the sweep stands for {count:,} runs, and the limit is {MOST_RUNS:,}.")
    if len(settings.variants) > MOST_VARIANTS:
        raise ArgmaxError(f"{locate('variants')}a sweep may have up to {MOST_VARIANTS} variants. Use a grid for more.")
    if len(set(seeds)) < len(seeds):
        raise ArgmaxError(f"{locate('seeds')}a seed is listed twice.")
    if found := re.search(r'"(__main__:[^"]*)"', settings.model_dump_json()):
        raise ArgmaxError(f"{locate('')}a sweep's runs cannot import {found[1]}. {HOW_TO_NAME_CODE}")


def _grid_points(grid: Mapping[str, list[Any]], path: Path | None, locate: Locate) -> dict[str, dict[str, Any]]:
    """Each combination of the grid's values, by the name of its folder. An empty grid has one, which sets no key."""
    if "seed" in grid:
        raise ArgmaxError(f"{locate('grid.seed')}list the seeds under `seeds`, not in the grid.")
    check_axes(grid, locate)
    written = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    where = locate("grid.extends")
    found = {str(name): _with_found_config({"extends": name}, path, where) for name in grid.get("extends", [])}
    points = {point_folder(point): point | (found[str(point["extends"])] if found else {}) for point in written}
    if len(points) < len(written):  # also such as 1 and "1"
        raise ArgmaxError(f"{locate('grid')}a value in the grid is listed twice.")
    return points


def _with_found_config(keys: Mapping[str, Any], path: Path | None, where: str = "") -> dict[str, Any]:
    """A copy of some config keys, in which `extends` is an absolute path, since a job reads it from another folder.

    The search starts beside the sweep or tuning file `path`, or with None in the working folder.
    """
    if keys.get("extends") is None:
        return dict(keys)
    try:
        found = find_config(str(keys["extends"]), path.parent if path else Path(), unless=path)
    except ArgmaxError as error:
        raise ArgmaxError(f"{where}{error}") from None
    return {**keys, "extends": str(found.absolute())}
