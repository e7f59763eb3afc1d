"""Goal environments whose reward is -1 until the goal is reached, which chance hardly ever does."""

import gymnasium
import numpy as np
from gymnasium import spaces

PARTS = ("observation", "achieved_goal", "desired_goal")


class BitFlipping(gymnasium.Env):
    """Make `bits` bits match a goal in as many steps, by flipping one a step (Andrychowicz et al., 2017).

    The goal is random, as in the paper, or with `all_ones` always the one that Stable-Baselines3's version has.
    """

    def __init__(self, bits=10, all_ones=False):
        self.observation_space = spaces.Dict({part: spaces.MultiBinary(bits) for part in PARTS})
        self.action_space = spaces.Discrete(bits)
        self.bits = bits
        self.all_ones = all_ones

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.goal |= self.all_ones
        self.steps = 0
        return self._observation(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        return self._observation(), reward, reward == 0, self.steps >= self.bits, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0

    def _observation(self):
        return dict(zip(PARTS, (self.state.copy(), self.state.copy(), self.goal.copy()), strict=True))


class Hovering(gymnasium.Env):
    """Bring a mass to within 0.1 of a point in a cube of side 2, with a real-valued thrust along each axis.

    An episode always takes 50 steps, as in Gymnasium-Robotics' Fetch tasks, and success counts only at its end.
    """

    def __init__(self, axes=3):
        goal = spaces.Box(-1, 1, (axes,), np.float64)
        state = spaces.Box(-1, 1, (2 * axes,), np.float64)
        self.observation_space = spaces.Dict(observation=state, achieved_goal=goal, desired_goal=goal)
        self.action_space = spaces.Box(-1, 1, (axes,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.goal = self.np_random.uniform(-0.9, 0.9, (2, *self.action_space.shape))
        self.velocity = np.zeros_like(self.position)
        self.steps = 0
        return self._observation(), {}

    def step(self, action):
        self.velocity = 0.6 * self.velocity + 0.05 * np.clip(action, -1, 1)
        self.position = np.clip(self.position + self.velocity, -1, 1)
        self.steps += 1
        reward = float(self.compute_reward(self.position, self.goal, {}))
        return self._observation(), reward, False, self.steps >= 50, {"is_success": reward == 0}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.1) - 1.0

    def _observation(self):
        state = np.concatenate([self.position, self.velocity])
        return dict(zip(PARTS, (state, self.position, self.goal), strict=True))
