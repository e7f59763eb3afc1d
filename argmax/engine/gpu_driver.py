"""Tells whether importing CuPy, which is slow, could be of any use."""

import ctypes
import sys

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


def why_no_driver() -> str | None:
    """The error from loading NVIDIA's driver, or None if the driver loads.

    Also None if CuPy is imported already, since CuPy can then report the problem itself.
    """
    if sys.modules.get("cupy"):
        return None
    try:
        ctypes.CDLL(DRIVER)
    except OSError as error:
        return str(error)
    return None
