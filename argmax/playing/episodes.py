"""Plays whole episodes with a fixed policy. Evaluation and recording both listen to this."""

import contextlib
import functools
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from argmax.agents.acting.actor import require_a_legal_action
from argmax.agents.acting.episode_state import EpisodeState
from argmax.agents.acting.exploration import EpsilonGreedy, only_legal
from argmax.agents.agent import Agent
from argmax.agents.overrides import own_method
from argmax.config.schema import RunConfig
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions, refuse_unless_finite
from argmax.envs.encoding.spaces import Labelled, require_same_actions, require_same_space
from argmax.envs.making import Objects, adopt, make_environments, resolve
from argmax.envs.running_statistics import frozen
from argmax.envs.settings import EnvSettings
from argmax.errors import ArgmaxError, brief
from argmax.playing.shrinking_pass import ShrinkingPass
from argmax.settings.validation import validate

logger = logging.getLogger(__name__)


class Move(NamedTuple):
    episode: int
    transitions: Transitions
    row: int  # the episode's, in `transitions`
    ends: bool  # the episode
    is_cut: bool  # ended by the limit on steps, and not by the environment


class AgentPlayer:
    """An agent's ε-greedy play, with a random stream for each episode, so that no episode depends on the others."""

    def __init__(self, agent: Agent, epsilon: float, seed: int) -> None:
        self._agent = agent
        self._explorer = EpsilonGreedy(lambda step: epsilon) if epsilon else None
        self._own_act = functools.cache(functools.partial(own_method, agent, "act"))
        self._pass = ShrinkingPass(agent)
        self._seed = seed
        self._carried = EpisodeState(agent._actor.state_size)
        self._episodes: dict[int, int] = {}  # the latest in each row
        self._randoms: dict[int, np.random.Generator] = {}  # for each row, its episode's

    def states(self, playing: dict[int, int]) -> np.ndarray | None:
        """Of the memory, in those rows, before their next actions."""
        self._start_new(playing)
        with self._agent._actor.carrying(self._carried):
            return self._agent._actor.states(playing)

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        require_a_legal_action(None if envs.masks is None else envs.masks[list(playing)], self._agent.steps)
        self._start_new(playing)
        with self._agent._actor.carrying(self._carried):
            q = self._preferences(envs, playing)
        actions = np.asarray(q.argmax(axis=1))
        if self._explorer is None:
            return actions
        for row in playing:
            masks = None if envs.masks is None else envs.masks[[row]]
            (actions[row],) = self._explorer.choose(q[[row]], masks, 0, self._randoms[row])
        return actions

    def _start_new(self, playing: dict[int, int]) -> None:
        for row, episode in playing.items():
            if self._episodes.get(row) != episode:
                self._episodes[row] = episode
                self._carried.forget(row)
                if self._explorer:
                    self._randoms[row] = np.random.default_rng(derive_seed(self._seed, "epsilon", episode))

    def _preferences(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        """(rows, actions), highest for the agent's own choice."""
        if (own_act := self._own_act(envs.count, envs.masks is not None)) is None:
            return only_legal(self._pass.q_values(envs.observations, playing), envs.masks)
        chosen = own_act.act(envs, playing, explore=False)
        if self._agent._actor.state_size:
            self._agent._actor.catch_up(envs.observations, playing)
        return np.asarray(np.eye(envs.action_encoding.count)[chosen])


def play(envs: Environments, player: Any, episodes: int, seed: int, max_steps: int) -> Iterator[Move]:
    """Each episode has its own seed and is played to its end, so playing many at once cannot favour short ones."""
    playing: dict[int, int] = {}  # the episode in each environment
    lengths, started = [0] * envs.count, 0
    while playing or started < episodes:
        free = [row for row in range(envs.count) if row not in playing]
        if started < episodes and free and (not playing or envs.reseed_every):
            envs.reset({row: derive_seed(seed, "episode", started + n) % 2**31 for n, row in enumerate(free)})
            for row in free[: episodes - started]:
                playing[row], lengths[row], started = started, 0, started + 1
        envs.rest([row for row in free if row not in playing])
        envs.send(player(envs, playing))
        transitions = envs.receive()
        refuse_unless_finite("a reward", transitions.scores, max(lengths))
        for row, episode in list(playing.items()):
            lengths[row] += 1
            is_over = bool(transitions.terminated[row] or transitions.truncated[row])
            is_cut = not is_over and lengths[row] >= max_steps
            if is_over or is_cut:
                del playing[row]
            yield Move(episode, transitions, row, is_over or is_cut, is_cut)


def described(env: Any) -> EnvSettings | None:
    """The settings, if `env` is an id or a config's `env` section."""
    return resolve(validate(EnvSettings, env)) if isinstance(env, str | Mapping) else None


def make_or_adopt(
    agent: Agent, env: Any, count: int | None = None, resting: bool = False, evaluating: bool = False
) -> Environments:
    """New environments, like the agent's own or as described, unless `env` is the environments themselves."""
    if not _is_made_here(env):
        own = agent.config.env
        return adopt(env, masked=own.action_mask, keys=own.keys) if own else adopt(env)
    settings, objects = (given, {}) if (given := described(env)) else own_env(agent, evaluating)
    return make_environments(settings.with_count(count or settings.num_envs), agent.config.threads, objects, resting)


@contextlib.contextmanager
def environments_for(agent: Agent, env: Any, count: int, evaluating: bool = True) -> Iterator[Environments]:
    """For playing the policy, whose statistics they use. Those made here are closed afterwards.

    When `evaluating`, the agent's own environment has the changes in its `eval.env`.
    """
    environments = make_or_adopt(agent, env, count, resting=True, evaluating=evaluating)
    with environments if _is_made_here(env) else contextlib.nullcontext():
        fit_environments(agent, environments)
        with frozen(environments, agent._statistics, restore=not _is_made_here(env)):
            yield environments


def fit_environments(agent: Agent, environments: Environments) -> None:
    """Check that the spaces agree, and have the environments encode observations as the agent does."""
    observations, actions = environments.observation_encoding.space, environments.action_encoding.space
    require_same_space("observation", agent.observation_space, observations, "the environment")
    demos = agent.config.demos
    try:
        require_same_actions(agent.action_space, actions, "the environment")
    except ArgmaxError as error:
        lacks_some = demos and agent._actions.count < environments.action_encoding.count
        hint = " If the logged data lacks some actions, list them in demos.actions and train again." * bool(lacks_some)
        raise ArgmaxError(f"{error}{hint}") from None
    if isinstance(agent.action_space, Labelled) and not (demos and demos.actions == agent.action_space.labels):
        logger.warning(
            "The logged actions %s are taken to be the environment's, in that order. demos.actions sets the order.",
            brief(agent.action_space.labels),
        )
    environments.observation_encoding = agent._observations


def own_env(agent: Agent, evaluating: bool) -> tuple[EnvSettings, Objects]:
    """What the agent's environment is made from."""
    config, given = agent.config, agent._given
    if not (evaluating and isinstance(config, RunConfig) and config.env and config.eval.env):
        return agent._env_settings(), given.for_env
    settings, objects = resolve(config.eval.env.over(config.env)), given.for_evaluation_env(config.eval.env)
    given.require_trust(settings.code(objects), ", or in Python pass the environment itself as env=")
    return settings, objects


def _is_made_here(env: Any) -> bool:
    return env is None or isinstance(env, str | Mapping)
