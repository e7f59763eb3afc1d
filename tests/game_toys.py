"""Small PettingZoo games for the tests."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

import argmax

TIC_TAC_TOE = "pettingzoo.classic.tictactoe_v3:env"
SMALL = {
    "steps": 120,
    "threads": 1,
    "engine": "eager",
    "env": {"id": "tests.game_toys:Nim", "num_envs": 3},
    "network": {"hidden": [8]},
    "agent": {"learning_starts": 30, "batch_size": 4, "train_every": 10},
    "replay": {"capacity": 200},
    "self_play": {"every": 25, "size": 3, "share": 0.5},
    "eval": {"episodes": 4, "every": 60},
    "log": {"every": 20},
}


def train(out=None, callbacks=(), **overrides):
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return argmax.train(SMALL, overrides, out, callbacks=callbacks, progress=False)


class Turns(AECEnv):
    """The bookkeeping of a turn-based game, whose subclass has `begin`, `play` and `observe`."""

    metadata = {"render_modes": ["ansi"]}

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.choices

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {name: {} for name in self.agents}
        self.begin()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            self._was_dead_step(action)
            return
        self._cumulative_rewards[mover] = 0
        self._clear_rewards()
        self.play(mover, int(action))
        self._accumulate_rewards()
        self._deads_step_first()


class Nim(Turns):
    """Two players take one or two stones in turn, and the last stone wins. The mask is in the info.

    Whoever leaves a multiple of 3 cannot be beaten. With no number of `stones`, NumPy's global generator draws one.
    """

    possible_agents = ["ann", "bob"]
    seen = spaces.Discrete(9)
    choices = spaces.Discrete(2, start=1)

    def __init__(self, stones=None, render_mode=None):
        self.first_stones = stones
        self.render_mode = render_mode

    def begin(self):
        self.stones = self.first_stones or np.random.randint(4, 9)  # noqa: NPY002
        self.give_turn("ann")

    def play(self, mover, action):
        assert action <= self.stones
        self.stones -= action
        other = "ann" if mover == "bob" else "bob"
        if not self.stones:
            self.rewards = {mover: 1, other: -1}
            self.terminations = dict.fromkeys(self.agents, True)
        self.give_turn(other)

    def give_turn(self, name):
        self.agent_selection = name
        self.infos = {one: {"action_mask": np.int8([self.stones >= 1, self.stones >= 2])} for one in self.agents}

    def observe(self, agent):
        return self.stones

    def render(self):
        return "o" * self.stones


def perfect_at_nim(observation):
    return observation % 3 or 1


class Move(NamedTuple):
    """One move of a scripted game: who is next among those left, everyone's reward, and who then leaves and how."""

    next_mover: int
    rewards: list[int]
    terminates: list[bool]
    truncates: list[bool]


def mask_at(time):
    return np.int8([1, time % 2, time % 3 > 0])


class Scripted:
    """What the two scripted games share. A player sees the time and its own number, in one array that is reused.

    A mover's reward also has ten times its action. Whoever is left when the script ends is cut short.
    """

    choices = spaces.Discrete(3)
    seen = spaces.Dict(
        observation=spaces.Box(0, 100, (2,), np.float32), action_mask=spaces.Box(0, 1, (3,), np.int8)
    )  # fmt: skip

    def __init__(self, players, script):
        self.possible_agents = list(range(players))
        self.script = script
        self.arrays = np.zeros((players, 2), np.float32)
        self.games = []  # for each game, a list of (time, actions by mover, rewards, terminations, truncations)

    def observe(self, agent):
        self.arrays[agent] = self.time, agent
        return {"observation": self.arrays[agent], "action_mask": mask_at(self.time)}

    def advance(self, actions):
        move = self.script[self.time]
        self.time += 1
        rewards = {one: move.rewards[one] + 10 * int(actions.get(one, 0)) for one in self.agents}
        terminations = {one: move.terminates[one] for one in self.agents}
        truncations = {one: move.truncates[one] or self.time == len(self.script) for one in self.agents}
        self.games[-1].append((self.time - 1, dict(actions), dict(rewards), dict(terminations), dict(truncations)))
        return rewards, terminations, truncations


class ScriptedTurns(Scripted, Turns):
    def begin(self):
        self.time = 0
        self.games.append([])
        self.agent_selection = self.agents[-1]

    def play(self, mover, action):
        choice = self.script[self.time].next_mover
        self.rewards, self.terminations, self.truncations = self.advance({mover: action})
        left = [one for one in self.agents if not (self.terminations[one] or self.truncations[one])] or self.agents
        self.agent_selection = left[choice % len(left)]


class ScriptedRounds(Scripted, ParallelEnv):
    observation_space = Turns.observation_space
    action_space = Turns.action_space

    def reset(self, seed=None, options=None):
        self.time = 0
        self.games.append([])
        self.agents = self.possible_agents[::-1]
        return {one: self.observe(one) for one in self.agents}, {one: {} for one in self.agents}

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        rewards, terminations, truncations = self.advance(actions)
        self.agents = [one for one in self.agents if not (terminations[one] or truncations[one])]
        return {one: self.observe(one) for one in actions}, rewards, terminations, truncations, {}


class Roles(ParallelEnv):
    """A team of two who see the same thing. Both get 1 for each of them whose action is its own number."""

    metadata = {}
    possible_agents = ["left", "right"]
    seen = spaces.Box(0, 1, (1,), np.float32)
    choices = spaces.Discrete(2)
    observation_space = Turns.observation_space
    action_space = Turns.action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return self.to_all(np.zeros(1, np.float32)), self.to_all({})

    def step(self, actions):
        self.agents = []
        reward = int(actions["left"] == 0) + int(actions["right"] == 1)
        return tuple(map(self.to_all, (np.ones(1, np.float32), reward, True, False, {})))

    def to_all(self, value):
        return dict.fromkeys(self.possible_agents, value)
