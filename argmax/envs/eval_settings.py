"""The `eval.env` section of a config."""

from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from argmax.envs.settings import PROTOCOLS, AtariSettings, EnvSettings, WrapperSettings
from argmax.settings.arguments import Arguments
from argmax.settings.base import PositiveCount, Settings
from argmax.settings.validation import validate


class EnvChanges(Settings):
    """The keys of `env`. Each that is left out stays as it is there."""

    id: Annotated[str, Field(min_length=1)] | None = None
    kwargs: Arguments = {}
    wrappers: list[WrapperSettings] | None = None
    num_envs: Annotated[PositiveCount, Field(le=65_536)] | None = None
    subprocess: bool | None = None
    history: Annotated[PositiveCount, Field(le=1024)] | None = None
    keys: Annotated[list[str | int], Field(min_length=1)] | None = None
    action_mask: bool | None = None
    atari: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_id(cls, data: Any) -> Any:
        return {"id": data} if isinstance(data, str) else data

    @field_validator("wrappers", "keys", mode="before")
    @classmethod
    def _one_as_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | int | dict) else given

    def over(self, env: EnvSettings) -> EnvSettings:
        """That environment with these changes. `kwargs` and `atari` change key by key."""
        changed = {key: value for key, value in self if value is not None} | {"kwargs": env.kwargs | self.kwargs}
        if self.atari is not None:
            atari = dict(env.atari or {}) | PROTOCOLS.get(str(self.atari.get("protocol")), {}) | self.atari
            changed["atari"] = validate(AtariSettings, atari, lambda key: "eval.env.atari: ")
        return env.model_copy(update=changed)
