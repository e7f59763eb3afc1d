"""Applies the doctor's rules to a run: to its folder, or to its log while it trains."""

import logging
from pathlib import Path

from argmax.config.schema import RunConfig
from argmax.config.yaml_reader import read_file
from argmax.envs.encoding.players import players_of
from argmax.errors import ArgmaxError
from argmax.settings.validation import validate
from argmax.storage.archive import reading
from argmax.storage.policy_file import read_policy
from argmax.storage.run_folder import RunFolder
from argmax.training.driver.driver import Pause, PeriodicTask
from argmax.training.health import learning_rules, names, return_rules
from argmax.training.health.findings import Cause, Finding
from argmax.training.health.history import History
from argmax.warn_once import WarnOnce

RULES = (
    learning_rules.no_updates,
    learning_rules.divergence,
    learning_rules.dead_network,
    learning_rules.rate_too_low,
    learning_rules.no_reward,
    return_rules.collapse,
    return_rules.one_action,
    return_rules.no_better_than_random,
    return_rules.still_improving,
)
SAID_AT_ONCE = (Cause.RATE_TOO_HIGH, Cause.DIVERGENCE, Cause.DEAD_NETWORK, Cause.RATE_TOO_LOW, Cause.NO_REWARD)
SAID_AT_THE_END = (Cause.COLLAPSE, Cause.ONE_ACTION, Cause.NO_BETTER_THAN_RANDOM)  # a sound run passes through these
HARM_OF_A_HIGH_RATE = (Cause.DIVERGENCE, Cause.DEAD_NETWORK, *SAID_AT_THE_END)
FEWEST_UPDATES = 1000  # before which a run says nothing by itself, so that a short trial of a program stays quiet

logger = logging.getLogger(__name__)


def diagnose(history: History) -> list[Finding]:
    """All that the rules find in a run, with the gravest first."""
    findings = [finding for rule in RULES if (finding := rule(history))]
    has_symptoms = any(finding.cures and finding.cause in HARM_OF_A_HIGH_RATE for finding in findings)
    if too_high := learning_rules.rate_too_high(history, has_symptoms):
        findings = [too_high, *(finding for finding in findings if finding.cause is not Cause.RATE_TOO_LOW)]
    findings.sort(key=lambda finding: (not finding.cures, finding.cause.rank))
    # A bad return is explained by a graver cause, and its own cures would only lead away from that.
    return findings[:1] + [one._replace(cures=()) if one.cause in SAID_AT_THE_END else one for one in findings[1:]]


def read_history(path: Path) -> History:
    """The history of the run in a folder, finished or not. It imports none of the code that the run names."""
    folder = RunFolder(path)
    with reading(path, "the run"):
        document = read_file(folder.config_file)
        config = validate(RunConfig, document.data, lambda key: f"{document.places.get(key, folder.config_file)}: ")
        summary = folder.read_summary()
        history = History(path, config, _is_game(folder), summary.get("measure_changed_at"))
        history.is_finished = bool(summary.get("finished")) and summary[config.length.unit] >= history.position
    return history


def _is_game(folder: RunFolder) -> bool:
    """Whether the run's last policy is that of a game's players. False if it has saved none that can be read."""
    try:
        return bool(players_of(read_policy(folder.last).observation_space))
    except ArgmaxError:
        return False


class Alarm(PeriodicTask):
    """Warns of a run's gravest fault as soon as its vital signs show it, and after that only of a graver one.

    Args:
        said: The names of the causes that the run warned of before it was resumed.
    """

    def __init__(self, history: History, said: list[str]) -> None:
        self._history = history
        self._warn_once = WarnOnce(logger)
        self._warn_once.topics = set(said)

    def get_state(self) -> list[str]:
        """The names of the causes that have had their warning, so that a resumed run does not repeat them."""
        return sorted(map(str, self._warn_once.topics))

    def run(self, pause: Pause) -> None:
        history = self._history
        if not (pause.row and history.config.log.vital_signs):
            return
        history.add(pause.row)
        history.is_finished = pause.is_last
        if history.updates < FEWEST_UPDATES or not (pause.is_last or names.WEIGHT_SIZE in pause.row):
            return
        causes = SAID_AT_ONCE + SAID_AT_THE_END if pause.is_last else SAID_AT_ONCE
        gravest = next((one for one in diagnose(history) if one.cures and one.cause in causes), None)
        if gravest and self._warn_once.topics.isdisjoint(cause.name for cause in list(Cause)[: gravest.cause.rank]):
            self._warn_once(gravest.cause.name, "%s `argmax doctor` on the run's folder shows more.", gravest)
