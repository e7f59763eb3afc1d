"""Finds out whether a GPU can be used and, if not, what would mend that."""

import importlib
import importlib.util

INSTALL = "pip install 'argmax-rl[cuda13]' (or [cuda12], for a driver older than 580)"
OLDEST_CUPY = 14


def why_no_gpu(index: int = 0) -> str | None:
    """A sentence with the cause and the cure, or None if card `index` is ready."""
    if importlib.util.find_spec("cupy") is None:
        return f"CuPy is not installed. For an NVIDIA GPU, run: {INSTALL}."
    try:
        cupy = importlib.import_module("cupy")
    except Exception as error:  # a broken CUDA installation raises all sorts
        return f"CuPy does not load ({_gist(error)}). Reinstall it with: {INSTALL}."
    if int(cupy.__version__.partition(".")[0]) < OLDEST_CUPY:
        return f"CuPy {cupy.__version__} is older than {OLDEST_CUPY}. Upgrade it with: {INSTALL}."
    try:
        cards = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"CUDA finds no GPU or no driver ({_gist(error)}). Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if index >= cards:
        return f"there is no GPU number {index}: CUDA finds {cards}, numbered from 0. Check CUDA_VISIBLE_DEVICES."
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        for library in ("nvrtc", "cublas"):
            load_nvidia_dynamic_lib(library)
    except (ImportError, RuntimeError) as error:
        return f"a CUDA library is missing ({_gist(error)}). Install them with: {INSTALL}."
    return None


def _gist(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip(" =")]
    return lines[0][:200] if lines else type(error).__name__
