"""Reads run folders, and groups them by what differs in their configs."""

import csv
import functools
import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from argmax.config.layers import flatten, value_text
from argmax.config.schema import RunConfig
from argmax.config.yaml_reader import read_file
from argmax.envs.registry import atari_game
from argmax.errors import ArgmaxError
from argmax.reports.precision import warn_of_unused_precision
from argmax.settings.facts import NOT_THE_EXPERIMENT
from argmax.settings.fields import is_within, keys_with
from argmax.storage.archive import reading
from argmax.storage.metrics_file import LOG_FILES, read_rows
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import Score, score_for

logger = logging.getLogger(__name__)


@dataclass
class Result:
    path: Path
    config: dict[str, Any]  # by dotted key
    curve: np.ndarray  # (step, training return) for each line that has one
    evaluations: np.ndarray  # (step, score). In a run counted in updates, both are (update, score)
    steps: int
    summary: dict[str, Any]  # empty unless the run is finished
    score: float | None  # of the final evaluation or, once rescored, of the best policy
    last_score: float | None = None  # once rescored
    unit: str = "step"  # what it is counted in, by its name in the log: `updates` if it took no steps

    @functools.cached_property
    def logged(self) -> dict[str, np.ndarray]:
        """By name, every curve in its log, as (step, value) with the step in the run's `unit`."""
        files = [f"{LOG_FILES[unit]}.jsonl" for unit in dict.fromkeys(["step", self.unit])]
        curves: dict[str, np.ndarray] = {}
        for rows in (read_rows(self.path / name) for name in files):
            names = {name for row in rows for name in row} - {"step", self.unit}
            curves |= {name: _curve(rows, self.unit, name) for name in names}
        return curves

    @property
    def is_finished(self) -> bool:
        return bool(self.summary)

    @property
    def game(self) -> str | None:
        return atari_game(self.config["env.id"]) if "env.atari.protocol" in self.config else None

    @property
    def task(self) -> str:
        return self.game or str(self.config.get("env.id") or self.config["demos.path"])

    @property
    def axis_names(self) -> tuple[str, str]:
        """Of `curve`."""
        return ("updates", self.evaluation_name) if self.unit == "updates" else ("steps", "training return")

    @property
    def evaluation_name(self) -> str:
        return self.scored_by.curve_label

    @property
    def scored_by(self) -> Score:
        """What its `score` and its `evaluations` are."""
        return score_for("env.id" in self.config)

    @property
    def length(self) -> int:
        """How long its config says that it is, in its `unit`."""
        return int(self.config["steps" if self.unit == "step" else "demos.pretrain_updates"])


Groups = dict[str, dict[str, list[Result]]]
"""Runs by task, and then by label."""


def score_name(groups: Groups) -> str:
    """What the runs' scores are. A run with no environment has only an estimate."""
    runs = [run for by_label in groups.values() for runs in by_label.values() for run in runs]
    return " or ".join(dict.fromkeys(run.scored_by.label for run in runs))


def read_result(path: Path) -> Result:
    with reading(path, "the run"):
        if not isinstance(data := read_file(path / "config.yaml").data, dict):
            raise ValueError("config.yaml holds no keys")
        config, rows, summary = flatten(data), read_rows(path / "metrics.jsonl"), RunFolder(path).read_summary()
        if not rows and b"\n" in (path / "metrics.jsonl").read_bytes():
            raise ValueError("no line of metrics.jsonl can be read")
        steps = int(rows[-1]["step"]) if rows else 0
        summary = summary if summary.get("finished") and summary["steps"] >= steps else {}
        has_data = "demos.path" in config
        if "env.id" in config or not has_data:
            config["env.id"] = str(config["env.id"])
        score = score_for("env.id" in config)
        unit = "updates" if has_data and not config.get("steps") else "step"
        evaluations = _curve(rows, unit, score.metric)
        curve = evaluations if unit == "updates" else _curve(rows, "step", "return")
        return Result(path, config, curve, evaluations, steps, summary, score.last_in(summary), unit=unit)


def _curve(rows: Iterable[dict[str, Any]], x: str, y: str) -> np.ndarray:
    return np.array([(row.get(x, 0), row[y]) for row in rows if row.get(y) is not None], float).reshape(-1, 2)


def find_results(folders: Iterable[Path]) -> list[Result]:
    paths: set[Path] = set()
    for folder in folders:
        found = {log.parent.resolve() for log in folder.rglob("metrics.jsonl") if log.with_name("config.yaml").exists()}
        if not found:
            raise ArgmaxError(f"there is no run in {folder}: no folder there has config.yaml and metrics.jsonl.")
        paths |= found
    results = [read_result(path) for path in sorted(paths)]
    for result in results:
        warn_of_unused_precision(str(result.path), result.config.get("precision"), result.summary)
    return results


def group(results: Sequence[Result]) -> Groups:
    keys, groups = _telling_keys(results), Groups()
    for result in results:
        parts = [_text(result, key) if key == "agent.name" else f"{key}={_text(result, key)}" for key in keys]
        runs = groups.setdefault(result.task, {}).setdefault(", ".join(parts), [])
        if twin := next((run for run in runs if run.config.get("seed") == result.config.get("seed")), None):
            logger.warning("%s has the same settings and seed as %s, and is left out.", result.path, twin.path)
        else:
            runs.append(result)
    return {task: dict(sorted(by_label.items())) for task, by_label in sorted(groups.items())}


@functools.cache
def published_scores(name: str) -> dict[str, dict[str, float]]:
    """One of the tables beside this file, by game and then by column. Its first lines credit its sources."""
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {row.pop("game"): {column: float(score) for column, score in row.items()} for row in rows}


def as_human_normalized(game: str, score: Any) -> Any:
    """Of one score or an array: 0 is random play, and 1 a human tester."""
    known = published_scores("atari_scores.csv")[game]
    return (score - known["random"]) / (known["human"] - known["random"])


def human_normalized(groups: Groups) -> dict[str, list[np.ndarray]]:
    """By label, the scores on each Atari game that all labels have finished: 0 is random play, and 1 a human tester."""
    known = published_scores("atari_scores.csv")
    finished: dict[str, dict[str, list[Result]]] = defaultdict(dict)
    for game in sorted(groups.keys() & known.keys()):
        for label, runs in groups[game].items():
            if scored := [run for run in runs if run.game and run.score is not None]:
                finished[label][game] = scored
    for label, by_game in finished.items():
        _refuse_mixed_protocols(label, [run for runs in by_game.values() for run in runs])
    shared = sorted(set.intersection(*map(set, finished.values()))) if finished else []
    if left_out := sorted({game for by_game in finished.values() for game in by_game} - set(shared)):
        logger.warning("Not every group has finished %s, so the aggregates leave that out.", ", ".join(left_out))
    return {
        label: [as_human_normalized(game, np.array([run.score for run in by_game[game]])) for game in shared]
        for label, by_game in (finished.items() if len(shared) > 1 else ())
    }


def _refuse_mixed_protocols(label: str, runs: list[Result]) -> None:
    for run, key in itertools.product(runs, [key for key in runs[0].config if key.startswith("env.atari.")]):
        if run.config.get(key) != runs[0].config[key]:
            raise ArgmaxError(
                f"'{label}' would pool different Atari protocols: {key} is {_text(runs[0], key)} in {runs[0].path} and "
                f"{_text(run, key)} in {run.path}. Report them separately."
            )


def _telling_keys(results: Sequence[Result]) -> list[str]:
    """The keys that tell a task's configs apart. One that follows from earlier ones, as a preset's do, is left out."""
    names = dict.fromkeys(key for result in results for key in result.config)
    chosen = ["agent.name"]

    def kinds(keys: list[str]) -> int:
        return len({(result.task, *(_text(result, key) for key in keys)) for result in results})

    for key in names:
        if (
            not is_within(key, keys_with(RunConfig, NOT_THE_EXPERIMENT))
            and key != "env.id"
            and kinds([*chosen, key]) > kinds(chosen)
        ):
            chosen.append(key)
    return chosen


def _text(result: Result, key: str) -> str:
    return value_text(result.config.get(key))
