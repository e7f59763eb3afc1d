"""The `env` section of a config."""

from collections.abc import Container
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from argmax.settings.arguments import Arguments
from argmax.settings.base import Count, Fraction, PositiveCount, Settings

ENV = "env.id"
PROTOCOLS = {
    "nature": {"no_op_starts": 30, "sticky_actions": 0.0, "life_loss_ends_backup": True},
    "sticky": {"no_op_starts": 0, "sticky_actions": 0.25, "life_loss_ends_backup": False},
}


def wrapper_key(number: int) -> str:
    return f"env.wrappers.{number}"


class AtariSettings(Settings):
    protocol: Literal["nature", "sticky"] = "nature"
    """Sets the next three keys, after Mnih et al. (2015) or Machado et al. (2018). The id's suffix sets nothing."""
    no_op_starts: Annotated[Count, Field(le=10_000)] = 30
    """A game starts with up to this many idle frames: 30 under `nature`, 0 under `sticky`."""
    sticky_actions: Fraction = 0.0
    """The chance that a frame repeats the previous action: 0 under `nature`, 0.25 under `sticky`."""
    life_loss_ends_backup: bool = True
    """Training treats a lost life as terminal, though the game goes on: true under `nature` only."""
    fire_on_reset: bool = False
    """Press FIRE for the agent when a game starts."""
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
    name: str
    """A wrapper in `gymnasium.wrappers`, or `my_module:MyWrapper`."""
    kwargs: Arguments = {}
    """Its arguments, after the environment."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"name": data} if isinstance(data, str) else data


class EnvSettings(Settings):
    id: Annotated[str, Field(min_length=1)]
    """A registered id, `my_module:make_env`, or `gym:ID` for legacy Gym."""
    kwargs: Arguments = {}
    """Arguments for `gymnasium.make`, or for the factory."""
    wrappers: list[WrapperSettings] = []
    """Applied in order. Each is a name, or has a `name` and `kwargs`."""
    num_envs: Annotated[PositiveCount, Field(le=65_536)] = 1
    """Environments stepped together."""
    subprocess: bool = False
    """Step each environment in a process of its own. It pays for steps slower than about a millisecond."""
    history: Annotated[PositiveCount, Field(le=1024)] | None = None
    """How many of the latest observations the agent sees at once. By default 4 on Atari, and otherwise 1."""
    keys: Annotated[list[str | int], Field(min_length=1)] | None = None
    """The parts of a Dict or a Tuple that the agent sees. By default, all of them."""
    action_mask: bool = True
    """Obey the environment's `action_mask`, if it gives one."""
    atari: AtariSettings | None = None
    """For Atari games only."""

    @model_validator(mode="before")
    @classmethod
    def _fill_blanks(cls, data: Any) -> Any:
        if isinstance(data, str):
            return {"id": data}
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if value is not None or key not in ("kwargs", "wrappers")}

    @field_validator("wrappers", "keys", mode="before")
    @classmethod
    def _one_as_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | int | dict) else given

    def code(self, given: Container[str] = ()) -> list[str]:
        """What making this environment would import, and the wrappers that would write files, but for `given` keys."""
        names = {ENV: self.id.removeprefix("gym:")} | {wrapper_key(n): one.name for n, one in enumerate(self.wrappers)}
        return [name for key, name in names.items() if key not in given and (":" in name or name == "RecordVideo")]

    def preprocessing(self) -> dict[str, Any]:
        """What shapes an observation, or the meaning of a step, by dotted key."""
        atari = self.atari.model_dump(include={"life_loss_ends_backup", "full_action_space"}) if self.atari else {}
        wrappers = [wrapper.model_dump(mode="json") for wrapper in self.wrappers]
        keys = {
            "history": self.history,
            "wrappers": wrappers,
            **{f"atari.{key}": value for key, value in atari.items()},
        }
        return {f"env.{key}": value for key, value in keys.items()}

    def with_count(self, count: int) -> Self:
        return self.model_copy(update={"num_envs": count})
