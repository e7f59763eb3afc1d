"""Writes an agent's network for other programs, as ONNX or as Chainer weights."""

import io
import logging
from os import PathLike

from argmax.agents.agent import Agent, custom_policy_methods
from argmax.engine.chainer_loader import chainer
from argmax.envs.wrappers.layers import OBSERVATION_STATISTICS
from argmax.errors import ArgmaxError
from argmax.files import as_path, check_destination, saving, write_atomically
from argmax.importing import require_extra
from argmax.loading import as_agent

SUFFIXES = (".onnx", ".npz", ".h5", ".hdf5")

logger = logging.getLogger(__name__)


def export(agent: Agent | str | PathLike[str], path: str | PathLike[str]) -> None:
    """Write an agent's network to a file, in the format that the file's suffix names.

    `.onnx` gives an ONNX model. `.npz`, `.h5` and `.hdf5` give weights that `chainer.serializers` loads into the link.
    """
    agent = as_agent(agent)
    path = as_path(path)
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ArgmaxError(f"the name should end in one of {', '.join(SUFFIXES)}, unlike {path}.")
    check_destination(path)
    if methods := custom_policy_methods(agent):
        logger.warning("%s has only the network, and not %s, so it may act otherwise.", path, methods)
    if suffix != ".onnx" and (edits := agent.core.networks.edits.of_acting()):
        logger.warning(
            "%s has only the weights, and not the changes to %s. Make them again in the link that loads it, or use "
            "agent.save or ONNX.",
            path,
            ", ".join(f"{key}/{name}" for key, found in edits.items() for name in found),
        )
    if OBSERVATION_STATISTICS in agent.core.policy.statistics and suffix != ".onnx":
        logger.warning("%s has only the weights, and not the statistics of NormalizeObservation. ONNX has both.", path)
    if suffix != ".onnx" and (agent.config.agent.reward_scale != 1 or agent.config.agent.value_rescale):
        logger.warning("The link in %s gives scaled values. The best action is the same. ONNX has your units.", path)
    with saving(path, "the export"), write_atomically(path) as file:
        if suffix == ".onnx":
            require_extra("onnx", "onnx", "Exporting to ONNX")
            from argmax.exporting.onnx_graph import to_onnx

            file.write(to_onnx(agent.core.policy).SerializeToString())
        elif suffix == ".npz":
            chainer.serializers.save_npz(file, agent.core.policy.network)
        else:
            contents = io.BytesIO()  # h5py crashes if a write to its file fails
            with require_extra("h5py", "hdf5", "Exporting to HDF5").File(contents, "w") as group:
                chainer.serializers.HDF5Serializer(group).save(agent.core.policy.network)
            file.write(contents.getbuffer())
