"""`JointStep`: gathers the compiled forms of storing, scoring and acting, and joins them into single calls."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from argmax.agents.acting.actor import Actor
from argmax.agents.acting.compiled.actor import ActingArrays, CompiledActor, Memories
from argmax.agents.acting.compiled.joined_pass import JoinedPass
from argmax.agents.acting.exploration import Exploration
from argmax.agents.learning.learner import Learner
from argmax.engine.arrays import fill_from_host, to_numpy
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Joined
from argmax.engine.engine import watch_plans
from argmax.engine.guards.plan_watch import PlanWatch
from argmax.engine.plan.operations import LoadedPlan, Operation
from argmax.envs.base import Transitions
from argmax.envs.step_arrays import StepArrays
from argmax.replay.storage.device_arrays import NewSteps
from argmax.training.driver.native.supervisor import BAD_STEP, DUE, EXPLORATION, NO_CHOICE, STEP, Supervisor
from argmax.training.logs.episode_returns import CompiledStatistics, EpisodeStatistics


class NeedsPythonError(Exception):
    """Some part of a joint step has no compiled form, so the plain path must take the steps."""


class Calls(NamedTuple):
    """The native calls of a joint step. A call that acts is followed by the updates that fall due.

    Attributes:
        store_and_act: The usual one. The others are its two halves, for where the loop pauses.
    """

    store_and_act: Joined
    store: Joined
    act: Joined


class JointStep:
    """All the work between two steps of the environments, as compiled code that borrows the agent's state.

    Each part is asked for its compiled form. Making the step raises `NeedsPythonError` if one has none, and so does
    `refresh`. Call every method inside `with device`.

    Attributes:
        calls: Valid after `refresh`, while the `watch` holds and for `steps_left` joint steps.
        has_update: Whether the calls can run the update.
    """

    calls: Calls
    watch: PlanWatch

    def __init__(
        self, actor: Actor, exploration: Exploration, learner: Learner, arrays: StepArrays, scores: EpisodeStatistics
    ) -> None:
        policy = actor.policy
        device = policy.device
        self.is_masked = learner.replay.has_masks
        if not exploration.has_routine or arrays.has_masks != self.is_masked:
            raise NeedsPythonError
        self.supervisor = Supervisor(arrays, learner, device)
        port = self.supervisor.port
        self._policy = policy
        self._learner = learner
        self._arrays = arrays
        self._memories = Memories(len(arrays.actions), policy.state_size, device) if policy.state_size else None
        states = self._memories.current if self._memories else None
        self._forward = JoinedPass(policy, port[arrays.observations], states, True, arrays.observations)
        if not self._forward.refresh():
            raise NeedsPythonError
        self.actor = CompiledActor(actor, exploration, self._acting_arrays(), self._memories, self._forward)
        if not (storing := learner.replay.compiled_storing(self._new_steps())):
            raise NeedsPythonError
        self.storing = storing
        if (after_storing := learner.after_storing(storing, self._next_pass)) is None:
            raise NeedsPythonError
        flags = (self.supervisor.is_taken, self.supervisor.has_ended)
        step = port[self.supervisor.orders][STEP : STEP + 1]
        self.scores = CompiledStatistics(scores, port[arrays.scores], *flags, step, device)
        self._passes = [self._forward, *(stage for stage in after_storing if isinstance(stage, JoinedPass))]
        others = [stage for stage in after_storing if isinstance(stage, Borrower)]
        self._borrowers = [self.actor, storing, self.scores, *others]
        if not all(forward.refresh() for forward in self._passes[1:]):
            raise NeedsPythonError
        checking = self.supervisor.checking(self.actor.observations)
        finishing = [*self.scores.operations(), *self.actor.finishing_operations(*flags)]
        reporting = self.supervisor.reporting(storing.rewards, self.actor.exploration.random, self.scores)
        self._storing_stages = self._loaded([checking, storing, *after_storing, finishing])
        self._acting_stages = self._loaded([self._forward, self.actor, [reporting]])
        self.steps_left = 0
        self._joined: list[LoadedPlan | None] = []  # the plans that `calls` were made of

    def refresh(self) -> None:
        """Bring the compiled functions up to date, and join them anew if any has been compiled again."""
        self.steps_left = 0
        if not all(forward.refresh() for forward in self._passes):
            raise NeedsPythonError
        functions = [function for forward in self._passes for function in forward.functions]
        update = self._learner.compiled_update
        fixed = update.fixed_plan()
        self.has_update = fixed is not None
        self.watch = watch_plans([*functions, update], self.watch if self._joined else None)
        storing = _plans(self._storing_stages)
        acting = _plans(self._acting_stages)
        then = fixed.run if fixed else None
        if list(map(id, self._joined)) != list(map(id, [*storing, *acting, then])):
            self._join(storing, acting, then)
            self._joined = [*storing, *acting, then]
        self.steps_left = max(min(function.calls_left for function in functions) // len(functions), 1)

    def count_steps(self, joint_steps: int) -> None:
        """Tell the network's compiled functions that so many joint steps have called them."""
        for forward in self._passes:
            for function in forward.functions:
                function.count_calls(joint_steps)

    def borrow(self, actions: np.ndarray | None) -> None:
        """Take over the state of the agent and of the episodes. `actions` are those of a step that is under way."""
        port = self.supervisor.port
        self._learner.replay.prepare()
        for borrower in self._borrowers:
            borrower.borrow()
        self._learner.replay.borrower = self.storing
        fill_from_host(port[self.supervisor.report], 0)
        if actions is not None:
            self._arrays.actions[...] = actions
            fill_from_host(port[self._arrays.actions], actions)
            fill_from_host(self.actor.observations, self._arrays.observations)
            fill_from_host(self.actor.masks, self._arrays.masks)

    def hand_back(self) -> None:
        """Give the state back to its owners."""
        self._learner.replay.borrower = None
        for borrower in self._borrowers:
            borrower.hand_back()

    def take_back_noise(self) -> None:
        """Undo the NoisyNet draws of a call that chose no actions."""
        if self._policy.is_noisy:
            self._policy.noisy_passes -= len(self._forward.functions)

    def transitions(self) -> Transitions:
        """The joint step that the environments have just finished, for the plain path to store."""
        arrays = self._arrays
        extras = self.storing.ring.steps.extras
        return Transitions(
            observations=to_numpy(self.actor.observations),
            actions=arrays.actions.copy(),
            rewards=arrays.rewards.copy(),
            next_observations=arrays.next_observations.copy(),
            terminated=arrays.terminated.copy(),
            truncated=arrays.truncated.copy(),
            life_lost=arrays.life_lost.copy(),
            streams=np.flatnonzero(arrays.is_step).tolist(),
            masks=to_numpy(self.actor.masks) if self.is_masked else None,
            next_masks=arrays.next_masks.copy() if arrays.has_masks else None,
            raw_rewards=arrays.scores.copy(),
            extras={name: to_numpy(array) for name, array in extras.items()},
        )

    def _acting_arrays(self) -> ActingArrays:
        arrays = self._arrays
        port = self.supervisor.port
        report = port[self.supervisor.report]
        return ActingArrays(
            observations=port[arrays.observations],
            masks=port[arrays.masks] if self.is_masked else None,
            will_step=port[arrays.will_step],
            level=port[self.supervisor.levels][EXPLORATION : EXPLORATION + 1],
            actions=port[arrays.actions],
            is_halted=report[BAD_STEP : BAD_STEP + 1],
            has_failed=report[NO_CHOICE : NO_CHOICE + 1],
        )

    def _new_steps(self) -> NewSteps:
        arrays = self._arrays
        port = self.supervisor.port
        memories = self._memories
        return NewSteps(
            is_stored=self.supervisor.is_stored,
            observations=self.actor.observations,
            masks=self.actor.masks,
            actions=port[arrays.actions],
            rewards=port[self.supervisor.rewards],
            next_observations=port[arrays.next_observations],
            next_masks=port[arrays.next_masks],
            terminated=port[arrays.terminated],
            truncated=port[arrays.truncated],
            life_lost=port[arrays.life_lost],
            extras={"states": memories.before, "next_states": memories.after} if memories else {},
        )

    def _next_pass(self) -> JoinedPass:
        observations = self._arrays.next_observations
        states = self._memories.after if self._memories else None
        return JoinedPass(self._policy, self.supervisor.port[observations], states, False, observations)

    def _loaded(self, stages: Sequence[Borrower | JoinedPass | list[Operation]]) -> list[LoadedPlan | JoinedPass]:
        """The stages, with all the operations between two forward passes loaded as one plan."""
        loaded: list[LoadedPlan | JoinedPass] = []
        operations: list[Operation] = []
        for stage in (*stages, None):
            if isinstance(stage, Borrower | list):
                operations += stage.operations() if isinstance(stage, Borrower) else stage
                continue
            loaded += [self._policy.device.load(operations)] if operations else []
            loaded += [stage] if stage else []
            operations = []
        return loaded

    def _join(self, storing: list[LoadedPlan], acting: list[LoadedPlan], update: LoadedPlan | None) -> None:
        device = self._policy.device
        report = self.supervisor.port[self.supervisor.report]
        due = self.supervisor.report[DUE:]
        noisy_passes = self._policy.noisy_passes
        fill_from_host(report, 1)  # a GPU runs what it records, and `BAD_STEP` makes that change nothing
        try:
            whole = device.join([*storing, *acting], update, due)
            self.calls = Calls(whole, device.join(storing, None, due), device.join(acting, update, due))
        finally:
            fill_from_host(report, 0)
            self._policy.noisy_passes = noisy_passes


def _plans(stages: Sequence[LoadedPlan | JoinedPass]) -> list[LoadedPlan]:
    return list(itertools.chain.from_iterable(one.plans if isinstance(one, JoinedPass) else [one] for one in stages))
