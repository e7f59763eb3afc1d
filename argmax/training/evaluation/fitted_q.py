"""Fitted Q evaluation (Le et al., 2019): the value of a fixed policy, estimated from logged steps alone.

It is DQN in which the next action is the policy's and not the best one. So it is run as a DQN on episodes of one step,
where the only legal action after each step is the one that the policy would take.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from argmax.agents.agent import Agent
from argmax.agents.builder import with_resolved_network
from argmax.agents.preset_agents import build_agent
from argmax.agents.settings.config import AgentConfig
from argmax.datasets.demonstrations import Demonstrations
from argmax.engine.random_streams import derive_seed
from argmax.plugs import slots
from argmax.plugs.resolver import PlugResolver
from argmax.settings.validation import validate

UPDATES_BETWEEN_SYNCS = 10  # each sync lets the values see one step further
READINGS = 40  # the updates come in this many rounds, and the estimates after the last quarter of them are averaged


@dataclass(frozen=True)
class LoggedTransitions:
    """Logged transitions in no particular order, one in each row, encoded as the network takes them."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    terminal: np.ndarray
    next_observations: np.ndarray


def fitted_value(
    agent: Agent,
    transitions: LoggedTransitions,
    next_actions: np.ndarray,
    starts: tuple[np.ndarray, np.ndarray],
    updates: int,
    should_stop: Callable[[], bool],
) -> float:
    """Estimate a policy's mean discounted return from logged transitions, in the units of the rewards.

    Args:
        agent: Gives the spaces, the discount and the device. It is not changed.
        next_actions: The policy's action at each transition's next observation.
        starts: The observations to start from, and the policy's actions there.
        updates: How many updates to fit the values with.
        should_stop: Asked now and then. If it returns True, the fit ends early and the result is meaningless.
    """
    # The values are learned relative to the one constant that fits best, which spares most of the syncs.
    decay = 1 - agent.config.agent.gamma * ~transitions.terminal
    baseline = float(transitions.rewards.sum() / decay.sum()) if decay.any() else 0.0
    estimator = _build_estimator(agent, transitions, transitions.rewards - baseline * decay, next_actions, updates)
    learner = estimator.core.start_learning(masked=True, streams=1)
    observations, actions = starts
    readings = []
    for number in range(READINGS):
        if should_stop():
            break
        learner.pretrain(-(-updates // READINGS))
        if number >= READINGS * 3 // 4:
            policy = estimator.core.policy
            readings.append(policy.actions.value_of(policy.run(observations)["q"], actions).mean())
    return baseline + float(np.mean(readings or [0.0]))


def _build_estimator(
    agent: Agent, transitions: LoggedTransitions, rewards: np.ndarray, next_actions: np.ndarray, updates: int
) -> Agent:
    """Build the DQN that fits the values, on one-step episodes whose only legal next action is the policy's."""
    config = agent.config
    actions = agent.core.policy.actions
    is_next = np.zeros((len(rewards), actions.count), bool)
    np.put_along_axis(is_next, actions.columns(next_actions), True, axis=1)
    decode = agent.core.policy.observations.decode_for_storing
    episodes = Demonstrations(
        decode(transitions.observations),
        transitions.actions,
        rewards,
        transitions.terminal,
        truncated=np.ones(len(rewards), bool),
        final_observations=decode(transitions.next_observations),
        action_masks=np.ones_like(is_next),
        final_action_masks=is_next,
    )
    settings = {
        **config.model_dump(include={"device", "engine", "threads", "env"}),
        "seed": derive_seed(config.seed, "fitted Q") % 2**31,
        "network": {
            "normalize": True,
            "layer_norm": True,
            "dueling": True,
            "actions": "factored" if actions.is_factored else "joint",
        },
        "agent": {"name": "dqn", "gamma": config.agent.gamma, "loss": "mse", "batch_size": 128, "reward_scale": "auto"},
        "optimizer": {"lr": 1e-3},
        "replay": {"capacity": 16},
        "demos": {"path": "given", "pretrain_updates": updates, "target_sync_updates": UPDATES_BETWEEN_SYNCS},
    }
    estimator_config = with_resolved_network(validate(AgentConfig, settings), agent.observation_space)
    return build_agent(
        agent.observation_space,
        spaces.MultiDiscrete(actions.sizes) if actions.is_factored else spaces.Discrete(actions.count),
        estimator_config,
        PlugResolver({slots.DATASET.key: episodes}),
    )
