"""Argmax's side of the rows that time a whole run, logging included. They use only the public interface."""

import tempfile
from typing import Any

import argmax
from argmax import F
from benchmarks import small_work
from benchmarks.ideas import own_double_target

LOG_LINES = 20  # in a run. The timing begins at one of them


def dqn(env: str, steps: int, score: bool = False) -> float:
    """Steps a second of Double DQN with a small network, or with `score` the greedy return that it ends with."""
    config = {
        "env": {"id": env, "num_envs": small_work.ENVS},
        "network": {"hidden": list(small_work.HIDDEN)},
        "agent": {
            "name": "double_dqn",
            "loss": "mse",
            "gamma": small_work.GAMMA,
            "batch_size": small_work.BATCH,
            "learning_starts": small_work.LEARNING_STARTS,
            "train_every": small_work.ENVS,
            "target_sync_every": small_work.SYNC_EVERY,
        },
        "optimizer": {"lr": small_work.LEARNING_RATE, "max_grad_norm": small_work.MAX_GRAD_NORM},
        "exploration": {"end": small_work.EPSILON, "decay_steps": round(small_work.EXPLORATION * steps)},
        "replay": {"capacity": small_work.CAPACITY},
    }
    return _run(config, {}, steps, score)


def pqn(env: str, steps: int, envs: int = small_work.ENVS, score: bool = False) -> float:
    """Steps a second of `pqn.yaml`, or with `score` the greedy return that it ends with."""
    overrides = {
        "env.id": env,
        "env.num_envs": envs,
        "exploration.decay_steps": round(small_work.PQN_EXPLORATION * steps),
    }
    return _run("pqn.yaml", overrides, steps, score)


def own_squared_loss(q: Any, actions: Any, targets: Any) -> Any:
    """The loss `mse`, written as a user's `agent.loss`."""
    return (F.select_item(q, actions) - targets) ** 2


def cartpole_yaml(steps: int, own: bool = False) -> float:
    """Steps a second of `cartpole.yaml`. With `own`, a user's target and loss do the built-in ones' mathematics."""
    plugs = {"agent.target": own_double_target, "agent.loss": own_squared_loss}
    return _run("cartpole.yaml", plugs if own else {}, steps)


def atari_yaml(game: str, steps: int) -> float:
    """Steps a second of `atari.yaml` on a game, once it learns."""
    return _run("atari.yaml", {"env.id": f"ALE/{game}-v5"}, steps)


def _run(config: str | dict[str, Any], overrides: dict[str, Any], steps: int, score: bool = False) -> float:
    """Train, and return the steps a second from the first line of the log that follows an update, to the last.

    So starting up and compiling are left out. Nothing is evaluated or saved before the end. With `score`, the result
    is the last policy's mean return instead.
    """
    quiet = {"log.every": steps // LOG_LINES, "checkpoint.every": 0, "eval.episodes": 0}
    evaluation = {"eval.every": steps, "eval.episodes": small_work.SCORED_EPISODES, "eval.epsilon": 0} if score else {}
    with tempfile.TemporaryDirectory() as folder:
        settings = overrides | {"steps": steps, "device": "cpu"} | quiet | evaluation
        lines = argmax.train(config, settings, folder, progress=False).metrics
    if score:
        return float(lines[-1]["eval_mean_return"])
    first = next(line for line in lines if line["updates"])
    return float((lines[-1]["step"] - first["step"]) / (lines[-1]["seconds"] - first["seconds"]))
