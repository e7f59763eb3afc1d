"""What the doctor can find in a run: each cause in plain words, with the keys that cure it."""

import enum
from typing import NamedTuple


class Cause(enum.Enum):
    """A reason why a run learns badly. Each may bring on those below it, so the first that is found is the gravest."""

    NO_UPDATES = "The network was never updated"
    RATE_TOO_HIGH = "The learning rate is too high"
    DIVERGENCE = "The Q-values have diverged"
    ERROR = "An error has stopped the run"
    NARROW_RANGE = "The returns do not fit in the head's range"
    DEAD_NETWORK = "The network is dead"
    RATE_TOO_LOW = "The learning rate is too low"
    NO_REWARD = "The agent has found no reward to learn from"
    COLLAPSE = "The return has collapsed after a peak"
    ONE_ACTION = "The policy always takes one action"
    NO_BETTER_THAN_RANDOM = "The policy is no better than random play"
    STILL_IMPROVING = "The run was still improving at its end"

    @property
    def rank(self) -> int:
        """0 for the gravest cause, and counting up from there."""
        return list(Cause).index(self)


class Finding(NamedTuple):
    """A cause that a run shows.

    Attributes:
        evidence: The numbers that show it, in whole sentences.
        cures: What to change, in whole sentences that name the keys, with the likeliest first. A finding with no cures
            is only a remark: it follows from a graver one, or the run may be sound.
    """

    cause: Cause
    evidence: str
    cures: tuple[str, ...] = ()

    def __str__(self) -> str:
        return " ".join([f"{self.cause.value}.", self.evidence, *self.cures])
