"""Writes an agent's network for other programs."""

from os import PathLike
from pathlib import Path

from argmax.agents.agent import Agent
from argmax.engine.chainer_loader import chainer
from argmax.errors import ArgmaxError
from argmax.files import check_destination, write_atomically
from argmax.importing import require_extra

SUFFIXES = (".onnx", ".npz", ".h5", ".hdf5")


def export(agent: Agent, path: str | PathLike[str]) -> None:
    """Write ONNX (`.onnx`), or weights that `chainer.serializers` loads into the link (`.npz`, `.h5` or `.hdf5`)."""
    path = Path(path)
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise ArgmaxError(f"the name should end in one of {', '.join(SUFFIXES)}, unlike {path}.")
    check_destination(path)
    with write_atomically(path) as file:
        if suffix == ".onnx":
            require_extra("onnx", "onnx", "Exporting to ONNX")
            from argmax.experiments.onnx_graph import to_onnx

            file.write(to_onnx(agent).SerializeToString())
        elif suffix == ".npz":
            chainer.serializers.save_npz(file, agent.network)
        else:
            with require_extra("h5py", "hdf5", "Exporting to HDF5").File(file, "w") as group:
                chainer.serializers.HDF5Serializer(group).save(agent.network)
