"""Keeps the choice between cuDNN and our own kernels for each convolution: in memory, in the cache and in a run."""

import contextlib
import functools
import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path

import cupy

from argmax.engine.cuda.cudnn import binding, trials
from argmax.engine.cuda.planning.commands import CudnnAlgorithm, CudnnProblem
from argmax.engine.cuda.planning.cudnn_commands import AnyConvolution, problem_of
from argmax.engine.graph_device import KernelChoices
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.plan.operations import Operation
from argmax.engine.verification import passed_checks
from argmax.files import write_atomically

OWN_KERNELS = -1  # in the place of an algorithm's number

logger = logging.getLogger(__name__)


class CudnnChoices(KernelChoices):
    """Chooses each convolution's algorithm once: as the run did before, as the cache remembers, or else by a trial.

    `card` names the model of the card, and `libraries` the versions of all that runs on it but cuDNN.
    """

    def __init__(self, cudnn: binding.Cudnn, card: str, libraries: str) -> None:
        self.version = 0
        self._cudnn = cudnn
        self._card = card
        self._libraries = libraries
        self._numbers: dict[str, int] = {}  # of the algorithms, by the text of their problems

    @functools.cached_property
    def _cudnn_version(self) -> str | None:
        return binding.library_version()  # only now, since a run with no large convolution need not load it

    def choose(self, problem: CudnnProblem, record: trials.Record) -> CudnnAlgorithm | None:
        """cuDNN's algorithm for a problem, or None for our own kernels. `record` serves a trial, if one is needed."""
        key = str(problem)
        if self._numbers.get(key) == OWN_KERNELS:
            return None
        candidates = self._candidates(problem)
        if key not in self._numbers:
            self._numbers[key] = self._remembered_or_tried(problem, candidates, record) if candidates else OWN_KERNELS
        return next((one for one in candidates if one.number == self._numbers[key]), None)

    def describe(self, operations: Sequence[Operation]) -> str:
        problems = [problem_of(op) for op in operations if isinstance(op, AnyConvolution)]
        numbers = [self._numbers.get(str(problem)) for problem in problems if problem]
        return f"cuDNN {self._cudnn_version}, {numbers}" if numbers else ""

    def get_state(self) -> str | None:
        if not self._numbers:
            return None
        state = {"card": self._card, "cudnn": self._cudnn_version, "algorithms": self._numbers}
        return json.dumps(state, sort_keys=True)

    def set_state(self, state: str | None) -> None:
        if state is None:
            return
        saved = json.loads(state)
        numbers = saved["algorithms"]
        needs_cudnn = any(number != OWN_KERNELS for number in numbers.values())
        if saved["card"] != self._card or (needs_cudnn and saved["cudnn"] != self._cudnn_version):
            logger.warning(
                "The run chose its convolutions' kernels on %s, and goes on on %s. They are chosen anew, so the last "
                "bits of its results may differ.",
                _set_up(saved["card"], saved["cudnn"]),
                _set_up(self._card, self._cudnn_version),
            )
            return
        if any(self._numbers.get(key, number) != number for key, number in numbers.items()):
            self.version += 1
        self._numbers |= numbers

    def _candidates(self, problem: CudnnProblem) -> list[CudnnAlgorithm]:
        try:
            return self._cudnn.algorithms(problem) if self._cudnn_version else []
        except binding.CudnnError as error:  # as on a card that this cuDNN has dropped
            logger.debug("cuDNN offers nothing for %s: %s", problem, error)
            return []

    def _remembered_or_tried(
        self, problem: CudnnProblem, candidates: Sequence[CudnnAlgorithm], record: trials.Record
    ) -> int:
        key = f"{self._card}{self._libraries}{self._cudnn_version}{passed_checks.engine_version()}{problem}"
        file = passed_checks.checks_folder() / f"{hashlib.sha256(key.encode()).hexdigest()}.cudnn"
        if (number := _read(file)) is not None:
            return number
        try:
            best = trials.fastest(problem, candidates, record)
        except (cupy.cuda.memory.OutOfMemoryError, NotCompilableError) as error:  # another day it may work
            logger.debug("cuDNN could not be tried for %s: %s", problem, error)
            return OWN_KERNELS
        if (number := _read(file)) is not None:  # another run was quicker, and runs side by side should agree
            return number
        number = best.number if best else OWN_KERNELS
        with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
            file.parent.mkdir(parents=True, exist_ok=True)
            with write_atomically(file, durable=False) as stream:
                stream.write(str(number).encode())
        return number


def _read(file: Path) -> int | None:
    try:
        return int(file.read_bytes())
    except (OSError, ValueError):
        return None


def _set_up(card: str, cudnn_version: str | None) -> str:
    return f"{card} with cuDNN {cudnn_version}" if cudnn_version else f"{card} without cuDNN"
