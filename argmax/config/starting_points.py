"""Picks a shipped config for a run that has none, by the kind of its environment, and fits it to the user's keys."""

import logging
from typing import Any

from gymnasium.spaces import Box, MultiDiscrete

from argmax.agents.settings.presets import preset_keys
from argmax.config.layers import Layers, flatten
from argmax.config.schedules import fit_exploration, fit_pace, keep_schedules_falling
from argmax.config.schema import RunConfig
from argmax.config.shipped import shipped_configs
from argmax.envs.encoding.factored import is_factored
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.parts import has_image, parts_of
from argmax.envs.encoding.players import players_of
from argmax.envs.encoding.spaces import Space
from argmax.envs.games.rivals import has_rivals
from argmax.envs.goals import has_compute_reward, why_no_goals
from argmax.envs.making import is_factory, make_env
from argmax.envs.settings import EnvSettings
from argmax.envs.wrappers.keys_and_history import chosen_space, keys_without_text
from argmax.envs.wrappers.layers import layers_of
from argmax.envs.wrappers.legacy_gym import modern_space
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError
from argmax.networks.head_kinds import head_kind
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.plugs.slots import Stage, is_custom
from argmax.replay.settings import HindsightSettings
from argmax.settings.base import Settings
from argmax.settings.conditions import NEEDS_REPLAY
from argmax.settings.fields import dotted_fields, is_within, keys_with
from argmax.settings.validation import validate

MANY_COMBINATIONS = 256  # of a MultiDiscrete, above which joint actions are slow to learn
HOLDOUT_WITHOUT_ENV = 0.1  # the default `demos.holdout` of a run with no environment
# The general starting points, which are fitted to the user's keys even where the user names them.
FOR_ANY_TASK = tuple(
    f"{name}.yaml" for name in ("vectors", "control", "goals", "images", "offline", "games", "boards", "teams")
)
SMALLEST_BOARD = 4  # the side of a game's board from which convolutions are worth their time
_RECIPES = ("der.yaml", "drq.yaml", "spr.yaml", "bbf.yaml", "btr.yaml")  # for Atari, each named after its preset

logger = logging.getLogger(__name__)


class _OnlyEnv(Settings):
    """A config with only an `env` section, so that validation reports a mistake under its whole dotted key."""

    env: EnvSettings


def add_starting_point(layers: Layers, earlier: RunConfig | None) -> None:
    """Pick a shipped config that suits the user's overrides, fill in the keys they leave open, and log the choice.

    It changes `layers` in place. `earlier` is the stored config of the run that is being resumed, or None for a new
    run.
    """
    name, reason = _choose_starting_point(layers)
    logger.info("Starting from the shipped %s, since %s.", name, reason)
    layers.suggest(_keys_of(name))
    layers.starting_point = name
    if name not in _RECIPES:  # a paper's settings stay as they are
        fit_starting_point(layers, name, earlier)


def fit_starting_point(layers: Layers, name: str, earlier: RunConfig | None) -> None:
    """Adjust the keys from the shipped config `name` that do not go with the keys that the user set.

    For example, a shorter run gets a shorter exploration schedule. It changes `layers` in place. `earlier` is the
    stored config of the run that is being resumed, or None for a new run.
    """
    shipped = _keys_of(name)
    if name in ("vectors.yaml", "images.yaml") and _has_rnd(layers) and not _is_on(layers, "agent.rollout"):
        layers.suggest(keys_for_novelty(name))
    if flatten(layers.data).get("agent.name") != shipped.get("agent.name"):
        layers.suggest({"agent.cql_weight": 0.0} | preset_keys(layers.data))
    _fit_rollouts_or_sequences(layers, shipped)
    keep_schedules_falling(layers)
    if shipped["steps"]:
        fit_exploration(layers, shipped["steps"], earlier)
    if name == "teams.yaml" and not _is_on(layers, "agent.rollout"):  # which is long, and seldom updates
        fit_pace(layers, shipped, earlier)
    _fit_custom_link(layers)
    if layers.data.get("init_from") and "env.action_bins" in shipped:  # the policy brings its own
        layers.suggest({"env.action_bins": None})
    head = head_kind(flatten(layers.data).get("network.head", "scalar"))
    if head.objection_to_mse:
        layers.suggest({"agent.loss": "huber"})
    has_range = not flatten(layers.user_keys).keys().isdisjoint({"network.v_min", "network.v_max"})
    if head.has_fixed_support and head.has_scalar_targets and has_range:  # which is then in the rewards' own units
        layers.suggest({"agent.reward_scale": 1.0})
    elif head.has_fixed_support and name != "atari.yaml":  # whose range then holds a hundred rewards
        layers.suggest({"agent.value_rescale": True})


def keys_for_novelty(name: str) -> dict[str, Any]:
    """The keys that the shipped config `name` changes for a run with RND.

    A bonus fades as its step is learned, so the values must follow within a few thousand steps, or the agent keeps
    going back to what is no longer new. Priorities make the most of a reward that is found once.
    """
    return {
        "agent.gamma": 0.95,
        "agent.n_step": 3,
        "agent.target_sync_every": 20 * _keys_of(name)["agent.train_every"],
        "replay.prioritized": True,
        "exploration.end": 0.1,
    }


def fit_to_no_environment(data: dict[str, Any]) -> None:
    """Complete the data of a config with no `env`. Its run takes no steps, and is measured on held-out episodes.

    It changes `data` in place. Raises `ArgmaxError` if that names no logged data, or asks for steps or for actors.
    """
    if not isinstance(data.get("demos"), dict):
        raise ArgmaxError(
            "the config names no environment. Add one, as in `env: {id: CartPole-v1}`, or logged data as demos.path."
        )
    if data.setdefault("steps", 0) or data.get("distributed"):
        raise ArgmaxError(
            "the config names no environment to take steps in. Add one as env.id. To learn from the data alone, leave "
            "out steps and distributed: demos.pretrain_updates is then the run's length."
        )
    data["env"] = None
    if data["demos"].get("holdout") is None:
        data["demos"]["holdout"] = HOLDOUT_WITHOUT_ENV


def _keys_of(name: str) -> dict[str, Any]:
    layers = Layers()
    layers.add_file(shipped_configs()[name], [])
    return flatten(layers.data)


def _fit_rollouts_or_sequences(layers: Layers, shipped: dict[str, Any]) -> None:
    """Adjust the `shipped` keys for a run that learns from rollouts or from sequences.

    Rollouts have no use for a replay's keys. Sequences make a batch far larger, so a batch has fewer of them, and
    updates come less often.
    """
    if _is_on(layers, "agent.rollout"):
        idle = shipped.keys() & set(keys_with(RunConfig, NEEDS_REPLAY))
        layers.suggest({key: field.default for key, field in dotted_fields(RunConfig) if key in idle})
    elif _is_on(layers, "network.memory"):
        layers.suggest({"agent.batch_size": 16} | ({"agent.train_every": 8} if shipped["steps"] else {}))


def _is_on(layers: Layers, section: str) -> bool:
    """Whether the keys so far, or their preset, turn on the optional section or plug at this dotted key."""
    values = preset_keys(layers.data) | flatten(layers.data)
    return any(is_within(key, [section]) and value not in (None, False) for key, value in values.items())


def _has_rnd(layers: Layers) -> bool:
    """Whether the keys so far turn on the built-in bonus for novelty, by its name or as a section."""
    keys = flatten(layers.data)
    name = keys.get("agent.bonus.name", keys.get("agent.bonus", "rnd"))
    return _is_on(layers, "agent.bonus") and name in ("rnd", True) and keys.get("agent.bonus.weight") != 0


def _allows_hindsight(layers: Layers) -> bool:
    """Whether the user's keys go with hindsight replay."""
    is_on_gpu = flatten(layers.data).get("replay.device") == "gpu"
    return not (is_on_gpu or _is_on(layers, "agent.rollout") or _is_on(layers, "network.memory"))


def _fit_custom_link(layers: Layers) -> None:
    """Turn off the shipped keys for layers that a network with a user's link does not have."""
    keys = flatten(PlugResolver().take_objects(layers.data))
    if is_custom(str(keys.get("network.torso"))) and not keys.get("network.hidden"):
        layers.suggest({"network.layer_norm": False})
    if keys.get("network.whole"):
        layers.suggest({"network.dueling": False})


def _choose_starting_point(layers: Layers) -> tuple[str, str]:
    """The name of the shipped config that suits the user's keys, and the reason, for the log."""
    plugs = PlugResolver()
    data = plugs.take_objects(layers.data)
    if data.get("demos") and (not data.get("env") or data.get("steps") == 0):
        return "offline.yaml", "the run learns from logged data alone"
    if not data.get("env"):
        raise ArgmaxError("name a config, an environment as in env.id=CartPole-v1, or logged data as demos.path.")
    settings = validate(_OnlyEnv, {"env": data["env"]}, layers.locate).env
    if settings.is_atari:
        if (recipe := f"{flatten(data).get('agent.name')}.yaml") in _RECIPES:
            return recipe, "it has that agent's settings for Atari"
        return "atari.yaml", "the environment is an Atari game"
    if settings.id.startswith("MinAtar/"):
        return "minatar.yaml", "the environment is a MinAtar game"
    has_mixer = flatten(data).get("agent.mixer") not in (None, "none")
    rivals = False if has_mixer else flatten(data).get("self_play.rivals")
    space, actions, has_goals, rivals = _task_of(settings, plugs, rivals if isinstance(rivals, bool) else None)
    _hint_at_factoring(actions, flatten(data).get("network.actions"))
    if keys := keys_without_text(space):
        layers.suggest({"env.keys": keys})
        space = chosen_space(space, keys)
    if players_of(space):
        return _starting_point_for_game(space, rivals)
    has_goals = has_goals and _allows_hindsight(layers)
    if has_image(ObservationEncoding(space)):
        layers.suggest({"replay.hindsight.share": HindsightSettings().share} if has_goals else {})
        return "images.yaml", "the observations have an image"
    if has_goals:
        return "goals.yaml", "the environment has goals and a compute_reward"
    if isinstance(actions, Box) and (actions.low == -actions.high).all() and actions.dtype.kind == "f":
        return "control.yaml", "the actions go as far below 0 as above it, as forces do"
    return "vectors.yaml", "the observations are vectors of numbers"


def _starting_point_for_game(space: Space, rivals: bool | None) -> tuple[str, str]:
    """The name of the shipped config for a PettingZoo game with this observation space, and the reason."""
    images = [part for part in parts_of(ObservationEncoding(space)) if part.is_image]
    if any(image.byte_scale not in (None, 1.0) for image in images):
        return "images.yaml", "the players see pixels"
    if not rivals:
        return "teams.yaml", "the players are a team"
    if any(min(image.shape[1:]) >= SMALLEST_BOARD for image in images):
        return "boards.yaml", "the players are rivals on a board"
    return "games.yaml", "the players are rivals"


def _hint_at_factoring(actions: Space, form: object) -> None:
    """Warn if `network.actions` is left open, and the space then gets far more outputs than it would if factored."""
    if form is None and isinstance(actions, MultiDiscrete) and not is_factored(actions):
        combinations = int(actions.nvec.prod())
        if combinations > max(MANY_COMBINATIONS, actions.nvec.sum()):
            logger.warning(
                "The actions have %s combinations, and each gets a value of its own to learn. network.actions=factored "
                "is likely to learn much sooner. network.actions=joint keeps this, with no warning.",
                f"{combinations:,}",
            )


def _task_of(settings: EnvSettings, plugs: PlugResolver, rivals: bool | None) -> tuple[Space, Space, bool, bool | None]:
    """The two spaces of a single environment with no history, whether it has goals, and whether it has rival players.

    It makes the environment to find out. `plugs` finds the user's own functions and objects that the config names.
    `rivals` is the user's own answer to the last question, if any.
    """
    with streams_for_making(seed=0):
        env = make_env(settings.model_copy(update={"history": 1}), plugs.objects_for(Stage.ENVIRONMENT))
    try:
        observations = modern_space(getattr(env, "single_observation_space", env.observation_space))
        has_goals = why_no_goals(observations) is None and has_compute_reward(env)
        if rivals is None and players_of(observations):
            rivals = has_rivals(list(layers_of(env)))
        return observations, modern_space(getattr(env, "single_action_space", env.action_space)), has_goals, rivals
    finally:
        passed = plugs.objects.get(slots.ENV.key)
        if passed is None or is_factory(passed):
            env.close()
