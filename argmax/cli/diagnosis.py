"""The checks behind `argmax doctor`: versions, the CPU, the GPUs, and the time of an update on each device."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from argmax.agents import Agent
from argmax.engine.cpu.jit import cache_folder
from argmax.engine.cpu.processor import available_cores, processor
from argmax.engine.cuda.discovery import why_no_gpu
from argmax.engine.devices import Cpu
from argmax.errors import format_bytes
from argmax.version import installed_versions

TIMING_SECONDS = 1.0  # the last batch of updates that is timed takes at least half of this


class Finding(NamedTuple):
    """One line of the output of `argmax doctor`: what was examined, the result, and whether that is a failure."""

    subject: str
    text: str
    is_failure: bool = False


def agent_with_random_steps(shape: tuple[int, ...], steps: int = 200, **settings: Any) -> Agent:
    """Build an agent whose replay holds `steps` random transitions, so that its updates can be timed.

    `shape` is that of an observation, which is an image if it has three axes. `settings` go to `Agent`.
    """
    random = np.random.default_rng(0)
    is_image = len(shape) == 3
    space = gymnasium.spaces.Box(0, 255, shape, np.uint8) if is_image else gymnasium.spaces.Box(-1, 1, shape)
    settings = {"learning_starts": 10**9, "replay": {"capacity": 4 * steps}, **settings}
    agent = Agent(space, gymnasium.spaces.Discrete(6), **settings)
    frames = random.uniform(space.low.min(), space.high.max(), (steps + shape[0], *shape[1:])).astype(space.dtype)
    for step in range(steps):
        observation = frames[step : step + shape[0]]
        next_observation = frames[step + 1 : step + 1 + shape[0]]
        agent.observe(observation, step % 6, random.normal(), next_observation, False)
    return agent


def updates_per_second(agent: Agent, seconds: float = TIMING_SECONDS) -> float:
    """Measure an agent's rate of updates, doubling their number until they take half of `seconds`."""
    learner = agent.core.learner
    device = agent.core.device
    count = 1
    assert learner
    learner.update()  # compiles
    while True:
        device.synchronize()
        started = time.perf_counter()
        for _ in range(count):
            learner.update()
        learner.check_finite()  # waits for the device
        if (took := time.perf_counter() - started) >= seconds / 2:
            return count / took
        count *= 2


def diagnose(small: bool) -> Iterator[Finding]:
    """Examine this machine, and yield each finding. `small` times a small MLP in place of the Nature CNN."""
    cpu = processor()
    reason = why_no_gpu()
    yield Finding("Versions", ", ".join(f"{name} {version}" for name, version in installed_versions().items()))
    yield Finding(
        "CPU", f"{cpu.name}, {cpu.instructions}, {available_cores()} cores, {format_bytes(Cpu().free_memory())} free"
    )
    yield Finding("Cache", str(cache_folder()))
    yield _time_update("cpu", small)
    if reason:
        yield Finding("GPU", f"none: {reason}")
    else:
        yield from _examine_gpu(small)


def _examine_gpu(small: bool) -> Iterator[Finding]:
    import cupy

    from argmax.engine.cuda.device import Gpu

    runtime = cupy.cuda.runtime
    yield Finding(
        "CUDA", f"CuPy {cupy.__version__}, runtime {runtime.runtimeGetVersion()}, driver {runtime.driverGetVersion()}"
    )
    for index in range(runtime.getDeviceCount()):
        if reason := why_no_gpu(index):
            yield Finding(f"GPU {index}", f"not usable: {reason}")
            continue
        try:
            yield Finding(f"GPU {index}", Gpu(index).describe())
        except Exception as error:
            yield Finding(f"GPU {index}", f"failed: {error}", is_failure=True)
        else:
            yield _time_update(f"gpu:{index}", small)


def _time_update(device: str, small: bool) -> Finding:
    try:
        rate = updates_per_second(
            agent_with_random_steps((4,) if small else (4, 84, 84), device=device, engine="compiled")
        )
    except Exception as error:  # any failure is a finding to report
        return Finding("  update", f"failed on {device}: {type(error).__name__}: {error}", is_failure=True)
    network = "a small MLP" if small else "the Nature CNN"
    return Finding("  update", f"{1000 / rate:.3g} ms on {device}, for Double DQN on {network} at batch 32")
