"""Tells whether two episodes were the same game, without keeping their steps."""

import hashlib
from collections.abc import Sequence

from argmax.playing.episodes import PlayedStep


class Fingerprint:
    """A hash of one episode's observations, actions and rewards.

    The steps before the first reward are left out if they are less than half of the episode. Atari's no-op starts
    often do no more than shorten a game's opening, after which the very same game is played.

    Attributes:
        start: A hash of the episode's first observation. None where it does not show how the episode starts.
    """

    def __init__(self) -> None:
        self.start: bytes | None = None
        self._opening = hashlib.sha256()
        self._rest = hashlib.sha256()
        self._opening_steps = 0
        self._later_steps = 0

    def add(self, step: PlayedStep) -> None:
        """Take in the episode's next step."""
        transitions = step.transitions
        reward = transitions.scores[step.row]
        if self.start is None and not step.has_few_starts:
            self.start = hashlib.sha256(transitions.observations[step.row].tobytes()).digest()
        if self._later_steps or reward:
            self._later_steps += 1
            part = self._rest
        else:
            self._opening_steps += 1
            part = self._opening
        part.update(
            transitions.observations[step.row].tobytes() + transitions.actions[step.row].tobytes() + reward.tobytes()
        )

    def digest(self) -> bytes:
        """Bytes that are equal for two episodes if they were the same game."""
        opening = b"" if self._opening_steps < self._later_steps else self._opening.digest()
        return opening + self._rest.digest()


def involve_chance(fingerprints: Sequence[Fingerprint]) -> bool:
    """Whether episodes that started alike became different games, as in a bandit, so that repeats are coincidences."""
    games = {(fingerprint.start, fingerprint.digest()) for fingerprint in fingerprints if fingerprint.start}
    return len({start for start, _ in games}) < len(games)
