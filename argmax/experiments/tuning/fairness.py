"""Makes every trial of a tuning be scored in the same way, even if the search changes the environment."""

import contextlib
import inspect
import json
import logging
from collections.abc import Iterable
from typing import Any

import gymnasium

from argmax.config.layers import flatten, layered
from argmax.config.loading import load_config
from argmax.config.measures import differing_keys, measure_of
from argmax.config.schema import RunConfig
from argmax.envs.making import make_env
from argmax.envs.registry import find_factory
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError
from argmax.settings.fields import is_within, keys_with, locate
from argmax.storage.scores import score_for

logger = logging.getLogger(__name__)


def evaluation_pins(
    base: dict[str, Any], config: RunConfig, values: dict[str, list[Any]], harmless: Iterable[str]
) -> dict[str, Any]:
    """The dotted keys of `eval.env` that have every trial scored in the base's environment, with their values.

    Raises ArgmaxError for a tuned key that changes the score's meaning and cannot be held fixed in that way.

    Args:
        config: A valid config from the search space.
        values: For each tuned key, its choices or the ends of its range.
        harmless: Tuned keys that the user says change no return.
    """
    score = score_for(config.env is not None)
    measuring = keys_with(RunConfig, score.changed_by)
    pins: dict[str, Any] = {}
    for key, choices in values.items():
        if is_within(key, harmless):
            continue
        configs = _valid_configs(base, key, choices)
        changed = differing_keys([measure_of(flatten(x.model_dump(mode="json")), score) for x in configs])
        if is_within(key, measuring) or (changed and not is_within(key, ["env"])):
            raise ArgmaxError(
                f"a trial's score is its {score.label}, and {key} changes what that measures. The scores would not "
                "compare, so set it in base."
            )
        if is_within(key, ["env"]):
            pins |= _pins_for(key, base, configs)
    return pins


def _valid_configs(base: dict[str, Any], key: str, choices: list[Any]) -> list[RunConfig]:
    configs = []
    for choice in choices:
        with contextlib.suppress(ArgmaxError):  # its trials will fail, and say why
            configs.append(load_config(layered(base, {key: choice})))
    return configs


def _pins_for(key: str, base: dict[str, Any], configs: list[RunConfig]) -> dict[str, Any]:
    """The `eval.env` values, by dotted key, that keep evaluation in the base config's environment while `key` is tuned.

    `key` is a key of `env`, and `configs` are the configs that its tuned values give.
    """
    try:
        plain = load_config(base)
    except ArgmaxError as error:
        raise ArgmaxError(f"the trials are scored in the base's environment, and the base is wrong: {error}") from None
    score = score_for(has_environment=True)
    changed = differing_keys([measure_of(flatten(x.model_dump(mode="json")), score) for x in [plain, *configs]])
    if not changed:
        return {}
    assert plain.evaluation_env
    spaces = {_spaces(config) for config in configs} - {None}
    if len(spaces) > 1:
        raise ArgmaxError(
            f"{key} changes the observations or the actions, so the trials cannot all be scored in the base's "
            f"environment. If it changes no return, say so with `same_returns: [{key}]`."
        )
    data = {"env": plain.evaluation_env.model_dump(mode="json")}
    data["env"]["kwargs"] = _default_arguments(plain.evaluation_env) | data["env"]["kwargs"]
    pins = {}
    for name in changed:
        section, last = locate(data, name)
        if last not in section and not spaces:  # no trial can make its environment, and each will say why
            continue
        if last not in section:
            raise ArgmaxError(
                f"{name} may change the returns, so the trials are all scored with the base's value of it, and the "
                f"base has none. Give it one or, if it changes no return, say so with `same_returns: [{key}]`."
            )
        pins[f"eval.{name}"] = section[last]
        logger.info("Every trial is scored with %s=%s, as the base is.", name, json.dumps(section[last]))
    return pins


def _default_arguments(settings: EnvSettings) -> dict[str, Any]:
    """The plain values that an environment's keyword arguments have where a config does not give them."""
    try:
        with contextlib.closing(make_env(settings)) as env:
            spec = env.spec if settings.id in gymnasium.registry else None
            maker = type(env.unwrapped) if spec else find_factory(settings.id)
    except ArgmaxError:
        return {}
    defaults = {name: parameter.default for name, parameter in inspect.signature(maker).parameters.items()}
    if spec:
        defaults |= {**spec.kwargs, "max_episode_steps": spec.max_episode_steps or -1}
    return {name: value for name, value in defaults.items() if isinstance(value, bool | int | float | str | None)}


def _spaces(config: RunConfig) -> str | None:
    """The spaces of the environment that a config trains in, as text. None if it cannot be made."""
    assert config.env
    try:
        with contextlib.closing(make_env(config.env)) as env:
            return repr((env.observation_space, env.action_space))
    except ArgmaxError:
        return None
