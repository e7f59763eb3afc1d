"""The default engine: traces the link, lowers it to a plan, and checks the plan against the link."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from argmax.engine.arrays import Array, Link, to_numpy
from argmax.engine.base import Engine, Inference, Training
from argmax.engine.devices import Device
from argmax.engine.eager import EagerTraining, run_link
from argmax.engine.fused_optimizer import FusedOptimizer
from argmax.engine.links import get_weights, global_random, set_weights
from argmax.engine.optimizers import OptimizerSettings
from argmax.engine.parameters import FlatParameters
from argmax.engine.plan.lowering import Gradients, lower
from argmax.engine.plan.operations import Map
from argmax.engine.plan.trace import NotCompilableError, failures_as_reasons, trace
from argmax.engine.plan.views import View
from argmax.engine.schedules import Schedule
from argmax.errors import ArgmaxError

TOLERANCE = 1e-3  # of the largest output: far above float32 rounding, and far below a frozen value's effect
T = TypeVar("T")

logger = logging.getLogger(__name__)


@dataclass
class _Pass:
    run_forward: Callable[[], None]
    run_backward: Callable[[], None]
    output: Array
    output_gradient: Array
    random: np.random.BitGenerator | None  # only functions that run through Chainer can need it

    def forward(self) -> Array:
        if self.random is None:
            self.run_forward()
        else:
            with global_random(self.random):
                self.run_forward()
        return self.output

    def backward(self, gradient: Array) -> None:
        self.output_gradient[...] = gradient
        self.run_backward()


class _FallbackTraining(EagerTraining):
    """Eager Chainer, handing its gradients to the fused optimizer."""

    gradient_of: Callable[[object], Array]

    def backward(self, gradient: Array) -> None:
        super().backward(gradient)
        for parameter in self._link.params(False):
            self.gradient_of(parameter)[...] = 0 if parameter.grad is None else parameter.grad


class CompiledEngine(Engine):
    """With `insist`, a link that cannot be compiled is an error. Without, it runs eagerly, after a warning."""

    name = "compiled"

    def __init__(
        self, link: Link, device: Device, optimizer: OptimizerSettings, rate: Schedule, seed: int, insist: bool
    ) -> None:
        super().__init__(link, device, optimizer, rate, seed)
        self._insist = insist
        self._online, self._target = FlatParameters(self.online, device), FlatParameters(self.target, device)
        self._gradients = device.zeros(self._online.flat.shape)
        self._blends: dict[float, Callable[[], None]] = {}
        self._foreign: set[str] = set()

    def inference(self, link: Link, inputs: Sequence[Array]) -> Inference:
        compiled = self._try_compiling(link, inputs, train=False)
        return compiled.forward if compiled else lambda: run_link(link, inputs, train=False).array

    def training(self, inputs: Sequence[Array]) -> Training:
        if compiled := self._try_compiling(self.online, inputs, train=True):
            return compiled
        fallback = _FallbackTraining(self.online, inputs, self.random)
        fallback.gradient_of = self.gradient_of
        return fallback

    def run_passes(self, passes: Sequence[Callable[[], T]]) -> list[T]:
        """A function that runs through Chainer may keep state, as batch normalization does."""
        return super().run_passes(passes) if self._foreign else self.device.side_by_side(passes)

    def gradient_of(self, parameter: object) -> Array:
        return self._online.view(self._gradients, parameter)

    def step(self) -> None:
        self._optimizer.step()

    def gradient_norm(self) -> float:
        return float(self._optimizer.norm[0])

    def _moments(self, parameter: object) -> Mapping[str, Array]:
        return {name: self._online.view(flat, parameter) for name, flat in self._optimizer.state.items()}

    def _get_updates(self) -> int:
        return int(self._optimizer.updates[0])

    def _set_updates(self, count: int) -> None:
        self._optimizer.updates.fill(count)

    def adopt_changes(self) -> None:
        self._online.adopt_changes()

    @functools.cached_property
    def _optimizer(self) -> FusedOptimizer:
        return FusedOptimizer(self._online.flat, self._gradients, self.device, self.optimizer, self.rate)

    def _blend_target(self, tau: float) -> None:
        if tau not in self._blends:
            target, online = View.of(self._target.flat), View.of(self._online.flat)
            blend = online if tau == 1 else target + tau * (online - target)
            self._blends[tau] = self.device.load([Map.of((target, blend))])
        self._blends[tau]()

    def _try_compiling(self, link: Link, inputs: Sequence[Array], train: bool) -> _Pass | None:
        if self.name != "compiled":
            return None
        try:
            with _preserving(link, inputs), failures_as_reasons("compiling it failed"):
                return self._compile(link, inputs, train)
        except NotCompilableError as reason:
            refuse_or_warn(str(reason), self._insist)
            self.name = "eager"
            return None

    def _compile(self, link: Link, inputs: Sequence[Array], train: bool) -> _Pass:
        """Raw array code in a link leaves no node, and would be frozen into the plan. So trace at two points."""
        scramble = functools.partial(_scramble, link, inputs, self.device, np.random.default_rng(0))
        scramble()
        with global_random(np.random.PCG64(0)):
            first = trace(link, inputs, train)
        scramble()
        with global_random(np.random.PCG64(1)):
            second = trace(link, inputs, train)
        if first.fingerprint() != second.fingerprint():
            raise NotCompilableError("it makes arrays outside Chainer's functions, or its steps depend on its input")

        output, output_gradient = (self.device.zeros(first.output.shape) for _ in range(2))
        plan = lower(first, output, Gradients(output_gradient, self.gradient_of) if train else None)
        run_forward = self.device.load(plan.forward)
        with global_random(np.random.PCG64(1)):
            run_forward()
        if not _close(to_numpy(output), to_numpy(second.result)):
            raise NotCompilableError(
                "the plan's output differs from its own, so it computes outside Chainer's functions"
            )
        if unreported := [name for name in plan.foreign if name not in self._foreign]:
            logger.warning(
                "No compiled kernel for %s: that part of the network runs through Chainer.", ", ".join(unreported)
            )
            self._foreign.update(unreported)
        random = self.random if plan.foreign and train else None
        return _Pass(run_forward, self.device.load(plan.backward), output, output_gradient, random)


def refuse_or_warn(reason: str, insist: bool) -> None:
    if insist:
        raise ArgmaxError(f"engine: the network cannot be compiled, because {reason}. Set engine to auto or eager.")
    logger.warning("The network runs in eager Chainer, which is slower, because %s.", reason)


@contextlib.contextmanager
def _preserving(link: Link, inputs: Sequence[Array]) -> Iterator[None]:
    weights, values = get_weights(link), [array.copy() for array in inputs]
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        set_weights(link, weights)
        for array, value in zip(inputs, values, strict=True):
            array[...] = value


def _scramble(link: Link, inputs: Sequence[Array], device: Device, random: np.random.Generator) -> None:
    for array in inputs:
        values = (
            random.standard_normal(array.shape)
            if array.dtype.kind == "f"
            else random.integers(0, 256, array.shape, np.uint8)
        )
        array[...] = device.xp.asarray(values.astype(array.dtype))
    for parameter in link.params(False):
        parameter.array *= random.uniform(0.8, 1.2)
        if parameter.ndim == 1:  # biases start at 0
            parameter.array += random.uniform(-0.05, 0.05)


def _close(found: np.ndarray, expected: np.ndarray) -> bool:
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * scale + 1e-6, equal_nan=True)
