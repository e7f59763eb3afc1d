"""Reads a sweep file, and expands its grid and seeds into jobs."""

import hashlib
import itertools
import json
import math
import random
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, JsonValue

from argmax.config.layers import layered, value_text
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.config.shipped import find_config
from argmax.config.yaml_reader import read_file
from argmax.errors import ArgmaxError
from argmax.experiments.jobs.job import Job
from argmax.experiments.jobs.pools import Resources
from argmax.settings.base import Settings
from argmax.settings.validation import S, validate
from argmax.settings.values import Count, PositiveCount

MOST_RUNS = 100_000
LONGEST_NAME = 120  # characters in the name of a grid point's folder, before any hash
MOST_POINTS_TRIED = 60  # after the first, in the search for a point whose config is valid


class StudySettings(Settings):
    """The keys that a sweep file and a tuning file share: the base config, the seeds and each job's resources."""

    base: str | dict[str, JsonValue]
    seeds: Annotated[list[Count], Field(min_length=1)] | PositiveCount = [0]
    resources: Resources = Field(default_factory=Resources)

    @property
    def seed_list(self) -> Sequence[int]:
        """The seeds to run. A count `n` in the file stands for the seeds 0 to `n - 1`."""
        return range(self.seeds) if isinstance(self.seeds, int) else self.seeds

    def base_config(self, path: Path) -> dict[str, Any]:
        """The base config as data, with `extends` made absolute by a search from the sweep or tuning file `path`."""
        base: dict[str, Any] = {"extends": self.base} if isinstance(self.base, str) else dict(self.base)
        if "extends" in base:
            base["extends"] = str(find_config(str(base["extends"]), path.parent, unless=path).absolute())
        return base


class SweepSettings(StudySettings):
    """The keys of a sweep file. `grid` lists the values to try for each config key."""

    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = {}


def read_settings(schema: type[S], path: Path) -> S:
    """Read a YAML file and validate it against `schema`. An error names the line with the mistake."""
    document = read_file(path)
    return validate(schema, document.data, lambda key: f"{document.places.get(key, path)}: ")


def read_sweep(name: str, out: Path) -> tuple[list[Job], Resources]:
    """Read the sweep file `name`, and return a job under `out` for each grid point and seed, and a job's resources."""
    path = find_config(name)
    settings = read_settings(SweepSettings, path)
    seeds = settings.seed_list
    if "seed" in settings.grid:
        raise ArgmaxError(f"{path}: list the seeds under `seeds`, not in the grid.")
    if (count := len(seeds) * math.prod(map(len, settings.grid.values()))) > MOST_RUNS:
        raise ArgmaxError(f"{path} stands for {count:,} runs, and the limit is {MOST_RUNS:,}.")
    base = settings.base_config(path)
    axes = list(settings.grid.values())
    if any(len({json.dumps(value) for value in axis}) < len(axis) for axis in axes) or len(set(seeds)) < len(seeds):
        raise ArgmaxError(f"{path}: a seed, or a value in the grid, is listed twice.")
    points = [dict(zip(settings.grid, values, strict=True)) for values in itertools.product(*axes)]
    refuse_if_all_are_wrong(base, points, path)
    jobs = []
    for point, seed in itertools.product(points, seeds):
        name = f"{_folder_name(point)}/seed={seed}"
        jobs.append(Job(name, out.absolute() / name, layered(base, {**point, "seed": seed})))
    if len({job.name for job in jobs}) < len(jobs):  # such as 1 and "1"
        raise ArgmaxError(f"{path}: a value in the grid is listed twice.")
    return jobs, settings.resources


def refuse_if_all_are_wrong(base: dict[str, Any], points: list[dict[str, Any]], path: Path) -> RunConfig:
    """Return a valid config made of `base` and one of `points`, or raise `ArgmaxError` if none is found.

    So a mistake in one value fails only its own runs. A large grid is judged by a sample of its points. Each point
    holds values by dotted key, and there must be at least one. `path` is the file to name in the error.
    """
    problem = None
    for point in [points[0], *random.Random(0).sample(points[1:], min(len(points) - 1, MOST_POINTS_TRIED))]:
        try:
            return load_config(layered(base, point))
        except ArgmaxError as error:
            problem = problem or error
    raise ArgmaxError(f"{path}: {problem}")


def _folder_name(point: dict[str, Any]) -> str:
    """A readable folder name for a grid point. A name that had to be cut or cleaned gets a hash, to stay unique."""
    exact = ",".join(f"{key}={value_text(value)}" for key, value in point.items())
    safe = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:LONGEST_NAME]
    return (exact or "base") if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
