"""Small environments with each kind of observation that Stable-Baselines3 takes, and its models' expected results."""

import json
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation

FIXTURES = Path(__file__).parent.parent / "fixtures/stable-baselines3"
SCREEN = spaces.Box(0, 255, (40, 36, 3), np.uint8)
PLANES = spaces.Box(0, 255, (3, 40, 36), np.uint8)
SPACES = {
    "parts": spaces.Dict(
        [
            ("wind", spaces.Box(-1, 1, (2,))),
            ("dials", spaces.MultiDiscrete([2, 3])),
            ("bytes", spaces.Box(0, 255, (2,), np.uint8)),
            ("room", spaces.Discrete(3)),
            ("lamps", spaces.MultiBinary(2)),
        ]
    ),
    "room": spaces.Discrete(5),
    "dials": spaces.MultiDiscrete([2, 3]),
    "memory": spaces.Box(0, 255, (6,), np.uint8),
    "grid": spaces.Box(0, 1, (5, 4, 2)),
    "table": spaces.Box(0, 1, (2, 3)),
    "thumbnail": spaces.Box(0, 255, (5, 4, 3), np.uint8),
    "screen": SCREEN,
    "planes": PLANES,
    "floats": spaces.Box(0, 1, (3, 40, 36)),
    "camera": spaces.Dict({"camera": SCREEN}),
    "robot": spaces.Dict({"arm": spaces.Box(-30, 30, (3,)), "camera": SCREEN, "room": spaces.Discrete(3)}),
    "drone": spaces.Dict({"camera": SCREEN, "height": spaces.Box(0, 1, (2,))}),
    "rover": spaces.Dict({"arm": spaces.Box(-30, 30, (3,)), "camera": PLANES}),
    "masked": spaces.Dict({"action_mask": spaces.MultiBinary(3), "room": spaces.Discrete(3)}),
}


class Guessing(gymnasium.Env):
    """Shows the same ten random observations in each episode. Each action has another reward at each step."""

    action_space = spaces.Discrete(3)

    def __init__(self, kind):
        self.observation_space = SPACES[kind]
        self.observation_space.seed(0)
        self._observations = [self.observation_space.sample() for _ in range(11)]

    def reset(self, *, seed=None, options=None):
        self._time = 0
        return self._observations[0], {}

    def step(self, action):
        self._time += 1
        return self._observations[self._time], float(action * 3**self._time / 3**10), self._time == 10, False, {}


def make(kind, frames=1):
    """CartPole or a `Guessing`, with its frames stacked as Gymnasium does that."""
    env = gymnasium.make("CartPole-v1") if kind == "cartpole" else Guessing(kind)
    return FrameStackObservation(env, frames, padding_type="zero") if frames > 1 else env


def play(agent, env):
    """The Q-values at each step of an agent's greedy episode from the seed 0, and its return."""
    observation, _ = env.reset(seed=0)
    q_values = []
    score = 0.0
    is_over = False
    while not is_over:
        q_values.append(agent.q_values([observation])[0])
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        score += reward
        is_over = terminated or truncated
    return np.array(q_values), score


def recorded(name):
    """What `play` gave in Stable-Baselines3 for the fixture of this name."""
    return json.loads((FIXTURES / "episodes.json").read_text())[name]


def assert_same_episode(found, expected):
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-4, atol=1e-4)
    assert found[1] == expected[1]
