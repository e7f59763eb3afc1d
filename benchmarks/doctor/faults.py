"""Wrappers, hooks and targets that break a run in a known way."""

import gymnasium
import numpy as np

from argmax import F
from benchmarks.cheap_tasks import GridWorld


class NoRewards(gymnasium.RewardWrapper):
    def reward(self, reward):
        return 0.0


class StuckSensor(gymnasium.ObservationWrapper):
    """Shows the same observation at every step."""

    def observation(self, observation):
        return observation * 0


class IgnoredActions(gymnasium.ActionWrapper):
    """Takes a random action, whichever the agent chose."""

    def action(self, action):
        return int(self.np_random.integers(self.action_space.n))


class NoiseForObservations(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return self.np_random.uniform(-0.2, 0.2, observation.shape).astype(np.float32)


class PaidForOneAction(gymnasium.Wrapper):
    """A shaping reward that outweighs the task's own."""

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, 0.0 if action == 0 else -5.0, *rest


class RewardsTurn(gymnasium.RewardWrapper):
    """Changes the rewards' sign, and makes them larger, after some steps of this environment."""

    def __init__(self, env, after):
        super().__init__(env)
        self.left = after

    def reward(self, reward):
        self.left -= 1
        return reward if self.left > 0 else -5 * reward


class FarGoal(GridWorld):
    """A grid whose only reward is more steps away than an episode has."""

    SIDE = 15
    MAX_STEPS = 25

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, max(reward, 0.0), *rest


def silence_last_layer(nets):
    layer = nets.online.hidden[-1]
    (layer.linear.b if layer.norm is None else layer.norm.beta).array[...] = -1000


def silence_first_layer(nets):
    layer = nets.online.hidden[0]
    (layer.linear.b if layer.norm is None else layer.norm.beta).array[...] = -1000


def growing_target(nets, batch):
    """A target that divides by the discount, where it should multiply."""
    return batch.rewards + F.max(nets.target(batch.next_observations).q, axis=1) / 0.9
