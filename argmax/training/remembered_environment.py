"""Has an agent's config name the environment that a `Trainer` trains it in."""

from argmax.agents.core import AgentCore
from argmax.config.schema import RunConfig
from argmax.envs.settings import EnvSettings
from argmax.plugs.slots import Stage

_SHOWN_BY_AN_ENVIRONMENT = ("id", "kwargs", "wrappers", "history", "atari")
"""The keys of `env` that follow from a finished environment. The others say how an agent uses one."""


def remember_environment(core: AgentCore, settings: EnvSettings, is_named: bool) -> None:
    """Put `settings` in the place of the environment in an agent's config, so that its policy plays there by default.

    The user's objects that made the earlier environment are dropped. If the id changes, so is `eval.env`, whose changes
    were meant for the earlier one.

    Args:
        is_named: Whether the user gave the settings, rather than an environment that was made from them.
    """
    config, plugs = core.config, core.plugs
    outdated = [Stage.ENVIRONMENT]
    if config.env and not is_named:
        if not settings.atari and (config.env.code() or plugs.objects_for(Stage.ENVIRONMENT)):
            return  # the user's code may have made this environment, and changed it in ways that its spec does not show
        settings = config.env.model_copy(update={key: getattr(settings, key) for key in _SHOWN_BY_AN_ENVIRONMENT})
    if isinstance(config, RunConfig) and config.env and config.env.id != settings.id:
        config = config.model_copy(update={"eval": config.eval.model_copy(update={"env": None})})
        outdated.append(Stage.EVALUATION_ENVIRONMENT)
    for key in plugs.objects_for(*outdated):
        del plugs.objects[key]
    plugs.vouched_for.update(settings.code())
    core.config = config.model_copy(update={"env": settings})
