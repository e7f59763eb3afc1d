"""The check at start-up that an update on a GPU is right in each of its stages.

Each stage is compared by itself, given the GPU's results of those before. Comparing only the new weights would not do:
Adam's step is the same for a gradient of any size, and one wrong bias is lost among a million weights.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from argmax.engine.arrays import Array, array_module, to_numpy
from argmax.engine.chainer_loader import F, chainer
from argmax.engine.feeds import Feed
from argmax.engine.frontend.trace import Trace
from argmax.engine.not_compilable import NotCompilableError
from argmax.engine.optimizers.optimizer import Optimizer
from argmax.engine.plan.operations import LoadedPlan, Operation, PythonCall
from argmax.engine.plan.rounding import is_in_bf16, is_in_tf32
from argmax.engine.programs import Program
from argmax.engine.verification.feed_check import run_beside_cpu
from argmax.engine.verification.host_copy import HostCopy
from argmax.engine.verification.reference import run_in_chainer
from argmax.engine.verification.traced_call import state_of_nodes
from argmax.errors import ArgmaxError

UPDATES = 2  # the second shows whatever the recording has frozen, such as a counter
ATTEMPTS = 3  # rounding may tip a near tie between two actions, but not with each of several sets of weights

# The errors allowed, as shares of an array's norm. Most of a gradient's error comes from ReLUs whose input is rounded
# to the other side of 0, so it goes with the square root of the rounding.
IN_FLOAT32 = 0.02
IN_TF32 = 0.15
IN_BF16 = 0.35
OF_A_STEP = 0.01  # of the optimizer's change to an array, from equal gradients
NEGLIGIBLE = 1e-3  # of the whole gradient's norm. It is added to each parameter's, which may be 0 but for rounding
LAST_BITS = 1e-6  # of an array's norm: what rounding leaves uncertain of a change to it
SMALLEST_NORMAL = float(np.finfo(np.float32).tiny)

# The most numbers that a trace's nodes may make for the CPU to be the reference, which then takes a few seconds. For a
# larger trace, plain Chainer runs on the card, with CuPy's kernels.
MOST_NUMBERS_ON_HOST = 50_000_000


class _Result(NamedTuple):
    """What one update on the GPU has given, copied to the host."""

    feed_state: list[np.ndarray]
    outputs: dict[str, np.ndarray]
    gradients: dict[int, np.ndarray]
    node_state: list[np.ndarray]
    learned: list[np.ndarray]


@dataclass
class UpdateCheck:
    """Checks the forms in which one update runs on a GPU, and leaves no trace of having done so.

    Attributes:
        outputs: The arrays that the update fills with the trace's outputs, by name.
        gradients: The array that it fills with each parameter's gradient, by the parameter's id.
        trial: Makes a block after which all that an update changes is put back.
    """

    program: Program
    optimizer: Optimizer
    trace: Trace
    feed: Feed
    outputs: Mapping[str, Array]
    gradients: Mapping[int, Array]
    trial: Callable[[], AbstractContextManager[object]]

    def __call__(self, run: LoadedPlan, operations: Sequence[Operation]) -> bool:
        """Raise NotCompilableError unless `run`, the feed with `operations` between, updates as it should.

        Returns False if that cannot be told, because the right gradient is not finite. Raises ArgmaxError if the feed
        is wrong by itself, since eager Chainer needs it too.
        """
        for attempt in range(ATTEMPTS):
            try:
                with self.trial():
                    self._perturb_weights(np.random.default_rng(attempt))
                    mistake = self._mistake_in_updates(run, operations)
            except FloatingPointError:  # a run that diverges is stopped elsewhere, with the cause
                return False
            if mistake is None:
                return True
        self._require_right_feed()
        raise NotCompilableError(f"its CUDA graph {mistake}")

    def _perturb_weights(self, random: np.random.Generator) -> None:
        """Add noise to all weights, so that the target network differs and no layer of zeros hides those before it."""
        for parameter in self.program.parameters():
            if (array := parameter.array) is not None and array.size:
                size = _norm(to_numpy(array)) / math.sqrt(array.size)
                noise = random.standard_normal(array.shape, np.float32) * np.float32(0.1 * size or 0.01)
                array += array_module(array).asarray(noise)

    def _mistake_in_updates(self, run: LoadedPlan, operations: Sequence[Operation]) -> str | None:
        """What `run` gets wrong, as a clause, or None. This leaves the state changed."""
        start = _download(self._learned())
        with self.trial():
            run(UPDATES)
            in_one_call = _download(self._learned())
        for update in range(UPDATES):
            if update:
                run()
            with self.trial():
                if mistake := run_beside_cpu(self.feed, run):
                    return mistake
                found = self._result()
            if mistake := self._mistake_in_gradients(found, operations) or self._mistake_in_step(found):
                return mistake
        if not _change_alike(in_one_call, found.learned, start, OF_A_STEP):
            return "gave other weights for several updates at once than for one at a time"
        return None

    def _result(self) -> _Result:
        return _Result(
            _download(self.feed.state()),
            {name: to_numpy(array) for name, array in self.outputs.items()},
            {key: to_numpy(array) for key, array in self.gradients.items()},
            _download(state_of_nodes(self.trace)),
            _download(self._learned()),
        )

    def _learned(self) -> list[Array]:
        return [*(parameter.array for parameter in self.optimizer.parameters), *self.optimizer.arrays()]

    def _mistake_in_gradients(self, found: _Result, operations: Sequence[Operation]) -> str | None:
        """Compare the forward and the backward pass with plain Chainer's, on the batch that the GPU drew."""
        numbers = sum(math.prod(value.shape) for node in self.trace.nodes for value in node.outputs)
        may_need_gpu = any(isinstance(operation, PythonCall) for operation in operations)
        may_need_gpu |= any(node.name == "RsqrtGPU" for node in self.trace.nodes)  # Chainer gives it no CPU form
        place = (lambda array: array) if may_need_gpu or numbers > MOST_NUMBERS_ON_HOST else HostCopy().array
        state = state_of_nodes(self.trace)
        start = _download(state)
        with self.trial():
            for array, values in zip(self.feed.state(), found.feed_state, strict=True):
                array[...] = array_module(array).asarray(values)
            expected = run_in_chainer(self.trace, place)
            expected_state = _download([place(array) for array in state])
        whole = math.hypot(*map(_norm, expected.gradients.values()))
        if not math.isfinite(whole):
            raise FloatingPointError
        tolerance = _tolerance(operations)
        for name, values in expected.outputs.items():
            if not _is_near(found.outputs[name], values, tolerance * _norm(values) + LAST_BITS):
                return f"gave other values of '{name}' than plain Chainer"
        for prefix, link in self.optimizer.links.items():
            for path, parameter in link.namedparams(include_uninit=False):
                gradient = expected.gradients.get(id(parameter), np.zeros(1))
                allowed = tolerance * (_norm(gradient) + NEGLIGIBLE * whole)
                if not _is_near(found.gradients.get(id(parameter), np.zeros(1)), gradient, allowed):
                    return f"gave other gradients than plain Chainer, first for {prefix}{path}"
        if not _change_alike(found.node_state, expected_state, start, tolerance):
            return "gave other running statistics, noise or target weights than plain Chainer"
        return None

    def _mistake_in_step(self, found: _Result) -> str | None:
        """Compare the clipping and the optimizer's step with Chainer's, from the gradients that the GPU found."""
        xp = self.optimizer.device.xp
        start = _download(self._learned())
        with self.trial(), chainer.using_config("enable_backprop", True):
            loss = chainer.Variable(xp.zeros((), np.float32))
            for parameter in self.optimizer.parameters:
                if id(parameter) in found.gradients:
                    loss = loss + F.sum(parameter * xp.asarray(found.gradients[id(parameter)]))
            self.optimizer.step_eagerly(loss)
            expected = _download(self._learned())
        if _change_alike(found.learned, expected, start, OF_A_STEP):
            return None
        return "gave other weights or moments than Chainer's optimizer"

    def _require_right_feed(self) -> None:
        operations = [*self.feed.before, *self.feed.after]
        with self.trial():
            for array in self.feed.outputs.values():
                array[...] = array_module(array).asarray(np.random.default_rng(0).random(array.shape, np.float32))
            mistake = run_beside_cpu(self.feed, self.optimizer.device.load(operations))
        if mistake:
            raise ArgmaxError(f"The GPU {mistake} from the same replay. Set replay.device to cpu.")


def _tolerance(operations: Sequence[Operation]) -> float:
    if any(map(is_in_bf16, operations)):
        return IN_BF16
    return IN_TF32 if any(map(is_in_tf32, operations)) else IN_FLOAT32


def _download(arrays: Sequence[Array]) -> list[np.ndarray]:
    return [to_numpy(array) for array in arrays]


def _norm(values: np.ndarray) -> float:
    """The Euclidean norm, which is summed in float64 so that it does not overflow."""
    flat = values.ravel().astype(np.float64)
    return math.sqrt(flat @ flat)


def _is_near(found: np.ndarray, expected: np.ndarray, allowed: float) -> bool:
    """Whether the arrays are at most `allowed` apart. There is nothing to compare with if that is not finite."""
    return not math.isfinite(allowed) or _norm(np.subtract(found, expected, dtype=np.float64)) <= allowed


def _change_alike(
    found: Sequence[np.ndarray], expected: Sequence[np.ndarray], start: Sequence[np.ndarray], tolerance: float
) -> bool:
    """Whether each array of `found` has moved from `start` as that of `expected` has, within a share of that move."""
    for ours, theirs, before in zip(found, expected, start, strict=True):
        change = _norm(np.subtract(theirs, before, dtype=np.float64))
        if not _is_near(ours, theirs, tolerance * change + LAST_BITS * _norm(theirs) + SMALLEST_NORMAL):
            return False
    return True
