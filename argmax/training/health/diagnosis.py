"""Reads a run's history from its folder, and applies the doctor's rules to it."""

from pathlib import Path

from argmax.config.schema import RunConfig
from argmax.config.yaml_reader import read_file
from argmax.envs.encoding.players import players_of
from argmax.errors import ArgmaxError
from argmax.settings.validation import validate
from argmax.storage.archive import reading
from argmax.storage.policy_file import read_policy
from argmax.storage.run_folder import RunFolder
from argmax.storage.scores import outdated_until
from argmax.training.health import learning_rules, return_rules
from argmax.training.health.findings import Cause, Finding
from argmax.training.health.history import History
from argmax.training.logs.log_files import BEFORE_THE_LOG, rows_after

RULES = (
    learning_rules.no_updates,
    learning_rules.divergence,
    learning_rules.error,
    learning_rules.narrow_range,
    learning_rules.dead_network,
    learning_rules.rate_too_low,
    learning_rules.no_reward,
    return_rules.collapse,
    return_rules.one_action,
    return_rules.no_better_than_random,
    return_rules.still_improving,
)
BAD_RETURNS = (Cause.COLLAPSE, Cause.ONE_ACTION, Cause.NO_BETTER_THAN_RANDOM)
HARM_OF_A_HIGH_RATE = (Cause.DIVERGENCE, Cause.NARROW_RANGE, Cause.DEAD_NETWORK, *BAD_RETURNS)


def diagnose(history: History) -> list[Finding]:
    """All that the rules find in a run, with the gravest first."""
    findings = [finding for rule in RULES if (finding := rule(history))]
    has_symptoms = any(finding.cures and finding.cause in HARM_OF_A_HIGH_RATE for finding in findings)
    if too_high := learning_rules.rate_too_high(history, has_symptoms):
        findings = [too_high, *(finding for finding in findings if finding.cause is not Cause.RATE_TOO_LOW)]
    findings.sort(key=lambda finding: (not finding.cures, finding.cause.rank))
    # A bad return is explained by a graver cause, and its own cures would only lead away from that.
    return findings[:1] + [one._replace(cures=()) if one.cause in BAD_RETURNS else one for one in findings[1:]]


def read_history(path: Path) -> History:
    """The history of the run in a folder, finished or not. It imports none of the code that the run names."""
    folder = RunFolder(path)
    with reading(path, "the run"):
        document = read_file(folder.config_file)
        config = validate(RunConfig, document.data, lambda key: f"{document.places.get(key, folder.config_file)}: ")
        summary = folder.read_summary()
        history = History(config, _is_game(folder), outdated_until(summary))
        for _, row in rows_after(path, BEFORE_THE_LOG):
            history.add(row)
        history.failure = folder.read_failure()
        is_at_end = summary.get("finished") and summary[config.length.unit] >= history.position
        history.is_finished = bool(is_at_end) and history.failure is None
    return history


def _is_game(folder: RunFolder) -> bool:
    """Whether the run's last policy is that of a game's players. False if it has saved none that can be read."""
    try:
        return bool(players_of(read_policy(folder.last).observation_space))
    except ArgmaxError:
        return False
