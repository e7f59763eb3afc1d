"""Where the jobs of a sweep or a tuning run: in local processes, or on Ray."""

import collections
import contextlib
import json
import logging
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
from argmax.experiments.jobs.job import ERROR, Job, train_with_log
from argmax.ray_cluster import connected
from argmax.settings.base import Settings
from argmax.settings.values import NonNegative, PositiveCount
from argmax.storage.run_folder import RunFolder
from argmax.training.driver.signals import Interruption

RETRIES_ON_RAY = 5  # of a job whose worker or node is lost
SECONDS_BETWEEN_LOOKS = 0.05

Ended = tuple[Job, str | None]
"""A job, and its error if it failed."""

logger = logging.getLogger(__name__)


class Resources(Settings):
    cpus: PositiveCount = 1
    gpus: NonNegative | None = None  # by default, one on a machine that has any, and none on Ray


class Pool(Protocol):
    @property
    def size(self) -> int:
        """How many jobs it can run at once. Any more wait their turn."""

    def submit(self, job: Job) -> None: ...

    def stop(self, job: Job) -> None:
        """Ask a job to save and end. It is still among those that `wait` gives."""

    def wait(self) -> list[Ended]:
        """Wait a moment, and give the jobs that have ended."""


@contextlib.contextmanager
def open_pool(resources: Resources, ray_address: str | None, configs: Iterable[dict[str, Any]]) -> Iterator[Pool]:
    """`configs` are those of the jobs to come. However the block ends, the local jobs under way save first."""
    if ray_address:
        with connected(ray_address, least_cpus=resources.cpus) as ray:
            yield _RayTasks(ray, resources)
    else:
        slots = _local_slots(configs, resources)
        with Interruption() as interrupted, contextlib.closing(_LocalProcesses(slots, interrupted)) as pool:
            yield pool


def run_all(pool: Pool, jobs: Iterable[Job]) -> Iterator[Ended]:
    """Each job as it ends."""
    left = set()
    for job in jobs:
        pool.submit(job)
        left.add(job.name)
    while left:
        for job, error in pool.wait():
            left.remove(job.name)
            yield job, error


class _LocalProcesses:
    def __init__(self, slots: list[dict[str, Any]], interrupted: Interruption) -> None:
        self.size = len(slots)
        self._free = slots
        self._waiting: collections.deque[Job] = collections.deque()
        self._running: dict[subprocess.Popen[bytes], tuple[Job, dict[str, Any]]] = {}
        self._never_started: list[Ended] = []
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

    def wait(self) -> list[Ended]:
        while self._waiting and self._free and not self._interrupted:
            self._start(self._waiting.popleft(), self._free.pop())
        time.sleep(SECONDS_BETWEEN_LOOKS)
        done = [process for process in self._running if process.poll() is not None]
        self._interrupted.raise_if_received()  # the same signal may have ended those, and then they have not failed
        ended, self._never_started = self._never_started, []
        for process in done:
            job, slot = self._running.pop(process)
            self._free.append(slot)
            _ask_to_stop(process)  # which closes its pipe
            ended.append((job, _error_of(job, process.returncode)))
        return ended

    def close(self) -> None:
        """Each job saves, and the same command goes on from there."""
        for process in self._running:
            _ask_to_stop(process)
        for process in self._running:
            process.wait()
        if self._interrupted:
            logger.warning("Stopped, and the runs under way have saved. The same command goes on from here.")

    def _start(self, job: Job, slot: dict[str, Any]) -> None:
        command = [sys.executable, "-m", "argmax.experiments.jobs.job", str(job.folder), json.dumps(slot)]
        with job.log_file.open("ab") as log:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)
        self._running[process] = job, slot


class _RayTasks:
    def __init__(self, ray: Any, resources: Resources) -> None:
        self._ray = ray
        self._threads = resources.cpus
        self._wanted = {"CPU": resources.cpus, "GPU": resources.gpus or 0}
        if not self._room():
            logger.warning("No node has %(CPU)g CPUs and %(GPU)g GPUs yet. The runs wait for one.", self._wanted)
        options = {"num_cpus": resources.cpus, "num_gpus": resources.gpus or 0}
        self._task = ray.remote(**options, max_calls=1, max_retries=RETRIES_ON_RAY)(train_with_log)
        self._under_way: dict[Any, Job] = {}

    @property
    def size(self) -> int:
        return max(self._room(), 1)

    def submit(self, job: Job) -> None:
        job.write_config()
        self._under_way[self._task.remote(job, {"threads": self._threads}, Path.cwd())] = job

    def stop(self, job: Job) -> None:
        for task, running in self._under_way.items():
            if running is job:
                self._ray.cancel(task)  # which the run takes for Ctrl-C

    def wait(self) -> list[Ended]:
        done, _ = self._ray.wait(list(self._under_way), timeout=SECONDS_BETWEEN_LOOKS)
        return [(self._under_way.pop(task), self._error_of(task)) for task in done]

    def _error_of(self, task: Any) -> str | None:
        try:
            error: str | None = self._ray.get(task)
        except self._ray.exceptions.RayError as lost:
            error = str(lost)
        return error

    def _room(self) -> int:
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        return sum(int(min(has.get(key, 0) / count for key, count in self._wanted.items() if count)) for has in nodes)


def _ask_to_stop(process: subprocess.Popen[bytes]) -> None:
    assert process.stdin
    process.stdin.close()


def _error_of(job: Job, status: int) -> str | None:
    if status == 0:
        is_finished = RunFolder(job.folder).read_summary().get("finished")
        return None if is_finished else f"it exited before its end; see {job.log_file}"
    lines = job.log_file.read_text(encoding="utf-8", errors="replace").splitlines()[-3:]
    errors = [line.removeprefix(ERROR) for line in lines if line.startswith(ERROR)]
    return errors[-1] if errors and status == 1 else f"exit status {status}; see {job.log_file}"


def _local_slots(configs: Iterable[dict[str, Any]], resources: Resources) -> list[dict[str, Any]]:
    """The overrides for each process that may run at once."""
    threads, count = {"threads": resources.cpus}, max(available_cores() // resources.cpus, 1)
    cards = 0
    while resources.gpus != 0 and why_no_gpu(cards) is None:
        cards += 1
    if not cards or not _may_use_a_gpu(configs):
        return [{**threads, "device": "cpu"} if resources.gpus == 0 else {**threads} for _ in range(count)]
    on_each = max(int(1 / (resources.gpus or 1)), 1)
    return [{**threads, "device": f"gpu:{slot % cards}"} for slot in range(min(count, cards * on_each))]


def _may_use_a_gpu(configs: Iterable[dict[str, Any]]) -> bool:
    """Cards are shared out only if no job's config has chosen its own device."""
    devices: set[Any] = set()
    for config in configs:
        with contextlib.suppress(ArgmaxError):
            devices.add(load_config(config).device)
    return devices <= {"auto", "gpu"}
