"""The mock device. Its methods have the names of CuPy's wrappers for CUDA's runtime and driver."""

import collections
import contextlib
import ctypes
import itertools
import math
import mmap
import threading

from tests.mock_gpu.compiler import build_for_host, threads_library
from tests.mock_gpu.races import RaceDetector
from tests.mock_gpu.recording import Recording

HOST_TO_DEVICE = 1
DEVICE_TO_HOST = 2
NOT_READY = 600
LARGE_LAUNCH = 20_000  # threads
ATTRIBUTES = {1: 1024, 10: 32, 16: 132, 75: 9, 76: 0}  # threads in a block and a warp, processors, and sm_90


class MockDevice:
    """`log` names each call that costs time on a card. `faults` has what a card would have refused or got wrong."""

    def __init__(self):
        self.log = []
        self.faults = []
        self.backwards = False  # the order of threads and blocks
        self.memory = 8 * 2**30
        self.cards = 2
        self.races = RaceDetector(self.faults)
        self.last_graph = []  # the operations in the graph launched last
        self._threads = threading.local()
        self._lock = threading.RLock()  # of the queue, whose work must be done in order
        self._queue = collections.deque()
        self._queued = 0
        self._done = 0
        self._recording = None
        self._handles = itertools.count(100)
        self._objects = {}
        self._blocks = []
        self._pinned = []

    @property
    def card(self):
        """The current card, which each thread has its own of."""
        return getattr(self._threads, "card", 0)

    def refuse_while_recording(self, call):
        """Note a call that waits for the whole card, or may do so. CUDA forbids it to all threads while one records."""
        if self._recording is not None:
            self.faults.append(f"{call} was called while a graph was being recorded")

    @contextlib.contextmanager
    def counting(self):
        """Gives a counter of the calls made inside the block, filled in at its end."""
        counts = collections.Counter()
        start = len(self.log)
        yield counts
        counts.update(self.log[start:])

    def reset(self):
        """Finish all work, undo whatever a test may have set, and return the faults that were found."""
        self.deviceSynchronize()
        faults = self.faults[:]
        self.faults.clear()
        self.log.clear()
        self.last_graph = []
        self.backwards = False
        self.races.is_on = False
        self.setDevice(0)
        return faults

    def submit(self, name, work, stream, workspace=None):
        if not self._is_this_thread_recording():
            with self._lock:
                self.log.append(name)
                self._queue.append(work)
                self._queued += 1
        elif stream in self._recording.behind:
            self._recording.add(name, work, stream, workspace)
        else:
            self.faults.append(f"{name} went to another stream while a graph was being recorded")

    def _is_this_thread_recording(self):
        recording = self._recording
        return recording is not None and recording.thread == threading.get_ident()

    def _run_until(self, count):
        with self._lock:
            while self._done < count:
                self._queue.popleft()()
                self._done += 1

    def _wait(self, count):
        """Wait for one stream or event, which other threads may do during a recording."""
        self.log.append("synchronize")
        if self._is_this_thread_recording():
            self.faults.append("the host waited for the device while a graph was being recorded")
        self._run_until(count)

    def _new(self, value=None):
        handle = next(self._handles)
        self._objects[handle] = value
        return handle

    # The card

    def getDevice(self):
        return self.card

    def setDevice(self, card):
        self._threads.card = card

    def getDeviceCount(self):
        return self.cards

    def driverGetVersion(self):
        return 13000

    runtimeGetVersion = driverGetVersion

    def deviceGetAttribute(self, attribute, card):
        return ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, card):
        return {"name": b"mock device", "warpSize": 32}

    def deviceGetPCIBusId(self, card):
        return f"0000:0{card}:00.0"

    def memGetInfo(self):
        return self.memory, self.memory

    # Memory

    def malloc(self, size):
        self.log.append("allocate")
        block = mmap.mmap(-1, size)
        self._blocks.append(block)
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        return ctypes.memset(address, 0xFF, size)

    def hostAlloc(self, size, flags):
        address = self.malloc(size)
        self._pinned.append(range(address, address + size))
        return address

    def pointerGetMemoryType(self, address):
        return int(any(address in block for block in self._pinned))

    def memcpy(self, target, source, size, kind):
        self.memcpyAsync(target, source, size, kind, 0)
        self._wait(self._queued)

    def memcpyAsync(self, target, source, size, kind, stream):
        """Like CUDA, it reads pinned memory only when the copy's turn comes, and any other at once."""
        if kind == HOST_TO_DEVICE and not self.pointerGetMemoryType(source):
            source = ctypes.string_at(source, size)
        name = {HOST_TO_DEVICE: "upload", DEVICE_TO_HOST: "download"}.get(kind, "copy")
        if kind == HOST_TO_DEVICE:
            self.uploaded_bytes += size
        self.submit(name, lambda: ctypes.memmove(target, source, size), stream)
        if kind == DEVICE_TO_HOST and not self.pointerGetMemoryType(target):
            self._run_until(self._queued)

    uploaded_bytes = 0

    def memset(self, target, value, size):
        self.memsetAsync(target, value, size, 0)

    def memsetAsync(self, target, value, size, stream):
        self.submit("memset", lambda: ctypes.memset(target, value, size), stream)

    # Streams, events and graphs

    def deviceSynchronize(self):
        self.refuse_while_recording("deviceSynchronize")
        self._wait(self._queued)

    def streamSynchronize(self, stream):
        self._wait(self._queued)

    def streamCreateWithPriority(self, flags, priority):
        return self._new()

    def eventCreateWithFlags(self, flags):
        return self._new(0)

    def eventRecord(self, event, stream):
        is_recorded = self.streamIsCapturing(stream)
        self._objects[event] = set(self._recording.behind[stream]) if is_recorded else self._queued

    def streamWaitEvent(self, stream, event, *flags):
        if isinstance(self._objects[event], set):  # outside a graph, all streams share one queue
            self._recording.behind.setdefault(stream, set()).update(self._objects[event])

    def eventQuery(self, event):
        return 0 if self._done >= self._objects[event] else NOT_READY

    def eventSynchronize(self, event):
        self._wait(self._objects[event])

    def streamIsCapturing(self, stream):
        recording = self._recording
        return int(recording is not None and stream in recording.behind)

    def streamBeginCapture(self, stream, *mode):
        self.refuse_while_recording("streamBeginCapture")  # CUDA allows it, but the mock has room for one
        self._recording = Recording(stream, self.faults)
        threads_library().count_destructors()

    def streamEndCapture(self, stream):
        graph = self._recording
        if threads_library().count_destructors():
            self.refuse_while_recording("a destructor")
        self._recording = None
        return self._new(graph.finish())

    def graphInstantiate(self, graph):
        return graph

    def graphLaunch(self, graph, stream):
        operations = self._objects[graph]
        self.last_graph = operations
        self.submit("graph", lambda: [operation.work() for operation in operations], stream)

    # Kernels

    def build(self, source, optimized=False):
        """A module's source as a library for the host."""
        is_watched = self.races.watches(source)
        return build_for_host(source, optimized and not is_watched, is_watched)

    def moduleLoadData(self, image):
        return self._new(image.decode())

    def moduleGetFunction(self, module, name):
        source = self._objects[module]
        get_sizes = getattr(self.build(source), f"sizes_{name}")
        get_sizes.restype = ctypes.POINTER(ctypes.c_int)
        sizes = list(itertools.takewhile(bool, get_sizes()))
        return self._new((name, source, sizes, "__syncthreads" in source and not name.startswith("elementwise")))

    def launchKernel(self, function, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments, extra):
        name, source, sizes, waits = self._objects[function]
        if not (0 < bx * by * bz <= 1024 and 0 < gx < 2**31 and 0 < gy < 2**16 and 0 < gz < 2**16) or shared_bytes:
            self.faults.append(f"{name} was launched as {(gx, gy, gz)} blocks of {(bx, by, bz)} threads")
            return
        pointers = ctypes.cast(arguments, ctypes.POINTER(ctypes.c_void_p))
        values = [
            ctypes.create_string_buffer(ctypes.string_at(pointers[n], size), size) for n, size in enumerate(sizes)
        ]
        shape = (ctypes.c_uint * 6)(gx, gy, gz, bx, by, bz)
        library = self.build(source, math.prod(shape) > LARGE_LAUNCH)
        run = getattr(library, f"run_{name}")

        def work():
            addresses = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
            with self.races.watching(name, source, library, tuple(shape)):
                if not threads_library().run_grid(run, addresses, shape, waits, self.backwards):
                    self.faults.append(f"in {name}, some threads ended while others waited at __syncthreads()")

        self.submit(name, work, stream)
