"""Keeps the rest of the process from spoiling a CUDA graph that is being recorded.

While any stream records, CUDA forbids every thread to wait for the whole card. Destroying a cuBLAS handle does that,
and so does freeing memory. Python runs destructors at any time and in any thread, so ours are put off until the
recording has ended.
"""

import contextlib
import gc
import threading
import weakref
from collections.abc import Iterator

_lock = threading.Lock()  # held while recording and while releasing, so that the two never overlap
_unowned: list[object] = []  # resources whose owners have died


@contextlib.contextmanager
def exclusively() -> Iterator[None]:
    """A block in which no other thread records, and neither the garbage collector nor `release_with` destroys anything.

    Such blocks cannot be nested.
    """
    try:
        with _lock:
            was_collecting = gc.isenabled()
            gc.disable()
            try:
                yield
            finally:
                if was_collecting:
                    gc.enable()
    finally:
        _release()


def release_with(owner: object, resource: object) -> None:
    """Keep `resource` alive until `owner` has died and nothing is being recorded. It must not refer to its owner.

    An owner that holds the resource itself lets go a moment after this does. So where destroying it waits for the card,
    the owner should hold only a `weakref.proxy`.
    """
    weakref.finalize(owner, _disown, [resource]).atexit = False


def _disown(resources: list[object]) -> None:
    _unowned.append(resources.pop())
    _release()


def _release() -> None:
    # A finalizer may interrupt the lock's own holder, so it must not wait. The holder comes here afterwards.
    while _unowned and _lock.acquire(blocking=False):
        try:
            _unowned.clear()
        finally:
            _lock.release()
