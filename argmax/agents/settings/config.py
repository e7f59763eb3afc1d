"""`AgentConfig`: all the sections that describe an agent, and what follows from several of them together."""

import itertools
import math
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from argmax.agents.settings.agent import AgentSettings
from argmax.agents.settings.exploration import ExplorationSettings
from argmax.agents.settings.mixers import check_mixer
from argmax.agents.settings.presets import with_preset
from argmax.agents.settings.schedule import NEVER, UpdateSchedule
from argmax.agents.settings.self_play import SelfPlaySettings
from argmax.datasets.settings import DemoSettings
from argmax.engine.device_selection import DEVICE_PATTERN
from argmax.engine.engine import EngineName
from argmax.engine.optimizers.settings import OptimizerSettings
from argmax.engine.plan.rounding import Precision
from argmax.engine.schedules import Schedule
from argmax.envs.settings import EnvSettings
from argmax.networks.settings import NetworkSettings
from argmax.plugs.settings import plug_name
from argmax.replay.settings import ReplaySettings
from argmax.settings.base import Settings
from argmax.settings.facts import MAY_CHANGE_ON_RESUME, NOT_THE_EXPERIMENT, NULL_CHANGES_NOTHING, IdleIf
from argmax.settings.fields import section_of
from argmax.settings.values import Count, PositiveCount

_RUN_KEYS = {"steps", "eval", "log", "checkpoint", "callbacks"}


class AgentConfig(Settings):
    """Every setting of an agent. A run's config adds its length, its evaluation and its logs to these."""

    seed: Annotated[Count, NOT_THE_EXPERIMENT] = 0
    """Fixes the weights at the start, the exploration, the batches and the environments."""
    device: Annotated[str, MAY_CHANGE_ON_RESUME, NOT_THE_EXPERIMENT] = "auto"
    """`cpu`, `gpu`, `gpu:N`, or `auto` for a GPU if there is one."""
    engine: Annotated[EngineName, MAY_CHANGE_ON_RESUME, NOT_THE_EXPERIMENT] = "auto"
    """`compiled` runs fast kernels, and `eager` runs plain Chainer. `auto` compiles unless your own code does not allow
    it."""
    threads: Annotated[Annotated[PositiveCount, Field(le=4096)] | None, MAY_CHANGE_ON_RESUME, NOT_THE_EXPERIMENT] = None
    """Threads for the CPU's kernels and for Atari's emulators. By default, the cores that the process may use."""
    tf32: Annotated[bool, MAY_CHANGE_ON_RESUME] = False
    """Let a GPU's matrix products and convolutions round their inputs to 10 bits, for speed. A CPU ignores it."""
    precision: Annotated[
        Precision, MAY_CHANGE_ON_RESUME, IdleIf(lambda at: at.section.engine == "eager", "engine is eager")
    ] = "float32"
    """`bf16` rounds the inputs of an update's large matrix products to bfloat16, for speed. Weights and sums stay
    `float32`."""
    env: Annotated[EnvSettings | None, NULL_CHANGES_NOTHING] = None
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    agent: AgentSettings = Field(default_factory=AgentSettings)
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    exploration: ExplorationSettings = Field(default_factory=ExplorationSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    self_play: SelfPlaySettings = Field(default_factory=SelfPlaySettings)
    demos: DemoSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        agent = data.get("agent")
        if "log" not in cls.model_fields and isinstance(agent, dict) and (keys := _RUN_KEYS & agent.keys()):
            raise ValueError(
                f"{min(keys)} is a setting of a run, and not of an agent. Give it to argmax.train. Without a run "
                "folder, Trainer takes callbacks, log_every, info_keys and fqe_updates, and argmax.evaluate scores an "
                "agent."
            )
        spelled_out = dict(data)
        for key, field in cls.model_fields.items():
            section = section_of(field)
            if section and section.shorthand and isinstance(data.get(key), str):
                spelled_out[key] = {section.shorthand: data[key]}
        return with_preset(spelled_out)

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not DEVICE_PATTERN.fullmatch(device):
            raise ValueError("should be auto, cpu, gpu or gpu:N")
        return device

    @property
    def steps_in_update(self) -> int:
        """The number of rows in the batch that targets and losses see: one for each step that an update trains on."""
        if rollout := self.agent.rollout:
            return rollout.size // rollout.minibatches
        return self.agent.batch_size * (self.agent.sequence_length if self.network.memory else 1)

    @property
    def schedule(self) -> UpdateSchedule:
        """The schedule of updates and target syncs that the config's keys describe."""
        agent = self.agent
        if rollout := agent.rollout:
            return UpdateSchedule(rollout.size, rollout.size, rollout.epochs * rollout.minibatches, rollout.size)
        return UpdateSchedule(
            first=math.ceil(max(agent.learning_starts, 1) / agent.train_every) * agent.train_every,
            every=agent.train_every,
            burst=agent.updates_per_train,
            sync_every=NEVER if agent.target_sync_every == "update" else agent.target_sync_every,
            pretrain_updates=self.demos.pretrain_updates if self.demos else 0,
            pretrain_sync_every=self.demos.target_sync_updates if self.demos and not agent.syncs_in_update else NEVER,
        )

    @property
    def learning_rate(self) -> Schedule:
        """The learning rate by the count of updates. One that falls to 0 comes back if training goes on."""
        settings = self.optimizer
        if settings.lr_end == 0 and settings.curve == "linear" and settings.decay_steps:
            return self.schedule.fall_to_zero(settings.lr, settings.decay_steps)
        return self.schedule.ramp(settings.lr, settings.lr_end, settings.decay_steps, settings.curve)

    @property
    def reset_updates(self) -> list[range]:
        """The updates after which `agent.resets` resets the network: a range for the run, and one for each extension.

        No range is empty.
        """
        resets = self.agent.resets
        if resets is None:
            return []
        every = resets.every_updates
        if resets.until is None:
            return [range(every, NEVER, every)]
        ends = [0, *map(self.schedule.updates_by, [resets.until, *resets.extended_to])]
        spans = [range((start // every + 1) * every, end - every + 1, every) for start, end in itertools.pairwise(ends)]
        return [span for span in spans if span]

    @property
    def last_reset(self) -> int:
        """The update after which `agent.resets` resets the network for the last time. 0 if it never does."""
        return max((span[-1] for span in self.reset_updates), default=0)

    @property
    def has_no_environment(self) -> bool:
        """Whether the agent will never take a step. Only a run can know that: an agent may get an environment later."""
        return False

    @model_validator(mode="after")
    def _check_rollout(self) -> Self:
        if self.agent.rollout is None:
            return self
        if self.demos:
            raise ValueError("agent.rollout learns from the latest steps alone, so it takes no demos. Use a replay.")
        if not self.network.head_kind.has_scalar_targets:
            raise ValueError("agent.rollout needs the scalar head or hl_gauss, since a λ-return is one number.")
        if self.network.memory and self.steps_in_update % self.agent.sequence_length:
            raise ValueError(
                f"agent.rollout's size / minibatches is {self.steps_in_update} steps, which should be a multiple of "
                f"agent.sequence_length, {self.agent.sequence_length}."
            )
        return self

    @model_validator(mode="after")
    def _check_hindsight(self) -> Self:
        if self.replay.hindsight and self.agent.rollout:
            raise ValueError("replay.hindsight relabels a replay's steps, and agent.rollout has none. Use just one.")
        if self.replay.hindsight and self.network.memory:
            raise ValueError(
                "replay.hindsight does not go with network.memory, whose stored states have seen the old goals. Use "
                "env.history in the place of a memory."
            )
        return self

    @model_validator(mode="after")
    def _check_mixer(self) -> Self:
        check_mixer(self.agent, self.network, self.replay, has_demos=self.demos is not None)
        if self.agent.mixer != "none" and self.self_play.rivals:
            raise ValueError("agent.mixer makes the players a team, and self_play.rivals says that they compete.")
        return self

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.network.memory and (self.replay.sequence_stride or 0) > self.agent.sequence_length:
            raise ValueError("replay.sequence_stride is above agent.sequence_length, so some steps would never count.")
        kind = self.network.head_kind
        if self.agent.loss == "mse" and kind.objection_to_mse:
            head = plug_name(self.network.head)
            raise ValueError(f"agent.loss: mse has no meaning with the {head} head: {kind.objection_to_mse}.")
        if self.agent.value_rescale and self.network.has_custom_head:
            raise ValueError("agent.value_rescale is for the built-in heads. Rescale within your own head's methods.")
        if self.agent.spr_weight and self.network.whole:
            raise ValueError(
                "agent.spr_weight needs a torso's latent. Set network.whole to false, to make the link one."
            )
        if kind.needs_imitation and not self.agent.imitation_weight:
            raise ValueError("a constrained head learns what to rule out by imitation: set agent.imitation_weight.")
        return self
