"""Picks a shipped config for a run that has none, by the kind of its environment, and fits it to the user's keys."""

import json
import logging
from pathlib import Path
from typing import Any

from gymnasium import spaces

from argmax.agents.idle_keys import OF_A_REPLAY, is_within
from argmax.agents.settings.presets import preset_keys
from argmax.config.layers import Layers, flatten
from argmax.config.schedules import fit_exploration, keep_schedules_falling
from argmax.config.schema import RunConfig
from argmax.config.shipped import shipped_configs
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import has_image
from argmax.envs.encoding.spaces import Space, named_parts, readable_keys
from argmax.envs.making import Existing, make_env
from argmax.envs.registry import atari_game
from argmax.envs.settings import ENV, EnvSettings
from argmax.envs.wrappers.keys_and_history import chosen_space
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.errors import ArgmaxError
from argmax.networks.settings import SINGLE_VALUE_HEADS
from argmax.plugs.resolver import PlugResolver
from argmax.settings.base import Settings
from argmax.settings.validation import dotted_fields, validate

FOR_ANY_TASK = ("vectors.yaml", "images.yaml", "offline.yaml")  # these are fitted also where a user names them
_RECIPES = ("der.yaml", "drq.yaml", "spr.yaml", "bbf.yaml", "btr.yaml")  # for Atari, each named after its preset

logger = logging.getLogger(__name__)


class _OnlyEnv(Settings):
    """So that a mistake is reported under its whole key."""

    env: EnvSettings


def add_starting_point(layers: Layers, earlier: RunConfig | None, edition: Path | None) -> None:
    """Fill in the keys that the user's overrides leave open, and say from which config."""
    name, reason = _choose(layers)
    if edition is None:
        logger.info("Starting from the shipped %s, since %s.", name, reason)
    layers.suggest(_keys_of(name, edition))
    if name not in _RECIPES:  # a paper's settings stay as they are
        fit_starting_point(layers, name, earlier, edition)


def fit_starting_point(layers: Layers, name: str, earlier: RunConfig | None, edition: Path | None) -> None:
    """Change those keys of that shipped config that do not go with the user's own."""
    shipped = _keys_of(name, edition)
    if flatten(layers.data).get("agent.name") != shipped.get("agent.name"):
        layers.suggest({"agent.cql_weight": 0.0} | preset_keys(layers.data))
    _fit_way_of_learning(layers, shipped)
    keep_schedules_falling(layers)
    if shipped["steps"]:
        fit_exploration(layers, shipped["steps"], earlier)
    _fit_own_link(layers)
    head = flatten(layers.data).get("network.head", "scalar")
    if head not in SINGLE_VALUE_HEADS:
        layers.suggest({"agent.loss": "huber"})
    if head == "categorical" and name != "atari.yaml":  # whose range then holds a hundred rewards
        layers.suggest({"agent.value_rescale": True})


def _keys_of(name: str, edition: Path | None) -> dict[str, Any]:
    layers = Layers(edition)
    layers.add_file(shipped_configs()[name], [])
    return flatten(layers.data)


def _fit_way_of_learning(layers: Layers, shipped: dict[str, Any]) -> None:
    """Rollouts have no use for a replay's keys. Sequences make a batch far larger, so there are fewer, less often."""
    values = preset_keys(layers.data) | flatten(layers.data)
    if any(is_within(key, ["agent.rollout"]) and value not in (None, False) for key, value in values.items()):
        idle = shipped.keys() & set(OF_A_REPLAY.split())
        layers.suggest({key: field.default for key, field in dotted_fields(RunConfig) if key in idle})
    elif values.get("network.memory") or values.get("network.memory.name"):
        layers.suggest({"agent.batch_size": 16} | ({"agent.train_every": 8} if shipped["steps"] else {}))


def _fit_own_link(layers: Layers) -> None:
    """Take back the shipped keys that are for layers which a user's link does without."""
    keys = flatten(PlugResolver().take_from(layers.data))
    if ":" in str(keys.get("network.torso")) and not keys.get("network.hidden"):
        layers.suggest({"network.layer_norm": False})
    if keys.get("network.whole"):
        layers.suggest({"network.dueling": False})


def _choose(layers: Layers) -> tuple[str, str]:
    """The config's name, and why it suits."""
    data = (given := PlugResolver()).take_from(layers.data)
    if data.get("demos") and (not data.get("env") or data.get("steps") == 0):
        return "offline.yaml", "the run learns from logged data alone"
    if not data.get("env"):
        raise ArgmaxError("name a config, an environment as in env.id=CartPole-v1, or logged data as demos.path.")
    settings = validate(_OnlyEnv, {"env": data["env"]}, layers.locate).env
    if atari_game(settings.id):
        if (recipe := f"{flatten(data).get('agent.name')}.yaml") in _RECIPES:
            return recipe, "it has that agent's settings for Atari"
        return "atari.yaml", "the environment is an Atari game"
    if settings.id.startswith("MinAtar/"):
        return "minatar.yaml", "the environment is a MinAtar game"
    space = _observation_space(settings, given)
    if keys := _keys_without_text(space):
        layers.suggest({"env.keys": keys})
        space = chosen_space(space, keys)
    if has_image(ObservationEncoding(space)):
        return "images.yaml", "the observations have an image"
    return "vectors.yaml", "the observations are vectors of numbers"


def _observation_space(settings: EnvSettings, given: PlugResolver) -> Space:
    """Of one environment, and of one step."""
    env = make_env(settings.model_copy(update={"history": 1}), given.for_env)
    try:
        return modern_space(getattr(env, "single_observation_space", env.observation_space))
    finally:
        if not isinstance(given.objects.get(ENV), Existing):
            env.close()


def _keys_without_text(space: Space) -> list[Any]:
    """The parts that hold numbers, if there are others too."""
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return []
    keys = readable_keys(space)
    others = [repr(key) for key, _ in named_parts(space) if key not in keys]
    if not (keys and others):
        return []
    logger.warning(
        "The agent will not see %s in the observation, which is not numbers: env.keys is set to %s.",
        *(" and ".join(others), json.dumps(keys)),
    )
    return keys
