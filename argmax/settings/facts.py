"""What Argmax must know about a config key, other than its type. Each fact goes in the annotation of the key's field:

    alpha: Annotated[Fraction, IdleIf(lambda at: not at.section.prioritized, "replay.prioritized is off")] = 0.6

Code that needs all the keys with some fact asks `fields.keys_with`, so nobody keeps a list of keys. A fact about a
section holds for all of its keys.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple


@dataclass(frozen=True)
class RunFacts:
    """What only a run's device and environment can tell, and not its config. The defaults make no key idle."""

    is_on_cpu: bool = False
    has_other_env_count: bool = False  # than `env.num_envs`
    has_small_frames: bool = False
    has_no_image: bool = False
    observes_one_array: bool = False


class KeyContext(NamedTuple):
    """What a condition on a key may look at: the key's own section, the whole config, and the facts of the run."""

    section: Any
    config: Any
    run: RunFacts


@dataclass(frozen=True)
class IdleIf:
    """The key has no effect while the condition holds, so a user who sets it is warned, with the reason.

    The condition is asked only if the key is set. Of a key's several conditions, the first that holds is reported.
    """

    condition: Callable[[KeyContext], object]
    reason: str


@dataclass(frozen=True)
class FixedByWeights:
    """A policy's weights mean something only with the key's value as it was in training.

    So loading the policy cannot override the key, and `init_from` brings its value along with that part of the network.
    """

    part: Literal["layers", "recurrence", "head", "units", "observations"]


@dataclass(frozen=True)
class LastsTheRun:
    """The key is a number of steps that defaults to the run's `steps`, provided that its sibling `needed_by` is set."""

    needed_by: str | None = None


@dataclass(frozen=True)
class EndOf:
    """The key is the last value of a falling schedule, whose first value is its sibling `start`."""

    start: str


@dataclass(frozen=True)
class Flag:
    """A fact that needs no detail."""

    name: str


MAY_CHANGE_ON_RESUME = Flag("may change on resume")
"""A run can go on with another value for the key."""
CHANGES_RETURN = Flag("changes the return")
"""The key changes what an evaluation's mean return measures, so returns do not compare across its values."""
CHANGES_ESTIMATE = Flag("changes the estimate")
"""Likewise for the value that is estimated from logged data, which is the score of a run with no environment."""
NOT_THE_EXPERIMENT = Flag("not the experiment")
"""Runs that differ only in such keys are repeats of one experiment, so a report groups them together."""
NULL_CHANGES_NOTHING = Flag("null changes nothing")
"""In a file or an override, `null` leaves this optional section as it is. It turns any other optional section off."""
