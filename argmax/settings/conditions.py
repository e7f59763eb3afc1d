"""The conditions, shared by several sections, under which a config key has no effect."""

from argmax.settings.facts import IdleIf

NEEDS_STEPS = IdleIf(lambda at: at.config.has_no_environment, "the run has no environment, and so takes no steps")
NEEDS_REPLAY = IdleIf(
    lambda at: at.config.agent.rollout, "agent.rollout takes the place of a replay and a target network"
)
NEEDS_PRIORITIES = IdleIf(lambda at: not at.config.replay.prioritized, "replay.prioritized is off")
NEEDS_ALPHA = IdleIf(lambda at: not at.config.replay.alpha, "replay.alpha is 0")
NEEDS_MEMORY = IdleIf(lambda at: not at.config.network.memory, "network.memory is not set")
