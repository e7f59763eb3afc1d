"""Environments that each step in a process of their own."""

import contextlib
import functools
import multiprocessing
import signal
import warnings
from collections.abc import Callable
from typing import Any

from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from argmax.envs.base import Environments, Transitions
from argmax.envs.vector import VectorEnvironments


class WorkerEnvironments(VectorEnvironments):
    reseed_every = Environments.reseed_every

    def __init__(self, make: Callable[[], Any], count: int, history: int | None, masked: bool) -> None:
        makers = [functools.partial(_make_in_worker, make)] * count
        # A fresh interpreter, because forking a process that has threads, or CUDA, can deadlock.
        vector = AsyncVectorEnv(makers, shared_memory=False, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP)
        super().__init__(vector, history, masked)

    def receive(self) -> Transitions:
        try:
            return super().receive()
        except (EOFError, ConnectionError) as error:
            raise self._death() from error

    def send(self, actions: Any) -> None:
        try:
            super().send(actions)
        except ConnectionError as error:
            raise self._death() from error

    def close(self) -> None:
        with warnings.catch_warnings(), contextlib.suppress(EOFError, OSError, AttributeError):
            warnings.simplefilter("ignore")  # about a step that is still in flight
            self.vector.close(timeout=5)
        self.vector.closed = True
        for process in self.vector.processes:
            process.kill()
            process.join()

    def _death(self) -> RuntimeError:
        for process in self.vector.processes:
            process.join(timeout=0.1)
        codes = {number: process.exitcode for number, process in enumerate(self.vector.processes) if process.exitcode}
        return RuntimeError(f"a worker process died (exit codes by environment: {codes})")


def _make_in_worker(make: Callable[[], Any]) -> Any:
    """Ctrl-C and a scheduler's SIGTERM reach the whole process group. Workers outlive them, for the run to save."""
    if multiprocessing.current_process().name.startswith("Worker<AsyncVectorEnv>"):
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
    return make()
