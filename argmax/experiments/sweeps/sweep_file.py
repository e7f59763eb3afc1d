"""A sweep file, and the runs that it stands for."""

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
LONGEST_NAME = 120
MOST_POINTS_TRIED = 60


class StudySettings(Settings):
    """What a sweep file and a tuning file share."""

    base: str | dict[str, JsonValue]
    seeds: Annotated[list[Count], Field(min_length=1)] | PositiveCount = [0]
    resources: Resources = Field(default_factory=Resources)

    @property
    def seed_list(self) -> Sequence[int]:
        return range(self.seeds) if isinstance(self.seeds, int) else self.seeds

    def base_config(self, path: Path) -> dict[str, Any]:
        """The base's data, with what it extends found from the file at `path`."""
        base: dict[str, Any] = {"extends": self.base} if isinstance(self.base, str) else dict(self.base)
        if "extends" in base:
            base["extends"] = str(find_config(str(base["extends"]), path.parent, unless=path).absolute())
        return base


class SweepSettings(StudySettings):
    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = {}


def read_settings(schema: type[S], path: Path) -> S:
    document = read_file(path)
    return validate(schema, document.data, lambda key: f"{document.places.get(key, path)}: ")


def read_sweep(name: str, out: Path) -> tuple[list[Job], Resources]:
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
    """Gives the config of a point that is right. A mistake in one value fails only its own runs.

    A large grid is judged by a sample.
    """
    problem = None
    for point in [points[0], *random.Random(0).sample(points[1:], min(len(points) - 1, MOST_POINTS_TRIED))]:
        try:
            return load_config(layered(base, point))
        except ArgmaxError as error:
            problem = problem or error
    raise ArgmaxError(f"{path}: {problem}")


def _folder_name(point: dict[str, Any]) -> str:
    """Readable, and with a hash wherever making it safe could make two alike."""
    exact = ",".join(f"{key}={value_text(value)}" for key, value in point.items())
    safe = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:LONGEST_NAME]
    return (exact or "base") if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
