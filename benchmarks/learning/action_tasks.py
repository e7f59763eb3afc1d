"""A task with many actions: machines that are all set at once, and paid for together."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Machines(gymnasium.Env):
    """Set each machine's output to meet its demand, for 50 steps. Only the total profit is known.

    A unit that is made costs 0.5, and sells for 1 if there is demand for it. So the best is to make just what is asked.
    Each step has a new random demand. With `drifts`, it moves by at most 1, so that luck lasts for many steps.
    """

    SETTINGS = 5
    STEPS = 50

    def __init__(self, count=6, drifts=False):
        self.drifts = drifts
        self.observation_space = spaces.Box(0, self.SETTINGS - 1, (count,))
        self.action_space = spaces.MultiDiscrete([self.SETTINGS] * count)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        self.demand = self.np_random.integers(self.SETTINGS, size=self.action_space.shape)
        return self.demand.astype(np.float32), {}

    def step(self, action):
        profit = np.minimum(action, self.demand).sum() - 0.5 * action.sum()
        if self.drifts:
            drift = self.np_random.integers(-1, 2, size=self.demand.shape)
            self.demand = np.clip(self.demand + drift, 0, self.SETTINGS - 1)
        else:
            self.demand = self.np_random.integers(self.SETTINGS, size=self.demand.shape)
        self.steps += 1
        return self.demand.astype(np.float32), float(profit), False, self.steps == self.STEPS, {}

    @staticmethod
    def best_action(observation):
        return observation.astype(int)
