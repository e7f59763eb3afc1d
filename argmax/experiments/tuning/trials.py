"""A tuning's trials, and the file `trials.json`, from which a tuning resumes."""

import json
import statistics
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from argmax.config.layers import flatten
from argmax.config.schema import RunConfig
from argmax.errors import ArgmaxError
from argmax.experiments.tuning.tuning_file import Range, Tuning
from argmax.files import write_atomically
from argmax.settings.facts import MAY_CHANGE_ON_RESUME, NOT_THE_EXPERIMENT
from argmax.settings.fields import is_within, keys_with
from argmax.storage.archive import check_format, reading
from argmax.storage.upgrade import upgrade_tuning

# What `trials.json` says that it is, and the version of its layout.
KIND = "tuning"
FORMAT = 1
TRIALS_FILE = "trials.json"


class Trial(BaseModel):
    """One point of a search space, with its scores so far.

    Its seeds are run one after another, so that pruning saves the most.
    """

    model_config = ConfigDict(defer_build=True)

    number: int
    values: dict[str, JsonValue]
    status: Literal["running", "finished", "pruned", "failed"] = "running"
    scores: list[float] = []  # the last evaluation of each seed that has finished
    curve: dict[int, float] = {}  # the mean score over the seeds so far, by progress, of which a seed is 100
    error: str | None = None

    @property
    def score(self) -> float | None:
        """The trial's mean score over its seeds, or its latest score if it was pruned. None if running or failed."""
        if self.status == "finished":
            return statistics.fmean(self.scores)
        return self.curve[max(self.curve)] if self.status == "pruned" else None


def ranked(trials: list[Trial]) -> list[Trial]:
    """The finished trials, from the best score down. Of two with equal scores, the one that learned sooner is first."""
    finished = [trial for trial in trials if trial.status == "finished"]
    return sorted(finished, key=lambda trial: (trial.score, statistics.fmean(trial.curve.values())), reverse=True)


def read_trials(path: Path, tuning: Tuning) -> list[Trial]:
    """Read the trials that are saved at `path`, or return an empty list if there is no such file.

    A file from a search with another base, space or seeds is refused, since the scores would not compare.
    """
    if not path.exists():
        return []
    with reading(path, "the trials"):
        data = _read(path)
        trials = [Trial.model_validate(trial) for trial in data["trials"]]
        saved = flatten(data["search"])
        current = flatten(_search_definition(tuning))
    changed = [key for key in saved | current if saved.get(key) != current.get(key) and not _may_change(key)]
    if changed and all(is_within(key, ["pins"]) for key in changed):
        raise ArgmaxError(
            f"the trials in {path.parent} were scored with another {changed[0].removeprefix('pins.eval.')}, so new "
            "ones would not compare. To go on, put `same_returns` back as it was. Or choose another folder with --out."
        )
    if changed:
        raise ArgmaxError(
            f"{path.parent} holds a tuning with another {', '.join(changed)}. Put that back to go on with it, or "
            "choose another folder with --out."
        )
    return trials


def is_unpinned(path: Path) -> bool:
    """Whether the tuning saved at `path` scores each trial in its own environment, and not the base config's."""
    with reading(path, "the trials"):
        return path.exists() and _read(path)["search"]["pins"] is None


def _read(path: Path) -> dict[str, Any]:
    data = json.loads(path.read_bytes())
    check_format(data, KIND, FORMAT, path)
    return upgrade_tuning(data)


def write_trials(path: Path, tuning: Tuning, trials: list[Trial]) -> None:
    """Save the trials atomically as JSON, with the base config, space and seeds that a resume must match."""
    data = {
        "kind": KIND,
        "format": FORMAT,
        "search": _search_definition(tuning),
        "trials": [x.model_dump() for x in trials],
    }
    with write_atomically(path) as file:
        file.write(json.dumps(data, indent=1).encode())


def _search_definition(tuning: Tuning) -> dict[str, Any]:
    space = {key: vars(x) if isinstance(x, Range) else x for key, x in tuning.space.items()}
    return {"base": tuning.base, "space": space, "seeds": tuning.seeds, "pins": tuning.pins}


def _may_change(key: str) -> bool:
    """Whether a dotted key of a saved search may have another value when the tuning resumes.

    A key of the base config may, if a run could go on with the change and would still be the same experiment.
    """
    section, _, name = key.partition(".")
    facts = (MAY_CHANGE_ON_RESUME, NOT_THE_EXPERIMENT)
    return section == "base" and all(is_within(name, keys_with(RunConfig, fact)) for fact in facts)
