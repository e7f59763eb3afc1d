"""Makes a replay where it fits."""

import logging
from typing import NamedTuple

import numpy as np

from argmax.engine.devices import Cpu, Device
from argmax.errors import NoRoomError, format_bytes
from argmax.replay.sampling.host_sampler import HostSampler
from argmax.replay.sampling.sampler import Sampler, Sampling
from argmax.replay.settings import ReplaySettings
from argmax.replay.storage.frames import FRAME_OVERHEAD, CompressedFrames, HostFrames
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.storage import PinnedSteps

PRIORITY_BYTES = 10  # a leaf, and its share of the nodes above
GPU_SHARE = 0.8  # of its free memory: the rest is for activations and workspaces
HOST_SHARE = 0.9
SMALLEST_IMAGE = 1024  # bytes in a frame, for compressing it to be worth trying
COMPRESSION = 5  # assumed; Pong and Breakout do better

logger = logging.getLogger(__name__)


class Placement(NamedTuple):
    on_gpu: bool
    compressed: bool
    bytes: int  # an estimate, if compressed
    room: float


def place(layout: Layout, settings: ReplaySettings, device: Device) -> Placement:
    """The first way to keep the replay that the settings allow and that fits, or else the last that they allow."""
    has_gpu = not isinstance(device, Cpu)
    is_image = layout.dtype == np.uint8 and layout.frame_bytes >= SMALLEST_IMAGE
    plain = layout.bytes + PRIORITY_BYTES * layout.rows * settings.prioritized
    packed = plain + layout.frames * (FRAME_OVERHEAD - layout.frame_bytes + layout.frame_bytes // COMPRESSION)
    ways = []
    if has_gpu and settings.device != "cpu" and settings.compress is not True:
        ways.append(Placement(True, False, plain, device.free_memory() * GPU_SHARE))
    if not (has_gpu and settings.device == "gpu"):
        if settings.compress is not True:
            ways.append(Placement(False, False, plain, Cpu().free_memory() * HOST_SHARE))
        if settings.compress is True or (settings.compress == "auto" and is_image):
            ways.append(Placement(False, True, packed, Cpu().free_memory() * HOST_SHARE))
    return next((way for way in ways if way.bytes <= way.room), ways[-1])


def place_or_refuse(layout: Layout, settings: ReplaySettings, device: Device) -> Placement:
    way = place(layout, settings, device)
    if way.bytes > way.room:
        raise NoRoomError(
            f"a replay of {layout.capacity:,} steps needs {format_bytes(way.bytes)} of memory"
            f"{' even if compressed' if way.compressed else ''}, and {'the GPU' if way.on_gpu else 'this machine'} has "
            f"room for {format_bytes(way.room)}. Lower replay.capacity below "
            f"{int(layout.capacity * way.room / way.bytes):,}{', or set replay.device to cpu' if way.on_gpu else ''}."
        )
    layout.check_addressable()
    return way


def make_sampler(
    layout: Layout, settings: ReplaySettings, sampling: Sampling, device: Device, pinned: PinnedSteps = ()
) -> Sampler:
    way = place_or_refuse(layout, settings, device)
    sizes = (layout.frames, layout.frame_bytes)
    if way.on_gpu:
        from argmax.replay.sampling.gpu_sampler import GpuSampler

        return GpuSampler(layout, sampling, device, pinned)
    if way.compressed and settings.compress == "auto":
        logger.info("The replay (%s) does not fit in memory, so it is kept compressed.", format_bytes(layout.bytes))
    frames = CompressedFrames(*sizes, way.room) if way.compressed else HostFrames(*sizes)
    storage = sampling.make_storage(layout, frames, pinned)
    if isinstance(device, Cpu):
        return HostSampler(storage, sampling, device, sampling.allocate(layout, device.zeros))
    from argmax.replay.sampling.staged_sampler import StagedSampler

    if settings.device == "auto" and settings.compress is not True:
        logger.info("The replay (%s) does not fit on the GPU, and stays on the host.", format_bytes(layout.bytes))
    return StagedSampler(storage, sampling, device)
