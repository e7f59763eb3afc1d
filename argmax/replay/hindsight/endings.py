"""Works out, from the episodes that were played, whether reaching a goal ends an episode, and from how near."""

import math
from dataclasses import dataclass

import numpy as np

# A step's *shortfall* is how much less reward it got than it would have right at its goal. These stand in its place
# where it is known whether and why the step ended its episode.
WENT_ON = -math.inf  # the step did not terminate its episode
BY_GOAL = 0.0  # it did so because of its goal
WHATEVER_THE_GOAL = math.inf  # it would have under any goal, as a crash does
NEVER = -1.0  # a `reach` that no real shortfall is within
SAME = 0.999  # shortfalls whose ratio is nearer to 1 than this differ only by rounding


@dataclass
class Endings:
    """What the steps so far have shown of how episodes end. It serves where `compute_terminated` does not.

    Attributes:
        has_function: Whether `compute_terminated` is there to use, as far as is known, and has agreed with every step.
        largest_ending: The largest shortfall at which an episode has ended at its goal.
        least_going_on: The least shortfall after which an episode has gone on.
        largest_going_on: The largest such.
    """

    has_function: bool = True
    largest_ending: float = NEVER
    least_going_on: float = math.inf
    largest_going_on: float = 0.0

    @property
    def reach(self) -> float:
        """The largest shortfall at which a goal ends the episode.

        Until a real goal has been reached, one is taken to end it if the reward is the same everywhere short of it.
        """
        if self.least_going_on <= 0:
            return NEVER
        is_sparse = SAME * self.largest_going_on <= self.least_going_on
        return max(self.largest_ending, 0.0 if is_sparse else NEVER)

    def have_failed(self, kept: np.ndarray) -> np.ndarray:
        """Whether steps would have ended their episodes under any goal, from what `note` returned for them."""
        goals_never_end = self.least_going_on <= 0 and not self.has_function
        return kept > (NEVER if goals_never_end else max(self.reach, BY_GOAL))

    def note(self, shortfall: float, terminated: bool, is_success: bool | None, predicted: bool | None) -> float:
        """Learn from a real step, and return the shortfall to keep of it, for `have_failed`.

        Args:
            is_success: What its `info` says, if anything.
            predicted: What `compute_terminated` says of it, or None if there is no such function.
        """
        has_reached = shortfall <= 0 if is_success is None else is_success
        if predicted is None or (predicted != terminated and (predicted or has_reached)):
            self.has_function = False
        if not terminated:
            self.least_going_on = min(self.least_going_on, 0.0 if has_reached else shortfall)
            self.largest_going_on = max(self.largest_going_on, shortfall)
            if self.largest_ending >= SAME * self.least_going_on:  # that end had another cause after all
                self.largest_ending = NEVER
            return WENT_ON
        if is_success is not False and shortfall < SAME * self.least_going_on:
            self.largest_ending = max(self.largest_ending, shortfall, 0.0)
        by_goal = predicted if self.has_function else has_reached or is_success
        return shortfall if by_goal is None else BY_GOAL if by_goal else WHATEVER_THE_GOAL
