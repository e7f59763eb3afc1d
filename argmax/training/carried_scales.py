"""What `init_from` does with the scales of observations and rewards that come with a policy's weights."""

import logging
from typing import Any

import numpy as np

from argmax.agents.agent import Agent
from argmax.agents.learning.scaling.observation_scaler import OTHER_TASK_BATCHES
from argmax.agents.learning.scaling.outputs import PROBE_ROWS, rescale_outputs
from argmax.agents.settings.agent import AgentSettings
from argmax.agents.settings.config import AgentConfig
from argmax.networks.layers.normalization import Fit, Normalizer, RewardScale, layer_of
from argmax.storage.policy_file import SavedPolicy

REWARD_SCALE = "reward_scale"  # the path of a network's `RewardScale`
REWARD_FACTOR = f"{REWARD_SCALE}/factor"
TASK_KEYS = {"env": ("id", "kwargs", "wrappers"), "demos": ("path", "columns")}

logger = logging.getLogger(__name__)


def carry_scales(agent: Agent, policy: SavedPolicy, takes_values: bool) -> None:
    """Settle the scales of an agent that has just been given layers of `policy`.

    Those from another task are marked to give way to this task's data. With `takes_values`, the agent has the policy's
    last layers, and so its Q-values.
    """
    networks = agent.core.networks
    is_same = is_same_task(agent.config, policy)
    with networks.device:
        normalizer = layer_of(networks.online, Normalizer)
        if normalizer is not None and not is_same:
            normalizer.batches.fill(min(float(normalizer.batches[0]), OTHER_TASK_BATCHES))
        _carry_reward_scale(agent, policy, takes_values, is_same)
    networks.sync_target()
    if policy.observation_space.shape == agent.observation_space.shape:
        for kind, statistics in policy.statistics.items():
            agent.core.policy.statistics[kind] = statistics if is_same else statistics.for_another_task()


def is_same_task(config: AgentConfig, policy: SavedPolicy) -> bool:
    """Whether a config names the environment, or else the logged data, that a policy learned from."""
    return _task(config.model_dump(mode="json")) == _task(policy.config)


def saved_reward_factor(policy: SavedPolicy) -> float:
    """What the rewards were multiplied by while a policy learned."""
    setting = _setting(policy, "reward_scale")
    return float(policy.weights[REWARD_FACTOR][0] if setting == "auto" else setting)


def _carry_reward_scale(agent: Agent, policy: SavedPolicy, takes_values: bool, is_same: bool) -> None:
    """Have the agent read the policy's outputs in the units in which they were learned, or warn that it cannot."""
    networks = agent.core.networks
    scale = layer_of(networks.online, RewardScale)
    if not takes_values:
        if scale is not None and float(scale.is_fitted[0]) and not is_same:
            scale.is_fitted.fill(int(Fit.OTHER_TASK))
        return
    setting = _setting(policy, "reward_scale")
    factor = saved_reward_factor(policy)
    if scale is not None:
        if setting != "auto" or policy.weights[f"{REWARD_SCALE}/is_fitted"][0]:
            scale.factor.fill(factor)
            scale.is_fitted.fill(int(Fit.THIS_TASK if is_same else Fit.OTHER_TASK))
    elif is_same and (ratio := float(agent.config.agent.reward_scale) / factor) != 1:
        probe = np.random.default_rng(0).random((PROBE_ROWS, *agent.core.policy.observations.shape), np.float32)
        if not rescale_outputs(networks.online, networks.head, ratio, probe, may_fit=False):
            _warn_of_other_units(agent, policy, "reward_scale")


def _setting(policy: SavedPolicy, key: str) -> Any:
    return policy.config.get("agent", {}).get(key, AgentSettings.model_fields[key].default)


def _warn_of_other_units(agent: Agent, policy: SavedPolicy, key: str) -> None:
    logger.warning(
        "init_from: the policy learned with agent.%s=%s, and this run has %s. So it starts with the same "
        "choices, but with Q-values in other units, which it has to learn again.",
        key,
        _setting(policy, key),
        getattr(agent.config.agent, key),
    )


def _task(config: dict[str, Any]) -> list[Any]:
    """The settings that say what a run's task is: those of its environment or, if it has none, of its logged data."""
    section = "env" if config.get("env") else "demos"
    return [(config.get(section) or {}).get(key) or None for key in TASK_KEYS[section]]
