"""A run's whole config: the agent's sections, and those about the run."""

from typing import Annotated

from pydantic import Field

from argmax.agents.settings import AgentConfig
from argmax.settings import Count, Fraction, PositiveCount, Settings

LONGEST_EPISODE = 27_000  # Atari's limit of 108,000 frames


class EvalSettings(Settings):
    every: Count = 10_000
    """Steps between evaluations. There is also one at the end; 0 leaves only that."""
    episodes: Count = 10
    """In each. 0 turns evaluation off."""
    epsilon: Fraction = 0.0
    """The chance of a random action."""
    max_steps: PositiveCount = LONGEST_EPISODE
    """An episode is cut off here, so that an environment with no time limit cannot hang the run."""
    num_envs: Annotated[PositiveCount, Field(le=65_536)] | None = None
    """Episodes played at once. By default, `env.num_envs`."""


class CheckpointSettings(Settings):
    every: Count = 50_000
    """Steps between checkpoints. There is also one at the end and on a signal; 0 leaves only those."""
    keep_policies: bool = False
    """Also keep each checkpoint's policy, as `policies/STEP.npz`."""


class LogSettings(Settings):
    every: PositiveCount = 1000
    """Steps between lines of metrics."""


class RunConfig(AgentConfig):
    steps: Count = 100_000
    """The run's total, summed over its environments."""
    eval: EvalSettings = Field(default_factory=EvalSettings)
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    log: LogSettings = Field(default_factory=LogSettings)
