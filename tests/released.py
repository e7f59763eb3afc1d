"""Work whose results a released Argmax left in `fixtures/released-0.1.0`. It uses the public interface alone."""

import gymnasium
import numpy as np

import argmax
from argmax import F, L, chainer
from argmax.agents import Agent

PRESETS = ("dqn", "double_dqn", "dqfd", "c51", "qr_dqn", "iqn", "rainbow", "munchausen", "cql")


def numpy_loss(q, actions, targets):
    """It does NumPy work on its raw arrays."""
    return np.where(actions == 0, 2, 1).astype(np.float32) * (F.select_item(q, actions) - np.clip(targets, -1, 1)) ** 2


class FadingLoss:
    """It keeps state."""

    def __init__(self):
        self.calls = 0

    def __call__(self, q, actions, targets):
        self.calls += 1
        return (F.select_item(q, actions) - targets) ** 2 + F.sum(q * q, axis=1) / self.calls


def variants():
    return {
        **{name: {"name": name} for name in PRESETS},
        "numpy_loss": {"loss": numpy_loss},
        "fading_loss": {"loss": FadingLoss()},
        "combined": {"name": "iqn", "munchausen": True, "double": True, "n_step": 3, "one_step_weight": 0.5},
    }


def after_200_updates(variant, **more):
    """The agent, which has learned from made-up steps with action masks."""
    random, settings = np.random.default_rng(0), variants()[variant]
    states, actions = random.standard_normal((240, 4), np.float32), random.integers(3, size=240)
    rewards, ends = random.normal(size=240), random.random(240) < 0.1
    masks = (random.random((240, 3)) < 0.8) | np.eye(3, dtype=bool)[actions]
    if variant == "dqfd":
        steps = {"observations": states[:20], "actions": actions[:20], "rewards": rewards[:20]}
        demos = argmax.Demonstrations(**steps, terminated=np.arange(20) == 19, truncated=np.zeros(20, bool))
        settings["demos"] = {"path": demos, "pretrain_updates": 20}
    agent = Agent(
        gymnasium.spaces.Box(-np.inf, np.inf, (4,)),
        gymnasium.spaces.Discrete(3),
        network={
            "hidden": [12],
            **({"atoms": 7} if variant in ("c51", "qr_dqn", "iqn", "rainbow", "combined") else {}),
        },
        optimizer={"lr": 3e-3, "lr_end": 1e-3, "decay_steps": 200, "eps": 1e-3},
        **{"batch_size": 8, "learning_starts": 20, "train_every": 1, "target_sync_every": 30, **settings, **more},
    )
    for at in range(240):
        if agent.updates < 200:
            step = states[at], actions[at], rewards[at], states[at + 1], ends[at]
            agent.observe(*step, mask=masks[at], next_mask=masks[at + 1])
    return agent


class Whole(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.first = argmax.networks.NoisyLinear(4, 8)
            self.norm = L.BatchNormalization(8)
            self.last = L.Linear(8, 2)

    def forward(self, x):
        return self.last(F.tanh(self.norm(self.first(x))))


OWN_LINK_RUN = {
    "steps": 101,
    "env": {"id": "CartPole-v1", "num_envs": 2},
    "network": {"torso": "tests.released:Whole", "whole": True},
    "agent": {"learning_starts": 20, "batch_size": 8, "target_sync_every": 30},
    "optimizer": {"lr": 0.01, "eps": 0.01},
    "exploration": {"decay_steps": 100},
    "replay": {"capacity": 128, "prioritized": True},
    "eval": {"episodes": 0},
}
