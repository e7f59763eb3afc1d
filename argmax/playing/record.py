"""Recording demonstrations, from an agent or from any function."""

import contextlib
import inspect
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, BinaryIO

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.independent_actor import IndependentActor
from argmax.config.schema import LONGEST_EPISODE
from argmax.datasets.demonstrations import FACTORED_MASKS, Demonstrations
from argmax.envs.base import Environments
from argmax.envs.encoding.bins import boxes_in, with_bins
from argmax.envs.encoding.factored import UnbinnedEncoding
from argmax.envs.encoding.players import players_of
from argmax.envs.encoding.spaces import describe_space
from argmax.envs.making import adopt, instantiate, make_env
from argmax.envs.running_statistics import freeze
from argmax.envs.serial import SerialEnvironments
from argmax.envs.settings import EnvSettings
from argmax.envs.wrappers.layers import Shim
from argmax.envs.wrappers.legacy_gym import modern_env, reset_any, step_any
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.errors import ArgmaxError
from argmax.files import PathOrFile, as_path_or_file, check_destination
from argmax.loading import as_agent
from argmax.playing.environments import env_settings_from, environments_for, is_made_here, seed_for_players
from argmax.playing.episodes import AgentPlayer, PlayedStep, Player, play
from argmax.playing.evaluate import PlaySettings, play_settings
from argmax.plugs.checks import require_signature
from argmax.settings.validation import validate

Destination = PathOrFile | None
"""Where to save demonstrations. With None, they are not saved."""


class StopRecordingError(Exception):
    """A player raises this to end the recording and keep what has been played."""


def record(
    player: Agent | IndependentActor | str | PathLike[str] | Callable[[Any], Any],
    episodes: int = 10,
    out: str | PathLike[str] | BinaryIO | None = None,
    *,
    env: Any = None,
    seed: int = 0,
    epsilon: float | None = None,
    max_steps: int | None = None,
    trust: bool = False,
) -> Demonstrations:
    """Play episodes, and return every step of them as demonstrations.

    Args:
        player: An agent, its `actor()`, anything that `load` takes, or a function from an observation to an action.
        episodes: How many episodes to play.
        out: A file to save the demonstrations to.
        env: An environment, an id, or a config's `env` section. An agent's own is the default.
        seed: Fixes the episodes' random numbers.
        epsilon: An agent's chance of a random action. By default, its run's `eval.epsilon`.
        max_steps: Episodes are cut off here.
        trust: Import the code that a file names.
    """
    destination = None if out is None else as_path_or_file(out, "out")
    check_destination(destination)
    given = {"episodes": episodes, "seed": seed, "epsilon": epsilon, "max_steps": max_steps}
    player = player.act if isinstance(player, IndependentActor) else player
    player = player if callable(player) else as_agent(player, trust)
    making_seed = seed_for_players(_function_settings(episodes, seed, max_steps).seed)
    env = instantiate(env, making_seed)
    owner = player if isinstance(player, Agent) else _owner_of(player)
    source = env_settings_from(env, owner)
    with contextlib.ExitStack() as stack:
        if not isinstance(player, Agent):
            if env is None or epsilon:
                raise ArgmaxError("recording a function needs env=, and takes no epsilon.")
            require_signature("player", player, "observation")
            if source and is_made_here(env):
                with streams_for_making(making_seed):
                    env = stack.enter_context(make_env(source))
                if owner and owner.core.policy.statistics:
                    freeze(adopt(env), owner.core.policy.statistics)
            return record_function(player, env, source, destination, "function", episodes, seed, max_steps)
        settings = play_settings(player, **given)
        count = min(settings.num_envs, settings.episodes)
        envs = stack.enter_context(environments_for(player, env, count, evaluating=False, seed=settings.seed))
        agent_player = AgentPlayer(player, settings.epsilon, settings.seed)
        return _record(envs, agent_player, settings, player.config.env if env is None else source, destination, "agent")


def record_function(
    function: Callable[[Any], Any],
    env: Any,
    source: EnvSettings | None,
    out: Destination,
    made_by: str,
    episodes: int,
    seed: int,
    max_steps: int | None,
) -> Demonstrations:
    """Record demonstrations in one environment, played by a function from a raw observation to an action.

    Args:
        source: The settings that `env` was made from, if they are known.
        out: Where to save the demonstrations, if anywhere.
        made_by: Who played, for the demonstrations' metadata.
        max_steps: Episodes are cut off here. None stands for `LONGEST_EPISODE`.
    """
    settings = _function_settings(episodes, seed, max_steps)
    player = _FunctionPlayer(modern_env(env), function)
    envs = SerialEnvironments([player], source.history if source else None, source.action_mask if source else True)
    if boxes_in(envs.action_space):
        envs.action_encoding = UnbinnedEncoding(with_bins(envs.action_space, source.action_bins if source else None))
    return _record(envs, player, settings, source, out, made_by)


def _function_settings(episodes: int, seed: int, max_steps: int | None) -> PlaySettings:
    limits = {"episodes": episodes, "seed": seed, "max_steps": LONGEST_EPISODE if max_steps is None else max_steps}
    return validate(PlaySettings, {**limits, "epsilon": 0, "num_envs": 1})


def _record(
    envs: Environments,
    player: Player,
    settings: PlaySettings,
    source: EnvSettings | None,
    out: Destination,
    made_by: str,
) -> Demonstrations:
    if players_of(envs.observation_encoding.space):
        raise ArgmaxError("demonstrations are of one agent's steps, so a PettingZoo game cannot be recorded.")
    envs.is_recorded = True
    demonstrations = _collect(play(envs, player, settings.episodes, settings.seed, settings.max_steps), envs)
    demonstrations.meta["made_by"] = made_by
    if source:
        demonstrations.meta |= {"env": source.id, "preprocessing": source.preprocessing()}
    if out is not None:
        demonstrations.save(out)
    return demonstrations


def _owner_of(function: Callable[[Any], Any]) -> Agent | IndependentActor | None:
    """The agent or the actor whose method `function` is, if any."""
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, Agent | IndependentActor) else None


class _FunctionPlayer(Shim):
    """A player that calls a user's function. It also wraps the environment, to see each observation before encoding."""

    _function: Any = None
    _latest: Any = None
    _owner: Agent | IndependentActor | None = None

    def __init__(self, env: Any, function: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._function = function
        self._owner = _owner_of(function)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if self._owner:
            self._owner.start_episode()
        self._latest, info = reset_any(self.env, seed, options)
        return self._latest, info

    def step(self, action: Any) -> Any:
        self._latest, *rest = step_any(self.env, action)
        return self._latest, *rest

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        if self._owner and envs.masks is not None and "mask" in inspect.signature(self._function).parameters:
            return envs.action_encoding.encode([self._function(self._latest, mask=envs.masks[0])])
        return envs.action_encoding.encode([self._function(self._latest)])


def _collect(played: Iterable[PlayedStep], envs: Environments) -> Demonstrations:
    """Gather played steps into demonstrations, in the order of their episodes. `StopRecordingError` ends the play."""
    by_episode: dict[int, list[dict[str, Any]]] = {}
    with contextlib.suppress(StopRecordingError):
        for episode, step, row, *_ in played:
            rows = by_episode.setdefault(episode, [])
            if rows:  # only an episode's last step needs its next observation
                rows[-1]["next_observations"] = None
            arrays = {name: value for name, value in vars(step).items() if isinstance(value, np.ndarray)}
            rows.append({name: array[row].copy() for name, array in arrays.items()})
    if not by_episode:
        raise ArgmaxError("no step was played, so there is nothing to save.")
    episodes = [by_episode[number] for number in sorted(by_episode)]
    lasts = [rows[-1] for rows in episodes]
    steps = [row for rows in episodes for row in rows]
    for last in lasts:
        last["truncated"] = not last["terminated"]

    def column(name: str, rows: list[dict[str, Any]] = steps) -> Any:
        return np.array([row[name] for row in rows]) if all(name in row for row in rows) else None

    encoding = envs.observation_encoding
    actions = envs.action_encoding
    meta: dict[str, Any] = {
        "observation_space": describe_space(encoding.space),
        "action_space": describe_space(actions.space),
    }
    if column("raw_rewards") is not None:
        meta["own_returns"] = [float(column("raw_rewards", rows).sum()) for rows in episodes]
    masks, final_masks = (
        None if found is None else actions.masks_for_storing(found)
        for found in (column("masks"), column("next_masks", lasts))
    )
    if actions.is_factored and masks is not None:
        meta[FACTORED_MASKS] = True
    return Demonstrations(
        observations=encoding.decode_for_storing(column("observations")),
        actions=actions.decode_for_storing(column("actions")),
        **{name: column(name) for name in ("rewards", "terminated", "truncated", "life_lost")},
        final_observations=encoding.decode_for_storing(column("next_observations", lasts)),
        action_masks=masks,
        final_action_masks=final_masks,
        meta=meta,
    )
