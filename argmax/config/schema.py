"""A run's whole config: the agent's sections, and those about the run."""

from typing import Annotated

from pydantic import Field, field_validator

from argmax.agents.settings import AgentConfig
from argmax.settings import Count, Fraction, NonNegative, PositiveCount, Real, Settings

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
    stop_at: Real | None = None
    """The run ends once an evaluation's mean return reaches this."""


class CheckpointSettings(Settings):
    every: Count = 50_000
    """Steps between checkpoints. There is also one at the end and on a signal; 0 leaves only those."""
    keep_policies: bool = False
    """Also keep each checkpoint's policy, as `policies/STEP.npz`."""


class LogSettings(Settings):
    every: PositiveCount = 1000
    """Steps between lines of metrics."""
    info_keys: list[str] = []
    """Numbers in `info` to log: as `info/KEY` over all steps, and as `final_info/KEY` over episodes' last steps."""

    @field_validator("info_keys", mode="before")
    @classmethod
    def _one_key(cls, keys: object) -> object:
        return [keys] if isinstance(keys, str) else keys


class DistributedSettings(Settings):
    actors: Annotated[PositiveCount, Field(le=4096)]
    """Processes that each step `env.num_envs` environments."""
    address: str = "local"
    """Of the Ray cluster. `local` starts one on this machine."""
    cpus: NonNegative = 1.0
    """What each actor asks Ray for."""
    batch_steps: PositiveCount = 64
    """Steps that an actor takes with one set of weights, and then sends."""
    epsilon: Fraction = 0.4
    """The first actor's ε, in the place of `exploration`'s schedule."""
    epsilon_spread: NonNegative = 7.0
    """The last actor's is `epsilon ** (1 + epsilon_spread)`, with the others evenly between in the exponent."""


class RunConfig(AgentConfig):
    steps: Count = 100_000
    """The run's total, summed over its environments."""
    init_from: str | None = None
    """Start from these weights: a policy, a run, `pretrained:NAME`, a Chainer `.npz`, or a ChainerRL Nature DQN's."""
    eval: EvalSettings = Field(default_factory=EvalSettings)
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    distributed: DistributedSettings | None = None
