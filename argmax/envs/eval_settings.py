"""The `eval.env` section of a config."""

from typing import Annotated, Any, ClassVar

from pydantic import Field

from argmax.envs.settings import PROTOCOLS, AtariSettings, ChosenKeys, EnvSettings, History, WrapperSettings
from argmax.settings.arguments import Arguments
from argmax.settings.base import Settings
from argmax.settings.facts import CHANGES_RETURN
from argmax.settings.validation import validate
from argmax.settings.values import ONE_OR_LIST, PositiveCount


class EnvChanges(Settings):
    """The `eval.env` section: any keys of `env`, for evaluation alone. A key that is left out keeps its value."""

    shorthand: ClassVar[str | None] = "id"

    id: Annotated[Annotated[str, Field(min_length=1)] | None, CHANGES_RETURN] = None
    kwargs: Annotated[Arguments, CHANGES_RETURN] = {}
    wrappers: Annotated[list[WrapperSettings] | None, ONE_OR_LIST, CHANGES_RETURN] = None
    num_envs: Annotated[PositiveCount, Field(le=65_536)] | None = None
    subprocess: bool | None = None
    history: History | None = None
    keys: Annotated[ChosenKeys | None, ONE_OR_LIST] = None
    action_mask: bool | None = None
    atari: Annotated[dict[str, Any] | None, CHANGES_RETURN] = None

    def over(self, env: EnvSettings) -> EnvSettings:
        """A copy of the settings `env`, with the evaluation's changes. `kwargs` and `atari` change key by key."""
        changed = {key: value for key, value in self if value is not None} | {"kwargs": env.kwargs | self.kwargs}
        if self.atari is not None:
            atari = dict(env.atari or {}) | PROTOCOLS.get(str(self.atari.get("protocol")), {}) | self.atari
            changed["atari"] = validate(AtariSettings, atari, lambda key: "eval.env.atari: ")
        return env.model_copy(update=changed)
