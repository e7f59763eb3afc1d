"""What a user should know about the environment's wrappers before training starts."""

import logging

from argmax.agents.agent import Agent
from argmax.envs.base import Environments
from argmax.envs.running_statistics import running_statistics
from argmax.envs.vector.environments import VectorEnvironments
from argmax.envs.wrappers.action_masks import why_masks_are_unusable
from argmax.envs.wrappers.inspection import stateful_wrapper_names
from argmax.envs.wrappers.layers import OBSERVATION_STATISTICS

logger = logging.getLogger(__name__)


def warn_of_wrappers(agent: Agent, envs: Environments) -> None:
    """Log a warning for each way in which the environments' wrappers may spoil scores, resuming or action masks."""
    for name in envs.inspect(stateful_wrapper_names):
        logger.warning(
            "The wrapper %s seems to keep state from one episode to the next, which cannot be saved with the policy. "
            "Evaluations, exports and a resumed run start it afresh, and their scores may be wrong. For running "
            "statistics, use one NormalizeObservation and one NormalizeReward, which are saved.",
            name,
        )
    kinds = running_statistics(envs)
    if kinds and agent.core.dataset:
        logger.warning(
            "The logged %s were not scaled by this run's statistics, so they may not agree with its own "
            "steps. Scale with fixed numbers instead, as RescaleObservation and TransformReward do.",
            "observations" if OBSERVATION_STATISTICS in kinds else "rewards",
        )
    if isinstance(envs, VectorEnvironments) and envs.hides_raw_rewards():
        logger.warning(
            "A wrapper scales or clips the rewards inside your vector environment's workers, so the reported returns "
            "are the changed ones. Wrap the whole with one of gymnasium.wrappers.vector, or use env.subprocess."
        )
    if 1 <= len(kinds.get(OBSERVATION_STATISTICS, ())) < len(envs.envs) and not isinstance(envs, VectorEnvironments):
        logger.warning("Only some of the environments have NormalizeObservation. Give it to all of them, or to none.")
    if envs.obeys_masks and (reason := envs.inspect(why_masks_are_unusable)):
        logger.warning("The environment's action_masks() is not used, because %s.", reason)
