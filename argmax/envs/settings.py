"""The `env` section of a config."""

from collections.abc import Container
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from argmax.envs.registry import atari_game, has_vector_form
from argmax.plugs.slots import Stage, code_named_in, is_custom, pool_task
from argmax.settings.arguments import Arguments
from argmax.settings.base import Settings
from argmax.settings.facts import (
    MAY_CHANGE_ON_RESUME,
    NOT_THE_EXPERIMENT,
    NULL_CHANGES_NOTHING,
    FixedByWeights,
    IdleIf,
    KeyContext,
)
from argmax.settings.values import ONE_OR_LIST, Count, Fraction, PositiveCount

History = Annotated[PositiveCount, Field(le=1024)]
ChosenKeys = Annotated[list[str | int], Field(min_length=1)]
BinCount = Annotated[PositiveCount, Field(ge=2, le=4096)]

ATARI_HISTORY = 4
# The Atari settings that each value of `env.atari.protocol` stands for.
PROTOCOLS = {
    "nature": {"no_op_starts": 30, "sticky_actions": 0.0, "life_loss_ends_backup": True},
    "sticky": {"no_op_starts": 0, "sticky_actions": 0.25, "life_loss_ends_backup": False},
}

_ATARI_HABITS = ("life_loss_clears_stack", "fire_on_reset", "fire_each_life", "max_in_colour")
"""The keys of `env.atari` that a policy comes to rely on: without one, it sees other pixels or cannot serve a ball."""
_ATARI_PREPROCESSING = {*_ATARI_HABITS, "life_loss_ends_backup", "full_action_space"}
"""The keys of `env.atari` that change what an agent sees, or what its action does."""


def _overrules_protocol(at: KeyContext) -> bool:
    """Whether every key that the Atari protocol would set has been given another value."""
    return all(getattr(at.section, key) != value for key, value in PROTOCOLS[at.section.protocol].items())


class AtariSettings(Settings):
    """The `env.atari` section: how a game is started, stepped and ended."""

    protocol: Annotated[
        Literal["nature", "sticky"], IdleIf(_overrules_protocol, "each of the keys that it would set is set itself")
    ] = "nature"
    """Sets the next three keys, after Mnih et al. (2015) or Machado et al. (2018). The id's suffix sets nothing."""
    no_op_starts: Annotated[Count, Field(le=10_000)] = 30
    """A game starts with up to this many idle frames: 30 under `nature`, 0 under `sticky`."""
    sticky_actions: Fraction = 0.0
    """The chance that a frame repeats the previous action: 0 under `nature`, 0.25 under `sticky`."""
    life_loss_ends_backup: bool = True
    """Training treats a lost life as terminal, though the game goes on: true under `nature` only."""
    life_loss_clears_stack: Annotated[
        bool, IdleIf(lambda at: not at.section.life_loss_ends_backup, "env.atari.life_loss_ends_backup is off")
    ] = False
    """At a lost life, the stack's earlier frames turn black, as in Dopamine. They do so in evaluation too."""
    fire_on_reset: bool = False
    """Press FIRE for the agent when a game starts."""
    fire_each_life: bool = False
    """Open each life as Stable-Baselines3 does: its first two or three actions are replaced, one of them by FIRE, and
    the stack's earlier frames turn black."""
    max_in_colour: bool = False
    """Make frames as Stable-Baselines3 does, which takes the maximum of two screens before it turns them grey, and not
    after. Steps take longer."""
    full_action_space: bool = False
    """All 18 actions, in place of the game's own few."""
    max_frames: Annotated[PositiveCount, Field(lt=2**31)] = 108_000
    """A game is truncated after this many frames."""

    @model_validator(mode="before")
    @classmethod
    def _apply_protocol(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {**PROTOCOLS.get(str(data.get("protocol", "nature")), {}), **data}


class WrapperSettings(Settings):
    """One entry of `env.wrappers`."""

    shorthand: ClassVar[str | None] = "name"

    name: str
    """A wrapper in `gymnasium.wrappers`, or `my_module:MyWrapper`."""
    kwargs: Arguments = {}
    """Its arguments, after the environment."""

    @property
    def shapes_interface(self) -> bool:
        """Whether it is one of Gymnasium's wrappers of observations or actions. StickyAction is a rule of the task."""
        return (
            self.name.endswith(("Observation", "Action")) and self.name != "StickyAction" and not is_custom(self.name)
        )


class EnvSettings(Settings):
    """The `env` section: which environment to make, how many of it, and what the agent sees of it."""

    shorthand: ClassVar[str | None] = "id"

    id: Annotated[str, Field(min_length=1)]
    """A registered id, `my_module:make_env`, `envpool:ID` for EnvPool, or `gym:ID` for legacy Gym."""
    kwargs: Arguments = {}
    """Arguments for `gymnasium.make`, for `envpool.make`, or for the factory."""
    wrappers: Annotated[list[WrapperSettings], ONE_OR_LIST] = []
    """Applied in order. Each is a name, or has a `name` and `kwargs`."""
    num_envs: Annotated[
        PositiveCount,
        Field(le=65_536),
        IdleIf(lambda at: at.run.has_other_env_count, "the factory makes a vector environment of another size"),
    ] = 1
    """Environments stepped together."""
    subprocess: Annotated[
        bool,
        IdleIf(lambda at: at.section.is_atari, "Atari games run in threads of their own"),
        IdleIf(lambda at: pool_task(at.section.id), "EnvPool has threads of its own"),
    ] = False
    """Step each environment in a process of its own. It pays for steps slower than about a millisecond."""
    vector: Annotated[
        bool | None,
        MAY_CHANGE_ON_RESUME,
        NOT_THE_EXPERIMENT,
        IdleIf(
            lambda at: not at.section.has_vector_form,
            "only CartPole has such a form, and only with no wrappers, history or subprocess",
        ),
    ] = None
    """Step CartPole in Gymnasium's vector form, which plays the same episodes. By default, from 8 environments up."""
    history: Annotated[History | None, FixedByWeights("observations")] = None
    """How many of the latest observations the agent sees at once. By default 4 on Atari, and otherwise 1."""
    keys: Annotated[ChosenKeys | None, ONE_OR_LIST, FixedByWeights("observations")] = None
    """The parts of a Dict or a Tuple that the agent sees. By default, all of them."""
    action_bins: Annotated[
        BinCount | list[BinCount] | None,
        FixedByWeights("actions"),
        IdleIf(lambda at: at.run.has_no_bins, "the action space has no Box"),
    ] = None
    """How many evenly spaced values the agent chooses from for each number in a Box of actions, or a list with a count
    for each. By default 7, or every value of a range of up to 32 whole numbers."""
    action_mask: Annotated[
        bool, IdleIf(lambda at: at.section.is_atari and not at.section.wrappers, "Atari games have no masks")
    ] = True
    """Obey the environment's `action_mask`, if it gives one."""
    atari: Annotated[
        AtariSettings | None,
        NULL_CHANGES_NOTHING,
        IdleIf(lambda at: not at.section.is_atari, "the environment is not an Atari game"),
    ] = None
    """For Atari games only."""

    @property
    def is_atari(self) -> bool:
        """Whether `id` names an Atari game."""
        return atari_game(self.id) is not None

    @property
    def is_wrapped(self) -> bool:
        """Whether each environment needs wrappers of its own: those that are named, or one that keeps its history."""
        return bool(self.wrappers) or ((self.history or 1) > 1 and not self.is_atari)

    @property
    def has_vector_form(self) -> bool:
        """Whether the environments can be stepped in Gymnasium's vector form, with the same episodes."""
        return has_vector_form(self.id, self.kwargs) and not (self.is_wrapped or self.subprocess)

    def code(self, passed: Container[str] = ()) -> list[str]:
        """The names of the custom code that making this environment would import, except under the keys in `passed`.

        `passed` holds the dotted config keys for which the user passed an object.
        """
        named = code_named_in({"env": self.model_dump(include={"id", "wrappers"})}, Stage.ENVIRONMENT)
        return [name for key, name in named.items() if key not in passed]

    def preprocessing(self) -> dict[str, Any]:
        """The settings that shape an observation or the meaning of a step, by dotted config key."""
        atari = self.atari.model_dump(include=_ATARI_PREPROCESSING) if self.atari else {}
        wrappers = [wrapper.model_dump(mode="json") for wrapper in self.wrappers]
        keys = {
            "history": self.history,
            "wrappers": wrappers,
            **{f"atari.{key}": value for key, value in atari.items()},
        }
        return {f"env.{key}": value for key, value in keys.items()}

    def habits(self) -> dict[str, Any]:
        """The keys, dotted within `env`, that an Atari game needs so that a policy from here plays as it learned to."""
        habits = {f"atari.{key}": True for key in _ATARI_HABITS if self.atari and getattr(self.atari, key)}
        return {**habits, "history": self.history} if habits else {}

    def interface(self) -> dict[str, Any]:
        """The keys, dotted within `env`, that make what a policy sees and what its actions do, unless at the default.

        Of the wrappers, it has those of Gymnasium's that change observations or actions. The others set the task.
        """
        keys = self.model_dump(include={"history", "keys", "action_bins", "action_mask"}, exclude_defaults=True)
        if wrappers := [wrapper for wrapper in self.wrappers if wrapper.shapes_interface]:
            keys["wrappers"] = wrappers
        if self.atari and self.atari.full_action_space:
            keys["atari.full_action_space"] = True
        return keys

    def with_count(self, count: int) -> Self:
        """A copy of the settings with `num_envs` set to `count`."""
        return self.model_copy(update={"num_envs": count})
