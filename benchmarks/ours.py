"""Argmax's side of the rows that reach into its internals. `ideas.py` has those that need only its public interface."""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np

import argmax
from benchmarks import work


def atari(
    game: str, envs: int, device: str = "cpu", steps: int = work.TIMED_STEPS, compress: bool = False, **settings: Any
) -> float:
    """Steps a second of DQN's training on an Atari game. `settings` are further arguments for the agent."""
    from argmax.agents import DQN
    from argmax.envs.making import make_environments, resolve
    from argmax.envs.settings import EnvSettings

    environments = make_environments(resolve(EnvSettings(id=f"ALE/{game}-v5", num_envs=envs)))
    agent = DQN(
        environments.observation_encoding.space,
        environments.action_encoding.space,
        device=device,
        batch_size=work.BATCH,
        train_every=work.TRAIN_EVERY,
        learning_starts=work.LEARNING_STARTS,
        target_sync_every=work.SYNC_EVERY,
        reward_clip="sign",
        optimizer={"lr": work.LEARNING_RATE},
        exploration={"end": work.EPSILON, "decay_steps": work.LEARNING_STARTS},
        replay={"capacity": work.CAPACITY, "compress": compress or "auto"},
        **settings,
    )
    trainer = argmax.Trainer(agent, environments, progress=False)
    trainer.run(work.WARM_STEPS)
    started = time.perf_counter()
    trainer.run(steps)
    return steps / (time.perf_counter() - started)


def update(name: str = "dqn", own_link: bool = False, **settings: Any) -> float:
    """Milliseconds for a whole update, sampling included, on frames of random bytes."""
    from argmax.cli.diagnosis import agent_with_random_steps
    from benchmarks.plugs import OwnNatureNetwork

    if own_link:
        settings["network"] = OwnNatureNetwork()
    learner = agent_with_random_steps((4, 84, 84), name=name, device="cpu", **settings).core.learner
    return work.median_milliseconds(learner.update)


def cartpole(steps: int = work.CARTPOLE_STEPS) -> None:
    """Train on CartPole with the zoo's settings. The caller times the whole process, which writes a run folder too."""
    zoo: Any = work.CARTPOLE
    config = {
        "steps": steps,
        "device": "cpu",
        "env": {"id": "CartPole-v1"},
        "network": {"hidden": zoo["policy_kwargs"]["net_arch"]},
        "agent": {
            "name": "dqn",
            "batch_size": zoo["batch_size"],
            "learning_starts": zoo["learning_starts"],
            "train_every": zoo["train_freq"],
            "updates_per_train": zoo["gradient_steps"],
            "target_sync_every": zoo["target_update_interval"],
        },
        "optimizer": {"lr": zoo["learning_rate"]},
        "exploration": {"end": zoo["exploration_final_eps"], "decay_steps": round(zoo["exploration_fraction"] * steps)},
        "replay": {"capacity": zoo["buffer_size"]},
        "eval": {"episodes": 0},
    }
    with tempfile.TemporaryDirectory() as folder:
        argmax.train(config, out=folder, progress=False)


def full_replay(capacity: int, **settings: Any) -> Any:
    """An agent whose Atari-sized replay is full of random frames."""
    from argmax.cli.diagnosis import agent_with_random_steps

    agent = agent_with_random_steps((4, 84, 84), steps=1, device="cpu", replay={"capacity": capacity}, **settings)
    add_steps(agent, capacity)
    return agent


def add_steps(agent: Any, count: int) -> None:
    """Put `count` steps of random frames straight into an agent's replay, in episodes of 1,000 steps."""
    from argmax.replay.storage.ring import Step

    frames = np.random.default_rng(0).integers(0, 256, (1004, 84, 84), np.uint8)
    for number in range(count):
        at = number % 1000
        step = Step(frames[at : at + 4], 0, 0.0, frames[at + 1 : at + 5], False, at == 999)
        agent.core.learner.replay.storage.ring.add(0, step)


def full_replay_update(capacity: int) -> float:
    """Milliseconds for an update from a full replay. The network is tiny, so that the time of sampling shows."""
    return work.median_milliseconds(full_replay(capacity, network={"torso": "mlp", "hidden": [4]}).core.learner.update)


def command(*arguments: str, **variables: str) -> float:
    """Seconds that `train-agent` takes with these arguments and environment variables."""
    started = time.perf_counter()
    call = [sys.executable, "-m", "argmax", "train", *arguments]
    subprocess.run(call, env=os.environ | variables, capture_output=True, check=True)
    return time.perf_counter() - started


def first_step(config: str, cold: bool = False) -> float:
    """Seconds for a run of one step, with its checkpoint and its exit. If `cold`, the kernel cache is empty."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"ARGMAX_CACHE": f"{folder}/cache"} if cold else {}
        return command("--config", config, "--out", f"{folder}/run", "steps=1", "eval.episodes=0", **variables)


def compressed_step(game: str, steps: int = 8000) -> float:
    """Bytes of RAM that a compressed replay takes for a step of random play: its frames and its row."""
    settings = {"env.id": f"ALE/{game}-v5", "steps": steps, "eval.episodes": 0, "device": "cpu"}
    with tempfile.TemporaryDirectory() as folder:
        agent = argmax.train("atari.yaml", {**settings, "replay": {"capacity": steps, "compress": True}}, folder).agent
    storage = agent.core.learner.replay.storage
    return (storage.frames.bytes + storage.table.nbytes) / steps
