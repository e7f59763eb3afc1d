"""Reads a Stable-Baselines3 zip: its settings, its spaces, and the weights of its online network."""

import base64
import io
import json
import math
import zipfile
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from argmax.converting.pickles import Record, as_array, read_pickle
from argmax.converting.tensors import Tensors, from_torch_save
from argmax.envs.encoding.observations import MASK
from argmax.envs.encoding.spaces import LARGEST_OBSERVATION, Space
from argmax.errors import ArgmaxError, short_repr
from argmax.files import PathOrFile
from argmax.storage.archive import check_sizes, reading, size_of
from argmax.storage.policy_file import LARGEST_EXPANSION

WHAT = "the Stable-Baselines3 model"
AS_A_MODULE = (
    "Load it in Stable-Baselines3, and give Argmax the PyTorch module itself as the network, as docs/coming-from.md "
    "shows"
)
BY_IMITATION = "To start from its play, log its episodes as a table, and give that as demos.path"
# The name of the online network in each module's policies.
_NETWORKS = {"stable_baselines3.dqn.policies": "q_net", "sb3_contrib.qrdqn.policies": "quantile_net"}
_LIBRARIES = ("stable_baselines3", "sb3_contrib", "sbx")
_MARKS = ("policy.pth", "parameter_list", "_stable_baselines3_version")  # a model has one beside its `data`
_PICKLE = ":serialized:"
MOST_PARTS = 1000  # of a Dict


@dataclass
class SavedModel:
    """The contents of a DQN's or a QR-DQN's zip.

    Attributes:
        data: The model's attributes, as the zip's JSON has them.
        observation_space: What the network saw, which is after every wrapper.
        has_quantiles: Whether it is a QR-DQN.
        weights: The online network's, by the names that its extractor and its `layers.N` have within it.
    """

    path: PathOrFile
    data: dict[str, Any]
    observation_space: Space
    action_space: Space
    has_quantiles: bool
    weights: Tensors

    def policy_argument(self, name: str, default: str) -> str:
        """One of the `policy_kwargs` as text. A class is given by its name, with its module."""
        text = str((self.data.get("policy_kwargs") or {}).get(name, default))
        return text.removeprefix("<class '").removesuffix("'>")

    def unpickled(self, name: str) -> Any:
        """One of the model's attributes, with `Record`s in the place of objects. None if the zip lacks it."""
        return _unpickled(self.data.get(name))


def is_model(path: PathOrFile) -> bool:
    """Whether a file is a zip that Stable-Baselines3 or its forerunner wrote, of whatever algorithm."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _folder_of_model(archive) is not None
    except Exception:  # whatever reads the file next says what is wrong with it
        return False


def _folder_of_model(archive: zipfile.ZipFile) -> str | None:
    """What the names of a model's members start with. That is a folder if the zip was unpacked and zipped again."""
    names = set(archive.namelist())
    folders = [name.removesuffix("data") for name in names if name.rpartition("/")[2] == "data"]
    folders = [folder for folder in folders if any(folder + mark in names for mark in _MARKS)]
    return folders[0] if len(folders) == 1 else None


def read_model(path: PathOrFile) -> SavedModel:
    """Read a zip, and refuse it unless it has one of the library's own policies for DQN or QR-DQN."""
    with reading(path, WHAT), zipfile.ZipFile(path) as archive:
        on_disk = size_of(path)
        check_sizes(archive.infolist(), on_disk, LARGEST_EXPANSION)
        folder = _folder_of_model(archive)
        if f"{folder}parameter_list" in archive.namelist():
            raise ArgmaxError(f"{path} is from Stable Baselines 2, whose networks are TensorFlow's. {BY_IMITATION}.")
        data = json.loads(archive.read(f"{folder}data"))
        network = _network_name(str(data["policy_class"]["__module__"]), path)
        tensors = from_torch_save(archive.read(f"{folder}policy.pth"), on_disk, str(path))
        tensors = {name.replace("_orig_mod.", ""): array for name, array in tensors.items()}  # from torch.compile
        weights = {
            name.removeprefix(f"{network}.").replace(f"{network}.", "layers.", 1): array
            for name, array in tensors.items()
            if name.startswith(f"{network}.")
        }
        observations = _observation_space(_unpickled(data["observation_space"]), path)
        actions = _space(_unpickled(data["action_space"]), path, LARGEST_OBSERVATION)
        if not isinstance(actions, spaces.Discrete):
            raise ValueError("its actions are not a Discrete")
        return SavedModel(path, data, observations, actions, network == "quantile_net", weights)


def _network_name(module: str, path: PathOrFile) -> str:
    if module in _NETWORKS:
        return _NETWORKS[module]
    if module.partition(".")[0] in _LIBRARIES:
        raise ArgmaxError(
            f"{path} has a policy from {short_repr(module)}, and Argmax reads only Stable-Baselines3's DQN and QR-DQN. "
            f"{BY_IMITATION}."
        )
    raise ArgmaxError(
        f"{path} has a policy class from {short_repr(module)}, and no code from a zip is run. {AS_A_MODULE}."
    )


def _unpickled(entry: Any) -> Any:
    is_pickled = isinstance(entry, dict) and _PICKLE in entry
    return read_pickle(io.BytesIO(base64.b64decode(entry[_PICKLE]))) if is_pickled else entry


def _observation_space(record: Any, path: PathOrFile) -> Space:
    match record:
        case Record(short_name="Dict", state={"spaces": dict(records)}) if 0 < len(records) <= MOST_PARTS:
            if MASK in records and len(records) > 1:
                raise ArgmaxError(
                    f"the network in {path} reads '{MASK}' as an input, and Argmax keeps that key from the network, "
                    f"to rule out actions with it. {BY_IMITATION}."
                )
            parts = []
            room = LARGEST_OBSERVATION
            for key, part in records.items():
                parts.append((key, _space(part, path, room)))
                room -= spaces.flatdim(parts[-1][1])
            return spaces.Dict(parts)
    return _space(record, path, LARGEST_OBSERVATION)


def _space(record: Any, path: PathOrFile, room: int) -> Space:
    """Rebuild a space of Gymnasium or of Gym that is no Dict, and that flattens to at most `room` numbers."""
    if not (isinstance(record, Record) and isinstance(record.state, dict)):
        raise ValueError("a pickle holds something else where a space should be")
    state = record.state
    if state.get("start") is not None and as_array(state["start"]).any():
        raise ArgmaxError(
            f"{path} has a {record.short_name} that does not start at 0, which Stable-Baselines3 takes no account of. "
            "In Stable-Baselines3, set the model's space to one that starts at 0, and save it again."
        )
    match record.short_name:
        case "Box" if 0 < (low := as_array(state["low"])).size <= room:
            return spaces.Box(low, as_array(state["high"]), low.shape, low.dtype.type)
        case "Discrete" if 0 < (count := int(as_array(state["n"]))) <= room:
            return spaces.Discrete(count)
        case "MultiDiscrete" if 0 < (sizes := as_array(state["nvec"])).sum(dtype=np.float64) <= room:
            return spaces.MultiDiscrete(sizes)
        case "MultiBinary":
            is_flat = not isinstance(state["n"], tuple | list)
            shape = [int(as_array(side)) for side in ([state["n"]] if is_flat else state["n"][:32])]
            if 0 < math.prod(shape) <= room:
                return spaces.MultiBinary(shape[0] if is_flat else shape)
    raise ValueError(f"its {short_repr(record.short_name)} is not a space of 1 to {LARGEST_OBSERVATION:,} numbers")
