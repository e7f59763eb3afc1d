"""Decides whether a replay goes on the GPU, on the host, or compressed on the host, and makes its sampler there."""

import logging
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from argmax.engine.devices import Cpu, Device
from argmax.errors import NoRoomError, format_bytes
from argmax.replay.sampling.host_sampler import HostSampler
from argmax.replay.sampling.sampler import Sampler, Sampling
from argmax.replay.settings import ReplaySettings
from argmax.replay.storage.frames import FRAME_OVERHEAD, CompressedFrames, FrameStore, HostFrames
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.storage import PinnedSteps, Storage

PRIORITY_BYTES = 10  # for each row: a leaf of the sum tree, and its share of the nodes above
HINDSIGHT_BYTES = 86  # for each row: its share of the index of episodes, and how its step ended
GPU_SHARE = 0.8  # how much a replay may take of what the update leaves on a GPU. The rest is for acting and cuBLAS
HOST_SHARE = 0.9  # how much of the host's free memory a replay may take
SMALLEST_IMAGE = 1024  # the fewest bytes in a frame that is worth compressing
COMPRESSION = 5  # the compression ratio that estimates assume. Pong and Breakout do better

logger = logging.getLogger(__name__)


class Placement(NamedTuple):
    """One way to keep a replay in memory, with the bytes that it needs and the bytes that are available."""

    on_gpu: bool
    compressed: bool
    bytes: int  # the memory needed, which is an estimate if compressed
    room: float  # the bytes available


def uncompressed_bytes(layout: Layout, settings: ReplaySettings) -> int:
    """The memory that a replay takes with its frames as they are, and with what priorities and hindsight add."""
    added = (PRIORITY_BYTES if settings.prioritized else 0) + (HINDSIGHT_BYTES if settings.hindsight else 0)
    return layout.bytes + added * layout.rows


def place(layout: Layout, settings: ReplaySettings, device: Device) -> Placement:
    """Choose where to keep a replay: on the GPU, on the host, or compressed on the host, in that order of preference.

    The result is the first placement that the settings allow and that fits. If none fits, it is the last one allowed.
    On a GPU, the replay leaves room for the device's `reserved_bytes`.
    """
    has_gpu = not isinstance(device, Cpu)
    is_image = layout.dtype == np.uint8 and layout.frame_bytes >= SMALLEST_IMAGE
    plain = uncompressed_bytes(layout, settings)
    packed = plain + layout.frames * (FRAME_OVERHEAD - layout.frame_bytes + layout.frame_bytes // COMPRESSION)
    candidates = []
    if has_gpu and settings.device != "cpu" and settings.compress is not True and not settings.hindsight:
        left = max(device.free_memory() - device.reserved_bytes, 0)
        candidates.append(Placement(True, False, plain, left * GPU_SHARE))
    if not (has_gpu and settings.device == "gpu"):
        if settings.compress is not True:
            candidates.append(Placement(False, False, plain, Cpu().free_memory() * HOST_SHARE))
        if settings.compress is True or (settings.compress == "auto" and is_image):
            candidates.append(Placement(False, True, packed, Cpu().free_memory() * HOST_SHARE))
    return next((way for way in candidates if way.bytes <= way.room), candidates[-1])


def place_or_refuse(layout: Layout, settings: ReplaySettings, device: Device) -> Placement:
    """Choose where to keep a replay, as `place` does, and raise `NoRoomError` if it fits nowhere."""
    way = place(layout, settings, device)
    if way.bytes > way.room:
        key = "replay.capacity" if layout.capacity == settings.capacity else "agent.rollout.size"
        raise NoRoomError(
            f"a replay of {layout.capacity:,} steps needs {format_bytes(way.bytes)} of memory"
            f"{' even if compressed' if way.compressed else ''}, and {'the GPU' if way.on_gpu else 'this machine'} has "
            f"room for {format_bytes(way.room)}. Lower {key} below "
            f"{int(layout.capacity * way.room / way.bytes):,}{', or set replay.device to cpu' if way.on_gpu else ''}."
        )
    layout.check_addressable()
    return way


def make_sampler(
    layout: Layout,
    settings: ReplaySettings,
    sampling: Sampling,
    device: Device,
    pinned: PinnedSteps = (),
    on_host: Callable[[Storage], Sampler] | None = None,
) -> Sampler:
    """Make a replay's storage wherever it fits, fill in the `pinned` steps, and return a sampler for `device`.

    Pinned steps, such as demonstrations, are there from the start and never evicted. `layout` must have room for them
    already. `on_host` makes the sampler for a storage on the host, in the place of the usual ones. Raises `NoRoomError`
    if the replay fits nowhere.
    """
    way = place_or_refuse(layout, settings, device)
    if way.on_gpu:
        from argmax.replay.sampling.gpu_sampler import GpuSampler

        return GpuSampler(layout, sampling, device, pinned)
    if way.compressed and settings.compress == "auto":
        logger.info("The replay (%s) does not fit in memory, so it is kept compressed.", format_bytes(layout.bytes))
    frames: FrameStore
    if way.compressed:
        frames = CompressedFrames(layout.frames, layout.frame_bytes, way.room)
    else:
        frames = HostFrames(layout.frames, layout.frame_bytes)
    storage = sampling.make_storage(layout, frames, pinned)
    if on_host:
        return on_host(storage)
    if isinstance(device, Cpu):
        return HostSampler(storage, sampling, device, sampling.allocate(layout, device.zeros))
    from argmax.replay.sampling.staged_sampler import StagedSampler

    if settings.device == "auto" and settings.compress is not True:
        logger.info("The replay (%s) does not fit on the GPU, and stays on the host.", format_bytes(layout.bytes))
    return StagedSampler(storage, sampling, device)
