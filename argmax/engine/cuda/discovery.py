"""Finds out whether a GPU can be used and, if not, what would mend that."""

import importlib
from types import ModuleType

from argmax.engine.gpu_driver import why_no_driver
from argmax.importing import is_installed

INSTALL = "pip install 'argmax-rl[cuda13]' (or [cuda12], for a driver older than 580)"
OLDEST_CUPY = 14  # major version
OLDEST_CARD_OF_CUDA_12 = 50  # compute capability
MAJOR_CAPABILITY = 75  # cudaDevAttrComputeCapabilityMajor
MINOR_CAPABILITY = 76  # cudaDevAttrComputeCapabilityMinor


def why_no_gpu(index: int = 0) -> str | None:
    """Why card `index` cannot be used, as a sentence with the cause and the cure. None if the card is ready."""
    if not is_installed("cupy"):
        return f"CuPy is not installed. For an NVIDIA GPU, run: {INSTALL}."
    if reason := why_no_driver():
        return f"CUDA finds no GPU driver ({reason}). Check nvidia-smi."
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:  # a broken CUDA installation raises all sorts
        return f"CuPy does not load ({_first_line(error)}). Reinstall it with: {INSTALL}."
    if not hasattr(cupy, "__version__") or not hasattr(cupy, "cuda"):
        return f"{cupy.__file__} is imported in the place of CuPy. Rename it."
    if int(cupy.__version__.partition(".")[0]) < OLDEST_CUPY:
        return f"CuPy {cupy.__version__} is older than {OLDEST_CUPY}. Upgrade it with: {INSTALL}."
    try:
        cards = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"CUDA finds no GPU or no driver ({_first_line(error)}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if index >= cards:
        return f"there is no GPU number {index}: CUDA finds {cards}, numbered from 0. Check CUDA_VISIBLE_DEVICES."
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        for library in ("nvrtc", "cublas"):
            load_nvidia_dynamic_lib(library)
    except (ImportError, RuntimeError) as error:
        return f"a CUDA library is missing ({_first_line(error)}). Install them with: {INSTALL}."
    return _why_too_old(cupy, index)


def _why_too_old(cupy: ModuleType, index: int) -> str | None:
    """A message that card `index` is too old for the installed CUDA to compile for, or None if it is not.

    CUDA 13 has dropped the cards below sm_75, such as the GTX 10xx, P100 and V100.
    """
    from cupy_backends.cuda.libs import nvrtc

    major = cupy.cuda.runtime.deviceGetAttribute(MAJOR_CAPABILITY, index)
    minor = cupy.cuda.runtime.deviceGetAttribute(MINOR_CAPABILITY, index)
    card = 10 * major + minor
    oldest = min(nvrtc.getSupportedArchs())
    if card >= oldest:
        return None
    cause = f"GPU {index} is sm_{card}, and CUDA {nvrtc.getVersion()[0]} compiles only for sm_{oldest} and later."
    if card < OLDEST_CARD_OF_CUDA_12:
        return cause
    return f"{cause} CUDA 12 takes it: pip uninstall cupy-cuda13x && pip install 'argmax-rl[cuda12]'."


def _first_line(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" =")]
    return lines[0][:200] if lines else type(error).__name__
