"""Prepares and ends the worker processes of an `AsyncVectorEnv`."""

import contextlib
import copy
import functools
import inspect
import multiprocessing.util
import signal
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from gymnasium.vector import AutoresetMode

from argmax.envs.encoding.observations import MASK
from argmax.envs.wrappers.action_masks import mask_reader
from argmax.envs.wrappers.adapter import copied
from argmax.envs.wrappers.layers import holder_of, layers_of

_PREPARE = "argmax_prepare"  # the attribute through which a worker is made to call a function


def prepare_workers(vector: Any, masked: bool) -> None:
    """Have the workers of a user's `AsyncVectorEnv` outlive Ctrl-C and SIGTERM, and keep each episode's last step.

    Those signals reach the whole process group, and the run needs its workers in order to stop between steps and save.
    Gymnasium and `multiprocessing` end workers with SIGTERM too, so they are killed instead: when the vector
    environment is told to terminate, when it is freed, and when this process exits.
    """
    for process in vector.processes:
        process.terminate = process.kill
    multiprocessing.util.Finalize(vector, _kill, (vector.processes,), exitpriority=0)
    resets_in_step = vector.autoreset_mode is AutoresetMode.SAME_STEP
    vector.set_attr(_PREPARE, functools.partial(_prepare_this_worker, resets_in_step, masked))
    vector.call(_PREPARE)


def close_workers(vector: Any) -> None:
    """Close an `AsyncVectorEnv`, under any wrappers, and leave no worker behind, even if one has died or is stuck."""
    inner = vector.unwrapped
    try:
        with warnings.catch_warnings(), contextlib.suppress(EOFError, OSError, AttributeError):
            warnings.simplefilter("ignore")  # about a step that is still in flight
            vector.close(**({"timeout": 5} if vector is inner else {}))
    finally:
        inner.closed = True
        _kill(inner.processes)


def _kill(processes: Sequence[Any]) -> None:
    for process in processes:
        process.kill()
        process.join()


def _prepare_this_worker(resets_in_step: bool, masked: bool) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # not SIG_IGN, which programs that the environment starts would inherit
    if resets_in_step:
        # Gymnasium's worker calls this without its environment, which it has only in a local variable.
        frame: Any = inspect.currentframe()
        env = next(value for value in frame.f_back.f_locals.values() if holder_of(_PREPARE, value) is not None)
        step = env.step.step if isinstance(env.step, _StepThatCopiesEnds) else env.step
        vars(env)["step"] = _StepThatCopiesEnds(step, mask_reader(list(layers_of(env))) if masked else None)


class _StepThatCopiesEnds:
    """An environment's `step`, which gives copies of an episode's last observation, info and action mask.

    The worker resets the environment before it sends them, and a reset may write over them.
    """

    def __init__(self, step: Callable[[Any], Any], read_mask: Callable[[], Any] | None) -> None:
        self.step = step
        self._read_mask = read_mask

    def __call__(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.step(action)
        if not (terminated or truncated):
            return observation, reward, terminated, truncated, info
        if self._read_mask and not terminated and info.get(MASK) is None:
            info = {**info, MASK: self._read_mask()}
        return copied(observation), *copy.deepcopy((reward, terminated, truncated, info))
