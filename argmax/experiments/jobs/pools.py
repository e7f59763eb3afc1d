"""Where the jobs of a sweep or a tuning run: in local processes, or on Ray."""

import collections
import contextlib
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

from argmax.config.loading import load_config
from argmax.engine.cpu.processor import available_cores
from argmax.engine.cuda.discovery import why_no_gpu
from argmax.errors import ArgmaxError
from argmax.experiments.jobs.job import ERROR_PREFIX, Job, train_with_log
from argmax.ray_cluster import connected
from argmax.settings.base import Settings
from argmax.settings.values import NonNegative, PositiveCount
from argmax.storage.run_folder import RunFolder
from argmax.training.driver.signals import Interruption

RETRIES_ON_RAY = 5  # how often a job starts again after losing its worker or node
POLL_SECONDS = 0.05

EndedJob = tuple[Job, str | None]
"""A job that has ended, with its error's message, or None if it finished."""

logger = logging.getLogger(__name__)


class Resources(Settings):
    """The CPU cores and GPUs that each job gets. `gpus` may be a fraction, so that jobs share a card."""

    cpus: PositiveCount = 1
    gpus: NonNegative | None = None  # None means one on a machine that has any, and none on Ray


class JobPool(Protocol):
    """Runs training jobs side by side, and reports each one when it ends."""

    @property
    def size(self) -> int:
        """How many jobs the pool can run at once. Any more wait their turn."""

    def submit(self, job: Job) -> None:
        """Write a job's config file, and queue the job to start when there is room."""

    def stop(self, job: Job) -> None:
        """Ask a job to save and end. `wait` still reports the job when it has ended."""

    def wait(self) -> list[EndedJob]:
        """Wait a moment, and return jobs that have ended and have not been reported yet. There may be none."""


@contextlib.contextmanager
def open_pool(
    resources: Resources, ray_address: str | None, configs: Iterable[dict[str, Any]], size: int | None = None
) -> Iterator[JobPool]:
    """Open a pool of jobs for a `with` block: on the Ray cluster at `ray_address`, or else in local processes.

    `configs` are the configs of the jobs to come, which decide whether local GPUs are shared out. `size` is how many
    local jobs run at once, by default as many as the cores and GPUs allow. However the block ends, the local jobs that
    are running save first.
    """
    if ray_address:
        with connected(ray_address, least_cpus=resources.cpus) as ray:
            yield _RayPool(ray, resources)
    else:
        slots = _local_slots(configs, resources, size)
        with Interruption() as interrupted, contextlib.closing(_LocalPool(slots, interrupted)) as pool:
            yield pool


def run_all(pool: JobPool, jobs: Iterable[Job]) -> Iterator[EndedJob]:
    """Submit all the jobs to the pool, and yield each one as it ends, with its error's message or None."""
    pending = set()
    for job in jobs:
        pool.submit(job)
        pending.add(job.name)
    while pending:
        for job, error in pool.wait():
            pending.remove(job.name)
            yield job, error


class _LocalPool:
    """A `JobPool` that trains each job in a process of its own on this machine.

    A running job holds one of the `slots`, which are config overrides that give it its threads and its device.
    """

    def __init__(self, slots: list[dict[str, Any]], interrupted: Interruption) -> None:
        self.size = len(slots)
        self._free_slots = slots
        self._waiting: collections.deque[Job] = collections.deque()
        self._running: dict[subprocess.Popen[bytes], tuple[Job, dict[str, Any]]] = {}
        self._never_started: list[EndedJob] = []
        self._interrupted = interrupted

    def submit(self, job: Job) -> None:
        job.write_config()
        self._waiting.append(job)

    def stop(self, job: Job) -> None:
        if job in self._waiting:
            self._waiting.remove(job)
            self._never_started.append((job, "it was stopped before it began"))
        for process, (running, _) in self._running.items():
            if running is job:
                _ask_to_stop(process)

    def wait(self) -> list[EndedJob]:
        while self._waiting and self._free_slots and not self._interrupted:
            self._start(self._waiting.popleft(), self._free_slots.pop())
        time.sleep(POLL_SECONDS)
        done = [process for process in self._running if process.poll() is not None]
        self._interrupted.raise_if_received()  # the same signal may have ended these jobs, which is no failure
        ended = self._never_started
        self._never_started = []
        for process in done:
            job, slot = self._running.pop(process)
            self._free_slots.append(slot)
            _ask_to_stop(process)  # only to close its pipe
            ended.append((job, _error_of(job, process.returncode)))
        return ended

    def close(self) -> None:
        """Ask every running job to save and stop, and wait until all have. The same command goes on from there."""
        for process in self._running:
            _ask_to_stop(process)
        for process in self._running:
            process.wait()
        if self._interrupted:
            logger.warning("Stopped, and the runs under way have saved. The same command goes on from here.")

    def _start(self, job: Job, slot: dict[str, Any]) -> None:
        command = [sys.executable, "-m", "argmax.experiments.jobs.job", str(job.folder), json.dumps(slot)]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))}  # such as a script's own folder
        with job.log_file.open("ab") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=variables, start_new_session=True
            )
        self._running[process] = job, slot


class _RayPool:
    """A `JobPool` that trains each job as a task on a Ray cluster."""

    def __init__(self, ray: Any, resources: Resources) -> None:
        self._ray = ray
        self._threads = resources.cpus
        self._wanted = {"CPU": resources.cpus, "GPU": resources.gpus or 0}
        if not self._capacity():
            logger.warning("No node has %(CPU)g CPUs and %(GPU)g GPUs yet. The runs wait for one.", self._wanted)
        options = {"num_cpus": resources.cpus, "num_gpus": resources.gpus or 0}
        self._task = ray.remote(**options, max_calls=1, max_retries=RETRIES_ON_RAY)(train_with_log)
        self._jobs_by_task: dict[Any, Job] = {}

    @property
    def size(self) -> int:
        return max(self._capacity(), 1)

    def submit(self, job: Job) -> None:
        job.write_config()
        self._jobs_by_task[self._task.remote(job, {"threads": self._threads}, Path.cwd())] = job

    def stop(self, job: Job) -> None:
        for task, running in self._jobs_by_task.items():
            if running is job:
                self._ray.cancel(task)  # the run sees this as Ctrl-C

    def wait(self) -> list[EndedJob]:
        done, _ = self._ray.wait(list(self._jobs_by_task), timeout=POLL_SECONDS)
        return [(self._jobs_by_task.pop(task), self._error_of(task)) for task in done]

    def _error_of(self, task: Any) -> str | None:
        try:
            error: str | None = self._ray.get(task)
        except self._ray.exceptions.RayError as lost:
            error = str(lost)
        return error

    def _capacity(self) -> int:
        """How many jobs the cluster's live nodes can run at once."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        return sum(int(min(node.get(key, 0) / count for key, count in self._wanted.items() if count)) for node in nodes)


def _ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.close()


def _error_of(job: Job, status: int) -> str | None:
    """The error's message for a local job whose process exited with `status`, or None if its run finished."""
    if status == 0:
        is_finished = RunFolder(job.folder).read_summary().get("finished")
        return None if is_finished else f"it exited before its end; see {job.log_file}"
    lines = job.log_file.read_text(encoding="utf-8", errors="replace").splitlines()[-3:]
    errors = [line.removeprefix(ERROR_PREFIX) for line in lines if line.startswith(ERROR_PREFIX)]
    return errors[-1] if errors and status == 1 else f"exit status {status}; see {job.log_file}"


def _local_slots(configs: Iterable[dict[str, Any]], resources: Resources, size: int | None) -> list[dict[str, Any]]:
    """The config overrides (threads and device) for each of the processes that may run at once on this machine."""
    threads = {"threads": resources.cpus}
    count = size or max(available_cores() // resources.cpus, 1)
    cards = 0
    while resources.gpus != 0 and why_no_gpu(cards) is None:
        cards += 1
    if not cards or not _may_use_a_gpu(configs):
        return [{**threads, "device": "cpu"} if resources.gpus == 0 else {**threads} for _ in range(count)]
    per_card = max(int(1 / (resources.gpus or 1)), 1)
    if size and size > cards * per_card:
        logger.warning("The GPUs have room for only %d runs at once. Lower resources.gpus for more.", cards * per_card)
    return [{**threads, "device": f"gpu:{slot % cards}"} for slot in range(min(count, cards * per_card))]


def _may_use_a_gpu(configs: Iterable[dict[str, Any]]) -> bool:
    """Whether the pool may share out the GPUs, which it may only if no config has chosen the CPU or a given card."""
    devices: set[str] = set()
    for config in configs:
        with contextlib.suppress(ArgmaxError):
            devices.add(load_config(config).device)
    return devices <= {"auto", "gpu"}
