"""Plays whole episodes with a fixed policy. Evaluation and recording both listen to this."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from argmax.agents.acting.actor import require_a_legal_action
from argmax.agents.agent import Agent
from argmax.agents.overrides import overridden_method
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions, refuse_unless_finite
from argmax.playing.shrinking_pass import ShrinkingPass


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
        self._actor = agent.core.new_actor()
        self._epsilon = epsilon
        self._seed = seed
        self._overridden_act = functools.cache(functools.partial(overridden_method, agent, "act"))
        self._pass = ShrinkingPass(self._actor)
        self._episodes: dict[int, int] = {}  # the latest in each row
        self._randoms: dict[int, np.random.Generator] = {}  # for each row, its episode's

    def states(self, playing: dict[int, int]) -> np.ndarray | None:
        """What the policy must be given beside the next observations of the rows in `playing`, if anything."""
        self._start_new(playing)
        return self._actor.states(playing)

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        """An action for each environment. `playing` has the episode's number for each row that counts."""
        policy = self._actor.policy
        require_a_legal_action(None if envs.masks is None else envs.masks[list(playing)], self._agent.steps)
        self._start_new(playing)
        if overridden := self._overridden_act(envs.count, envs.masks is not None):
            actions = overridden.act(self._actor, envs, playing, explore=False)
            self._actor.catch_up(envs.observations, playing)
        else:
            actions = policy.greedy(self._pass.q_values(envs.observations, playing), envs.masks)
        for row in playing if self._epsilon else ():
            if self._randoms[row].random() < self._epsilon:
                mask = None if envs.masks is None else envs.masks[row]
                actions[row] = policy.head.random_action(policy.actions.count, mask, self._randoms[row])
        return actions

    def _start_new(self, playing: dict[int, int]) -> None:
        for row, episode in playing.items():
            if self._episodes.get(row) != episode:
                self._episodes[row] = episode
                self._actor.episodes.forget(row)
                if self._epsilon:
                    self._randoms[row] = np.random.default_rng(derive_seed(self._seed, "epsilon", episode))


def play(envs: Environments, player: Any, episodes: int, seed: int, max_steps: int) -> Iterator[Move]:
    """Each episode has its own seed and is played to its end, so playing many at once cannot favour short ones."""
    playing: dict[int, int] = {}  # the episode in each environment
    lengths = [0] * envs.count
    started = 0
    while playing or started < episodes:
        free = [row for row in range(envs.count) if row not in playing]
        if started < episodes and free and (not playing or envs.reseed_every):
            envs.reset({row: derive_seed(seed, "episode", started + n) % 2**31 for n, row in enumerate(free)})
            for row in free[: episodes - started]:
                playing[row] = started
                lengths[row] = 0
                started = started + 1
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
