"""A run's whole config: the agent's sections, and those about the run."""

from typing import Annotated, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from argmax.agents.settings.config import AgentConfig
from argmax.agents.settings.self_play import NEEDS_PLAYERS
from argmax.envs.eval_settings import EnvChanges
from argmax.envs.settings import EnvSettings
from argmax.plugs import slots
from argmax.plugs.settings import Plug, plug_name
from argmax.plugs.slots import is_custom
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_STEPS
from argmax.settings.facts import (
    CHANGES_ESTIMATE,
    CHANGES_RETURN,
    MAY_CHANGE_ON_RESUME,
    NOT_THE_EXPERIMENT,
    IdleIf,
    KeyContext,
)
from argmax.settings.values import ONE_OR_LIST, Count, Fraction, NonNegative, PositiveCount, Real

LONGEST_EPISODE = 27_000  # in steps: Atari's limit of 108,000 frames


def _holds_out_data(at: KeyContext) -> bool:
    return bool(at.config.demos and at.config.demos.holdout)


def _evaluates_nothing(at: KeyContext) -> bool:
    return not (at.section.episodes or _holds_out_data(at))


def _evaluates_only_at_the_end(at: KeyContext) -> bool:
    return not (at.section.episodes and (at.section.every or at.section.every_updates))


_NEEDS_PLAY = IdleIf(
    lambda at: at.config.has_no_environment and at.section.episodes, "the run has no environment to play in"
)
_NEEDS_BUILT_IN_EXPLORER = IdleIf(lambda at: is_custom(at.config.exploration.name), "the explorer is your own")


class EvalSettings(Settings):
    """The `eval` section: when and how a run scores its policy."""

    every: Annotated[
        Count, NEEDS_STEPS, IdleIf(lambda at: at.section.every and _evaluates_nothing(at), "eval.episodes is 0")
    ] = 10_000
    """Steps between evaluations. There is also one at the end; 0 leaves only that."""
    every_updates: Annotated[
        Count,
        IdleIf(lambda at: not at.config.schedule.pretrain_updates, "there are no updates on demonstrations alone"),
        IdleIf(lambda at: at.config.env and _evaluates_nothing(at), "eval.episodes is 0"),
    ] = 0
    """Updates between evaluations, while the agent learns from demonstrations alone. 0 is never."""
    episodes: Annotated[Count, _NEEDS_PLAY] = 10
    """Episodes in each evaluation. 0 turns evaluation off."""
    epsilon: Annotated[Fraction, CHANGES_RETURN, _NEEDS_PLAY] = 0.0
    """The chance of a random action."""
    max_steps: Annotated[PositiveCount, CHANGES_RETURN, _NEEDS_PLAY] = LONGEST_EPISODE
    """An episode is cut off here, so that an environment with no time limit cannot hang the run."""
    num_envs: Annotated[Annotated[PositiveCount, Field(le=65_536)] | None, _NEEDS_PLAY] = None
    """Episodes played at once. By default, `env.num_envs`."""
    stop_at: Annotated[
        Real | None, _NEEDS_PLAY, IdleIf(_evaluates_only_at_the_end, "there is no evaluation during the run")
    ] = None
    """The run ends once an evaluation's mean return reaches this."""
    env: Annotated[EnvChanges | None, CHANGES_RETURN] = None
    """Any keys of `env`, to evaluate with other values than training has, such as `{kwargs: {split: validation}}`."""
    opponent: Annotated[str | None, CHANGES_RETURN, NEEDS_PLAYERS] = None
    """In a game, who has the other seats: `random`, a policy, `my_module:my_player`, or `self` for the sum of all the
    players' returns. By default, `random` between rivals and `self` in a team."""
    opening_moves: Annotated[Count | None, CHANGES_RETURN, NEEDS_PLAYERS] = None
    """Each game against the opponent starts with 1 to this many random moves, so that the games differ."""
    fqe_updates: Annotated[
        Count,
        CHANGES_ESTIMATE,
        IdleIf(lambda at: at.config.network.memory, "fitted Q evaluation is for policies with no memory"),
        IdleIf(lambda at: not _holds_out_data(at), "demos.holdout keeps no episodes back"),
    ] = 5000
    """The length of each fitted Q evaluation on held-out episodes. 0 turns that off."""

    def environments(self, env: EnvSettings | None) -> int:
        """How many evaluation episodes to play at once, in a run whose `env` section is given.

        It is `eval.num_envs`, or else `eval.env.num_envs`, or else `env.num_envs`, or 1 if `env` is None.
        """
        return self.num_envs or (self.env and self.env.num_envs) or (env.num_envs if env else 1)


class CheckpointSettings(Settings):
    """The `checkpoint` section: when a run saves itself."""

    every: Count = 50_000
    """Steps between checkpoints. There is also one at the end and on a signal; 0 leaves only those."""
    keep_policies: bool = False
    """Also keep each checkpoint's policy, as `policies/STEP.npz`, or `0-UPDATES.npz` before the first step."""


class LogSettings(Settings):
    """The `log` section: what a run logs, how often, and where to."""

    every: Annotated[PositiveCount, NEEDS_STEPS] = 1000
    """Steps between lines of metrics."""
    info_keys: Annotated[list[str], ONE_OR_LIST, NEEDS_STEPS] = []
    """Numbers in `info` to log: as `info/KEY` over all steps, and as `final_info/KEY` over episodes' last steps."""
    vital_signs: Annotated[bool, MAY_CHANGE_ON_RESUME] = True
    """Log the signs that `argmax doctor RUN` reads, with random play's score, and warn of the gravest faults."""
    trackers: Annotated[list[Annotated[Plug, slots.TRACKERS.validator]], MAY_CHANGE_ON_RESUME] = []
    """Where else the log goes: `wandb`, `mlflow`, or your own, as `my_module:Name` or `{name, kwargs}`."""

    @field_validator("trackers", mode="before")
    @classmethod
    def _no_commas(cls, trackers: object) -> object:
        if isinstance(trackers, list) and any(isinstance(name, str) and "," in name for name in trackers):
            raise ValueError("should be a list, such as [wandb, mlflow]")
        return trackers

    @field_validator("trackers")
    @classmethod
    def _each_once(cls, trackers: list[Plug]) -> list[Plug]:
        if len(set(map(plug_name, trackers))) < len(trackers):
            raise ValueError("should name each tracker once")
        return trackers


class DistributedSettings(Settings):
    """The `distributed` section: Ape-X's actors."""

    actors: Annotated[PositiveCount, Field(le=4096)]
    """Processes that each step `env.num_envs` environments."""
    address: str = "local"
    """The address of the Ray cluster. `local` starts one on this machine, and `auto` finds one that is running."""
    cpus: NonNegative = 1.0
    """What each actor asks Ray for."""
    batch_steps: PositiveCount = 64
    """Steps that an actor takes with one set of weights, and then sends."""
    epsilon: Annotated[Fraction, _NEEDS_BUILT_IN_EXPLORER] = 0.4
    """The first actor's ε, in the place of `exploration`'s schedule."""
    epsilon_spread: Annotated[
        NonNegative, _NEEDS_BUILT_IN_EXPLORER, IdleIf(lambda at: at.section.actors == 1, "there is only one actor")
    ] = 7.0
    """The last actor's is `epsilon ** (1 + epsilon_spread)`, with the others evenly between in the exponent."""


class RunLength(NamedTuple):
    """How long a run is, and the dotted key that says so."""

    key: str
    amount: int
    unit: str


class RunConfig(AgentConfig):
    """A whole config: an agent's settings, and those of the run that trains it."""

    steps: Annotated[Count, MAY_CHANGE_ON_RESUME] = 100_000
    """How many steps the run takes, summed over its environments."""
    init_from: str | None = None
    """Weights to start from: a policy, a run, `pretrained:NAME`, `hf:user/repo`, a Chainer or ChainerRL `.npz`, a
    Stable-Baselines3 zip, or a PyTorch `state_dict`, itself or in a `.pt`, `.pth` or `.safetensors` file."""
    init_layers: Annotated[
        list[str] | None, ONE_OR_LIST, IdleIf(lambda at: not at.section.init_from, "init_from is not set")
    ] = None
    """The layers to take from there, by the start of their weights' names. By default, all that fit."""
    eval: Annotated[EvalSettings, MAY_CHANGE_ON_RESUME] = Field(default_factory=EvalSettings)
    checkpoint: Annotated[CheckpointSettings, MAY_CHANGE_ON_RESUME, NOT_THE_EXPERIMENT] = Field(
        default_factory=CheckpointSettings
    )
    log: Annotated[LogSettings, NOT_THE_EXPERIMENT] = Field(default_factory=LogSettings)
    callbacks: Annotated[list[Annotated[Plug, slots.CALLBACKS.validator]], MAY_CHANGE_ON_RESUME] = []
    """Your own functions or classes, which get the agent and each line of metrics. Returning True ends the run."""
    distributed: DistributedSettings | None = None

    @model_validator(mode="after")
    def _check_evaluation(self) -> Self:
        if self.eval.env and not self.env:
            raise ValueError("eval.env changes env, and there is none. To evaluate only, name it as env with steps: 0.")
        return self

    @model_validator(mode="after")
    def _check_actors(self) -> Self:
        if self.distributed and not self.agent.uses_replay:
            raise ValueError(
                "distributed actors feed a replay, and agent.rollout has none. Raise env.num_envs instead."
            )
        return self

    @property
    def has_no_environment(self) -> bool:
        return self.env is None

    @property
    def length(self) -> RunLength:
        """How long the run is: in steps, or in updates if it takes no steps and learns from logged data alone."""
        if self.demos and not self.steps:
            return RunLength("demos.pretrain_updates", self.demos.pretrain_updates, "updates")
        return RunLength("steps", self.steps, "steps")

    @property
    def is_scored(self) -> bool:
        """Whether the run ends with a score: a mean return or, with no environment, a fitted Q value."""
        return bool(self.eval.episodes if self.env else self.eval.fqe_updates)

    @property
    def evaluation_env(self) -> EnvSettings | None:
        """The environment that evaluations play in: `env` with the changes in `eval.env`. None with no `env`."""
        return self.eval.env.over(self.env) if self.env and self.eval.env else self.env

    def is_finished_at(self, steps: int, updates: int, mean_return: float | None) -> bool:
        """Whether the run is over: it has all its steps and pretraining updates, or has reached `eval.stop_at`.

        `mean_return` is that of the latest evaluation, if there was one.
        """
        if self.eval.stop_at is not None and mean_return is not None and mean_return >= self.eval.stop_at:
            return True
        return steps >= self.steps and updates >= self.schedule.pretrain_updates
