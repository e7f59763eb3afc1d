"""Small tasks that need a memory or deep exploration. The first two follow bsuite's (Osband et al., 2020)."""

import gymnasium
import numpy as np
from gymnasium import spaces


class MemoryChain(gymnasium.Env):
    """A memory task. The first observation shows a sign, and the action `length` steps later must name it.

    The right action earns 1, and the other -1.
    """

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def __init__(self, length=30):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.answer = int(self.np_random.integers(2))
        self.time = 0
        return np.array([1, 2 * self.answer - 1], np.float32), {}

    def step(self, action):
        self.time += 1
        is_over = self.time > self.length
        reward = 0.0
        if is_over:
            reward = 1.0 if action == self.answer else -1.0
        return np.array([1 - self.time / self.length, 0], np.float32), reward, is_over, False, {}


class DeepSea(gymnasium.Env):
    """A diver sinks through a grid, one row a step, and moves left or right. Only `size` moves to the right earn 1.

    Each of them costs a little, and which action is the right differs from cell to cell. So random play finds the
    treasure once in 2 ** size episodes. The best return is 0.99.
    """

    action_space = spaces.Discrete(2)

    def __init__(self, size=20):
        self.size = size
        self.observation_space = spaces.Box(0, 1, (size * size,))
        self.rights = np.random.default_rng(0).integers(2, size=(size, size))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = 0
        self.column = 0
        return self._cell(), {}

    def step(self, action):
        goes_right = action == self.rights[self.row, self.column]
        treasure = 1.0 if self.column == self.size - 1 else 0.0
        reward = treasure - 0.01 / self.size if goes_right else 0.0
        self.column = min(max(self.column + (1 if goes_right else -1), 0), self.size - 1)
        self.row += 1
        return self._cell(), reward, self.row == self.size, False, {}

    def _cell(self):
        cell = np.zeros(self.observation_space.shape, np.float32)
        if self.row < self.size:
            cell[self.row * self.size + self.column] = 1
        return cell


def cartpole_without_velocities():
    """CartPole with only the cart's position and the pole's angle to see, so that an agent needs a memory."""
    env = gymnasium.make("CartPole-v1")
    space = spaces.Box(env.observation_space.low[::2], env.observation_space.high[::2])
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[::2], space)
