"""PQN in PyTorch, with the settings of `pqn.yaml`, as the peer of a whole run."""

import time

import gymnasium
import numpy as np
import torch
from torch import nn

from benchmarks import small_work

ENVIRONMENTS = small_work.ENVS
LENGTH = small_work.PQN_ROLLOUT // ENVIRONMENTS


def training(steps: int) -> float:
    """Steps a second of PQN's training on CartPole, after the first rollout."""
    torch.set_num_threads(1)  # faster than two, for so small a network
    envs = gymnasium.make_vec(
        "CartPole-v1", ENVIRONMENTS, "sync", {"autoreset_mode": gymnasium.vector.AutoresetMode.SAME_STEP}
    )
    layers = [nn.Linear(4, 120), nn.LayerNorm(120), nn.ReLU(), nn.Linear(120, 84), nn.LayerNorm(84), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(84, 2))
    optimizer = torch.optim.RAdam(network.parameters(), small_work.PQN_LEARNING_RATE, foreach=True)
    random = np.random.default_rng(0)
    seen, _ = envs.reset(seed=0)
    rollouts = steps // (ENVIRONMENTS * LENGTH)
    for number in range(1 + rollouts):
        if number == 1:
            started = time.perf_counter()
        epsilon = max(1 - 0.95 * number * ENVIRONMENTS * LENGTH / 250_000, 0.05)
        seen, *rollout = _collect(envs, network, seen, epsilon, random)
        _learn(network, optimizer, *rollout)
    return rollouts * ENVIRONMENTS * LENGTH / (time.perf_counter() - started)


@torch.no_grad()
def _collect(envs, network, seen, epsilon, random):
    """Play one rollout. Return the latest observations, and then the rollout's observations, actions and λ-returns."""
    observations = np.zeros((LENGTH, ENVIRONMENTS, 4), np.float32)
    actions = np.zeros((LENGTH, ENVIRONMENTS), np.int64)
    rewards, goes_on, values = np.zeros((3, LENGTH + 1, ENVIRONMENTS), np.float32)
    for step in range(LENGTH):
        q = network(torch.from_numpy(seen)).numpy()
        explores = random.random(ENVIRONMENTS) < epsilon
        observations[step] = seen
        values[step] = q.max(axis=1)
        actions[step] = np.where(explores, random.integers(2, size=ENVIRONMENTS), q.argmax(axis=1))
        seen, rewards[step], terminated, truncated, _ = envs.step(actions[step])
        goes_on[step] = ~(terminated | truncated)
    values[LENGTH] = network(torch.from_numpy(seen)).numpy().max(axis=1)
    returns = values.copy()
    for step in reversed(range(LENGTH)):
        future = small_work.PQN_TRACE_DECAY * returns[step + 1] + (1 - small_work.PQN_TRACE_DECAY) * values[step + 1]
        returns[step] = rewards[step] + small_work.GAMMA * goes_on[step] * future
    return seen, *(torch.from_numpy(x).flatten(0, 1) for x in (observations, actions, returns[:LENGTH]))


def _learn(network, optimizer, observations, actions, returns):
    for _ in range(small_work.PQN_EPOCHS):
        for rows in torch.randperm(len(actions)).chunk(small_work.PQN_MINIBATCHES):
            q = network(observations[rows]).gather(1, actions[rows, None])[:, 0]
            optimizer.zero_grad()
            nn.functional.mse_loss(q, returns[rows]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 10, foreach=True)
            optimizer.step()
