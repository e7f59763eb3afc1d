"""A sweep file, and the runs that it stands for."""

import hashlib
import itertools
import json
import math
import random
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, JsonValue

from argmax.config.layers import layered
from argmax.config.loading import load_config
from argmax.config.shipped import find_config
from argmax.config.yaml_reader import read_file, to_yaml
from argmax.errors import ArgmaxError
from argmax.files import write_atomically
from argmax.settings import Count, NonNegative, PositiveCount, Settings
from argmax.validation import validate

MOST_RUNS = 100_000
LONGEST_NAME = 120
MOST_POINTS_TRIED = 60


class Resources(Settings):
    cpus: PositiveCount = 1
    gpus: NonNegative | None = None  # by default, one on a machine that has any, and none on Ray


class SweepSettings(Settings):
    base: str | dict[str, JsonValue]
    grid: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = {}
    seeds: Annotated[list[Count], Field(min_length=1)] | PositiveCount = [0]
    resources: Resources = Field(default_factory=Resources)


@dataclass(frozen=True)
class Job:
    name: str
    folder: Path  # the run's; its config and its log lie beside it
    config: dict[str, Any]

    @property
    def config_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.yaml")

    @property
    def log_file(self) -> Path:
        return self.folder.with_name(f"{self.folder.name}.log")

    def write_config(self) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(self.config_file, durable=False) as file:
            file.write(to_yaml(self.config).encode())


def read_sweep(name: str, out: Path) -> tuple[list[Job], Resources]:
    path = find_config(name)
    document = read_file(path)
    settings = validate(SweepSettings, document.data, lambda key: f"{document.places.get(key, path)}: ")
    seeds = range(settings.seeds) if isinstance(settings.seeds, int) else settings.seeds
    if "seed" in settings.grid:
        raise ArgmaxError(f"{path}: list the seeds under `seeds`, not in the grid.")
    if (count := len(seeds) * math.prod(map(len, settings.grid.values()))) > MOST_RUNS:
        raise ArgmaxError(f"{path} stands for {count:,} runs, and the limit is {MOST_RUNS:,}.")
    base = {"extends": settings.base} if isinstance(settings.base, str) else dict(settings.base)
    if "extends" in base:
        base["extends"] = str(find_config(str(base["extends"]), path.parent, unless=path).absolute())
    axes = list(settings.grid.values())
    if any(len({json.dumps(value) for value in axis}) < len(axis) for axis in axes) or len(set(seeds)) < len(seeds):
        raise ArgmaxError(f"{path}: a seed, or a value in the grid, is listed twice.")
    points = [dict(zip(settings.grid, values, strict=True)) for values in itertools.product(*axes)]
    _refuse_if_all_are_wrong(base, points, path)
    jobs = []
    for point, seed in itertools.product(points, seeds):
        name = f"{_folder_name(point)}/seed={seed}"
        jobs.append(Job(name, out.absolute() / name, layered(base, {**point, "seed": seed})))
    if len({job.name for job in jobs}) < len(jobs):  # such as 1 and "1"
        raise ArgmaxError(f"{path}: a value in the grid is listed twice.")
    return jobs, settings.resources


def _refuse_if_all_are_wrong(base: dict[str, Any], points: list[dict[str, Any]], path: Path) -> None:
    """A mistake in one value of the grid fails only its own runs. A large grid is judged by a sample."""
    problem = None
    for point in [points[0], *random.Random(0).sample(points[1:], min(len(points) - 1, MOST_POINTS_TRIED))]:
        try:
            load_config(layered(base, point))
            return
        except ArgmaxError as error:
            problem = problem or error
    raise ArgmaxError(f"{path}: {problem}")


def _folder_name(point: dict[str, Any]) -> str:
    """Readable, and with a hash wherever making it safe could make two alike."""
    exact = ",".join(f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in point.items())
    safe = re.sub(r"[^\w.,=+-]+", "_", exact, flags=re.ASCII)[:LONGEST_NAME]
    return (exact or "base") if safe == exact else f"{safe}-{hashlib.sha256(exact.encode()).hexdigest()[:6]}"
