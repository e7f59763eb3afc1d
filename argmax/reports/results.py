"""Reads run folders, and human-normalizes Atari scores."""

import csv
import functools
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from argmax.config.layers import flatten, value_text
from argmax.config.measures import atari_keys, differing_keys, measure_of
from argmax.config.yaml_reader import read_file
from argmax.envs.registry import atari_game
from argmax.errors import ArgmaxError
from argmax.reports.precision import warn_of_unused_precision
from argmax.storage.archive import reading
from argmax.storage.metrics_file import LOG_FILES, read_rows
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import Score, outdated_until, score_for
from argmax.storage.variant_file import RUN_NAME, Variant, variant_of

_FloatOrArray = TypeVar("_FloatOrArray", float, np.ndarray)

logger = logging.getLogger(__name__)


@dataclass
class RunResult:
    """What a report reads from one run's folder: its config, its curves and its score.

    Attributes:
        config: The run's config, by dotted key.
        curve: Rows of (step, training return). In a run that is counted in updates, it is the same as `evaluations`.
        evaluations: Rows of (step, score), or of (update, score) in a run that is counted in updates. If a resume
            changed what the score measures, the earlier ones are left out.
        steps: The step of the log's last line.
        summary: The contents of `summary.json`. It is empty unless the run is finished.
        score: The score of the final evaluation or, once the run is rescored, of its best policy.
        last_score: The last policy's score in new episodes, once the run is rescored.
        distinct_episodes: How many of the episodes behind `score` differ, if that is known.
        unit: The log's key for the run's progress: `step`, or `updates` for a run that takes no steps.
        variant: The variant of a sweep that the run belongs to, if any.
    """

    path: Path
    config: dict[str, Any]
    curve: np.ndarray
    evaluations: np.ndarray
    steps: int
    summary: dict[str, Any]
    score: float | None
    last_score: float | None = None
    unit: str = "step"
    distinct_episodes: int | None = None
    variant: Variant | None = None

    @functools.cached_property
    def logged(self) -> dict[str, np.ndarray]:
        """Every curve in the run's logs by its key, as rows of (progress, value) with progress in the run's `unit`."""
        files = [f"{LOG_FILES[unit]}.jsonl" for unit in dict.fromkeys(["step", self.unit])]
        curves: dict[str, np.ndarray] = {}
        for rows in (read_rows(self.path / name) for name in files):
            names = {name for row in rows for name in row} - {"step", self.unit}
            curves |= {name: logged_curve(rows, self.unit, name) for name in names}
        return curves

    @property
    def is_finished(self) -> bool:
        return bool(self.summary)

    @property
    def training_game(self) -> str | None:
        """The name of the Atari game that the run trained on, or None if it trained on something else."""
        return self._game_of(self.config.get("env.id"))

    @property
    def game(self) -> str | None:
        """The name of the Atari game that the run trained on and was scored on, or None if there is no such game."""
        trained_on, scored_on = self._environments
        return trained_on if trained_on == scored_on and self.training_game else None

    @property
    def task(self) -> str:
        """What the run trained on: its Atari game, or else its environment's id, or else its dataset's path.

        If its score is from another environment, the name has both, so that the score is not taken for the first's.
        """
        trained_on, scored_on = self._environments
        return trained_on if trained_on == scored_on else f"{trained_on}, scored on {scored_on}"

    @property
    def _environments(self) -> tuple[str, str]:
        """The names of what the run trained on, and of what it was scored on."""
        first = self.config.get("env.id") or self.config["demos.path"]
        second = self.config.get("eval.env.id") or first
        return self._game_of(first) or str(first), self._game_of(second) or str(second)

    def _game_of(self, env_id: str | None) -> str | None:
        return atari_game(env_id) if env_id and "env.atari.protocol" in self.config else None

    @property
    def axis_names(self) -> tuple[str, str]:
        """The x and y labels for a plot of the run's `curve`."""
        return ("updates", self.evaluation_name) if self.unit == "updates" else ("steps", "training return")

    @property
    def evaluation_name(self) -> str:
        """The y label for a plot of the run's `evaluations`."""
        return self.scored_by.curve_label

    @property
    def scored_by(self) -> Score:
        """What the run is judged by: its mean return, or a fitted Q value if it has no environment."""
        return score_for("env.id" in self.config)

    @property
    def length(self) -> int:
        """The number of steps that the run's config asks for, or of updates if the run is counted in those."""
        return int(self.config["steps" if self.unit == "step" else "demos.pretrain_updates"])


RunGroups = dict[str, dict[str, list[RunResult]]]
"""Runs by task, and then by their group's label. The runs of a group have the same settings, and different seeds."""


def score_name(groups: RunGroups) -> str:
    """A column's heading for the runs' scores: "mean return", "fitted Q value" (with no environment), or both."""
    runs = [run for by_label in groups.values() for runs in by_label.values() for run in runs]
    return " or ".join(dict.fromkeys(run.scored_by.label for run in runs))


def scores_of(runs: Iterable[RunResult]) -> list[float]:
    """The scores of those runs that have one."""
    return [run.score for run in runs if run.score is not None and math.isfinite(run.score)]


def read_result(path: Path) -> RunResult:
    """Read the run in the folder `path`, finished or not. Raises `ArgmaxError` if its files cannot be read."""
    with reading(path, "the run"):
        data = read_file(path / "config.yaml").data
        if not isinstance(data, dict):
            raise ValueError("config.yaml holds no keys")
        config = flatten(data)
        rows = read_rows(path / "metrics.jsonl")
        summary = RunFolder(path).read_summary()
        if not rows and b"\n" in (path / "metrics.jsonl").read_bytes():
            raise ValueError("no line of metrics.jsonl can be read")
        steps = int(rows[-1]["step"]) if rows else 0
        outdated = outdated_until(summary)
        summary = summary if summary.get("finished") and summary["steps"] >= steps else {}
        has_data = "demos.path" in config
        if "env.id" in config or not has_data:
            config["env.id"] = str(config["env.id"])
        score = score_for("env.id" in config)
        unit = "updates" if has_data and not config.get("steps") else "step"
        evaluations = logged_curve(rows, unit, score.metric)
        evaluations = evaluations[evaluations[:, 0] > outdated.get(unit, -1)]
        curve = evaluations if unit == "updates" else logged_curve(rows, "step", "return")
        distinct = rows[-1].get("eval_distinct_episodes") if summary and rows else None
        final = score.last_in(summary)
        return RunResult(
            path, config, curve, evaluations, steps, summary, final, None, unit, distinct, variant_of(path)
        )


def logged_curve(rows: Iterable[dict[str, Any]], x: str, y: str) -> np.ndarray:
    """The values of the keys `x` and `y` in each line of a log that has a `y`, as (lines, 2)."""
    return np.array([(row.get(x, 0), row[y]) for row in rows if row.get(y) is not None], float).reshape(-1, 2)


def find_results(folders: Iterable[Path]) -> list[RunResult]:
    """Read every run at any depth under `folders`, once each. Raises `ArgmaxError` for a folder that has none."""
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


def runs_not_begun(folders: Iterable[Path], results: Sequence[RunResult]) -> tuple[list[RunResult], list[Path]]:
    """The runs that a sweep under `folders` has queued, but that failed at their start or are still waiting.

    Returns an empty result for each that has another seed in `results` to take its settings from, and the folders
    that have no such seed.
    """
    begun = {run.path for run in results}
    siblings = {run.path.parent: run for run in results if RUN_NAME.fullmatch(run.path.name)}
    queued = {file.resolve().with_suffix("") for folder in folders for file in folder.rglob("seed=*.yaml")}
    empty = []
    unknown = set()
    for path in sorted(queued - begun):
        if name := RUN_NAME.fullmatch(path.name):
            if (like := siblings.get(path.parent)) is None:
                unknown.add(path.parent)
                continue
            nothing: dict[str, Any] = {"steps": 0, "summary": {}, "score": None, "distinct_episodes": None}
            nothing |= {"curve": np.empty((0, 2)), "evaluations": np.empty((0, 2))}
            empty.append(replace(like, path=path, config=like.config | {"seed": int(name[1])}, **nothing))
    return empty, sorted(unknown)


@functools.cache
def published_scores(name: str) -> dict[str, dict[str, float]]:
    """Read the CSV file of published Atari scores called `name` in this package, by game and then by column.

    Each file's first lines credit its sources.
    """
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {row.pop("game"): {column: float(score) for column, score in row.items()} for row in rows}


def as_human_normalized(game: str, score: _FloatOrArray) -> _FloatOrArray:
    """Rescale a score on an Atari game, or an array of scores, so that 0 is random play and 1 a human tester."""
    known = published_scores("atari_scores.csv")[game]
    normalized: _FloatOrArray = (score - known["random"]) / (known["human"] - known["random"])
    return normalized


def human_normalized(groups: RunGroups) -> dict[str, list[np.ndarray]]:
    """Each group's human-normalized scores, as an array of runs for each Atari game that all groups have finished.

    0 is random play, and 1 a human tester. The result is empty if the groups share fewer than two games.
    """
    known = published_scores("atari_scores.csv")
    finished: dict[str, dict[str, list[RunResult]]] = defaultdict(dict)
    for game in sorted(groups.keys() & known.keys()):
        for label, runs in groups[game].items():
            if scored := [run for run in runs if run.game and run.score is not None]:
                finished[label][game] = scored
    for label, by_game in finished.items():
        pooled = [run for runs in by_game.values() for run in runs]
        _refuse_mixed_protocols(label, pooled)
        if len(by_game) > 1 and len(lengths := {run.length for run in pooled}) > 1:
            logger.warning("The aggregates of '%s' pool runs of %d to %d steps.", label, min(lengths), max(lengths))
    shared = sorted(set.intersection(*map(set, finished.values()))) if finished else []
    if left_out := sorted({game for by_game in finished.values() for game in by_game} - set(shared)):
        logger.warning("Not every group has finished %s, so the aggregates leave that out.", ", ".join(left_out))
    if len(shared) < 2:
        return {}
    games = {run.game for by_label in groups.values() for runs in by_label.values() for run in runs if run.game}
    if unknown := sorted(games - known.keys()):
        logger.warning("No human score is known for %s, so the aggregates leave that out.", ", ".join(unknown))
    return {
        label: [as_human_normalized(game, np.array([run.score for run in by_game[game]])) for game in shared]
        for label, by_game in finished.items()
    }


def _refuse_mixed_protocols(label: str, runs: list[RunResult]) -> None:
    """Refuse to aggregate runs on several games that were not all trained and scored under one protocol."""
    in_training = [{key: value_text(value) for key, value in atari_keys(run.config).items()} for run in runs]
    in_evaluation = [measure_of(run.config, run.scored_by) | {"env.id": ""} for run in runs]
    for stage, protocols in (("training", in_training), ("evaluation", in_evaluation)):
        for run, protocol in zip(runs, protocols, strict=True):
            if keys := differing_keys([protocols[0], protocol]):
                raise ArgmaxError(
                    f"'{label}' would pool different Atari protocols: in {stage}, {keys[0]} is "
                    f"{protocols[0].get(keys[0])} in {runs[0].path} and {protocol.get(keys[0])} in {run.path}. Report "
                    "them separately."
                )
