"""What an exported model says of its spaces, its actions and its observations' statistics."""

import json
import logging

from argmax.agents.acting.policy import Policy
from argmax.envs.encoding.spaces import describe_space
from argmax.envs.wrappers.layers import OBSERVATION_STATISTICS

logger = logging.getLogger(__name__)


def metadata_of(policy: Policy) -> dict[str, str]:
    """A model's metadata. Each entry is JSON that any parser reads, so an infinite bound is null."""
    found: dict[str, object] = {
        "observation_space": describe_space(policy.observations.space),
        "action_space": describe_space(policy.actions.space),
    }
    actions = policy.actions
    if actions.is_factored:
        pairs = zip(actions.dimensions.names, actions.dimensions.labels(), strict=True)
        found["action_dimensions"] = [{"name": name, "choices": choices} for name, choices in pairs]
    else:
        found["actions"] = [actions.to_user_action(index) for index in range(actions.count)]
    if policy.observations.schema:
        found["observation_names"] = policy.observations.schema.names
    found |= _statistics_left_to_the_user(policy)
    texts = {name: json.dumps(x, default=lambda array: array.tolist()) for name, x in found.items()}
    return {name: json.dumps(json.loads(text, parse_constant=lambda _: None)) for name, text in texts.items()}


def _statistics_left_to_the_user(policy: Policy) -> dict[str, object]:
    """The entries `observation_mean` and `observation_variance`, with a warning, for a model that needs them.

    A model needs them if a wrapper after NormalizeObservation may change the observations. It then cannot normalize
    them itself, so its user must.
    """
    statistics = policy.statistics.get(OBSERVATION_STATISTICS)
    if statistics is None or statistics.epsilon is not None:
        return {}
    found = {"observation_mean": statistics.mean, "observation_variance": statistics.for_playing().var}
    logger.warning(
        "The exported model takes observations as the last wrapper gives them, since NormalizeObservation may not be "
        "the last to change them. Its statistics are in the model's metadata, as %s.",
        " and ".join(found),
    )
    return dict(found)
