"""Loads NVIDIA's shared libraries, such as cuBLAS and cuDNN, for calls through ctypes."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any


def load_library(name: str, signatures: Mapping[str, Sequence[Any]]) -> ctypes.CDLL:
    """Load the library that CUDA's pathfinder knows by `name`, and declare the argument types of its functions."""
    from cuda.pathfinder import load_nvidia_dynamic_lib

    library = ctypes.CDLL(load_nvidia_dynamic_lib(name).abs_path)
    for function, arguments in signatures.items():
        getattr(library, function).argtypes = arguments
    return library
