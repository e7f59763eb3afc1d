"""The engine: it turns a Chainer function into a step that can be run many times, compiled where that is safe."""

import contextlib
import functools
import logging
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import chainer
from argmax.engine.devices import Device
from argmax.engine.feeds import Feed
from argmax.engine.frontend.functions import tracing
from argmax.engine.frontend.links import global_random
from argmax.engine.guards.guard import Guard
from argmax.engine.not_compilable import NotCompilableError, failures_as_reasons
from argmax.engine.optimizers.optimizer import Optimizer
from argmax.engine.plan.lowering import LOSS, lower
from argmax.engine.plan.operations import Operation, Run
from argmax.engine.plan.rounding import Precision, with_large_products_in_bf16
from argmax.engine.plan.rules.foreign import ForeignCall
from argmax.engine.programs import Program
from argmax.engine.verification.graph_check import check_graph
from argmax.engine.verification.probing import Recording, check_plan, probe, record, require_alike
from argmax.errors import ArgmaxError

EngineName = Literal["auto", "compiled", "eager"]
Outputs = Mapping[str, Array]

FREE_COMPILATIONS = 12  # of one step, after edits
CALLS_FOR_A_COMPILATION = 500  # each further one must serve this many, or plain Chainer would be faster
FIRST_AUDIT, FIRST_AUDIT_OF_A_GRAPH = 2, 256  # calls; an audit makes the host wait for a GPU
MOST_CALLS_BETWEEN_AUDITS = 20_000

logger = logging.getLogger(__name__)


class Engine:
    """Compiles functions for a device. With `choice` at `compiled`, one that cannot be compiled is an error.

    Attributes:
        name: `compiled`, or `eager` once any function runs in plain Chainer.
        is_undisturbed: Set while no other code can reach the links. Calls then look for no edits, and one that learns
            may go on beside its caller, until the device is next entered.
        precision: Of the large products in the functions that learn. All others are in float32.
        random: What NumPy's global generator is replaced by while something learns.
    """

    def __init__(self, choice: EngineName, device: Device, seed: int, precision: Precision = "float32") -> None:
        self.device = device
        self.precision = precision
        self.guards_are_off = False
        self.compiles = choice != "eager"
        self.name = "compiled" if self.compiles else "eager"
        self.random = np.random.PCG64(seed)
        self._insists = choice == "compiled"
        self._reported: set[str] = set()

    @property
    def precision_in_use(self) -> Precision:
        """float32 wherever bf16 was asked for and cannot serve."""
        return self.precision if self.name == "compiled" and self.device.has_bf16() else "float32"

    def compile(self, program: Program, feed: Feed | None = None, known_as: str = "the function") -> "CompiledFunction":
        """`known_as` names it in messages."""
        return CompiledFunction(self, program, feed or Feed(), known_as)

    def fall_back(self, known_as: str, reason: str) -> None:
        """Say, once, that something runs in plain Chainer."""
        if self._insists:
            raise ArgmaxError(f"engine: {known_as} cannot be compiled, because {reason}. Set engine to auto or eager.")
        if self.name != "eager":
            logger.warning("%s runs in eager Chainer, which is slower, because %s.", known_as.capitalize(), reason)
        self.name = "eager"

    def in_precision(self, known_as: str, operations: list[Operation]) -> list[Operation]:
        """The plan of a function that learns. Where bf16 is asked for and cannot serve, say so once, and leave it."""
        if self.precision == "float32":
            return operations
        rounded = with_large_products_in_bf16(operations)
        if not self.device.has_bf16():
            reason = "this GPU is older than Ampere" if self.device.has_graphs else "this CPU lacks AVX512-BF16"
        elif all(map(operator.is_, rounded, operations)):
            reason = "its products are too small to gain from it"
        else:
            return rounded
        logger.warning("precision is bf16, but %s goes on in float32, because %s.", known_as, reason)
        self.precision = "float32"
        return operations

    def report(self, known_as: str, foreign: Sequence[ForeignCall]) -> None:
        """Name, once, the functions that run through Chainer in the middle of a plan."""
        names = [name for name in dict.fromkeys(call.name for call in foreign) if name not in self._reported]
        if names and self.name != "eager":  # after a fallback, the run has had its one warning
            seconds = sum(call.seconds for call in foreign if call.is_timed)
            cost = f", and takes about {1000 * seconds:.2g} ms a call" if seconds else ", which is slower"
            logger.warning(
                "No compiled kernel for %s: that part of %s runs through Chainer%s.", ", ".join(names), known_as, cost
            )
            self._reported.update(names)


class CompiledFunction:
    """Calling it runs the function on what the inputs now hold, and gives outputs that are valid until the next call.

    It is compiled at its first call, and again whenever the links or the code that it reads have been edited.
    """

    def __init__(self, engine: Engine, program: Program, feed: Feed, known_as: str) -> None:
        self._engine = engine
        self._program = program
        self._feed = feed
        self._known_as = known_as
        self._sources_of_change: list[Guard | Optimizer] = [*program.guards, *filter(None, [program.learn])]
        self._versions: list[int] | None = None  # of those, when `_run` was made
        self._run: Run = self._run_in_chainer
        self._outputs: Outputs = {}
        self._most_at_once = 1  # calls that `_run` can stand for, with no Python between them
        self._recording: Recording | None = None  # that `_run` was compiled from
        self._may_compile = engine.compiles
        self._calls = 0
        self._compilations = 0
        self._last_trace = 0  # the calls before it
        self._next_audit = FIRST_AUDIT_OF_A_GRAPH if engine.device.has_graphs else FIRST_AUDIT

    def __call__(self) -> Outputs:
        with self._engine.device:
            self.repeat(1)
            return self._outputs

    def repeat(self, most: int) -> int:
        """Do up to `most` calls in one, and give how many that was. Call it inside `with device`."""
        if not self._engine.guards_are_off:
            self._program.check_guards()
        if [source.version for source in self._sources_of_change] != self._versions:
            self._prepare()
        if self._calls + 1 >= self._next_audit:
            self._audit()
        times = min(most, self._most_at_once)
        self._calls += times
        if self._engine.guards_are_off and self._program.learn:
            self._engine.device.start(self._run, times)
        else:
            self._run(times)
        return times

    @tracing()
    def _prepare(self) -> None:
        self._program.initialize(self._engine.random)
        if self._may_compile:
            with self._falling_back():
                self._compilations += 1
                if self._compilations > FREE_COMPILATIONS + self._calls / CALLS_FOR_A_COMPILATION:
                    raise NotCompilableError(
                        "the Python values that it reads keep changing. Keep such a value in a float32 array, and "
                        "write into that"
                    )
                self._compile()
                self._last_trace = self._calls
        self._versions = [source.version for source in self._sources_of_change]

    @tracing()
    def _audit(self) -> None:
        """Trace a user's code again now and then, for what it reads that no watch can see, such as a clock."""
        self._next_audit += min(3 * self._next_audit, MOST_CALLS_BETWEEN_AUDITS)
        if self._recording and self._program.has_users_code:
            doubt = f". Calls since number {self._last_trace + 1:,} may have used an outdated value"
            with self._falling_back(doubt), self._program.trial():
                require_alike(self._recording.trace, record(self._program).trace)
        self._last_trace = self._calls

    @contextlib.contextmanager
    def _falling_back(self, remark: str = "") -> Iterator[None]:
        try:
            with failures_as_reasons("compiling it failed"):
                yield
        except NotCompilableError as reason:
            self._engine.fall_back(self._known_as, f"{reason}{remark}")
            self._may_compile, self._recording = False, None
            self._run, self._most_at_once = self._run_in_chainer, 1

    def _compile(self) -> None:
        program, device, feed = self._program, self._engine.device, self._feed
        if any(parameter.dtype != np.float32 for parameter in program.parameters() if parameter.array is not None):
            raise NotCompilableError("some of its parameters are not float32")
        optimizer = program.learn
        fused = optimizer.fuse() if optimizer else None
        self._recording = recording = probe(program)
        outputs = {name: device.zeros(value.shape, value.dtype) for name, value in recording.trace.outputs.items()}
        outputs |= feed.outputs
        plan = lower(recording.trace, outputs, fused.gradient_of if fused else None)
        if optimizer and fused:
            plan.operations += fused.plan(optimizer.rate, optimizer.updates, optimizer.gradient_norm)
        alone = device.load(plan.operations)
        check_plan(program, recording.trace, alone, outputs)

        def runnable(operations: list[Operation]) -> Run:
            is_alone = operations is plan.operations and not (feed.before or feed.after)
            run = alone if is_alone else device.load([*feed.before, *operations, *feed.after])
            run = self._with_own_random(run) if plan.foreign and optimizer else run
            return self._as_graphs(run) if is_graph else run

        # The checks are of the plan in float32, since bfloat16's rounding would hide mistakes.
        is_graph = device.has_graphs and not program.opaque
        final = self._engine.in_precision(self._known_as, plan.operations) if optimizer else plan.operations
        run = runnable(final)
        if is_graph and optimizer:
            exact = run if final is plan.operations else runnable(plan.operations)
            check_graph(exact, self._step_in_chainer, optimizer, self._trial)
        self._engine.report(self._known_as, plan.foreign)
        self._run = self._keeping_variables(run, recording, outputs) if recording.kept else run
        self._outputs = outputs
        needs_python = feed.needs_host or plan.foreign or program.reads_counters
        self._most_at_once = 1 if needs_python else device.most_at_once

    @contextlib.contextmanager
    def _trial(self) -> Iterator[None]:
        random = self._engine.random.state
        with self._program.trial(more=self._feed.state()):
            yield
        self._engine.random.state = random

    def _as_graphs(self, run: Run) -> Run:
        """Each number of times is a graph of its own. That of one is recorded now, and others when needed."""

        @functools.cache
        def graph(times: int) -> Callable[[], None]:
            with self._trial():
                return self._engine.device.capture(functools.partial(run, times))

        graph(1)
        return lambda times=1: graph(times)()

    def _with_own_random(self, run: Run) -> Run:
        def run_seeded(times: int = 1) -> None:
            with global_random(self._engine.random):
                run(times)

        return run_seeded

    def _keeping_variables(self, run: Run, recording: Recording, outputs: Outputs) -> Run:
        """Leave on the links the variables that plain Chainer would leave there."""
        variables = {name: chainer.Variable(outputs[name], requires_grad=False) for name in recording.kept}

        def run_and_keep(times: int = 1) -> None:
            for name, (link, attribute) in recording.kept.items():
                setattr(link, attribute, variables[name])
            for watch in self._program.guards:
                watch.accept(matters=False)
            run(times)

        return run_and_keep

    def _run_in_chainer(self, times: int = 1) -> None:
        for _ in range(times):
            self._outputs = self._step_in_chainer()
            for watch in self._program.guards:
                watch.accept(matters=True)

    @functools.cached_property
    def _feed_alone(self) -> tuple[Run, Run]:
        return self._engine.device.load(self._feed.before), self._engine.device.load(self._feed.after)

    def _step_in_chainer(self) -> Outputs:
        program, (before, after) = self._program, self._feed_alone
        before()
        with global_random(self._engine.random) if program.learn else contextlib.nullcontext():
            variables = program()
            outputs = {name: variable.array.copy() for name, variable in variables.items()}
            if program.learn:
                program.learn.step_in_chainer(variables[LOSS])
        for name, array in self._feed.outputs.items():
            array[...] = outputs[name]
        after()
        return outputs
