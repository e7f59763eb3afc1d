"""The engine: it turns a Chainer function into a step that can be run many times, compiled where that is safe."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from argmax.engine.arrays import Array
from argmax.engine.chainer_loader import chainer
from argmax.engine.devices import Device
from argmax.engine.functions import rehearsal
from argmax.engine.graph_check import check_graph
from argmax.engine.links import global_random
from argmax.engine.optimizer import Optimizer
from argmax.engine.plan.lowering import LOSS, lower
from argmax.engine.plan.rules.foreign import ForeignCall
from argmax.engine.probing import Recording, check_plan, probe, record, require_alike
from argmax.engine.programs import Program
from argmax.engine.refusals import NotCompilableError, failures_as_reasons
from argmax.engine.watching import Watch
from argmax.errors import ArgmaxError

EngineName = Literal["auto", "compiled", "eager"]
Outputs = Mapping[str, Array]

FREE_COMPILATIONS = 12  # of one step, after edits
CALLS_FOR_A_COMPILATION = 500  # each further one must serve this many, or plain Chainer would be faster
FIRST_AUDIT, FIRST_AUDIT_OF_A_GRAPH = 2, 256  # calls; an audit makes the host wait for a GPU
MOST_CALLS_BETWEEN_AUDITS = 20_000

logger = logging.getLogger(__name__)


class Feed:
    """Work on the device that comes before and after a function, and so belongs in its CUDA graph. By default, none."""

    def fill(self) -> None:
        """Give the inputs their next values."""

    def drain(self, outputs: Outputs) -> None:
        """Make use of the outputs."""

    def trial(self) -> contextlib.AbstractContextManager[object]:
        """A block after which it is as if `fill` and `drain` had not been called."""
        return contextlib.nullcontext()


class Engine:
    """Compiles functions for a device. With `choice` at `compiled`, one that cannot be compiled is an error.

    Attributes:
        name: `compiled`, or `eager` once any function runs in plain Chainer.
        random: What NumPy's global generator is replaced by while something learns.
    """

    def __init__(self, choice: EngineName, device: Device, seed: int) -> None:
        self.device = device
        self.compiles = choice != "eager"
        self.name = "compiled" if self.compiles else "eager"
        self.random = np.random.PCG64(seed)
        self._insists = choice == "compiled"
        self._reported: set[str] = set()

    def compile(self, program: Program, feed: Feed | None = None, known_as: str = "the function") -> "Step":
        """`known_as` names it in messages."""
        return Step(self, program, feed or Feed(), known_as)

    def give_up(self, known_as: str, reason: str) -> None:
        """Say, once, that something runs in plain Chainer."""
        if self._insists:
            raise ArgmaxError(f"engine: {known_as} cannot be compiled, because {reason}. Set engine to auto or eager.")
        if self.name != "eager":
            logger.warning("%s runs in eager Chainer, which is slower, because %s.", known_as.capitalize(), reason)
        self.name = "eager"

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


class Step:
    """Calling it runs the function on what the inputs now hold, and gives outputs that are valid until the next call.

    It is compiled at its first call, and again whenever the links or the code that it reads have been edited.
    """

    def __init__(self, engine: Engine, program: Program, feed: Feed, known_as: str) -> None:
        self._engine = engine
        self._program = program
        self._feed = feed
        self._known_as = known_as
        self._sources_of_change: list[Watch | Optimizer] = [*program.watches, *filter(None, [program.learn])]
        self._versions: list[int] | None = None  # of those, when `_run` was made
        self._run: Callable[[], Outputs] = self._run_in_chainer
        self._recording: Recording | None = None  # that `_run` was compiled from
        self._may_compile = engine.compiles
        self._calls = 0
        self._compilations = 0
        self._last_trace = 0  # the calls before it
        self._next_audit = FIRST_AUDIT_OF_A_GRAPH if engine.device.has_graphs else FIRST_AUDIT

    def __call__(self) -> Outputs:
        with self._engine.device:
            self._program.take_in_edits()
            if [source.version for source in self._sources_of_change] != self._versions:
                self._prepare()
            self._calls += 1
            if self._calls == self._next_audit:
                self._audit()
            return self._run()

    @rehearsal()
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
                self._run, self._last_trace = self._compile(), self._calls
        self._versions = [source.version for source in self._sources_of_change]

    @rehearsal()
    def _audit(self) -> None:
        """Trace a user's code again now and then, for what it reads that no watch can see, such as a clock."""
        self._next_audit += min(3 * self._next_audit, MOST_CALLS_BETWEEN_AUDITS)
        if self._recording and self._program.has_users_code:
            doubt = f". Calls since number {self._last_trace + 1:,} may have used an outdated value"
            with self._falling_back(doubt), self._program.trial():
                require_alike(self._recording.trace, record(self._program).trace)
        self._last_trace = self._calls - 1

    @contextlib.contextmanager
    def _falling_back(self, remark: str = "") -> Iterator[None]:
        try:
            with failures_as_reasons("compiling it failed"):
                yield
        except NotCompilableError as reason:
            self._engine.give_up(self._known_as, f"{reason}{remark}")
            self._may_compile, self._recording, self._run = False, None, self._run_in_chainer

    def _compile(self) -> Callable[[], Outputs]:
        program, device, feed = self._program, self._engine.device, self._feed
        if any(parameter.dtype != np.float32 for parameter in program.parameters() if parameter.array is not None):
            raise NotCompilableError("some of its parameters are not float32")
        optimizer = program.learn
        fused = optimizer.fuse() if optimizer else None
        self._recording = recording = probe(program)
        outputs = {name: device.zeros(value.shape, value.dtype) for name, value in recording.trace.outputs.items()}
        plan = lower(recording.trace, outputs, fused.gradient_of if fused else None)
        if optimizer and fused:
            plan.operations += fused.plan(optimizer.rate, optimizer.updates, optimizer.gradient_norm)
        run_plan = device.load(plan.operations)
        check_plan(program, recording.trace, run_plan, outputs)
        if plan.foreign and program.learn:
            run_plan = self._with_own_random(run_plan)

        def work() -> Outputs:
            feed.fill()
            run_plan()
            feed.drain(outputs)
            return outputs

        run = self._as_graph(work) if device.has_graphs and not program.opaque else work
        self._engine.report(self._known_as, plan.foreign)
        return self._keeping_variables(run, recording, outputs) if recording.kept else run

    def _as_graph(self, work: Callable[[], Outputs]) -> Callable[[], Outputs]:
        @contextlib.contextmanager
        def trial() -> Iterator[None]:
            random = self._engine.random.state
            with self._program.trial(), self._feed.trial():
                yield
            self._engine.random.state = random

        with trial():
            graph = self._engine.device.capture(work)
        if self._program.learn:
            check_graph(graph, self._step_in_chainer, self._program.learn, trial)
        return graph

    def _with_own_random(self, run: Callable[[], None]) -> Callable[[], None]:
        def run_seeded() -> None:
            with global_random(self._engine.random):
                run()

        return run_seeded

    def _keeping_variables(
        self, run: Callable[[], Outputs], recording: Recording, outputs: Outputs
    ) -> Callable[[], Outputs]:
        """Leave on the links the variables that plain Chainer would leave there."""
        variables = {name: chainer.Variable(outputs[name], requires_grad=False) for name in recording.kept}

        def run_and_keep() -> Outputs:
            for name, (link, attribute) in recording.kept.items():
                setattr(link, attribute, variables[name])
            for watch in self._program.watches:
                watch.accept(matters=False)
            return run()

        return run_and_keep

    def _run_in_chainer(self) -> Outputs:
        outputs = self._step_in_chainer()
        for watch in self._program.watches:
            watch.accept(matters=True)
        return outputs

    def _step_in_chainer(self) -> Outputs:
        program = self._program
        self._feed.fill()
        with global_random(self._engine.random) if program.learn else contextlib.nullcontext():
            variables = program()
            outputs = {name: variable.array.copy() for name, variable in variables.items()}
            if program.learn:
                program.learn.step_in_chainer(variables[LOSS])
        self._feed.drain(outputs)
        return outputs
