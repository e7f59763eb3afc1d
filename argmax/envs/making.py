"""Makes environments from settings, and adopts environments that a user has made."""

import functools
import inspect
import types
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from argmax.engine.cpu.processor import available_cores
from argmax.envs.atari.environments import AtariEnvironments, AtariGame
from argmax.envs.base import Environments
from argmax.envs.games.recognizing import as_gymnasium, is_pettingzoo
from argmax.envs.ownership import distinct
from argmax.envs.registry import atari_game, find_factory, find_wrapper, time_limit_of
from argmax.envs.separate_games import SeparateAtariGames
from argmax.envs.serial import SerialEnvironments
from argmax.envs.settings import ATARI_HISTORY, AtariSettings, EnvSettings
from argmax.envs.subprocesses import WorkerEnvironments
from argmax.envs.vector.cartpole import FEWEST_TO_GAIN, VectorCartPoles
from argmax.envs.vector.environments import VectorEnvironments
from argmax.envs.vector.pool_tasks import SinglePool
from argmax.envs.vector.pools import PoolEnvironments
from argmax.envs.wrappers.adapter import support_wrappers
from argmax.envs.wrappers.keys_and_history import Keys, with_history, with_keys
from argmax.envs.wrappers.layers import layers_of
from argmax.envs.wrappers.legacy_gym import modern_env
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError, explain
from argmax.plugs import slots
from argmax.plugs.slots import is_custom, pool_task
from argmax.settings.arguments import Absent, arguments_for

ENV = slots.ENV.key

Objects = Mapping[str, Any]
"""An environment's factory and wrappers that a user passed as objects instead of names, by dotted config key."""
NO_OBJECTS: Objects = types.MappingProxyType({})


def resolve(settings: EnvSettings) -> EnvSettings:
    """A copy of the settings with the defaults that depend on the kind of environment: `history` and `atari`."""
    if atari_game(settings.id) is None:
        return settings.model_copy(update={"history": settings.history or 1})
    if settings.kwargs:
        raise ArgmaxError(
            f"env.kwargs: an Atari game takes none. Use env.atari: {', '.join(AtariSettings.model_fields)}."
        )
    filled = {"history": settings.history or ATARI_HISTORY, "atari": settings.atari or AtariSettings()}
    return settings.model_copy(update=filled)


def make_env(settings: EnvSettings, objects: Objects = NO_OBJECTS, **kwargs: Any) -> Any:
    """Make one Gymnasium environment, with the wrappers, keys and history that the settings ask for.

    `objects` has any factory and wrappers that the user passed in the place of the settings' names, by dotted config
    key. `kwargs` go to the environment's factory, and override `env.kwargs`.
    """
    game = None if ENV in objects else atari_game(settings.id)
    history = settings.history or (ATARI_HISTORY if game else 1)
    env: Any
    if ENV not in objects and pool_task(settings.id):
        env = SinglePool(settings, **kwargs)
    elif game:
        env = AtariGame(game, history, settings.atari or AtariSettings(), **kwargs)
    else:
        passed = _as_factory(objects[ENV]) if ENV in objects else None
        factory = passed or find_factory(settings.id)
        arguments = arguments_for(factory, _without_supplied(settings.kwargs, passed) | kwargs, "env.kwargs")
        env = _call(factory, f"env.id: {settings.id}", **arguments)
        if is_pettingzoo(env):
            return _game_env(env, settings, objects)
        env = modern_env(env)
    if isinstance(env, VectorEnv) and (settings.wrappers or settings.keys or history > 1):
        raise ArgmaxError(
            "env.wrappers, env.keys and env.history do not apply to a vector environment: wrap it in its factory."
        )
    for number in range(len(settings.wrappers)):
        env = modern_env(_wrapped(env, settings, objects, number))
    env = with_keys(env, settings.keys) if settings.keys else env
    env = with_history(env, history) if history > 1 and not game else env
    support_wrappers(env)
    layers = list(layers_of(env))
    if game and not objects and isinstance(layers[-1], AtariGame):
        layers[-1].made_from, layers[-1].layers_made = resolve(settings), len(layers)
    return env


def make_environments(
    settings: EnvSettings,
    threads: int | None = None,
    objects: Objects = NO_OBJECTS,
    resting: bool = False,
    seed: int = 0,
) -> Environments:
    """Make the environments that the settings describe, in the kind of `Environments` that suits them.

    Args:
        threads: The most threads for Atari games or for EnvPool. By default, one for each available core.
        objects: Any factory and wrappers that the user passed in the place of the settings' names, by dotted key.
        resting: Whether each Atari game gets an emulator of its own, so that `Environments.rest` can skip its steps.
        seed: Fixes what the constructors draw from the global generators.
    """
    game = None if ENV in objects else atari_game(settings.id)
    is_pool = ENV not in objects and pool_task(settings.id) is not None
    if is_pool and not settings.is_wrapped:
        return PoolEnvironments(resolve(settings), threads or available_cores())
    if game and not (settings.wrappers or settings.keys):
        history = settings.history or ATARI_HISTORY
        atari = settings.atari or AtariSettings()
        count = settings.num_envs
        threads = threads or available_cores()
        if resting and count > 1:
            return SeparateAtariGames(
                [AtariEnvironments(game, 1, history, atari) for _ in range(count)], history, threads
            )
        return AtariEnvironments(game, count, history, atari, threads)
    if settings.subprocess and not (game or is_pool):
        if ENV not in objects and not is_custom(settings.id):  # a worker has not seen what this process registered
            objects = {**objects, ENV: find_factory(settings.id)}
        make = functools.partial(make_env, settings, dict(objects))
        return WorkerEnvironments(make, settings.num_envs, settings.history, settings.action_mask, seed)

    def make_one(number: int) -> Any:
        with streams_for_making(seed, number):
            return make_env(settings, objects)

    first = make_one(0)
    if isinstance(first, VectorEnv):
        return VectorEnvironments(distinct([first], unused=True)[0], settings.history, settings.action_mask)
    envs = [first, *map(make_one, range(1, settings.num_envs))]
    is_named = ENV not in objects
    wants_vector = settings.num_envs >= FEWEST_TO_GAIN if settings.vector is None else settings.vector
    if is_named and wants_vector and settings.has_vector_form:
        return VectorCartPoles(envs, settings.history, settings.action_mask)
    limit = time_limit_of(settings.id, settings.kwargs) if is_named and not settings.wrappers else None
    return SerialEnvironments(distinct(envs, unused=True), settings.history, settings.action_mask, limit)


def adopt(env: Any, history: int | None = None, masked: bool = True, keys: Keys = None, seed: int = 0) -> Environments:
    """Wrap what a user passed as an environment in `Environments`. One that is so already comes back as it is.

    Args:
        env: An environment, a vector environment, a list of environments, or a function that makes any of those.
        history: How many steps each observation stacks already, if known. No stacking is added.
        masked: Whether to obey the environments' action masks.
        keys: The parts of a Dict or Tuple observation to keep, or None for all. Ignored for a vector environment.
        seed: Fixes what a function draws from the global generators as it makes environments.
    """
    if isinstance(env, Environments):
        return env
    env = instantiate(env, seed)
    listed = env if isinstance(env, list | tuple) and env else [env]
    envs = [as_gymnasium(instantiate(one, seed, number)) for number, one in enumerate(listed)]
    if not any(isinstance(one, VectorEnv) for one in envs):
        serial = SerialEnvironments([with_keys(one, keys) for one in envs], history, masked)
        serial.may_differ = True
        return serial
    if len(envs) > 1:
        raise ArgmaxError("a list of environments cannot hold a vector environment. Pass that by itself.")
    return VectorEnvironments(envs[0], history, masked)


def is_factory(thing: Any) -> bool:
    """Whether `thing` is a class or a function that makes an environment, rather than an environment itself."""
    return isinstance(thing, type) or (callable(thing) and not hasattr(thing, "step"))


def instantiate(env: Any, seed: int, number: int = 0) -> Any:
    """`env` itself or, if it is a factory, what it makes as the environment `number` of those that share `seed`."""
    if not is_factory(env):
        return env
    with streams_for_making(seed, number):
        return env()


def settings_of(env: Any) -> EnvSettings | None:
    """The settings that make another environment like `env`, or None if they cannot be known.

    They are known if `env` has not been wrapped since it was made: an Atari game by `make_env`, or any other by
    `gymnasium.make`. They are also known for a list of such environments that are all alike.
    """
    if isinstance(env, list | tuple):
        first, *others = map(settings_of, env or [None])
        return first if all(other == first for other in others) else None
    layers = list(layers_of(env))
    if layers and isinstance(game := layers[-1], AtariGame):
        return game.made_from if len(layers) == game.layers_made else None
    spec = env.spec if isinstance(env, gymnasium.Env) else None
    if not isinstance(spec, EnvSpec):  # EnvPool's pools, for one, have a spec of another kind
        return None
    if spec.additional_wrappers or spec.id not in gymnasium.registry or atari_game(spec.id):
        return None
    registered = gymnasium.registry[spec.id]
    kwargs = {key: value for key, value in spec.kwargs.items() if key != "render_mode"}
    # A spec shows only the outermost TimeLimit, though the shortest one ends the episode.
    limits = [layer.spec.max_episode_steps for layer in layers if isinstance(layer, TimeLimit) and layer.spec]
    limit = min(filter(None, limits), default=None)
    if limit != registered.max_episode_steps:
        kwargs["max_episode_steps"] = limit or -1
    try:
        return EnvSettings(id=spec.id, kwargs=kwargs, history=1)
    except (TypeError, ValueError):
        return None


def _wrapped(env: Any, settings: EnvSettings, objects: Objects, number: int) -> Any:
    """`env` inside the wrapper that has this number in `env.wrappers`."""
    wrapper = settings.wrappers[number]
    wrap = objects.get(slots.WRAPPERS.entry(number)) or find_wrapper(wrapper.name)
    arguments = arguments_for(wrap, wrapper.kwargs, f"env.wrappers: {wrapper.name}: kwargs")
    return _call(wrap, f"env.wrappers: {wrapper.name}", env, **arguments)


def _game_env(env: Any, settings: EnvSettings, objects: Objects) -> Any:
    """A PettingZoo environment as a Gymnasium one, with the settings' wrappers inside, where each player is seen."""
    if (settings.history or 1) > 1:
        raise ArgmaxError(
            "env.history would stack the observations of different players. For a PettingZoo game, use network.memory, "
            "or a wrapper such as SuperSuit's frame_stack_v1."
        )
    if settings.subprocess:
        raise ArgmaxError("a PettingZoo game runs in the main process. Set env.subprocess to false.")
    for number, wrapper in enumerate(settings.wrappers):
        if not is_custom(wrapper.name):
            raise ArgmaxError(
                f"env.wrappers: Gymnasium's {wrapper.name} is for one agent. A PettingZoo game takes PettingZoo's "
                "wrappers, as in pettingzoo.utils:ClipOutOfBoundsWrapper, or SuperSuit's."
            )
        env = _wrapped(env, settings, objects, number)
    env = as_gymnasium(env)
    return with_keys(env, settings.keys) if settings.keys else env


def _as_factory(thing: Any) -> Callable[..., Any]:
    """`thing` if it is a factory, and otherwise a factory that returns `thing` whatever the arguments."""
    factory: Callable[..., Any] = thing if is_factory(thing) else lambda **kwargs: thing
    return factory


def _without_supplied(kwargs: dict[str, Any], factory: Callable[..., Any] | None) -> dict[str, Any]:
    """The saved `env.kwargs`, without the `Absent` values that `factory` does not ask for by name.

    `Absent` marks an object that the file could not hold. A function that is passed in the place of a saved factory may
    supply those itself. If `factory` is None or a class, nothing is left out.
    """
    absent = [name for name, value in kwargs.items() if isinstance(value, Absent)]
    if not absent or factory is None or isinstance(factory, type):
        return kwargs
    named = inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()
    return {name: value for name, value in kwargs.items() if name in named or name not in absent}


def _call(function: Callable[..., Any], culprit: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a factory or a wrapper, and report any failure as an `ArgmaxError` that names `culprit`."""
    try:
        return function(*args, **kwargs)
    except ArgmaxError:
        raise
    except (Exception, SystemExit) as error:
        raise ArgmaxError(f"{culprit} could not be made: {explain(error)}") from error
