"""The engine: it turns a Chainer function into a step that can be run many times, compiled where that is safe."""

import contextlib
import functools
import logging
import operator
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import Parameter, chainer
from argmax.engine.devices import Device
from argmax.engine.feeds import Feed
from argmax.engine.frontend.functions import tracing
from argmax.engine.frontend.links import global_random
from argmax.engine.graph_device import GraphDevice, KernelChoices
from argmax.engine.guards.guard import Guard
from argmax.engine.guards.overlap import Overlap
from argmax.engine.guards.plan_watch import PlanWatch, Versioned
from argmax.engine.guards.reads import Reads
from argmax.engine.guards.user_code import is_user_code
from argmax.engine.not_compilable import NotCompilableError, failures_as_reasons
from argmax.engine.optimizers.optimizer import Optimizer
from argmax.engine.plan.lowering import LOSS, lower
from argmax.engine.plan.operations import LoadedPlan, Operation, in_turn
from argmax.engine.plan.rounding import Precision, is_in_tf32, with_large_products_in_bf16, with_products_in_tf32
from argmax.engine.plan.rules.foreign import FallbackCall
from argmax.engine.programs import Program
from argmax.engine.verification.graph_check import UpdateCheck
from argmax.engine.verification.passed_checks import check_once
from argmax.engine.verification.plan_check import (
    TOLERANCE,
    TOLERANCE_IN_TF32,
    check_plan,
    require_unchanged,
    trace_program,
)
from argmax.engine.verification.traced_call import TracedCall
from argmax.errors import ArgmaxError

EngineName = Literal["auto", "compiled", "eager"]
Outputs = Mapping[str, Array]

# A function may be compiled FREE_COMPILATIONS times, and once more for each CALLS_PER_COMPILATION calls. If edits need
# more than that, eager Chainer is faster.
FREE_COMPILATIONS = 12
CALLS_PER_COMPILATION = 500

# The call at which a user's code is first traced again. It is later on a GPU, since a trace makes the host wait for it.
FIRST_RETRACE = 2
FIRST_RETRACE_ON_GPU = 256
MAX_CALLS_BETWEEN_RETRACES = 20_000

logger = logging.getLogger(__name__)


class Engine:
    """Compiles Chainer functions for a device, and falls back to eager Chainer for any that cannot be compiled.

    With `choice` at `compiled`, such a function is an error instead. With `eager`, nothing is compiled.

    Attributes:
        name: `compiled`, or `eager` once any function runs in eager Chainer.
        compiles: Whether the engine tries to compile at all.
        overlap: Tells whether a call that learns may go on in the background, until the device is next entered.
        precision: The precision of the large matrix products in functions that learn. All others are in float32.
        random: The generator that replaces NumPy's global one while a function that learns is running.
    """

    def __init__(self, choice: EngineName, device: Device, seed: int, precision: Precision = "float32") -> None:
        self.device = device
        self.precision = precision
        self.overlap = Overlap()
        self.compiles = choice != "eager"
        self.name = "compiled" if self.compiles else "eager"
        self.random = np.random.PCG64(seed)
        self._must_compile = choice == "compiled"
        self._reported_foreign_calls: set[str] = set()

    @property
    def precision_in_use(self) -> Precision:
        """The precision that updates really run in: float32 if bf16 was asked for but cannot be used."""
        return self.precision if self.name == "compiled" and self.device.has_bf16() else "float32"

    @property
    def kernel_choices(self) -> KernelChoices | None:
        """The kernels that the device has chosen by timing them, or None if it never does that."""
        return self.device.kernel_choices if isinstance(self.device, GraphDevice) else None

    def compile(self, program: Program, feed: Feed | None = None, known_as: str = "the function") -> "CompiledFunction":
        """Wrap a program as a function that is compiled at its first call. `known_as` is its name in messages.

        `feed` has operations to run just before and after each call, such as drawing its batch.
        """
        return CompiledFunction(self, program, feed or Feed(), known_as)

    def fall_back(self, known_as: str, reason: str) -> None:
        """Note that a function must run in eager Chainer, and warn if it is the first to do so.

        Raises ArgmaxError instead if the engine was set to `compiled`.
        """
        if self._must_compile:
            raise ArgmaxError(f"engine: {known_as} cannot be compiled, because {reason}. Set engine to auto or eager.")
        if self.name != "eager":
            logger.warning("%s runs in eager Chainer, which is slower, because %s.", known_as.capitalize(), reason)
        self.name = "eager"

    def apply_precision(self, known_as: str, operations: list[Operation]) -> list[Operation]:
        """The operations of a function that learns, with its large products in bfloat16 if that was asked for.

        Where the device lacks bfloat16, or no product is large enough, this warns once and returns `operations` itself.
        """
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

    def apply_tf32(self, operations: list[Operation]) -> list[Operation]:
        """The operations with their products in TF32, if that was asked for. Otherwise `operations` itself."""
        if not (isinstance(self.device, GraphDevice) and self.device.uses_tf32):
            return operations
        rounded = with_products_in_tf32(operations)
        return rounded if any(map(is_in_tf32, rounded)) else operations

    def warn_of_foreign_calls(self, known_as: str, foreign: Sequence[FallbackCall]) -> None:
        """Warn, once each, of the function nodes that have no kernel and so run through Chainer inside a plan."""
        distinct_names = dict.fromkeys(call.name for call in foreign)
        names = [name for name in distinct_names if name not in self._reported_foreign_calls]
        if names and self.name != "eager":  # after a fallback, the run has had its one warning
            seconds = sum(call.seconds for call in foreign if call.is_timed)
            cost = f", and takes about {1000 * seconds:.2g} ms a call" if seconds else ", which is slower"
            logger.warning(
                "No compiled kernel for %s: that part of %s runs through Chainer%s.", ", ".join(names), known_as, cost
            )
            self._reported_foreign_calls.update(names)


class FixedPlan(NamedTuple):
    """A compiled function that needs no Python around its calls, for a caller that joins it with other plans.

    Attributes:
        run: Makes calls of the function. On a GPU it launches a graph.
        unrecorded: The same work, in a form that can be recorded as a part of another graph.
        outputs: The arrays that each call fills, by name.
        dependencies: All that has a version which the plan depends on.
        reads: What the function read when it was traced.
    """

    run: LoadedPlan
    unrecorded: LoadedPlan
    outputs: Outputs
    dependencies: Sequence[Versioned]
    reads: Reads


class CompiledFunction:
    """A program that is ready to be called: each call runs it on what its input arrays hold at the time.

    The outputs are valid until the next call. The program is compiled at its first call, and again whenever the links
    or the code that it reads have been edited.

    Attributes:
        version: Goes up each time that it is compiled, or falls back to eager Chainer.
    """

    def __init__(self, engine: Engine, program: Program, feed: Feed, known_as: str) -> None:
        self._engine = engine
        self._program = program
        self._feed = feed
        self._known_as = known_as
        self._dependencies: list[Guard | Optimizer | KernelChoices] = list(program.guards)
        if engine.kernel_choices:
            self._dependencies.append(engine.kernel_choices)
        if program.optimizer:
            self._dependencies.append(program.optimizer)
        self._versions: list[int] | None = None  # of the dependencies, when `_run` was made
        self._run: LoadedPlan = self._run_eagerly
        self._outputs: Outputs = {}
        self._max_repeats = 1  # calls that `_run` can stand for, with no Python between them
        self._traced: TracedCall | None = None  # the trace that `_run` was compiled from
        self._fixed: FixedPlan | None = None
        self._may_compile = engine.compiles
        self._calls = 0
        self.compilations = 0
        self.version = 0
        self._calls_at_last_trace = 0
        self._next_retrace = FIRST_RETRACE_ON_GPU if engine.device.has_graphs else FIRST_RETRACE

    def __call__(self) -> Outputs:
        with self._engine.device:
            self.repeat(1)
            return self._outputs

    def repeat(self, most: int) -> int:
        """Run the function up to `most` times in one go, and return how often it ran. Call inside `with device`.

        It runs only once if Python is needed between calls, as in eager Chainer, and never more than the device's
        `max_repeats` times.
        """
        self.bring_up_to_date()
        times = min(most, self._max_repeats)
        self._calls += times
        if self._engine.overlap.is_allowed and self._program.optimizer:
            self._engine.device.start(self._run, times)
        else:
            self._run(times)
        return times

    def bring_up_to_date(self) -> None:
        """Compile the function, or trace it again, if its next call needs that. Call inside `with device`."""
        if self._is_outdated():
            self._prepare()
        if self._calls + 1 >= self._next_retrace:
            self._retrace()

    def fixed_plan(self) -> FixedPlan | None:
        """The function as a plan for others to run. None if it needs Python, or is not up to date.

        The plan stands for the function while `watch_plans` holds, and for `calls_left` calls, which the caller reports
        to `count_calls`.
        """
        return self._fixed if self._fixed and not self._is_outdated() else None

    @property
    def calls_left(self) -> int:
        """How many more calls may pass before a user's code must be traced again."""
        return max(self._next_retrace - self._calls - 1, 0) if self._program.has_user_code else sys.maxsize

    def count_calls(self, calls: int) -> None:
        """Note that the `fixed_plan` has run this many times."""
        self._calls += calls

    def _is_outdated(self) -> bool:
        self._program.check_guards()
        has_other_reads = bool(self._traced and self._traced.trace.reads.broken())
        return has_other_reads or [dependency.version for dependency in self._dependencies] != self._versions

    @tracing()
    def _prepare(self) -> None:
        """Initialize any new parameters, then compile the program or fall back to eager Chainer."""
        self._program.initialize(self._engine.random)
        if self._may_compile:
            with self._falling_back():
                self.compilations += 1
                self.version += 1
                if self.compilations > FREE_COMPILATIONS + self._calls / CALLS_PER_COMPILATION:
                    raise NotCompilableError(
                        "the Python values that it reads keep changing. Keep such a value in a float32 array, "
                        "compute with chainer.Variable(array), and write into the array"
                    )
                self._compile()
                self._calls_at_last_trace = self._calls
        self._versions = [dependency.version for dependency in self._dependencies]

    @tracing()
    def _retrace(self) -> None:
        """Trace a user's code again, to catch a change that nothing else shows, such as one inside a C extension.

        If the trace differs, the function falls back to eager Chainer. This also sets the call at which it is next
        done.
        """
        self._next_retrace += min(3 * self._next_retrace, MAX_CALLS_BETWEEN_RETRACES)
        if self._traced and self._program.has_user_code:
            remark = f". Calls since number {self._calls_at_last_trace + 1:,} may have used an outdated value"
            with self._falling_back(remark):
                require_unchanged(self._program, self._traced.trace)
        self._calls_at_last_trace = self._calls

    @contextlib.contextmanager
    def _falling_back(self, remark: str = "") -> Iterator[None]:
        """A block whose failure switches the function to eager Chainer. `remark` is added to the warning."""
        try:
            with failures_as_reasons("compiling it failed"):
                yield
        except NotCompilableError as reason:
            self._engine.fall_back(self._known_as, f"{reason}{remark}")
            self._may_compile = False
            self._traced = None
            self._fixed = None
            self.version += 1
            self._run = self._run_eagerly
            self._max_repeats = 1

    def _compile(self) -> None:
        """Trace the program, lower it to a plan, load the plan on the device, and check it against eager Chainer."""
        program = self._program
        device = self._engine.device
        feed = self._feed
        if any(parameter.dtype != np.float32 for parameter in program.parameters() if parameter.array is not None):
            raise NotCompilableError("some of its parameters are not float32")
        optimizer = program.optimizer
        fused = optimizer.fuse() if optimizer else None
        traced = trace_program(program)
        self._traced = traced
        self._engine.overlap.note_plan([guard.snapshot for guard in program.guards], traced.trace.reads)
        outputs = {name: device.zeros(value.shape, value.dtype) for name, value in traced.trace.outputs.items()}
        outputs |= feed.outputs
        gradients: dict[int, Array] = {}  # by the parameter's id

        def gradient_of(parameter: Parameter) -> Array:
            assert fused
            return gradients.setdefault(id(parameter), fused.gradient_of(parameter))

        plan = lower(traced.trace, outputs, gradient_of if fused else None)
        if optimizer and fused:
            plan.operations += fused.plan(optimizer.rate, optimizer.updates, optimizer.gradient_norm)
        without_feed = device.load(plan.operations)
        check_plan(program, traced, without_feed, outputs)
        # A graph would run a user's Python only once, and so freeze whatever it counts or draws.
        calls_user_code = program.opaque or any(is_user_code(call.module) for call in plan.foreign)
        is_graph = device.has_graphs and not calls_user_code

        def load_unrecorded(operations: list[Operation]) -> LoadedPlan:
            is_loaded = operations is plan.operations and not (feed.before or feed.after)
            run = without_feed if is_loaded else device.load([*feed.before, *operations, *feed.after])
            return self._with_engine_random(run) if plan.foreign and optimizer else run

        def recorded(run: LoadedPlan) -> LoadedPlan:
            return self._as_graph(run) if is_graph else run

        final = self._engine.apply_precision(self._known_as, plan.operations) if optimizer else plan.operations
        final = self._engine.apply_tf32(final)
        unrecorded = load_unrecorded(final)
        run = recorded(unrecorded)

        def check_on_card() -> bool:
            if not optimizer:
                tolerance = TOLERANCE if final is plan.operations else TOLERANCE_IN_TF32
                check_plan(program, traced, run, outputs, "CUDA graph", tolerance)
                return True
            check = UpdateCheck(program, optimizer, traced.trace, feed, outputs, gradients, self._trial)
            # Rounded products hide small mistakes, so the same plan is checked in float32 first.
            if final is not plan.operations and not check(recorded(load_unrecorded(plan.operations)), plan.operations):
                return False
            return check(run, final)

        if isinstance(device, GraphDevice):
            check_once(device, [*feed.before, *final, *feed.after], check_on_card)
        self._engine.warn_of_foreign_calls(self._known_as, plan.foreign)
        self._run = self._keeping_variables(run, traced, outputs) if traced.kept_variables else run
        self._outputs = outputs
        needs_python = feed.needs_host or plan.foreign or program.reads_counters or traced.trace.reads.needs_python
        self._max_repeats = 1 if needs_python else device.max_repeats
        fixed = FixedPlan(run, unrecorded, outputs, self._dependencies, traced.trace.reads)
        self._fixed = None if needs_python or traced.kept_variables else fixed

    @contextlib.contextmanager
    def _trial(self) -> Iterator[None]:
        """A block after which the program's state, the feed's arrays and the engine's generator are restored."""
        random_state = self._engine.random.state
        try:
            with self._program.trial(extra_arrays=self._feed.state()):
                yield
        finally:
            self._engine.random.state = random_state

    def _as_graph(self, run: LoadedPlan) -> LoadedPlan:
        """Record one call of `run` as a CUDA graph, and return a plan that launches the graph once for each repeat.

        So nothing is left to record later in the run, where a failure could not fall back to eager Chainer.
        """
        device = self._engine.device
        with self._trial():
            graph = device.capture(run)
            graph()  # CuPy hands a graph to the driver only at its first launch, and that can fail too
            device.synchronize()
        return in_turn([graph])

    def _with_engine_random(self, run: LoadedPlan) -> LoadedPlan:
        def run_seeded(times: int = 1) -> None:
            with global_random(self._engine.random):
                run(times)

        return run_seeded

    def _keeping_variables(self, run: LoadedPlan, traced: TracedCall, outputs: Outputs) -> LoadedPlan:
        """Wrap `run` so that it leaves on the links the variables that eager Chainer would, as with `self.h = h`.

        `traced` names the links' attributes to set, and the variables hold the plan's arrays in `outputs`.
        """
        variables = {name: chainer.Variable(outputs[name], requires_grad=False) for name in traced.kept_variables}

        def run_and_keep(times: int = 1) -> None:
            for name, (link, attribute) in traced.kept_variables.items():
                setattr(link, attribute, variables[name])
            for guard in self._program.guards:
                guard.accept_changes(invalidates_plans=False)
            run(times)

        return run_and_keep

    def _run_eagerly(self, times: int = 1) -> None:
        for _ in range(times):
            self._outputs = self._step_eagerly()
            for guard in self._program.guards:
                guard.accept_changes(invalidates_plans=True)

    @functools.cached_property
    def _loaded_feed(self) -> tuple[LoadedPlan, LoadedPlan]:
        """The operations that go before and after each call, such as drawing its batch, loaded for eager calls."""
        return self._engine.device.load(self._feed.before), self._engine.device.load(self._feed.after)

    def _step_eagerly(self) -> Outputs:
        program = self._program
        before, after = self._loaded_feed
        before()
        with global_random(self._engine.random) if program.optimizer else contextlib.nullcontext():
            variables = program()
            outputs = {name: variable.array.copy() for name, variable in variables.items()}
            if program.optimizer:
                program.optimizer.step_eagerly(variables[LOSS])
        for name, array in self._feed.outputs.items():
            array[...] = outputs[name]
        after()
        return outputs


def watch_plans(functions: Sequence[CompiledFunction], previous: PlanWatch | None = None) -> PlanWatch:
    """A check of whether each of these functions still has the `fixed_plan` that it has now, or still has none."""
    plans = [plan for function in functions if (plan := function.fixed_plan())]
    dependencies = [dependency for plan in plans for dependency in plan.dependencies]
    return PlanWatch([*functions, *dependencies], [plan.reads for plan in plans], previous)
