"""The `agent` section of a config, and all the sections that describe an agent."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from argmax.agents.acting.exploration import ExplorationSettings
from argmax.agents.settings.presets import PresetName, with_preset
from argmax.agents.settings.sections import (
    AnnealSettings,
    MarginSettings,
    MunchausenSettings,
    ResetSettings,
    RolloutSettings,
)
from argmax.engine.device_selection import DEVICE_PATTERN
from argmax.engine.engine import EngineName
from argmax.engine.optimizers.settings import OptimizerSettings
from argmax.engine.plan.rounding import Precision
from argmax.envs.settings import EnvSettings
from argmax.networks.settings import SINGLE_VALUE_HEADS, NetworkSettings
from argmax.replay.settings import DemoSettings, ReplaySettings
from argmax.settings.base import (
    Count,
    Fraction,
    NonNegative,
    Plug,
    PlugEntry,
    Positive,
    PositiveCount,
    Settings,
    known_plug,
    plug_name,
)

BUILT_IN_LOSSES = ("td", "td_one_step", "cql", "margin", "imitation")
SPR = "spr"  # a built-in term only where `spr_weight` is set. Otherwise the name is free
USUAL_FUTURE_STEPS = 5
TARGETS = ("dqn", "double_dqn")


class LossSettings(PlugEntry):
    name: str | None = None
    """`my_module:my_loss`: a function or a link that takes `(nets, batch)`. A built-in term has none."""
    weight: NonNegative = 1.0
    """What the loss is multiplied by. 0 turns it off."""


class HookSettings(PlugEntry):
    name: str
    """`my_module:my_hook`: a function that takes `(nets)`."""
    every_updates: PositiveCount = 1
    """It is called after each multiple of this many updates."""


class AgentSettings(Settings):
    name: PresetName = "double_dqn"
    """A preset: defaults for other keys. Any key that is set wins over it."""
    double: bool = False
    """The target picks its action with the online network."""
    gamma: Fraction = 0.99
    """The discount."""
    n_step: Annotated[PositiveCount, Field(le=10_000)] = 1
    """How many rewards a target sums before it bootstraps."""
    anneal: AnnealSettings | None = None
    """Start from other values of n and γ, and move to `agent.n_step` and `agent.gamma`."""
    one_step_weight: NonNegative = 0.0
    """Adds the 1-step TD loss beside the n-step one, with this weight."""
    batch_size: Annotated[PositiveCount, Field(le=65_536)] = 32
    """Steps in an update, or with `network.memory`, sequences."""
    sequence_length: Annotated[PositiveCount, Field(le=1000)] = 16
    """With `network.memory`, the steps of a sequence that are trained on. A gradient reaches no further back."""
    burn_in: Annotated[Count, Field(le=1000)] = 8
    """With `network.memory`, the steps before a sequence that only bring the recurrent state up to date."""
    rollout: RolloutSettings | None = None
    """Learn from the latest steps alone, by their λ-returns, with no replay and no target network."""
    learning_starts: Count = 1000
    """No update comes before this step."""
    train_every: PositiveCount = 4
    """Training happens at each multiple of this many steps."""
    updates_per_train: PositiveCount = 1
    """How many updates are made each time that training happens."""
    target_sync_every: PositiveCount | Literal["update"] = 500
    """Steps between syncs of the target network. The word `update` syncs it before every update."""
    target_tau: Annotated[Fraction, Field(gt=0)] = 1.0
    """How far a sync moves the target. Below 1, it is Polyak averaging."""
    act_with_target: bool = False
    """The target network acts, is evaluated, and is saved as the policy."""
    loss: str = "huber"
    """`huber` (the clipped TD error), `mse`, or your own as `my_module:my_loss`."""
    error_clip: Positive = 1.0
    """Where `huber` clips the TD error."""
    reward_clip: Literal["none", "sign", "clip", "log"] = "none"
    """What is learned from: the reward, its `sign`, the reward within [-1, 1] (`clip`), or its signed `log`."""
    reward_scale: Positive | Literal["auto"] = 1.0
    """What the rewards are multiplied by, after any clipping. `auto` brings them near 1. Reported returns are never
    clipped or scaled."""
    value_rescale: bool = False
    """The network learns roughly the square root of each value, which suits returns of very different sizes."""
    margin: MarginSettings | None = None
    """A large-margin loss on demonstrations."""
    munchausen: MunchausenSettings | None = None
    """Munchausen targets."""
    cql_weight: NonNegative = 0.0
    """Weight of the conservative penalty, `logsumexp(Q) - Q(action)`."""
    imitation_weight: NonNegative = 0.0
    """Weight of the cross-entropy to the demonstrations' actions."""
    spr_weight: NonNegative = 0.0
    """Weight of the SPR loss, with which the network learns to predict its own latents, `future_steps` ahead."""
    future_steps: Annotated[PositiveCount, Field(le=100)] | None = None
    """How many of the steps after each sample a batch holds. By default 5 with `spr_weight`, and otherwise none."""
    random_shift: Annotated[Count, Field(le=64)] = 0
    """An update sees each image moved by up to this many pixels each way, with its edges repeated."""
    random_intensity: Annotated[NonNegative, Field(le=0.5)] = 0.0
    """An update sees each image multiplied by 1 + `random_intensity` × z, where z is a normal draw clipped to ±2."""
    resets: ResetSettings | None = None
    """Now and then, shrink the weights and perturb them with fresh ones, and start the optimizer anew."""
    target: Plug | None = None
    """Your own target, or `dqn` or `double_dqn`. By default it follows from `double` and `munchausen`."""
    losses: dict[str, LossSettings] = {}
    """Your own losses, by name, which are added to the TD loss. Also the weights of the built-in terms."""
    hooks: dict[str, HookSettings] = {}
    """Your own code to run between updates, by name."""
    augment: Plug | None = None
    """Your own change to the observations that an update sees. It comes after `random_shift` and `random_intensity`."""

    @field_validator("target", "augment")
    @classmethod
    def _known_plug(cls, plug: Plug | None, info: ValidationInfo) -> Plug | None:
        return known_plug(plug, TARGETS if info.field_name == "target" else ())

    @field_validator("losses", "hooks", mode="before")
    @classmethod
    def _without_nulls(cls, table: Any) -> Any:
        """`null` takes back an entry of a config that this one extends."""
        if isinstance(table, dict | None):
            return {name: entry for name, entry in (table or {}).items() if entry is not None}
        raise ValueError("should give each entry a name, as in {mine: my_module:my_function}")

    @property
    def only_imitates(self) -> bool:
        """Whether it copies the demonstrations and learns nothing from rewards, so that its outputs are logits."""
        is_td_off = "td" in self.losses and not self.losses["td"].weight
        return bool(self.imitation_weight) and is_td_off and not any(loss.name for loss in self.losses.values())

    @property
    def steps_ahead(self) -> int:
        """`future_steps`, or its default."""
        return self.future_steps or (USUAL_FUTURE_STEPS if self.spr_weight else 0)

    @property
    def horizons(self) -> range:
        """Every n that a batch may have."""
        first = (self.anneal and self.anneal.n_step) or self.n_step
        return range(min(first, self.n_step), max(first, self.n_step) + 1)

    @property
    def syncs_in_update(self) -> bool:
        return self.target_sync_every == "update" and self.rollout is None

    @model_validator(mode="after")
    def _check_anneal(self) -> Self:
        if self.anneal and self.anneal.gamma is not None and self.gamma == 1:
            raise ValueError("1 - γ cannot reach 0 geometrically. Lower gamma, or set anneal.gamma to null.")
        return self

    @field_validator("losses")
    @classmethod
    def _check_names(cls, losses: dict[str, LossSettings], info: ValidationInfo) -> dict[str, LossSettings]:
        built_in = (*BUILT_IN_LOSSES, SPR) if info.data.get("spr_weight") else BUILT_IN_LOSSES
        for name, loss in losses.items():
            if name == "l2" or (name in built_in and loss.name):
                raise ValueError(f"'{name}' is the name of a built-in term. Call your own loss something else.")
            if name == SPR and name not in built_in and not loss.name:
                raise ValueError("the SPR loss is off. Turn it on, and give it its weight, with agent.spr_weight.")
            if name not in built_in and not loss.name:
                raise ValueError(
                    f"'{name}' needs a name, such as my_module:my_loss, since it is none of the built-in terms "
                    f"{', '.join(built_in)}."
                )
        return losses

    @field_validator("loss")
    @classmethod
    def _known_loss(cls, loss: str) -> str:
        if loss not in ("huber", "mse") and ":" not in loss:
            raise ValueError("should be huber, mse or my_module:my_loss")
        return loss

    @field_validator("margin", "munchausen", "rollout", "resets", "anneal", mode="before")
    @classmethod
    def _as_switch(cls, section: Any) -> Any:
        return ({} if section else None) if isinstance(section, bool) else section

    @field_validator("reward_scale", mode="wrap")
    @classmethod
    def _number_or_auto(cls, scale: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(1.0 if scale is None else scale)
        except ValueError:
            raise ValueError("should be a number above 0, or auto") from None

    @field_validator("target_sync_every", mode="wrap")
    @classmethod
    def _steps_or_update(cls, every: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(every)
        except ValueError:
            raise ValueError("should be a whole number of steps from 1 up, or update") from None

    @field_validator("reward_clip", mode="before")
    @classmethod
    def _null_is_none(cls, name: Any) -> Any:
        return "none" if name is None else name


class AgentConfig(Settings):
    seed: Count = 0
    """Fixes the weights at the start, the exploration, the batches and the environments."""
    device: str = "auto"
    """`cpu`, `gpu`, `gpu:N`, or `auto` for a GPU if there is one."""
    engine: EngineName = "auto"
    """`compiled` runs fast kernels, and `eager` runs plain Chainer. `auto` compiles unless your own code does not allow
    it."""
    threads: Annotated[PositiveCount, Field(le=4096)] | None = None
    """Threads for the CPU's kernels and for Atari's emulators. By default, the cores that the process may use."""
    tf32: bool = False
    """Let a GPU's matrix products round their inputs to 10 bits, for speed."""
    precision: Precision = "float32"
    """`bf16` rounds the inputs of an update's large matrix products to bfloat16, for speed. Weights and sums stay
    `float32`."""
    env: EnvSettings | None = None
    network: NetworkSettings = Field(default_factory=NetworkSettings)
    agent: AgentSettings = Field(default_factory=AgentSettings)
    optimizer: OptimizerSettings = Field(default_factory=OptimizerSettings)
    exploration: ExplorationSettings = Field(default_factory=ExplorationSettings)
    replay: ReplaySettings = Field(default_factory=ReplaySettings)
    demos: DemoSettings | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, data: Any) -> Any:
        return with_preset(data) if isinstance(data, dict) else data

    @field_validator("device")
    @classmethod
    def _known_device(cls, device: str) -> str:
        if not DEVICE_PATTERN.fullmatch(device):
            raise ValueError("should be auto, cpu, gpu or gpu:N")
        return device

    @property
    def steps_in_update(self) -> int:
        """The rows of the batch that targets and losses see."""
        if rollout := self.agent.rollout:
            return rollout.size // rollout.minibatches
        return self.agent.batch_size * (self.agent.sequence_length if self.network.memory else 1)

    @model_validator(mode="after")
    def _check_rollout(self) -> Self:
        if self.agent.rollout is None:
            return self
        if self.demos:
            raise ValueError("agent.rollout learns from the latest steps alone, so it takes no demos. Use a replay.")
        if self.network.head != "scalar":
            raise ValueError("agent.rollout needs the scalar head, since a λ-return is one number.")
        if self.network.memory and self.steps_in_update % self.agent.sequence_length:
            raise ValueError(
                f"agent.rollout's size / minibatches is {self.steps_in_update} steps, which should be a multiple of "
                f"agent.sequence_length, {self.agent.sequence_length}."
            )
        return self

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.network.memory and (self.replay.sequence_stride or 0) > self.agent.sequence_length:
            raise ValueError("replay.sequence_stride is above agent.sequence_length, so some steps would never count.")
        head = self.network.head
        if self.agent.loss == "mse" and head not in SINGLE_VALUE_HEADS:
            reason = "it has a loss of its own"
            if head == "categorical":
                reason = "its loss is a cross-entropy, with no TD error to square"
            elif head in ("quantile", "implicit"):
                reason = "squared errors would learn expectiles, whose mean is not the Q-value"
            raise ValueError(f"agent.loss: mse has no meaning with the {plug_name(head)} head: {reason}.")
        if self.agent.value_rescale and self.network.has_custom_head:
            raise ValueError("agent.value_rescale is for the built-in heads. Rescale within your own head's methods.")
        if self.agent.spr_weight and self.network.whole:
            raise ValueError(
                "agent.spr_weight needs a torso's latent. Set network.whole to false, to make the link one."
            )
        if head == "constrained" and not self.agent.imitation_weight:
            raise ValueError("a constrained head learns what to rule out by imitation: set agent.imitation_weight.")
        return self
