"""`JoinedPass`: a policy's compiled forward pass, between arrays that stay on its device."""

import numpy as np

from argmax.agents.acting.policy import Policy, spans_of
from argmax.engine.arrays import Array, as_words
from argmax.engine.engine import CompiledFunction, FixedPlan
from argmax.engine.plan.operations import LoadedPlan, Operation
from argmax.engine.plan.routines import in_blocks, in_parallel
from argmax.engine.plan.translation import routine


class JoinedPass:
    """The plans that do what `Policy.run` does, with the very same compiled functions.

    Args:
        sample: Observations on the host, as many as in `observations`, to compile the network with.

    Attributes:
        outputs: The arrays that the plans fill, by the names in `PolicyOutputs`. The first `refresh` makes them.
        functions: The compiled functions, one for each call that the plans make.
        plans: To be run in order.
    """

    def __init__(self, policy: Policy, observations: Array, states: Array | None, noisy: bool, sample: np.ndarray):
        self.outputs: dict[str, Array] = {}
        self.functions: list[CompiledFunction] = []
        self.plans: list[LoadedPlan] = []
        self.policy = policy
        self._observations = observations
        self._states = states
        self._noisy = noisy
        self._sample = sample
        self._fixed: list[FixedPlan] = []

    def refresh(self) -> bool:
        """Compile the network if need be, and tell whether `plans` can stand for it. Call inside `with device`."""
        spans = spans_of(len(self._sample))
        passes = [self.policy.loaded_pass(self._sample[span], None, self._noisy) for span in spans]
        self.functions = [one.function for one in passes]
        for function in self.functions:
            function.bring_up_to_date()
        fixed = [plan for function in self.functions if (plan := function.fixed_plan())]
        if len(fixed) < len(passes) or not self._has_room_for(fixed[0]):
            return False
        if list(map(id, fixed)) != list(map(id, self._fixed)):
            load = self.policy.device.load
            self._fixed = fixed
            self.plans = []
            for span, one, plan in zip(spans, passes, fixed, strict=True):
                before = [_copy(self._observations[span], one.observations.array)]
                if one.states and self._states is not None:
                    before.append(_copy(self._states[span], one.states.array))
                after = [_copy(plan.outputs[name], output[span]) for name, output in self.outputs.items()]
                self.plans += [load(before), plan.unrecorded, load(after)]
        return True

    def _has_room_for(self, plan: FixedPlan) -> bool:
        """Whether `outputs` fit the plan's, which an edit to the network may change. The first call makes them."""
        shapes = {name: (len(self._sample), *array.shape[1:]) for name, array in plan.outputs.items()}
        self.outputs = self.outputs or {name: self.policy.device.zeros(shape) for name, shape in shapes.items()}
        is_float32 = all(array.dtype == np.float32 for array in plan.outputs.values())
        return is_float32 and shapes == {name: array.shape for name, array in self.outputs.items()}


def _copy(source: Array, target: Array) -> Operation:
    """An operation that copies as many rows as both arrays have."""
    rows = min(len(source), len(target))
    return routine(_copy_rows, as_words(source[:rows], rows), as_words(target[:rows], rows))


def _copy_rows(source: Array, target: Array) -> None:
    for row in in_blocks(len(source)):
        for word in in_parallel(source.shape[1]):
            target[row, word] = source[row, word]
