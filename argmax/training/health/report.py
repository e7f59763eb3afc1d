"""What `argmax doctor RUN` says of the runs in a folder."""

import textwrap
from pathlib import Path
from typing import NamedTuple

from argmax.errors import ArgmaxError
from argmax.storage.run_folder import RunFolder
from argmax.training.health import names
from argmax.training.health.diagnosis import diagnose, read_history
from argmax.training.health.findings import Cause, Finding
from argmax.training.health.history import History

LINE_WIDTH = 100


class Examination(NamedTuple):
    """One run's history, and the findings about it with the gravest first. `name` is its folder."""

    name: str
    history: History
    findings: list[Finding]

    @property
    def gravest(self) -> Cause | None:
        """The cause of the first finding that calls for a change. None for a run that looks sound."""
        return next((finding.cause for finding in self.findings if finding.cures), None)

    @property
    def outline(self) -> str:
        """A few sentences on how far the run has come, what it scores, and what could not be checked."""
        history = self.history
        length = history.config.length
        place = history.place(history.position)
        sentences = [f"It finished at {place}." if history.is_finished else f"It is at {place} of {length.amount:,}."]
        if failure := history.failure:
            sentences = [f"It failed at {history.place(getattr(failure, history.unit))} of {length.amount:,}."]
        if scores := history.scores:
            kind = "evaluation" if history.is_evaluated else "training"
            is_measured = history.curve(names.RANDOM_RETURN)
            source = "Random play scores" if is_measured else "Its first, nearly random episodes scored"
            sentences.append(f"Its latest {kind} return is {scores[-1].mean:.4g}.")
            sentences += [f"{source} {floor.mean:.4g}."] if (floor := history.floor) else []
        if not (history.is_half_done or history.beats_random):
            sentences.append("It is too early to judge its returns.")
        elif history.beats_random is None:
            sentences.append("Its log cannot show whether it beats random play.")
        if not history.curve(names.WEIGHT_SIZE) and history.updates:
            sentences.append("Its log has no vital signs, so only its returns, its Q-values and its rate were checked.")
        return " ".join(sentences + ([] if self.gravest else ["Nothing looks wrong."]))

    def __str__(self) -> str:
        lines = [self.name, _paragraph(self.outline, "  ", "  ")]
        for number, finding in enumerate(self.findings, 1):
            lines.append(_paragraph(f"{finding.cause.value}. {finding.evidence}", f"  {number}. ", "     "))
            lines += [_paragraph(cure, "     - ", "       ") for cure in finding.cures]
        return "\n".join(lines)


def examine(folder: Path) -> list[Examination]:
    """Examine the run in a folder, or every run at any depth under it. Raises `ArgmaxError` if there is none."""
    configs = [own] if (own := folder / "config.yaml").exists() else sorted(folder.rglob("config.yaml"))
    paths = [config.parent for config in configs if _has_begun(config.parent)]
    if not paths:
        raise ArgmaxError(f"there is no run in {folder}: no folder there has config.yaml and metrics.jsonl.")
    histories = {str(path): read_history(path) for path in paths}
    return [Examination(name, history, diagnose(history)) for name, history in histories.items()]


def _has_begun(path: Path) -> bool:
    return any(path.glob("*.jsonl")) or RunFolder(path).failure_file.exists()


def _paragraph(text: str, first_indent: str, indent: str) -> str:
    return textwrap.fill(text, LINE_WIDTH, initial_indent=first_indent, subsequent_indent=indent)
