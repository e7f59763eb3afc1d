"""A tuning's trials, and `trials.json`, from which it goes on."""

import json
import statistics
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from argmax.config.layers import flatten
from argmax.errors import ArgmaxError
from argmax.experiments.tuning.tuning_file import Range, Tuning
from argmax.files import write_atomically
from argmax.storage.archive import check_format, reading

KIND, FORMAT = "tuning", 1


class Trial(BaseModel):
    """One point of the space. Its seeds are run one after another, so that pruning saves the most."""

    model_config = ConfigDict(defer_build=True)

    number: int
    values: dict[str, JsonValue]
    status: Literal["running", "finished", "pruned", "failed"] = "running"
    scores: list[float] = []  # the last evaluation of each seed that has finished
    curve: dict[int, float] = {}  # the mean score over its seeds so far, by progress; each seed adds 100 to that
    error: str | None = None

    @property
    def score(self) -> float | None:
        """For a trial that was pruned, as far as it got."""
        if self.status == "finished":
            return statistics.fmean(self.scores)
        return self.curve[max(self.curve)] if self.status == "pruned" else None


def ranked(trials: list[Trial]) -> list[Trial]:
    """Those that have finished, from the best down. Of two equal scores, the one that learned sooner is better."""
    finished = [trial for trial in trials if trial.status == "finished"]
    return sorted(finished, key=lambda trial: (trial.score, statistics.fmean(trial.curve.values())), reverse=True)


def read_trials(path: Path, tuning: Tuning) -> list[Trial]:
    """None yet, if there is no such file. One of another search is refused, since their scores would not compare."""
    if not path.exists():
        return []
    with reading(path, "the trials"):
        data = json.loads(path.read_bytes())
        check_format(data, KIND, FORMAT, path)
        trials = [Trial.model_validate(trial) for trial in data["trials"]]
        then, now = flatten(data["search"]), flatten(_search(tuning))
    if changed := [key for key in then | now if then.get(key) != now.get(key) and not _may_change(key)]:
        raise ArgmaxError(
            f"{path.parent} holds a tuning with another {', '.join(changed)}. Put that back to go on with it, or "
            "choose another folder with --out."
        )
    return trials


def write_trials(path: Path, tuning: Tuning, trials: list[Trial]) -> None:
    data = {"kind": KIND, "format": FORMAT, "search": _search(tuning), "trials": [x.model_dump() for x in trials]}
    with write_atomically(path) as file:
        file.write(json.dumps(data, indent=1).encode())


def _search(tuning: Tuning) -> dict[str, Any]:
    space = {key: vars(x) if isinstance(x, Range) else x for key, x in tuning.space.items()}
    return {"base": tuning.base, "space": space, "seeds": tuning.seeds}


def _may_change(key: str) -> bool:
    return key.startswith(("base.device", "base.threads", "base.checkpoint.", "base.log.trackers"))
