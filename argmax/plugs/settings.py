"""The ways to name a user's code (a plug) in a config: `my_module:Name`, or `{name: my_module:Name, kwargs: {...}}`."""

from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator

from argmax.settings.arguments import Arguments
from argmax.settings.base import Settings


class PlugSettings(Settings):
    """A user's code as a config names it in the long form: `{name: my_module:Name, kwargs: {...}}`."""

    is_section: ClassVar[bool] = False

    name: str
    """`my_module:Name`."""
    kwargs: Arguments = {}
    """Arguments for its class, or further arguments for its function."""


def _shortest_form(data: Any) -> Any:
    if isinstance(data, dict) and isinstance(data.get("name"), str) and data.keys() <= {"name", "kwargs"}:
        return data if data.get("kwargs") else data["name"]
    if isinstance(data, str | PlugSettings):
        return data
    raise ValueError("should be a name, such as my_module:Name, or {name: ..., kwargs: {...}}")


Plug = Annotated[str | PlugSettings, BeforeValidator(_shortest_form)]
"""The type of a config key that names a built-in part or a user's code. Without arguments, it is just the name."""


class PlugSection(Settings):
    """The base of a section that names a user's code and has further keys for it, as a hook has `every_updates`."""

    shorthand: ClassVar[str | None] = "name"

    @property
    def plug(self) -> PlugSettings:
        """The code that this section names: its `name` and `kwargs`, without the section's other keys."""
        values = dict(self)
        return PlugSettings(name=values["name"] or "", kwargs=values["kwargs"])


def plug_name(plug: str | PlugSettings) -> str:
    """The name of the code that a config entry asks for, whether it is a bare name or `{name, kwargs}`."""
    return plug if isinstance(plug, str) else plug.name


def plug_kwargs(plug: str | PlugSettings) -> dict[str, Any]:
    """The keyword arguments in a config entry that names code. An entry that is a bare name has none."""
    return {} if isinstance(plug, str) else plug.kwargs
