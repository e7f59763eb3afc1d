"""What `Actor.explore` and `Actor.finish_steps` do, as routines."""

import math
from dataclasses import dataclass

import numpy as np

from argmax.agents.acting.actor import Actor
from argmax.agents.acting.compiled.exploration import CompiledExploration
from argmax.agents.acting.compiled.joined_pass import JoinedPass
from argmax.agents.acting.exploration import Exploration
from argmax.engine.arrays import Array, as_words, fill_from_host, to_numpy
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_blocks, in_parallel
from argmax.engine.plan.translation import routine

NO_MEMBER = -1


@dataclass(frozen=True)
class ActingArrays:
    """The device's arrays from which compiled code acts, with a row for each environment.

    Attributes:
        masks: None if all actions are legal.
        level: One number: the explorer's level at the present step.
        is_halted: One flag. While it is set, acting changes nothing.
        has_failed: One flag, which acting sets if it leaves the choice to `Actor.explore`, as for an error.
    """

    observations: Array
    masks: Array | None
    will_step: Array
    level: Array
    actions: Array
    is_halted: Array
    has_failed: Array


class Memories:
    """The recurrent states of an actor's episodes, as (environments, numbers) arrays on a device.

    Attributes:
        current: The states for the next action. A new episode's are zeros.
        before: The states from before the latest action.
        after: The states from after the latest action, even if its episode has ended.
    """

    def __init__(self, count: int, size: int, device: Device) -> None:
        self.current, self.before, self.after = (device.zeros((count, size)) for _ in range(3))
        self.is_known = device.zeros((count,), bool)  # whether the episode has had an action
        self.is_unstored = device.zeros((count,), bool)  # whether its latest action's step is yet to be stored


class CompiledActor(Borrower):
    """Chooses the actions from the outputs of `forward`, with the state of `actor` and of its exploration.

    Attributes:
        observations: A copy of the observations of the latest actions, for storing their steps.
        masks: A copy of their action masks.
    """

    def __init__(
        self,
        actor: Actor,
        exploration: Exploration,
        arrays: ActingArrays,
        memories: Memories | None,
        forward: JoinedPass,
    ) -> None:
        device = actor.policy.device
        q = forward.outputs["q"]
        self._count = len(q)
        self.observations = device.zeros(arrays.observations.shape, arrays.observations.dtype)
        self.masks = device.zeros(q.shape, bool)
        self.exploration = CompiledExploration(exploration, q, arrays.masks, arrays.level, arrays.actions, device)
        self._episodes = actor.episodes
        self._arrays = arrays
        self._memories = memories
        self._next_states = forward.outputs.get("states")
        self._members_q = forward.outputs.get("members")
        self._members = device.zeros((self._count,), np.int64)

    def operations(self) -> list[Operation]:
        words = [as_words(array, self._count) for array in (self._arrays.observations, self.observations)]
        return [routine(self._choose), routine(self._remember, *words)]

    def finishing_operations(self, is_step: Array, has_ended: Array) -> list[Operation]:
        """The operations that follow the storing of steps. The flags say which rows were steps, and ended episodes."""
        return [routine(self._finish, is_step, has_ended)]

    def borrow(self) -> None:
        episodes = self._episodes
        rows = range(self._count)
        self.exploration.borrow()
        if self._members_q is not None:
            fill_from_host(self._members, [episodes.members.get(row, NO_MEMBER) for row in rows])
        if memories := self._memories:
            zeros = np.zeros(memories.current.shape[1], np.float32)
            current = np.array([episodes.states.get(row, zeros) for row in rows])
            fill_from_host(memories.current, current)
            fill_from_host(memories.after, current)
            fill_from_host(memories.before, np.array([episodes.states_before.get(row, zeros) for row in rows]))
            fill_from_host(memories.is_known, [row in episodes.states for row in rows])
            fill_from_host(memories.is_unstored, [row in episodes.states_before for row in rows])

    def hand_back(self) -> None:
        episodes = self._episodes
        self.exploration.hand_back()
        if self._members_q is not None:
            episodes.members = {row: one for row, one in enumerate(self._members.tolist()) if one != NO_MEMBER}
        if memories := self._memories:
            episodes.states = _chosen_rows(memories.current, memories.is_known)
            episodes.states_before = _chosen_rows(memories.before, memories.is_unstored)

    def _choose(self) -> None:
        arrays = self._arrays
        count = 0 if arrays.is_halted[0] else self._count
        if self._members_q is not None:
            self._take_members_q(self._members_q, count)
        for row in in_parallel(count):
            can_choose = self.exploration.can_choose(row, arrays.will_step[row])
            if self._next_states is not None:
                for n in range(self._next_states.shape[1]):
                    can_choose = can_choose and abs(self._next_states[row, n]) < math.inf
            if not can_choose:
                arrays.has_failed[0] = 1
        count = 0 if arrays.has_failed[0] else count
        for row in in_parallel(count):
            self.exploration.choose_best(row)
        for _ in in_parallel(min(count, 1)):
            self.exploration.explore()

    def _take_members_q(self, members_q: Array, count: int) -> None:
        q = self.exploration.q
        for _ in in_parallel(1):
            for row in range(count):
                if self._members[row] == NO_MEMBER:
                    self._members[row] = self.exploration.random.integer(members_q.shape[2])
        for row in in_parallel(count):
            for action in range(q.shape[1]):
                q[row, action] = members_q[row, action, self._members[row]]

    def _remember(self, observations: Array, copies: Array) -> None:
        arrays = self._arrays
        for row in in_blocks(self._count):
            has_acted = not (arrays.is_halted[0] or arrays.has_failed[0])
            for word in in_parallel(observations.shape[1] if has_acted else 0):
                copies[row, word] = observations[row, word]
            if arrays.masks is not None:
                for action in in_parallel(self.masks.shape[1] if has_acted else 0):
                    self.masks[row, action] = arrays.masks[row, action]
            if self._memories is not None and self._next_states is not None:
                self._advance(self._memories, self._next_states, row, has_acted and arrays.will_step[row])

    def _advance(self, memories: Memories, next_states: Array, row: int, advances: bool) -> None:
        for n in in_parallel(next_states.shape[1] if advances else 0):
            memories.before[row, n] = memories.current[row, n]
            memories.current[row, n] = next_states[row, n]
            memories.after[row, n] = next_states[row, n]
        for _ in in_parallel(advances):
            memories.is_known[row] = 1
            memories.is_unstored[row] = 1

    def _finish(self, is_step: Array, has_ended: Array) -> None:
        memories = self._memories
        for row in in_blocks(self._count):
            for _ in in_parallel(has_ended[row]):
                self._members[row] = NO_MEMBER
                self.exploration.end_episode(row)
            if memories is not None:
                for n in in_parallel(memories.current.shape[1] if has_ended[row] else 0):
                    memories.current[row, n] = 0
                for _ in in_parallel(is_step[row]):
                    memories.is_known[row] = not has_ended[row]
                    memories.is_unstored[row] = 0


def _chosen_rows(states: Array, is_chosen: Array) -> dict[int, np.ndarray]:
    rows = to_numpy(states)
    return {row: rows[row] for row, flag in enumerate(is_chosen.tolist()) if flag}
