"""Plays whole episodes with a fixed policy. Evaluation and recording both listen to this."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from argmax.agents.core import Core
from argmax.agents.exploration import any_of, greedy
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions
from argmax.envs.making import adopt, make_environments, resolve
from argmax.envs.settings import EnvSettings
from argmax.training.loop import fit_environments


class Move(NamedTuple):
    episode: int
    transitions: Transitions
    row: int  # the episode's, in `transitions`
    ends: bool  # the episode
    is_cut: bool  # ended by the limit on steps, and not by the environment


class AgentPlayer:
    """ε-greedy, with a random stream for each episode, so that an episode does not depend on the others."""

    def __init__(self, core: Core, epsilon: float, seed: int) -> None:
        self._core, self._epsilon, self._seed = core, epsilon, seed
        self._randoms: dict[int, tuple[int, np.random.Generator]] = {}

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        self._core.check_masks(None if envs.masks is None else envs.masks[list(playing)])
        actions = greedy(self._core.q_values(envs.observations), envs.masks)
        for row, episode in playing.items() if self._epsilon else ():
            if self._randoms.get(row, (-1,))[0] != episode:
                self._randoms[row] = episode, np.random.default_rng(derive_seed(self._seed, "epsilon", episode))
            if (random := self._randoms[row][1]).random() < self._epsilon:
                allowed = np.ones(envs.action_encoding.count) if envs.masks is None else envs.masks[row]
                actions[row] = any_of(allowed, random)
        return actions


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
        for row, episode in list(playing.items()):
            lengths[row] += 1
            is_over = bool(transitions.terminated[row] or transitions.truncated[row])
            is_cut = not is_over and lengths[row] >= max_steps
            if is_over or is_cut:
                del playing[row]
            yield Move(episode, transitions, row, is_over or is_cut, is_cut)


def make_or_adopt(core: Core, env: Any, count: int | None = None, resting: bool = False) -> Environments:
    """New environments, like the agent's own or of an id, unless `env` is the environments themselves."""
    if not _is_made_here(env):
        return adopt(env, masked=core.config.env.action_mask if core.config.env else True)
    settings = core.env_settings() if env is None else resolve(EnvSettings(id=env))
    factory = core.blueprint.given.env if env is None else None
    return make_environments(settings.with_count(count or settings.num_envs), core.config.threads, factory, resting)


@contextlib.contextmanager
def environments_for(core: Core, env: Any, count: int) -> Iterator[Environments]:
    """Only those made here are closed afterwards."""
    environments = make_or_adopt(core, env, count, resting=True)
    with environments if _is_made_here(env) else contextlib.nullcontext():
        fit_environments(core, environments)
        yield environments


def _is_made_here(env: Any) -> bool:
    return env is None or isinstance(env, str)
