"""What a user should know about the environment's wrappers before training starts."""

import logging

from argmax.agents.agent import Agent
from argmax.envs.base import Environments
from argmax.envs.layers import OBSERVATIONS, RETURNS
from argmax.envs.statistics import running_statistics
from argmax.envs.vector import VectorEnvironments
from argmax.envs.wrapper_checks import with_uncarried_state

logger = logging.getLogger(__name__)


def warn_of_wrappers(agent: Agent, envs: Environments) -> None:
    for name in envs.inspect(with_uncarried_state):
        logger.warning(
            "The wrapper %s keeps state from one episode to the next, which cannot be saved with the policy. "
            "Evaluations, exports and a resumed run start it afresh, and their scores may be wrong. For running "
            "statistics, use one NormalizeObservation and one NormalizeReward, which are saved.",
            name,
        )
    kinds = running_statistics(envs)
    if kinds and agent.config.demos:
        logger.warning(
            "The demonstrations' %s were not scaled by this run's statistics, so they may not agree with its own "
            "steps. Scale with fixed numbers instead, as RescaleObservation and TransformReward do.",
            "observations" if OBSERVATIONS in kinds else "rewards",
        )
    if RETURNS in kinds and isinstance(envs, VectorEnvironments) and envs.hides_own_rewards:
        logger.warning(
            "NormalizeReward is inside the workers of your vector environment, so the reported returns are the scaled "
            "ones. Wrap the whole with gymnasium.wrappers.vector.NormalizeReward, or use env.subprocess."
        )
