"""Writes an agent's policy for other programs: as a model for ONNX or PyTorch, or as weights alone."""

import io
import json
import logging
from os import PathLike
from pathlib import Path

import numpy as np

from argmax.agents.agent import Agent, custom_policy_methods
from argmax.config.saved_policies import config_of_weights
from argmax.converting.tensors import CONFIG_ENTRY
from argmax.engine.chainer_loader import chainer
from argmax.engine.frontend.links import get_weights
from argmax.envs.encoding.values import as_flag
from argmax.envs.wrappers.layers import OBSERVATION_STATISTICS
from argmax.errors import ArgmaxError
from argmax.exporting.graph.model import Model
from argmax.files import as_path, check_destination, saving, write_atomically
from argmax.importing import require_extra
from argmax.loading import as_agent
from argmax.networks.graphs.link import GraphLink
from argmax.networks.torch_names import paths_by_torch_name

logger = logging.getLogger(__name__)


def export(agent: Agent | str | PathLike[str], path: str | PathLike[str], *, actions: bool = False) -> None:
    """Write an agent's policy to a file, in the format that the file's suffix names.

    `.onnx` and `.pt2` give a model from raw observations to Q-values, for ONNX or for `torch.export.load`. With
    `actions`, it also gives the best action, and takes a mask if the task has masks. `.safetensors` gives the weights
    under PyTorch's names. `.npz`, `.h5` and `.hdf5` give weights that `chainer.serializers` loads into the link.
    """
    agent = as_agent(agent)
    path = as_path(path)
    actions = as_flag(actions, "actions")
    if (suffix := path.suffix.lower()) not in (suffixes := [*_MODEL_FORMATS, *_WEIGHT_FORMATS]):
        raise ArgmaxError(f"the name should end in one of {', '.join(suffixes)}, unlike {path}.")
    if actions and suffix not in _MODEL_FORMATS:
        raise ArgmaxError(f"{path} would have only weights, which choose no actions. Export to .onnx or .pt2.")
    check_destination(path)
    if methods := custom_policy_methods(agent):
        logger.warning("%s has only the network, and not %s, so it may act otherwise.", path, methods)
    with saving(path, "the export"):
        if suffix in _MODEL_FORMATS:
            contents = _MODEL_FORMATS[suffix](agent, actions)
        else:
            _warn_of_what_weights_lack(agent, path)
            contents = _WEIGHT_FORMATS[suffix](agent)
        with write_atomically(path) as file:
            file.write(contents)


def _warn_of_what_weights_lack(agent: Agent, path: Path) -> None:
    if edits := agent.core.networks.edits.of_acting():
        logger.warning(
            "%s has only the weights, and not the changes to %s. Make them again in the link that loads it, or use "
            "agent.save or ONNX.",
            path,
            ", ".join(f"{key}/{name}" for key, found in edits.items() for name in found),
        )
    if OBSERVATION_STATISTICS in agent.core.policy.statistics:
        logger.warning("%s has only the weights, and not the statistics of NormalizeObservation. ONNX has both.", path)
    if agent.config.agent.reward_scale != 1 or agent.config.agent.value_rescale:
        logger.warning("The link in %s gives scaled values. The best action is the same. ONNX has your units.", path)


def _as_onnx(agent: Agent, with_actions: bool) -> bytes:
    require_extra("onnx", "onnx", "Exporting to ONNX")
    from argmax.exporting.onnx_writer import to_onnx

    return to_onnx(Model(agent.core.policy, with_actions, has_text=True))


def _as_pt2(agent: Agent, with_actions: bool) -> bytes:
    require_extra("torch", "torch", "Exporting to a .pt2 file")
    from argmax.exporting.torch_writer import to_pt2

    return to_pt2(Model(agent.core.policy, with_actions, has_text=False))


def _as_safetensors(agent: Agent) -> bytes:
    library = require_extra("safetensors.numpy", "safetensors", "Exporting to safetensors")
    network = agent.core.policy.network
    weights = get_weights(network)
    if isinstance(torso := getattr(network, "torso", None), GraphLink):  # whose buffers get their infinities back
        paths = torso.paths_by_name()
        weights |= {f"torso/{paths[name]}": array for name, array in torso.state_dict().items()}
    paths = paths_by_torch_name(weights, agent.config.network)
    tensors = {name: np.array(weights[path], order="C") for name, path in paths.items()}
    metadata = {"format": "pt"}  # the mark that PyTorch's loaders look for
    metadata[CONFIG_ENTRY] = json.dumps(config_of_weights(agent.config))
    contents: bytes = library.save(tensors, metadata=metadata)
    return contents


def _as_npz(agent: Agent) -> bytes:
    contents = io.BytesIO()
    chainer.serializers.save_npz(contents, agent.core.policy.network)
    return contents.getvalue()


def _as_hdf5(agent: Agent) -> bytes:
    contents = io.BytesIO()
    with require_extra("h5py", "hdf5", "Exporting to HDF5").File(contents, "w") as group:
        chainer.serializers.HDF5Serializer(group).save(agent.core.policy.network)
    return contents.getvalue()


_MODEL_FORMATS = {".onnx": _as_onnx, ".pt2": _as_pt2}
_WEIGHT_FORMATS = {".safetensors": _as_safetensors, ".npz": _as_npz, ".h5": _as_hdf5, ".hdf5": _as_hdf5}
