"""Turns a device's name, such as `auto` or `gpu:1`, into a `Device`."""

import logging
import re

from argmax.engine.devices import Cpu, Device
from argmax.errors import ArgmaxError

DEVICE_PATTERN = re.compile(r"auto|cpu|gpu(:\d+)?")

logger = logging.getLogger(__name__)


def choose_device(name: str, threads: int | None = None, tf32: bool = False) -> Device:
    """The device that `name` asks for: `cpu`, `gpu`, `gpu:N`, or `auto` for a GPU if one works and else the CPU.

    `threads` applies only to the CPU, and `tf32` only to a GPU. Raises ArgmaxError if the GPU asked for is unusable.
    """
    if not DEVICE_PATTERN.fullmatch(name):
        raise ArgmaxError(f"device should be auto, cpu, gpu or gpu:N, not {name!r}.")
    if name == "cpu":
        return Cpu(threads)
    from argmax.engine.cuda.discovery import why_no_gpu

    index = int(name.partition(":")[2] or 0)
    reason = why_no_gpu(index)
    if reason is None:
        from argmax.engine.cuda.device import Gpu

        return Gpu(index, tf32)
    if name != "auto":
        raise ArgmaxError(f"device '{name}' was asked for, but {reason} Or train on the CPU, with --device cpu.")
    logger.info("Using the CPU: %s", reason)
    return Cpu(threads)
