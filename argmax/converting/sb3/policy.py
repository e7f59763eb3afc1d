"""Puts a Stable-Baselines3 model's network, settings and statistics together as a policy."""

import logging

from argmax.converting.sb3.graph import as_graph
from argmax.converting.sb3.inputs import match_inputs, warn_of_history
from argmax.converting.sb3.network import as_built_in, is_built_in, read_network
from argmax.converting.sb3.saved_model import WHAT, read_model
from argmax.converting.sb3.settings import learning_settings
from argmax.converting.sb3.vec_normalize import find_statistics, normalizer_weights, warn_of_missing_statistics
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.spaces import Space
from argmax.files import PathOrFile
from argmax.storage.archive import reading
from argmax.storage.policy_file import SavedPolicy

ORIGIN = "stable-baselines3"

logger = logging.getLogger(__name__)


def convert(path: PathOrFile, given: Space | None, history: int | None, quiet: bool) -> SavedPolicy:
    """Read a zip as a policy that names no environment. The arguments are those of `read_any_policy`."""
    model = read_model(path)
    with reading(path, WHAT):
        space, inputs = match_inputs(model, given, history)
        wrapper = find_statistics(model)
        normalized = wrapper.moments if wrapper else {}
        factors = [1.0 if one.part.name in normalized else one.their_scale / one.our_scale for one in inputs]
        network = read_network(model, inputs, factors)
        shape = ObservationEncoding(space, history).shape
        section, weights = (
            as_built_in(network) if is_built_in(network, inputs) else as_graph(network, inputs, shape, path)
        )
        config = learning_settings(model) | {"network": section}
        if model.has_quantiles:
            section |= {"head": "quantile", "atoms": network.atoms}
        if wrapper:
            config["agent"]["reward_scale"] = wrapper.reward_scale
        if wrapper and normalized:
            section["normalize"] = True
            weights |= normalizer_weights(wrapper, inputs, shape, config["agent"].get("batch_size", 1))
        if not quiet:
            warn_of_history(model, space, history)
            if wrapper:
                logger.info("%s gets the statistics of VecNormalize in %s.", path, wrapper.path)
            else:
                warn_of_missing_statistics(model)
        notes = {"steps": int(model.data.get("num_timesteps", 0)), "updates": int(model.data.get("_n_updates", 0))}
        return SavedPolicy(space, model.action_space, config, weights, notes, origin=ORIGIN)
