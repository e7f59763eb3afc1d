"""Work whose results Argmax 0.2.0 left in `fixtures/released-0.2.0`. It uses the public interface alone."""

import gymnasium
import numpy as np

import argmax
from argmax.agents import Agent

SEQUENCES = {"sequence_length": 4, "network": {"memory_size": 6}}
ATOMS = {"network": {"atoms": 7}}
ROLLOUT = {"rollout": {"size": 16, "epochs": 4, "minibatches": 4}}
RESETS = {"resets": {"every_updates": 90, "until": 1000}, "anneal": {"updates": 40}}
VARIANTS = {
    **{name: {"name": name} for name in ("dqn", "double_dqn", "munchausen", "cql", "dqfd", "bcq", "bc", "drq")},
    **{name: {"name": name, **ATOMS} for name in ("c51", "qr_dqn", "iqn", "rainbow", "der", "btr")},
    "drqn": {"name": "drqn", **SEQUENCES},
    "r2d2": {"name": "r2d2", "burn_in": 2, "n_step": 2, **SEQUENCES},
    "pqn": {"name": "pqn", **ROLLOUT},
    "bootstrapped": {"name": "bootstrapped", "network": {"members": 3}},
    "spr": {"name": "spr", "future_steps": 2, **ATOMS},
    "bbf": {"name": "bbf", "future_steps": 2, **RESETS, **ATOMS},
    "recurrent_pqn": {"name": "pqn", "sequence_length": 2, "network": {"memory": "gru", "memory_size": 6}, **ROLLOUT},
    "recurrent_dqfd": {"name": "dqfd", "sequence_length": 3, "burn_in": 1, "network": {"memory": "gru"}},
}
WITH_DEMONSTRATIONS = ("dqfd", "bcq", "bc")
WITH_IMAGES = ("drq", "spr", "bbf", "btr")
STEPS = 240


def after_200_updates(variant, **more):
    """The agent, which has learned from made-up steps with action masks."""
    random = np.random.default_rng(0)
    settings = dict(VARIANTS[variant])
    if variant in WITH_IMAGES:
        space = gymnasium.spaces.Box(0, 255, (2, 6, 6), np.uint8)
        observations = random.integers(256, size=(STEPS, *space.shape), dtype=np.uint8)
    else:
        space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
        observations = random.standard_normal((STEPS, 4), np.float32)
    actions = random.integers(3, size=STEPS)
    rewards = random.normal(size=STEPS)
    ends = random.random(STEPS) < 0.1
    masks = (random.random((STEPS, 3)) < 0.8) | np.eye(3, dtype=bool)[actions]
    if settings["name"] in WITH_DEMONSTRATIONS:
        demonstrations = argmax.Demonstrations(observations[:20], actions[:20], rewards[:20], np.arange(20) == 19)
        settings["demos"] = {"path": demonstrations, "pretrain_updates": 20}
    if settings["name"] != "pqn":
        settings = {"batch_size": 8, "learning_starts": 20, "train_every": 1, "updates_per_train": 1} | settings
    if settings["name"] not in ("pqn", "drq", "spr", "bbf"):
        settings["target_sync_every"] = 30
    if variant in ("drq", "spr", "bbf"):
        settings["random_shift"] = 1
    settings["network"] = {"hidden": [12]} | settings.get("network", {})
    optimizer = {"lr": 1e-3, "lr_end": 3e-4, "decay_steps": 200, "eps": 1e-3}
    agent = Agent(space, gymnasium.spaces.Discrete(3), optimizer=optimizer, **settings, **more)
    for at in range(STEPS - 1):
        if agent.updates < 200:
            step = observations[at], actions[at], rewards[at], observations[at + 1], ends[at]
            agent.observe(*step, mask=masks[at], next_mask=masks[at + 1])
    return agent


_ONLINE = {
    "steps": 101,
    "env": {"id": "CartPole-v1", "num_envs": 2},
    "network": {"hidden": [8]},
    "optimizer": {"lr": 1e-3, "eps": 1e-3},
    "eval": {"episodes": 1, "every": 0},
}
_REPLAY = {"agent.learning_starts": 20, "agent.batch_size": 4, "replay.capacity": 128}
RUNS = {
    "r2d2": (
        _ONLINE,
        _REPLAY | {"agent.name": "r2d2", "agent.sequence_length": 4, "agent.burn_in": 2, "network.memory_size": 4},
    ),
    "recurrent_pqn": (
        _ONLINE,
        {"agent.name": "pqn", "agent.rollout.size": 32, "agent.sequence_length": 2}
        | {"network.memory": "gru", "network.memory_size": 4},
    ),
    "bootstrapped": (_ONLINE, _REPLAY | {"agent.name": "bootstrapped", "network.members": 3}),
    "offline": (
        {"network": {"hidden": [8]}, "steps": 0, "eval": {"fqe_updates": 0}},
        {"agent.name": "bcq", "agent.batch_size": 4, "demos.path": "demos.npz", "demos.pretrain_updates": 30},
    ),
}
"""The config and the overrides of each stored run."""


def further(name):
    """The overrides that take a stored run further."""
    return {"demos.pretrain_updates": 60} if name == "offline" else {"steps": 200}
