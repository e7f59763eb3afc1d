"""The `exploration` section of a config."""

from typing import Annotated, Self

from pydantic import model_validator

from argmax.engine.schedules import CURVES, Curve, check_curve
from argmax.plugs import slots
from argmax.plugs.settings import PlugSection
from argmax.plugs.slots import is_custom
from argmax.settings.arguments import Arguments
from argmax.settings.conditions import NEEDS_STEPS
from argmax.settings.facts import EndOf, IdleIf, KeyContext
from argmax.settings.values import Count, Integer, NonNegative, PositiveCount


def _has_remote_actors(at: KeyContext) -> bool:
    return bool(getattr(at.config, "distributed", None))  # an agent by itself has none of a run's keys


def _never_explores(at: KeyContext) -> bool:
    return not (is_custom(at.section.name) or at.section.start or at.section.end or _has_remote_actors(at))


def _skips_the_start(at: KeyContext) -> bool:
    return not (at.section.decay_steps or at.section.hold_steps) and at.section.start != at.section.end


_NEEDS_BUILT_IN = IdleIf(
    lambda at: is_custom(at.section.name), "the explorer is your own, and takes exploration.kwargs"
)
_NEEDS_LOCAL_ACTOR = IdleIf(_has_remote_actors, "each actor's ε follows from distributed.epsilon")
_NEEDS_CHANGE = IdleIf(lambda at: at.section.start == at.section.end, "start and end are equal")
_NEEDS_RANDOM_ACTIONS = IdleIf(_never_explores, "exploration.start and exploration.end are 0")


class ExplorationSettings(PlugSection):
    """The `exploration` section: the explorer, and the schedule of its ε or its temperature."""

    name: Annotated[str, slots.EXPLORER.validator, NEEDS_STEPS, _NEEDS_RANDOM_ACTIONS] = "epsilon_greedy"
    """`epsilon_greedy`, `top_k` (a random one of the `k` best), `boltzmann`, or your own as `my_module:MyExplorer`."""
    kwargs: Arguments = {}
    """Arguments for your own explorer's class."""
    start: Annotated[
        NonNegative,
        NEEDS_STEPS,
        _NEEDS_BUILT_IN,
        _NEEDS_LOCAL_ACTOR,
        IdleIf(_skips_the_start, "exploration.decay_steps is 0"),
    ] = 1.0
    """ε, or Boltzmann's temperature, at the first step."""
    end: Annotated[NonNegative, EndOf("start"), NEEDS_STEPS, _NEEDS_BUILT_IN, _NEEDS_LOCAL_ACTOR] = 0.02
    """ε, or Boltzmann's temperature, after `decay_steps`."""
    decay_steps: Annotated[Count, NEEDS_STEPS, _NEEDS_BUILT_IN, _NEEDS_LOCAL_ACTOR, _NEEDS_CHANGE] = 10_000
    """The steps that it takes to move from `start` to `end`."""
    hold_steps: Annotated[Count, NEEDS_STEPS, _NEEDS_BUILT_IN, _NEEDS_LOCAL_ACTOR, _NEEDS_CHANGE] = 0
    """The steps for which the schedule stays at `start` before it begins to move."""
    curve: Annotated[
        Curve,
        NEEDS_STEPS,
        _NEEDS_BUILT_IN,
        _NEEDS_LOCAL_ACTOR,
        IdleIf(lambda at: not at.section.decay_steps, "exploration.decay_steps is 0"),
        _NEEDS_CHANGE,
    ] = "linear"
    """The schedule's shape, with T as `decay_steps`. It is `linear`; `geometric`, which is start × (end / start)^(t/T)
    until T; or `exponential`, which is end + (start - end) × exp(-t/T)."""
    k: Annotated[
        PositiveCount,
        IdleIf(lambda at: at.section.name != "top_k", "exploration.name is not top_k"),
        _NEEDS_RANDOM_ACTIONS,
    ] = 2
    """How many of the best actions `top_k` chooses among."""
    no_op_max: Count | None = None
    """After this many no-ops in a row, the next is replaced by a random other action."""
    no_op_action: Annotated[
        Integer, IdleIf(lambda at: at.section.no_op_max is None, "exploration.no_op_max is not set")
    ] = 0
    """The action that does nothing."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.name != "boltzmann" and max(self.start, self.end) > 1:
            raise ValueError("start and end are probabilities, and should be at most 1.")
        check_curve(self.curve, self.start, self.end)
        return self

    def level(self, step: int) -> float:
        """The value of ε, or of Boltzmann's temperature, at this step."""
        position = step - self.hold_steps
        if position < 0:
            return self.start
        if position >= self.decay_steps and self.curve != "exponential":
            return self.end
        return float(CURVES[self.curve](self.start, self.end, self.decay_steps, position))
