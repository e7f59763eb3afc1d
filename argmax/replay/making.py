"""Makes a replay where it fits."""

import logging
from collections.abc import Iterable

from argmax.engine.devices import Cpu, Device
from argmax.errors import NoRoomError, format_bytes
from argmax.replay.frames import HostFrames
from argmax.replay.host_sampler import host_sampler
from argmax.replay.layout import Layout
from argmax.replay.ring import Step
from argmax.replay.sampler import Batch, Sampler, Sampling
from argmax.replay.settings import ReplaySettings
from argmax.replay.storage import Storage

PRIORITY_BYTES = 9  # a leaf, and its share of the nodes above
GPU_SHARE = 0.8  # of its free memory: the rest is for activations and workspaces

logger = logging.getLogger(__name__)


def replay_bytes(layout: Layout, settings: ReplaySettings) -> int:
    return layout.bytes + PRIORITY_BYTES * layout.rows * settings.prioritized


def home_of(layout: Layout, settings: ReplaySettings, device: Device) -> Device:
    """The device that can hold the replay. Raises an error with the estimate if none can."""
    needed = replay_bytes(layout, settings)
    if settings.device == "gpu" and isinstance(device, Cpu):
        logger.warning("replay.device: gpu has no effect on a run on the CPU.")
    if not isinstance(device, Cpu) and settings.device != "cpu":
        room = device.free_memory() * GPU_SHARE
        if needed <= room:
            layout.check_addressable()
            return device
        if settings.device == "gpu":
            raise NoRoomError(_too_large(layout, needed, room, "the GPU") + ", or set replay.device to cpu.")
    host = device if isinstance(device, Cpu) else Cpu()
    if needed > host.free_memory():
        raise NoRoomError(_too_large(layout, needed, host.free_memory(), "this machine") + ".")
    layout.check_addressable()
    return host


def make_replay(
    layout: Layout, settings: ReplaySettings, sampling: Sampling, device: Device, demonstrations: Iterable[Step] = ()
) -> Sampler:
    if not isinstance(home_of(layout, settings, device), Cpu):
        from argmax.replay.gpu_sampler import GpuSampler

        return GpuSampler(layout, sampling, device, demonstrations)
    storage = Storage(layout, HostFrames(layout.frames, layout.frame_bytes), demonstrations)
    if isinstance(device, Cpu):
        return host_sampler(storage, sampling, Batch.allocate(layout, sampling, device.zeros))
    from argmax.replay.staged_sampler import StagedSampler

    if settings.device == "auto":
        logger.info("The replay (%s) does not fit on the GPU, and stays on the host.", format_bytes(layout.bytes))
    return StagedSampler(storage, sampling, device)


def _too_large(layout: Layout, needed: float, room: float, where: str) -> str:
    return (
        f"a replay of {layout.capacity:,} steps needs {format_bytes(needed)} of memory, and {where} has room for "
        f"{format_bytes(room)}. Lower replay.capacity below {int(layout.capacity * room / needed):,}"
    )
