"""Locks that a forked child can go on using, whatever the parent's other threads were doing.

A child has only the thread that forked it. A lock that another thread held would stay held there for ever, and what it
guards would be half changed. So a fork first waits until it can take every `ForkSafeLock`.
"""

import abc
import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import NoReturn

from argmax.errors import ArgmaxError

LONGEST_WAIT = 30.0  # in seconds. It has a limit because the other thread may itself be waiting for the fork
SECONDS_FOR_A_TRY = 0.05
_CURE = "Start the process with multiprocessing's 'spawn' method instead"
_BUSY = f"this process was forked while another thread was in the middle of an agent's work. {_CURE}, or fork earlier."
_CUDA = f"CUDA does not work in a forked process. {_CURE}, or make the agent with device='cpu'."


class ForkSafeLock:
    """A reentrant lock that is free in a forked child or, where that cannot be, raises `ArgmaxError` there.

    Args:
        settle: A method that ends any work which goes on without the lock. A fork calls it once it has the lock.
        guards_cuda: Whether the lock is for work on a GPU, which no forked child can do.
    """

    def __init__(self, settle: Callable[[], None] | None = None, guards_cuda: bool = False) -> None:
        lock = threading.RLock()
        self.acquire: Callable[..., bool] = lock.acquire
        self.release = lock.release
        self.settle = settle and weakref.WeakMethod(settle)
        self.guards_cuda = guards_cuda
        _locks.add(weakref.ref(self, _locks.discard))

    def __enter__(self) -> None:
        self.acquire()

    def __exit__(self, *exception: object) -> None:
        self.release()

    def disable(self, reason: str) -> None:
        """Make every later attempt to take the lock an error with this message."""

        def refuse() -> NoReturn:
            raise ArgmaxError(reason)

        self.acquire = refuse
        _locks.discard(weakref.ref(self))


_locks: set[weakref.ref[ForkSafeLock]] = set()  # not a WeakSet, which cannot be read while another thread adds to it
_taken: dict[int, list[ForkSafeLock]] = {}  # by the thread that is forking


def _living_locks() -> list[ForkSafeLock]:
    return [lock for reference in _locks.copy() if (lock := reference())]


def _take_all() -> None:
    """Take every lock, or as many as can be had in time.

    Other threads take them in any order, so this never waits for one lock while it holds another.
    """
    taken = _taken[threading.get_ident()] = []
    deadline = time.monotonic() + LONGEST_WAIT
    while True:
        busy: list[ForkSafeLock] = []
        for lock in _living_locks():
            if lock not in taken:
                (taken if lock.acquire(blocking=False) else busy).append(lock)
        if not busy or time.monotonic() > deadline:
            break
        while taken:
            taken.pop().release()
        if busy[0].acquire(timeout=SECONDS_FOR_A_TRY):
            taken.append(busy[0])
    for lock in taken:
        if not lock.guards_cuda and (settle := lock.settle and lock.settle()):
            settle()


def _release_all() -> None:
    for lock in _taken.pop(threading.get_ident(), []):
        lock.release()


def _start_child() -> None:
    _release_all()
    for lock in _living_locks():
        if lock.guards_cuda:
            lock.disable(_CUDA)
        elif lock.acquire(blocking=False):
            lock.release()
        else:
            lock.disable(_BUSY)
    if sys.version_info < (3, 12):
        _free_cached_properties()


def _free_cached_properties() -> None:
    """Renew the lock that, before Python 3.12, each `cached_property` shares among all objects of its class."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("argmax.")]
    classes = {thing for module in modules for thing in vars(module).values() if type(thing) in (type, abc.ABCMeta)}
    for attribute in (attribute for kind in classes for attribute in vars(kind).values()):
        if type(attribute) is functools.cached_property:
            vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_start_child)
