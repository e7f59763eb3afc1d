"""Argmax's side of the rows that use only the public interface, as a user's code does, and so run on any release."""

import os
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

import argmax
from argmax import F, L, chainer
from argmax.agents import Agent
from benchmarks import work

UPDATES_AT_ONCE = 20


def small_update(name: str, actions: int = 2, **settings: Any) -> float:
    """Milliseconds for an update on CartPole, sampling included."""
    env = gymnasium.make("CartPole-v1")
    timing = {"learning_starts": 500, "train_every": 1, "updates_per_train": UPDATES_AT_ONCE}
    agent = Agent(
        env.observation_space, gymnasium.spaces.Discrete(actions), name=name, device="cpu", **timing, **settings
    )
    observation, _ = env.reset(seed=0)

    def step() -> None:
        nonlocal observation
        action = agent.steps % 2
        after, reward, terminated, truncated, _ = env.step(action)
        agent.observe(observation, action, reward, after, terminated, truncated)
        observation = env.reset()[0] if terminated or truncated else after

    return work.median_milliseconds(step, warm_up=502) / UPDATES_AT_ONCE


def own_td_loss(q: Any, actions: Any, targets: Any) -> Any:
    """The Huber loss of the TD errors, written as a user's `agent.loss`."""
    return F.huber_loss(F.select_item(q, actions), targets, 1.0, reduce="no")


def own_double_target(nets: Any, batch: Any) -> Any:
    """Double DQN's target, written as a user's `agent.target`."""
    best = F.argmax(nets.online(batch.next_observations).q, axis=1)
    return batch.rewards + batch.discounts * F.select_item(nets.target(batch.next_observations).q, best)


class PredictReward(chainer.Chain):
    """An auxiliary loss with weights of its own: the squared error of a reward predicted from the features."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.out = L.Linear(None, 1)

    def forward(self, nets: Any, batch: Any) -> Any:
        return (self.out(nets.online(batch.observations).features)[:, 0] - batch.rewards) ** 2


def training(config: str, steps: int, own: bool = False) -> float:
    """Steps a second of a shipped config: as it is, or with a target and a further loss of a user's own."""
    overrides: dict[str, Any] = {"steps": steps, "device": "cpu", "eval.episodes": 0, "agent.learning_starts": 1000}
    if own:
        overrides["agent.target"] = own_double_target
        overrides["agent.losses"] = {"reward": {"name": PredictReward, "weight": 0.1}}
    with tempfile.TemporaryDirectory() as folder:
        return float(argmax.train(config, overrides, folder, progress=False).summary["steps_per_second"])


def recurrent_update() -> float:
    """Milliseconds for an update of `r2d2.yaml`, sampling included, with as many actions as PyTorch's version has."""
    network = {"hidden": [64], "layer_norm": True, "memory_size": 64}
    return small_update("r2d2", work.ACTIONS, network=network, batch_size=16, sequence_length=32, burn_in=8)


def saved_step(game: str, steps: int) -> float:
    """Bytes on disk for a step of a compressed replay: the checkpoint's files, other than the agent's and its lists."""
    overrides = {"env.id": f"ALE/{game}-v5", "steps": steps, "eval.episodes": 0, "device": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        argmax.train("atari.yaml", {**overrides, "replay": {"capacity": steps, "compress": True}}, folder)
        segments = [path for path in Path(folder, "state").iterdir() if not path.name.startswith(("agent", "manifest"))]
        if not segments:
            raise RuntimeError("the checkpoint holds no replay")
        return sum(path.stat().st_size for path in segments) / steps


class UnrolledLstm(chainer.Chain):
    """A Q-network whose LSTM reads an observation of (time, features), one time step after another."""

    def __init__(self) -> None:
        super().__init__()
        with self.init_scope():
            self.cell = L.StatelessLSTM(8, 64)
            self.output = L.Linear(64, 2)

    def forward(self, x: Any) -> Any:
        cell = None
        hidden = None
        for time_step in range(x.shape[1]):
            cell, hidden = self.cell(cell, hidden, x[:, time_step])
        return self.output(hidden)


def lstm_compilation(length: int) -> float:
    """Seconds for the first Double DQN update of an `UnrolledLstm` of `length` steps, with an empty kernel cache."""
    space = gymnasium.spaces.Box(-1, 1, (length, 8))
    observation = np.zeros((length, 8), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ARGMAX_CACHE"] = folder
        settings = {"device": "cpu", "engine": "compiled", "learning_starts": 2, "train_every": 1}
        agent = Agent(space, gymnasium.spaces.Discrete(2), network=UnrolledLstm(), **settings)
        started = time.perf_counter()
        while not agent.updates:
            agent.observe(observation, 0, 1.0, observation, False)
        return time.perf_counter() - started
