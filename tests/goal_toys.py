"""Small goal environments that the tests share."""

import gymnasium
import numpy as np
from gymnasium import spaces

CELLS = 5


class Corridor(gymnasium.Env):
    """Walk to a cell of a short corridor, in six steps at most. A step costs 1 unless it reaches the goal."""

    ends_at_goal = True

    def __init__(self):
        cell = spaces.Box(0, CELLS, (1,))
        self.observation_space = spaces.Dict(achieved_goal=cell, desired_goal=cell, observation=cell)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.goal = self.np_random.choice(CELLS, 2, replace=False)
        self.steps = 0
        return self.observation(), {}

    def step(self, action):
        self.cell = min(max(self.cell + (1 if np.sum(action) > 0 else -1), 0), CELLS - 1)
        self.steps += 1
        seen = self.observation()
        info = {"is_success": self.cell == self.goal, "toll": self.cell / 8, "name": "not a number"}
        reward = float(self.compute_reward(seen["achieved_goal"], seen["desired_goal"], info))
        return seen, reward, self.ends_at_goal and info["is_success"], self.steps == 6, info

    def compute_reward(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1) - 1.0

    def observation(self):
        cell, goal = np.float32([[self.cell], [self.goal]])
        return {"observation": cell, "achieved_goal": cell, "desired_goal": goal}


class SteeredCorridor(Corridor):
    """The sum of two real numbers says which way to go."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(-1, 1, (2,))


class TollCorridor(Corridor):
    """Each cell also has a toll, which `compute_reward` can know only from `info`."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return super().compute_reward(achieved_goal, desired_goal, info) - info["toll"]
