"""The `replay` section of a config."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from argmax.plugs import slots
from argmax.plugs.settings import Plug
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_ALPHA, NEEDS_MEMORY, NEEDS_PRIORITIES, NEEDS_REPLAY, NEEDS_STEPS
from argmax.settings.facts import MAY_CHANGE_ON_RESUME, IdleIf, LastsTheRun
from argmax.settings.values import SWITCH, Fraction, Positive, PositiveCount, Real


class HindsightSettings(Settings):
    """The `replay.hindsight` section: how sampled steps get the goals that their episodes did reach."""

    share: Fraction = 0.8
    """The chance that a sampled step gets such a goal. The others, and all demonstrations, keep their own."""
    strategy: Annotated[
        Literal["future", "final", "episode"], IdleIf(lambda at: not at.section.share, "share is 0")
    ] = "future"
    """Whose achieved goal it gets: that of a random step from itself on, of its episode's last step, or of any step in
    its episode."""


class ReplaySettings(Settings):
    """The `replay` section: its size, where it is kept, and how steps are sampled from it."""

    capacity: Annotated[PositiveCount, NEEDS_STEPS, NEEDS_REPLAY] = 100_000
    """Steps kept. Demonstrations come on top."""
    device: Annotated[
        Literal["auto", "gpu", "cpu"],
        MAY_CHANGE_ON_RESUME,
        IdleIf(lambda at: at.run.is_on_cpu and at.section.device == "gpu", "the run is on the CPU"),
    ] = "auto"
    """Where a run on a GPU keeps its replay. `auto` takes the GPU's memory if it fits there."""
    compress: Annotated[bool | Literal["auto"], MAY_CHANGE_ON_RESUME] = "auto"
    """Keep frames compressed, without loss, on the host. `auto` does so for images that would not otherwise fit."""
    frames_per_step: Annotated[
        Real,
        Field(ge=1),
        NEEDS_REPLAY,
        IdleIf(lambda at: at.run.has_room_for_all_frames, "the replay has room for all its frames anyway"),
    ] = 1.02
    """How many large observations the replay has room for, for each step of its capacity. Short episodes need more,
    since each start takes up to two more. If it is too low, the replay holds fewer steps and the run warns."""
    prioritized: Annotated[bool, NEEDS_REPLAY] = False
    """Draw steps in proportion to their priority, `(error + bonus) ** alpha`."""
    priority: Annotated[Plug | None, slots.PRIORITY.validator, NEEDS_REPLAY, NEEDS_ALPHA] = None
    """Your own function for the error that a priority is made from. It needs `prioritized`."""
    cross_entropy: Annotated[
        bool,
        NEEDS_REPLAY,
        NEEDS_PRIORITIES,
        NEEDS_ALPHA,
        IdleIf(lambda at: not at.config.network.head_kind.has_fixed_support, "the head is not categorical"),
    ] = False
    """A categorical head's error is its cross-entropy, as in Dopamine and DQN Zoo, and not its KL divergence."""
    alpha: Annotated[Fraction, NEEDS_REPLAY, NEEDS_PRIORITIES] = 0.6
    """How much priorities count."""
    bonus: Annotated[Positive, NEEDS_REPLAY, NEEDS_PRIORITIES, NEEDS_ALPHA] = 1e-3
    """Added to the error of the agent's own steps."""
    beta: Annotated[Fraction, NEEDS_REPLAY, NEEDS_PRIORITIES, NEEDS_ALPHA] = 0.4
    """The exponent of the importance weights, at the start."""
    beta_end: Annotated[Fraction, NEEDS_STEPS, NEEDS_REPLAY, NEEDS_PRIORITIES, NEEDS_ALPHA] = 1.0
    """The exponent of the importance weights after `beta_steps`."""
    beta_steps: Annotated[
        PositiveCount | None,
        LastsTheRun(),
        NEEDS_REPLAY,
        NEEDS_PRIORITIES,
        NEEDS_ALPHA,
        IdleIf(lambda at: at.section.beta == at.section.beta_end, "beta and beta_end are equal"),
    ] = None
    """Length of that schedule. In a config it defaults to the run's `steps`, and otherwise to 1,000,000."""
    hindsight: Annotated[
        HindsightSettings | None,
        SWITCH,
        NEEDS_STEPS,
        IdleIf(lambda at: getattr(at.config, "steps", None) == 0, "the run takes no steps"),
    ] = None
    """In a goal environment, learn also as if the goals that an episode did reach had been the desired ones."""
    sequence_stride: Annotated[PositiveCount | None, NEEDS_REPLAY, NEEDS_MEMORY] = None
    """With `network.memory`, the steps from one sequence's start to the next one's. By default, half of its length."""
    stored_states: Annotated[bool, NEEDS_REPLAY, NEEDS_MEMORY] = True
    """A sequence starts from the state that the actor had there. Otherwise it starts from zeros."""
    peak_share: Annotated[Fraction, NEEDS_REPLAY, NEEDS_MEMORY, NEEDS_PRIORITIES] = 0.9
    """A sequence's error is `peak_share` × the largest error of its steps + (1 - `peak_share`) × their mean."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.compress is True and self.device == "gpu":
            raise ValueError("a compressed replay stays on the host, so its device cannot be gpu.")
        if self.hindsight and self.device == "gpu":
            raise ValueError(
                "hindsight has the environment compute each batch's rewards, so the replay stays on the host, and its "
                "device cannot be gpu. The updates still run on the GPU."
            )
        if self.priority is not None and not self.prioritized:
            raise ValueError("priority has no effect unless steps are drawn by priority. Set prioritized to true.")
        return self
