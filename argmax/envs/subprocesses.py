"""Environments that each step in a process of their own."""

import contextlib
import functools
import multiprocessing
import numbers
import signal
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode

from argmax.envs.base import Environments, T
from argmax.envs.encoding.observations import MASK, ObservationEncoding
from argmax.envs.vector.environments import VectorEnvironments
from argmax.envs.wrappers.autoreset import VectorAdapter
from argmax.envs.wrappers.layers import holder_of, layers_of
from argmax.envs.wrappers.randomness import lending_generators, streams_for_making
from argmax.errors import ArgmaxError, Blame

_for_the_workers_life = contextlib.ExitStack()


class WorkerEnvironments(VectorEnvironments):
    """Environments that each step in a worker process, where `make` creates them. Used for `env.subprocess`."""

    reseed_every = Environments.reseed_every
    may_go_through_cases = True

    def __init__(self, make: Callable[[], Any], count: int, history: int | None, masked: bool, seed: int) -> None:
        makers = [functools.partial(_make_in_worker, make, masked, seed, number) for number in range(count)]
        try:
            # A fresh interpreter, because forking a process that has threads, or CUDA, can deadlock.
            vector = AsyncVectorEnv(
                makers, shared_memory=False, context="spawn", autoreset_mode=AutoresetMode.SAME_STEP
            )
        except (EOFError, ConnectionError) as error:
            raise ArgmaxError(
                "env.subprocess: a worker process ended while it made its environment. A script that trains with "
                "workers needs its work under `if __name__ == '__main__':`."
            ) from error
        super().__init__(vector, history, masked)

    def set_autoreset(self, is_on: bool) -> None:
        with self._reporting_failures_once():
            self.set_attributes("argmax_autoresets", [is_on] * self.count)

    def wait_for_seeds(self, rows: Collection[int]) -> None:
        with self._reporting_failures_once():
            self.set_attributes("argmax_autoresets", [row not in rows for row in range(self.count)])

    def reset(self, seeds: Mapping[int, int | None]) -> None:
        with self._reporting_failures_once():
            super().reset(seeds)

    def start_step(self) -> None:
        with self._reporting_failures_once():
            super().start_step()

    def finish_step(self) -> Sequence[int]:
        with self._reporting_failures_once():
            return super().finish_step()

    def inspect(self, function: Callable[[Sequence[Any]], T]) -> T:
        result: T = self.vector.call("inspect", function)[0]
        return result

    def hides_raw_rewards(self) -> bool:
        return False

    def _prepare_workers(self) -> None:
        """Do nothing, since these workers prepare themselves as they make their environments."""

    def _mask_method(self) -> None:
        return None

    @contextlib.contextmanager
    def _reporting_failures_once(self) -> Iterator[None]:
        """A context in which a worker's failure gives one error, and a worker's death an `ArgmaxError`.

        Gymnasium would also print a traceback for each worker that fails, though its error says it all.
        """
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", r"(?s).{0,8}ERROR: ")
                yield
        except (EOFError, ConnectionError) as error:
            processes = self.vector.processes
            for process in processes:
                process.join(timeout=0.1)
            codes = {number: process.exitcode for number, process in enumerate(processes) if not process.is_alive()}
            raise ArgmaxError(f"a worker process died (exit codes by environment: {codes})") from error


class _WorkerAdapter(VectorAdapter):
    """The adapter around an environment in a worker process.

    It checks each observation before Gymnasium casts it into a batch, and sends only the entries of `info` that survive
    batching.
    """

    _encoding: Any = None

    def __init__(self, env: Any, masked: bool) -> None:
        super().__init__(env, masked)
        self._encoding = ObservationEncoding(self.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        with Blame(lambda: "in a worker"):
            observation, info = super().reset(seed=seed, options=options)
            self._encoding.encode([observation])
        return observation, _numbers_in(info)

    def step(self, action: Any) -> Any:
        with Blame(lambda: "in a worker"):
            observation, *outcome, info = super().step(action)
            self._encoding.encode([observation])
        return observation, *outcome, _numbers_in(info)

    def inspect(self, function: Callable[[Sequence[Any]], T]) -> T:
        """Call `function` on this environment's layers, for `WorkerEnvironments.inspect` in the main process."""
        return function(list(layers_of(self)))

    # Gymnasium's workers reach attributes through the next three methods.

    def has_wrapper_attr(self, name: str) -> bool:
        return holder_of(name, self) is not None

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(holder_of(name, self), name)

    def set_wrapper_attr(self, name: str, value: Any) -> None:
        setattr(holder_of(name, self), name, value)


def _numbers_in(info: dict[str, Any]) -> dict[str, Any]:
    """The entries of `info` that are numbers, as floats, and any action mask.

    Gymnasium would cast each key's values to the type of the first, so all get the same type here.
    """
    found: dict[str, Any] = {MASK: info[MASK]} if MASK in info else {}
    return found | {str(key): float(value) for key, value in info.items() if isinstance(value, numbers.Real | np.bool_)}


def _make_in_worker(make: Callable[[], Any], masked: bool, seed: int, number: int) -> Any:
    """Make a worker's environment, and have the worker ignore SIGINT and SIGTERM.

    Ctrl-C and a scheduler's SIGTERM reach the whole process group. Workers must outlive them, for the run to save.
    """
    if multiprocessing.current_process().name.startswith("Worker<AsyncVectorEnv>"):
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_IGN)
        _for_the_workers_life.enter_context(lending_generators())
    with streams_for_making(seed, number):
        env = make()
    return _WorkerAdapter(env, masked)
