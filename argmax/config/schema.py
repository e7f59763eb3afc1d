"""A run's whole config: the agent's sections, and those about the run."""

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from argmax.agents.settings.config import AgentConfig
from argmax.envs.eval_settings import EnvChanges
from argmax.envs.settings import EnvSettings
from argmax.settings.base import (
    Count,
    Fraction,
    NonNegative,
    Plug,
    PositiveCount,
    Real,
    Settings,
    known_plug,
    plug_name,
)

LONGEST_EPISODE = 27_000  # Atari's limit of 108,000 frames
BUILT_IN_TRACKERS = ("wandb", "mlflow")


class EvalSettings(Settings):
    every: Count = 10_000
    """Steps between evaluations. There is also one at the end; 0 leaves only that."""
    every_updates: Count = 0
    """Updates between evaluations, while the agent learns from demonstrations alone. 0 is never."""
    episodes: Count = 10
    """Episodes in each evaluation. 0 turns evaluation off."""
    epsilon: Fraction = 0.0
    """The chance of a random action."""
    max_steps: PositiveCount = LONGEST_EPISODE
    """An episode is cut off here, so that an environment with no time limit cannot hang the run."""
    num_envs: Annotated[PositiveCount, Field(le=65_536)] | None = None
    """Episodes played at once. By default, `env.num_envs`."""
    stop_at: Real | None = None
    """The run ends once an evaluation's mean return reaches this."""
    env: EnvChanges | None = None
    """Any keys of `env`, to evaluate with other values than training has, such as `{kwargs: {split: validation}}`."""
    fqe_updates: Count = 5000
    """The length of each fitted Q evaluation on held-out episodes. 0 turns that off."""

    def environments(self, env: EnvSettings | None) -> int:
        """How many episodes to play at once, in a run with that `env` section."""
        return self.num_envs or (self.env and self.env.num_envs) or (env.num_envs if env else 1)


class CheckpointSettings(Settings):
    every: Count = 50_000
    """Steps between checkpoints. There is also one at the end and on a signal; 0 leaves only those."""
    keep_policies: bool = False
    """Also keep each checkpoint's policy, as `policies/STEP.npz`, or `0-UPDATES.npz` before the first step."""


class LogSettings(Settings):
    every: PositiveCount = 1000
    """Steps between lines of metrics."""
    info_keys: list[str] = []
    """Numbers in `info` to log: as `info/KEY` over all steps, and as `final_info/KEY` over episodes' last steps."""
    trackers: list[Plug] = []
    """Where else the log goes: `wandb`, `mlflow`, or your own, as `my_module:Name` or `{name, kwargs}`."""

    @field_validator("trackers")
    @classmethod
    def _check_trackers(cls, trackers: list[Plug]) -> list[Plug]:
        if any("," in plug_name(tracker) for tracker in trackers):
            raise ValueError("should be a list, such as [wandb, mlflow]")
        names = [plug_name(known_plug(tracker, BUILT_IN_TRACKERS)) for tracker in trackers]
        if len(set(names)) < len(names):
            raise ValueError("should name each tracker once")
        return trackers

    @field_validator("info_keys", mode="before")
    @classmethod
    def _one_key(cls, keys: object) -> object:
        return [keys] if isinstance(keys, str) else keys


class DistributedSettings(Settings):
    actors: Annotated[PositiveCount, Field(le=4096)]
    """Processes that each step `env.num_envs` environments."""
    address: str = "local"
    """The address of the Ray cluster. `local` starts one on this machine, and `auto` finds one that is running."""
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
    """How many steps the run takes, summed over its environments."""
    init_from: str | None = None
    """Weights to start from: a policy, a run, `pretrained:NAME`, `hf:user/repo`, a Chainer or ChainerRL `.npz`."""
    init_layers: list[str] | None = None
    """The layers to take from there, by the start of their weights' names. By default, all that fit."""
    eval: EvalSettings = Field(default_factory=EvalSettings)
    checkpoint: CheckpointSettings = Field(default_factory=CheckpointSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    callbacks: list[Plug] = []
    """Your own functions or classes, which get the agent and each line of metrics. Returning True ends the run."""
    distributed: DistributedSettings | None = None

    @field_validator("callbacks")
    @classmethod
    def _name_code(cls, callbacks: list[Plug]) -> list[Plug]:
        return [known_plug(callback, ()) for callback in callbacks]

    @field_validator("init_layers", mode="before")
    @classmethod
    def _one_layer(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names

    @model_validator(mode="after")
    def _check_evaluation(self) -> Self:
        if self.eval.env and not self.env:
            raise ValueError("eval.env changes env, and there is none. To evaluate only, name it as env with steps: 0.")
        return self

    @model_validator(mode="after")
    def _check_actors(self) -> Self:
        if self.distributed and self.agent.rollout:
            raise ValueError(
                "distributed actors feed a replay, and agent.rollout has none. Raise env.num_envs instead."
            )
        return self

    @property
    def goes_by_updates(self) -> bool:
        """Whether the run learns from demonstrations alone, so that its progress is counted in updates."""
        return self.demos is not None and not self.steps
