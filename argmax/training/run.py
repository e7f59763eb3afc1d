"""`Run`, the result of `argmax.train` and `argmax.resume`."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from argmax.agents.agent import Agent
from argmax.importing import require_extra
from argmax.storage.metrics_file import read_rows


class Run:
    """A finished training run, with its agent, metrics and summary. It can be passed wherever its folder's path can.

    Attributes:
        path: The run folder.
        summary: What `summary.json` holds.
    """

    def __init__(self, path: Path, summary: dict[str, Any], agent: Agent | Callable[[], Agent]) -> None:
        self.path = path
        self.summary = summary
        self._agent = agent

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        summary = self.summary
        score = self.summary.get("eval_mean_return")
        unit = "updates" if summary.get("updates") and not summary["steps"] else "steps"
        return f"<Run {self.path}: {summary[unit]:,} {unit}{'' if score is None else f', mean return {score:g}'}>"

    @functools.cached_property
    def agent(self) -> Agent:
        """The trained agent, with the weights of the run's last step."""
        return self._agent if isinstance(self._agent, Agent) else self._agent()

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The run's log: one dictionary for each line of `metrics.jsonl`."""
        return read_rows(self.path / "metrics.jsonl")

    def dataframe(self) -> Any:
        """The metrics as a pandas DataFrame, indexed by step."""
        return require_extra("pandas", "notebook", "Run.dataframe").DataFrame(self.metrics).set_index("step")

    def plot(self) -> Any:
        """The learning curve, as a Matplotlib figure."""
        from argmax.reports import plots, results  # here, because Matplotlib is slow to import

        return plots.one_run(results.read_result(self.path))
