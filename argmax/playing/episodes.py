"""Plays whole episodes with a fixed policy, and yields each step to evaluation or to recording."""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from argmax.agents.acting.actor import Actor, require_a_legal_action
from argmax.agents.acting.policy import Policy
from argmax.agents.agent import Agent
from argmax.agents.overrides import overridden_method
from argmax.engine.random_streams import derive_seed
from argmax.envs.base import Environments, Transitions, refuse_unless_finite
from argmax.envs.wrappers.randomness import lending_generators
from argmax.playing.shrinking_pass import ShrinkingPass

Player = Callable[[Environments, dict[int, int]], np.ndarray]
"""Gives an action for each environment, from the environments and the episode's number for each row in play."""


class PlayedStep(NamedTuple):
    """One step of one episode that `play` yields. Its data is one row of the environments' `transitions`."""

    episode: int  # the episode's number, from 0
    transitions: Transitions
    row: int  # the index in `transitions` of the episode's environment
    ends: bool  # whether this is the episode's last step
    is_cut: bool  # whether the limit on steps ended the episode, and not the environment
    has_few_starts: bool  # whether the environment's episodes may repeat for want of different starts, as Atari's do


class AgentPlayer:
    """Chooses an agent's ε-greedy actions. Each episode has its own random numbers, so none depends on the others.

    `policy` plays in the place of the agent's own, if it is given.
    """

    def __init__(self, agent: Agent, epsilon: float, seed: int, policy: Policy | None = None) -> None:
        self._agent = agent
        self._actor = Actor(policy or agent.core.policy, lambda: agent.core.builder.exploration)
        self._epsilon = epsilon
        self._seed = seed
        self._overridden_act = functools.cache(functools.partial(overridden_method, agent, "act"))
        self._pass = ShrinkingPass(self._actor)
        self._episodes: dict[int, int] = {}  # the number of the latest episode in each row
        self._randoms: dict[int, np.random.Generator] = {}  # the random stream of each row's episode

    def states(self, playing: dict[int, int]) -> np.ndarray | None:
        """The policy's recurrent states for the environments in `playing`, or None if the network has no such layer.

        `playing` maps an environment's index to its episode's number. A new episode starts afresh.
        """
        self._start_new_episodes(playing)
        return self._actor.states(playing)

    def __call__(self, envs: Environments, playing: dict[int, int]) -> np.ndarray:
        """Choose an action for each environment. `playing` maps the index of each in play to its episode's number."""
        policy = self._actor.policy
        require_a_legal_action(None if envs.masks is None else envs.masks[list(playing)], self._agent.steps)
        self._start_new_episodes(playing)
        if overridden := self._overridden_act(envs.count):
            actions = overridden.act(self._actor, envs, playing, explore=False)
            self._actor.advance_states(envs.observations, playing)
        else:
            actions = policy.greedy(self._pass.q_values(envs.observations, playing), envs.masks)
        if not self._epsilon:
            return actions
        for row in playing:
            if self._randoms[row].random() < self._epsilon:
                actions[row] = policy.random_action(envs.masks, row, self._randoms[row])
        return actions

    def _start_new_episodes(self, playing: dict[int, int]) -> None:
        for row, episode in playing.items():
            if self._episodes.get(row) != episode:
                self._episodes[row] = episode
                self._actor.episodes.forget(row)
                if self._epsilon:
                    self._randoms[row] = np.random.default_rng(derive_seed(self._seed, "epsilon", episode))


def play(envs: Environments, player: Player, episodes: int, seed: int, max_steps: int) -> Iterator[PlayedStep]:
    """Play a number of episodes across the environments, and yield every step. An episode is cut off at `max_steps`.

    Each episode has its own seed and its one reset, and is played to its end, so playing many at once cannot favour
    short ones. Environments that may differ get the episodes in turn. Of environments that each go through the same
    list of cases, only the first plays. Afterwards the environments no longer reset by themselves.

    `player(envs, playing)` gives an action for every environment, where `playing` has the episode's number for each
    environment that is in play. The steps of episodes that run at the same time are interleaved.
    """
    with lending_generators():
        yield from _played_steps(envs, player, episodes, seed, max_steps)


def _played_steps(envs: Environments, player: Player, episodes: int, seed: int, max_steps: int) -> Iterator[PlayedStep]:
    playing: dict[int, int] = {}  # the episode in each environment
    lengths = [0] * envs.count
    turns = list(range(envs.count))  # each environment's next episode, if they get them in turn
    started = 0
    envs.set_autoreset(False)
    while playing or started < episodes:
        free = [row for row in range(envs.count) if row not in playing]
        if started < episodes and free and (not playing or (envs.reseed_every and not envs.goes_through_cases)):
            is_in_turn = envs.may_differ and not envs.goes_through_cases
            numbers = {row: turns[row] if is_in_turn else started + n for n, row in enumerate(free)}
            for row in _start_episodes(envs, numbers, episodes, seed, is_first=not started):
                playing[row] = numbers[row]
                turns[row] += envs.count
                lengths[row] = 0
                started += 1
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
            yield PlayedStep(episode, transitions, row, is_over or is_cut, is_cut, envs.has_few_starts)


def _start_episodes(envs: Environments, numbers: dict[int, int], episodes: int, seed: int, is_first: bool) -> list[int]:
    """Start the episode that `numbers` has for each free environment, if it is one of `episodes`. Return those rows."""
    rows = [row for row, number in numbers.items() if number < episodes][: 1 if envs.goes_through_cases else None]
    if not rows:
        return []
    seeds = {row: derive_seed(seed, "episode", number) % 2**31 for row, number in numbers.items()}
    resets_all = not envs.reseed_every or (is_first and not envs.goes_through_cases)
    envs.reset(seeds if resets_all else {row: seeds[row] for row in rows})
    if is_first and len(rows) > 1 and _goes_through_cases(envs, seeds[1]):
        envs.goes_through_cases = True
        return rows[:1]
    return rows


def _goes_through_cases(envs: Environments, second_seed: int) -> bool:
    """Whether environments that have all just been reset take their episodes from a list, and not from their seeds.

    Copies of such an environment would all play the same cases. They start alike, but so does a game with a fixed
    start. To tell the two apart, the second copy gets its seed again, which leaves the first at the top of its list.
    """
    starts = envs.observations
    if not envs.may_go_through_cases or (starts != starts[0]).any():
        return False
    envs.reset({1: second_seed})
    return bool((envs.observations[1] != starts[1]).any())
