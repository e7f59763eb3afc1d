"""The `agent` section of a config."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from argmax.agents.settings.presets import PresetName
from argmax.agents.settings.sections import (
    AnnealSettings,
    BonusSettings,
    HookSettings,
    LossSettings,
    MarginSettings,
    MunchausenSettings,
    ResetSettings,
    RolloutSettings,
)
from argmax.plugs import slots
from argmax.plugs.settings import Plug
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_MEMORY, NEEDS_REPLAY, NEEDS_STEPS
from argmax.settings.facts import CHANGES_ESTIMATE, FixedByWeights, IdleIf, KeyContext
from argmax.settings.values import SWITCH, Count, Fraction, NonNegative, Positive, PositiveCount

TD = "td"  # the name of the TD loss among the losses
BUILT_IN_LOSSES = (TD, "td_one_step", "cql", "margin", "imitation")
SPR = "spr"  # a built-in term only where `spr_weight` is set. Otherwise the name is free
BONUS = "bonus"  # the name of a bonus among the losses and in the logs. Without a bonus, the name is free
USUAL_FUTURE_STEPS = 5


def _ignores_error_clip(at: KeyContext) -> bool:
    kind = at.config.network.head_kind
    if kind.is_distributional and at.config.replay.prioritized:  # the head's own loss then sets the priorities
        return not kind.clips_errors
    return not kind.clips_errors or at.section.loss != "huber"


def _nothing_reads_future_steps(at: KeyContext) -> bool:
    agent = at.section
    return not (agent.spr_weight or agent.has_custom_losses or agent.target or at.config.replay.priority)


def _target_never_lags(at: KeyContext) -> bool:
    return bool(at.section.copies_target_in_update and not at.config.network.noisy)


def _anneals_nothing(at: KeyContext) -> bool:
    return at.section.anneal.n_step is None and at.section.anneal.gamma is None


_NEEDS_DEFAULT_TARGET = IdleIf(lambda at: at.section.target, "agent.target names the target")
_NEEDS_IMAGE = IdleIf(lambda at: at.run.has_no_image, "the observations have no image")
_NEEDS_SHIFT = IdleIf(lambda at: not at.section.random_shift, "agent.random_shift is 0")
_NEEDS_ROOM_FOR_A_RESET = IdleIf(
    lambda at: not at.config.last_reset,
    "the run is too short: a reset needs agent.resets.every_updates updates before it, and as many after it",
)


class AgentSettings(Settings):
    """The `agent` section: what is learned from a batch, and when."""

    shorthand: ClassVar[str | None] = "name"

    name: PresetName = "double_dqn"
    """A preset: defaults for other keys. Any key that is set wins over it."""
    double: Annotated[bool, NEEDS_REPLAY, _NEEDS_DEFAULT_TARGET] = False
    """The target picks its action with the online network."""
    gamma: Annotated[Fraction, CHANGES_ESTIMATE] = 0.99
    """The discount."""
    n_step: Annotated[PositiveCount, Field(le=10_000), NEEDS_REPLAY] = 1
    """How many rewards a target sums before it bootstraps."""
    anneal: Annotated[
        AnnealSettings | None, SWITCH, IdleIf(_anneals_nothing, "it gives no n_step and no gamma to start from")
    ] = None
    """Start from other values of n and γ, and move to `agent.n_step` and `agent.gamma`."""
    one_step_weight: Annotated[NonNegative, NEEDS_REPLAY] = 0.0
    """Adds the 1-step TD loss beside the n-step one, with this weight."""
    batch_size: Annotated[PositiveCount, Field(le=65_536), NEEDS_REPLAY] = 32
    """Steps in an update, or with `network.memory`, sequences."""
    sequence_length: Annotated[PositiveCount, Field(le=1000), NEEDS_MEMORY] = 16
    """With `network.memory`, the steps of a sequence that are trained on. A gradient reaches no further back."""
    burn_in: Annotated[Count, Field(le=1000), NEEDS_REPLAY, NEEDS_MEMORY] = 8
    """With `network.memory`, the steps before a sequence that only bring the recurrent state up to date."""
    rollout: Annotated[RolloutSettings | None, SWITCH] = None
    """Learn from the latest steps alone, by their λ-returns, with no replay and no target network."""
    learning_starts: Annotated[Count, NEEDS_STEPS, NEEDS_REPLAY] = 1000
    """No update comes before this step."""
    train_every: Annotated[PositiveCount, NEEDS_REPLAY] = 4
    """Training happens at each multiple of this many steps."""
    updates_per_train: Annotated[PositiveCount, NEEDS_REPLAY] = 1
    """How many updates are made each time that training happens."""
    target_sync_every: Annotated[
        PositiveCount | Literal["update"],
        IdleIf(lambda at: NEEDS_STEPS.condition(at) and not at.section.syncs_in_update, NEEDS_STEPS.reason),
        NEEDS_REPLAY,
    ] = 500
    """Steps between syncs of the target network. The word `update` syncs it before every update."""
    target_tau: Annotated[Fraction, Field(gt=0), NEEDS_REPLAY] = 1.0
    """How far a sync moves the target. Below 1, it is Polyak averaging."""
    act_with_target: Annotated[
        bool, NEEDS_REPLAY, IdleIf(_target_never_lags, "each update makes the target a copy")
    ] = False
    """The target network acts, is evaluated, and is saved as the policy."""
    loss: Annotated[str, slots.TD_LOSS.validator] = "huber"
    """`huber` (the clipped TD error), `mse`, or your own as `my_module:my_loss`."""
    error_clip: Annotated[Positive, IdleIf(_ignores_error_clip, "the TD loss is not a Huber loss")] = 1.0
    """Where `huber` clips the TD error."""
    reward_clip: Literal["none", "sign", "clip", "log"] = "none"
    """What is learned from: the reward, its `sign`, the reward within [-1, 1] (`clip`), or its signed `log`."""
    reward_scale: Annotated[Positive | Literal["auto"], FixedByWeights("units")] = 1.0
    """What the rewards are multiplied by, after any clipping. `auto` brings them near 1. Reported returns are never
    clipped or scaled."""
    value_rescale: Annotated[bool, FixedByWeights("units")] = False
    """The network learns roughly the square root of each value, which suits returns of very different sizes."""
    margin: Annotated[
        MarginSettings | None,
        SWITCH,
        IdleIf(lambda at: not at.config.demos, "there are no demonstrations, which demos.path gives"),
    ] = None
    """A large-margin loss on demonstrations."""
    munchausen: Annotated[MunchausenSettings | None, SWITCH, NEEDS_REPLAY, _NEEDS_DEFAULT_TARGET] = None
    """Munchausen targets."""
    cql_weight: NonNegative = 0.0
    """Weight of the conservative penalty, `logsumexp(Q) - Q(action)`."""
    imitation_weight: NonNegative = 0.0
    """Weight of the cross-entropy to the demonstrations' actions."""
    spr_weight: NonNegative = 0.0
    """Weight of the SPR loss, with which the network learns to predict its own latents, `future_steps` ahead."""
    future_steps: Annotated[
        Annotated[PositiveCount, Field(le=100)] | None,
        IdleIf(_nothing_reads_future_steps, "neither the SPR loss nor a plug is there to read them"),
    ] = None
    """How many of the steps after each sample a batch holds. By default 5 with `spr_weight`, and otherwise none."""
    random_shift: Annotated[Count, Field(le=64), _NEEDS_IMAGE] = 0
    """An update sees each image moved by up to this many pixels each way, with its edges repeated."""
    shift_ramp_steps: Annotated[Count, _NEEDS_IMAGE, _NEEDS_SHIFT] = 0
    """The largest shift grows from 0 to `random_shift` over this many steps, a whole pixel at a time."""
    random_intensity: Annotated[NonNegative, Field(le=0.5), _NEEDS_IMAGE] = 0.0
    """An update sees each image multiplied by 1 + `random_intensity` × z, where z is a normal draw clipped to ±2."""
    resets: Annotated[ResetSettings | None, SWITCH, _NEEDS_ROOM_FOR_A_RESET] = None
    """Now and then, shrink the weights and perturb them with fresh ones, and start the optimizer anew."""
    bonus: Annotated[BonusSettings | None, SWITCH] = None
    """A reward for novelty, which only learning sees. Reported returns never include it."""
    mixer: Literal["none", "vdn", "qmix"] = "none"
    """How a parallel game's players learn: each from its own rewards (`none`), or all from the sum of their rewards,
    with a team's value that is the sum of their own (`vdn`) or a learned function of them (`qmix`)."""
    state_size: Annotated[Count | None, IdleIf(lambda at: at.section.mixer != "qmix", "agent.mixer is not qmix")] = None
    """How many numbers of the game's global state QMIX reads: all of them, or 0 to read the players' observations
    instead. By default it is the size of the environment's `state()`, if it has one of at most 4,096 numbers."""
    target: Annotated[Plug | None, slots.TARGET.validator] = None
    """Your own target, or `dqn` or `double_dqn`. By default it follows from `double` and `munchausen`."""
    losses: dict[str, LossSettings] = {}
    """Your own losses, by name, which are added to the TD loss. Also the weights of the built-in terms."""
    hooks: dict[str, HookSettings] = {}
    """Your own code to run between updates, by name."""
    augment: Annotated[Plug | None, slots.AUGMENT.validator] = None
    """Your own change to the observations that an update sees. It comes after `random_shift` and `random_intensity`."""

    @field_validator("losses", "hooks", mode="before")
    @classmethod
    def _without_nulls(cls, table: Any) -> Any:
        """Drop the `null` entries of a table, with which a config takes back entries of one that it extends."""
        if isinstance(table, dict | None):
            return {name: entry for name, entry in (table or {}).items() if entry is not None}
        raise ValueError("should give each entry a name, as in {mine: my_module:my_function}")

    @property
    def has_custom_losses(self) -> bool:
        """Whether `losses` names any loss of a user's."""
        return any(loss.name for loss in self.losses.values())

    @property
    def has_bonus(self) -> bool:
        """Whether the agent learns from a bonus, as it does if `bonus` has a weight above 0."""
        return self.bonus is not None and self.bonus.weight > 0

    @property
    def global_state_size(self) -> int:
        """How many numbers of a game's global state are stored with each joint step. 0 if none are."""
        return (self.state_size or 0) if self.mixer == "qmix" else 0

    @property
    def learns_td(self) -> bool:
        """Whether the TD loss is on, as it is unless `losses` gives it a weight of 0."""
        return TD not in self.losses or self.losses[TD].weight > 0

    @property
    def only_imitates(self) -> bool:
        """Whether the agent copies logged actions and learns nothing from rewards, so that its outputs are logits."""
        return bool(self.imitation_weight) and not self.learns_td and not self.has_custom_losses

    @property
    def steps_ahead(self) -> int:
        """How many of the steps after each sample a batch holds: `future_steps`, or else 5 with SPR and 0 without."""
        return self.future_steps or (USUAL_FUTURE_STEPS if self.spr_weight else 0)

    @property
    def horizons(self) -> range:
        """Every value that the n of the n-step returns takes in a run."""
        first = (self.anneal and self.anneal.n_step) or self.n_step
        return range(min(first, self.n_step), max(first, self.n_step) + 1)

    @property
    def uses_replay(self) -> bool:
        """Whether the agent learns from a replay and with a target network, as every agent but PQN does."""
        return self.rollout is None

    @property
    def syncs_in_update(self) -> bool:
        """Whether syncing the target network is part of every update."""
        return self.target_sync_every == "update" and self.uses_replay

    @property
    def copies_target_in_update(self) -> bool:
        """Whether every update starts by making the target network a full copy of the online one."""
        return self.syncs_in_update and self.target_tau == 1

    @model_validator(mode="after")
    def _check_anneal(self) -> Self:
        if self.anneal and self.anneal.gamma is not None and self.gamma == 1:
            raise ValueError("1 - γ cannot reach 0 geometrically. Lower gamma, or set anneal.gamma to null.")
        return self

    @model_validator(mode="after")
    def _check_bonus(self) -> Self:
        if self.bonus and BONUS in self.losses.keys() | self.hooks.keys():
            raise ValueError(f"agent.bonus is logged as '{BONUS}'. Call your own loss or hook something else.")
        if self.has_bonus and self.only_imitates:
            raise ValueError("an agent that only imitates learns nothing from rewards. Set agent.bonus to null.")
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

    @field_validator("reward_clip", "mixer", mode="before")
    @classmethod
    def _null_is_none(cls, name: Any) -> Any:
        return "none" if name is None else name
