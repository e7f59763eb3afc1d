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
    """Facts about a run that only its device and its environment can tell, and not its config.

    With the defaults, none of these facts makes a config key count as having no effect.

    Attributes:
        is_on_cpu: The networks run on the CPU.
        has_other_env_count: The number of environments differs from `env.num_envs`.
        has_room_for_all_frames: The replay would hold as many frames with one frame a step as with its setting.
        has_no_image: No part of an observation is an image.
        observes_one_array: An observation is a single array, and not made of parts.
        has_no_bins: No part of an action is a Box that is cut into bins.
        has_no_players: The environment is not a game with several players.
    """

    is_on_cpu: bool = False
    has_other_env_count: bool = False
    has_room_for_all_frames: bool = False
    has_no_image: bool = False
    observes_one_array: bool = False
    has_no_bins: bool = False
    has_no_players: bool = False


class KeyContext(NamedTuple):
    """What a condition on a key may look at: the key's own section, the whole config, and the facts of the run."""

    section: Any
    config: Any
    run: RunFacts


@dataclass(frozen=True)
class IdleIf:
    """Marks a config key as having no effect while `condition` holds. A user who sets it is warned, with `reason`.

    The condition is asked only if the key is set. Of a key's several conditions, the first that holds is reported.
    """

    condition: Callable[[KeyContext], object]
    reason: str


@dataclass(frozen=True)
class FixedByWeights:
    """Marks a config key whose value must stay as it was in training for a policy's weights to mean anything.

    Loading the policy cannot override the key, and `init_from` brings its value along with that `part` of the network.
    """

    part: Literal["layers", "recurrence", "head", "units", "observations", "actions"]


@dataclass(frozen=True)
class LastsTheRun:
    """Marks a config key as a number of steps that defaults to the run's `steps`.

    If `needed_by` names a sibling key, the default applies only when the sibling is set.
    """

    needed_by: str | None = None


@dataclass(frozen=True)
class EndOf:
    """Marks a config key as the last value of a falling schedule, whose first value is in the sibling key `start`."""

    start: str


@dataclass(frozen=True)
class Flag:
    """A fact about a config key that has no parameters: a key either has it or does not."""

    name: str


MAY_CHANGE_ON_RESUME = Flag("may change on resume")
"""A run can go on with another value for the key."""
CHANGES_RETURN = Flag("changes the return")
"""The key changes what an evaluation's mean return measures, so returns do not compare across its values."""
CHANGES_ESTIMATE = Flag("changes the estimate")
"""The key changes what the value estimated from logged data measures, which scores a run with no environment."""
NOT_THE_EXPERIMENT = Flag("not the experiment")
"""Runs that differ only in such keys are repeats of one experiment, so a report groups them together."""
NULL_CHANGES_NOTHING = Flag("null changes nothing")
"""In a file or an override, `null` leaves this optional section as it is. It turns any other optional section off."""
