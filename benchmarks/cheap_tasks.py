"""Environments whose step takes a few microseconds, as users write them. With these, the library's own time shows."""

import gymnasium
import numpy as np
from gymnasium import spaces


def cartpole():
    """One of Gymnasium's CartPoles. A run calls a factory for each environment, so it never takes a vector form."""
    return gymnasium.make("CartPole-v1")


class GridWorld(gymnasium.Env):
    """Walk from one corner of a grid to the other. The observation is the number of the agent's cell."""

    SIDE = 6
    MAX_STEPS = 50
    MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))

    def __init__(self):
        self.observation_space = spaces.Discrete(self.SIDE * self.SIDE)
        self.action_space = spaces.Discrete(len(self.MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 0
        self.column = 0
        self.steps = 0
        return 0, {}

    def step(self, action):
        down, across = self.MOVES[action]
        self.row = min(max(self.row + down, 0), self.SIDE - 1)
        self.column = min(max(self.column + across, 0), self.SIDE - 1)
        self.steps += 1
        has_arrived = self.row == self.column == self.SIDE - 1
        reward = 1.0 if has_arrived else -0.01
        return self.row * self.SIDE + self.column, reward, has_arrived, self.steps == self.MAX_STEPS, {}


class Shop(gymnasium.Env):
    """Order stock each day, if there is room for it. It has a Dict, a mask, and draws from NumPy's global generator."""

    ROOM = 20
    DAYS = 28
    ORDERS = np.arange(6)

    def __init__(self):
        self.observation_space = spaces.Dict({"stock": spaces.Box(0, 1, (1,)), "weekday": spaces.Discrete(7)})
        self.action_space = spaces.Discrete(len(self.ORDERS))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = np.random.randint(self.ROOM)  # noqa: NPY002
        self.day = 0
        return self._observation(), self._info()

    def step(self, action):
        self.stock += int(action)
        sold = min(self.stock, np.random.poisson(5 if self.day % 7 > 4 else 2))  # noqa: NPY002
        self.stock -= sold
        self.day += 1
        return self._observation(), 0.2 * sold - 0.02 * self.stock, False, self.day == self.DAYS, self._info()

    def _observation(self):
        return {"stock": np.array([self.stock / self.ROOM], np.float32), "weekday": self.day % 7}

    def _info(self):
        return {"action_mask": self.stock + self.ORDERS <= self.ROOM}
