"""Small environments, networks and helpers that the tests share. Configs name them as `tests.toys:Name`."""

import os
import subprocess
import sys

import gymnasium
import numpy as np
from gymnasium import spaces

import argmax
from argmax import F, L, chainer
from argmax.agents import Agent
from argmax.engine.frontend.links import get_weights
from argmax.storage.archive import read_archive

SMALL = {
    "env": {"id": "CartPole-v1", "num_envs": 2},
    "steps": 300,
    "network": {"hidden": [16]},
    "agent": {"learning_starts": 40, "batch_size": 8, "target_sync_every": 50},
    "replay": {"capacity": 128},
    "exploration": {"decay_steps": 200},
    "eval": {"every": 0, "episodes": 1},
    "log": {"every": 100},
}
VECTORS, TWO_ACTIONS = spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2)
X = np.random.default_rng(0).standard_normal((64, 4), np.float32)
MASKED = "tests.toys:Masked"
# What a user must add to the shipped starting points.
LEFT_OPEN = {"vectors.yaml": ["env=CartPole-v1"], "images.yaml": ["env=CartPole-v1"], "offline.yaml": ["demos=a.npz"]}
LEFT_OPEN["control.yaml"] = ["env=Pendulum-v1"]
LEFT_OPEN["goals.yaml"] = ["env=tests.goal_toys:Corridor"]
LEFT_OPEN |= {f"{name}.yaml": ["env=tests.game_toys:Nim"] for name in ("games", "boards", "teams")}
SMALL_SIZES = {
    "drqn": {"sequence_length": 3},
    "r2d2": {"sequence_length": 3, "burn_in": 2, "n_step": 2},
    "pqn": {"rollout": {"size": 32, "epochs": 2}},
    "spr": {"future_steps": 2},
    "bbf": {"future_steps": 2, "resets": {"every_updates": 6, "until": 1000}, "anneal": {"updates": 4}},
}
NEED_DEMONSTRATIONS = ("dqfd", "bcq", "bc")


def train(out="run", **overrides):
    """A short run. Keys are dotted with two underscores."""
    return argmax.train(SMALL, {key.replace("__", "."): value for key, value in overrides.items()}, out, progress=False)


def small_agent(observations=VECTORS, actions=TWO_ACTIONS, **settings):
    defaults = {"network": {"hidden": [16]}, "batch_size": 8, "learning_starts": 40, "device": "cpu"}
    return Agent(observations, actions, **{**defaults, **settings})


def fed(agent, steps=60):
    for at in range(steps):
        agent.observe(X[at % 63], at % 2, X[at % 63, 0], X[at % 63 + 1], at % 7 == 6)
    return agent


def command(*arguments, module="argmax", **options):
    return subprocess.run(
        [sys.executable, "-m", module, *map(str, arguments)], capture_output=True, text=True, **options
    )


def weights_of(agent_or_path):
    if isinstance(agent_or_path, Agent):
        return get_weights(agent_or_path.network)
    return read_archive(agent_or_path, "the policy")[1]


def assert_same(ours, theirs, **tolerances):
    """Of nested dictionaries: exactly, unless there are tolerances."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        for key in ours:
            try:
                assert_same(ours[key], theirs[key], **tolerances)
            except AssertionError as error:
                raise AssertionError(f"{key}: {error}") from None
    elif tolerances and isinstance(ours, np.ndarray | float):
        np.testing.assert_allclose(ours, theirs, **tolerances)
    else:
        np.testing.assert_array_equal(ours, theirs)


class Counter(gymnasium.Env):
    """Shows (episode, time), in one array that it reuses. Even episodes terminate, and odd ones are truncated."""

    observation_space, action_space = spaces.Box(0, np.inf, (2,)), spaces.Discrete(2)

    def __init__(self, length=3):
        self.length, self.state = length, np.array([-1, 0], np.float32)

    def reset(self, *, seed=None, options=None):
        self.state[:] = 0 if seed is not None else self.state[0] + 1, 0
        return self.state, {}

    def step(self, action):
        self.state[1] += 1
        is_over, is_odd = self.state[1] == self.length, self.state[0] % 2 == 1
        return self.state, float(self.state[1]), bool(is_over and not is_odd), bool(is_over and is_odd), {}


class TinyMdp(gymnasium.Env):
    """In state 0, action 1 leads to state 1. Any other action ends the episode, with its Q-value as the reward."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)
    Q = np.array([[0.2, 0.9], [1.0, 0.0]])  # at γ = 0.9

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(2))
        return self.state, {}

    def step(self, action):
        if (self.state, action) == (0, 1):
            self.state = 1
            return 1, 0.0, False, False, {}
        return self.state, float(self.Q[self.state, action]), True, False, {}


class Sampled(gymnasium.Env):
    """Random observations of any space. It checks that it gets actions of its own."""

    def __init__(self, observation_space, action_space=TWO_ACTIONS):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.observation_space.sample(), self.np_random.normal(), self.np_random.random() < 0.1, False, {}


def small_images():
    return Sampled(spaces.Box(0, 255, (7, 6, 3), np.uint8), spaces.Discrete(3))


def shop():
    """Its observations have an image beside other parts."""
    parts = {"image": spaces.Box(0, 255, (7, 6, 3), np.uint8), "price": spaces.Box(0, 1e5, (2,))}
    return Sampled(spaces.Dict(**parts, day=spaces.Discrete(3)))


class Masked(Sampled):
    """One of three actions is illegal at each step, and taking it is an error."""

    def __init__(self):
        super().__init__(spaces.Box(-1, 1, (4,)), spaces.Discrete(3))

    def reset(self, **options):
        return super().reset(**options)[0], self._new_mask()

    def step(self, action):
        assert self.mask[action]
        return *super().step(action)[:4], self._new_mask()

    def _new_mask(self):
        self.mask = (np.arange(3) != self.np_random.integers(3)).astype(np.int8)
        return {"action_mask": self.mask}


class Faulty(gymnasium.Wrapper):
    """CartPole, until its step number `at`."""

    def __init__(self, fault, at=120):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.fault, self.left = fault, at

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        self.left -= 1
        fault = self.fault if self.left <= 0 else None
        if fault == "raise":
            raise RuntimeError("the simulator broke")
        if fault == "die":
            os._exit(7)
        return observation * (np.nan if fault == "observation" else 1), np.nan if fault == "reward" else reward, *rest


def unseeded():
    """CartPole with noise that no seed fixes."""
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(
        env, lambda x: x + np.float32(os.urandom(1)[0] / 1e4 + os.getpid() * 1e-9), None
    )


class Mlp(chainer.Chain):
    def __init__(self, outputs=2):
        super().__init__()
        with self.init_scope():
            self.first, self.last = L.Linear(None, 16), L.Linear(16, outputs)

    def forward(self, x):
        return self.last(F.relu(self.first(x)))


def own_loss(q, actions, targets):
    return (F.select_item(q, actions) - targets) ** 2


def masked_demonstrations():
    """From a rule, not from a person: the first legal action."""
    env = Masked()
    return argmax.record(lambda observation: int(env.mask.argmax()), episodes=4, env=env)


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


def stored_steps(agent):
    """(observation, reward, continues, next observation) of each step in the replay, for `Counter`'s observations."""
    storage = agent.core.learner.replay.storage
    frames = storage.frames.read(0, 1000).view(np.float32)
    rows = storage.table[: len(storage)]
    return [
        (*frames[r["observation"][0]], r["reward"], r["continues"], *frames[r["next_observation"][0]]) for r in rows
    ]


COUNTER_STEPS = [(episode, t, t + 1, t < 2 or episode % 2, episode, t + 1) for episode in range(4) for t in range(3)]


def stored(env, steps):
    """What training on a `Counter`, or on something like it, puts into the replay."""
    agent = small_agent(Counter.observation_space, learning_starts=10**6)
    argmax.Trainer(agent, env, progress=False).run(steps)
    return stored_steps(agent)
