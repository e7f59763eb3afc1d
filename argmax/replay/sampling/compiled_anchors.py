"""What `AnchorRecorder.record` does, for one step of each of several environments, as routines."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from argmax.engine.arrays import fill_from_host, to_numpy
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_blocks, in_parallel
from argmax.engine.plan.translation import routine
from argmax.replay.storage.compiled_ring import NOWHERE, CompiledRing

# The columns of the table `links`, which has a row for each step. Unlike `following`, they lead across a lost life.
NEXT = 0  # the row of the episode's next step, or -1
BACK = 1  # how many rows earlier the episode's previous step was added, or 0
IS_ANCHOR = 2  # 1 if a sequence may start training at the step
SLOT = 3  # an anchor's row in the table `states`. Row 0 stays zero, for those with no stored state


@dataclass
class OpenEpisode:
    """What is remembered of an episode that has not ended yet, to place its anchors."""

    steps: int = 0
    latest: int = -1  # the number of its last step in the ring
    states: list[np.ndarray] = field(default_factory=list)  # the recurrent states for the anchors to come, in order


class AnchorState(Protocol):
    """The state of an `AnchorRecorder`."""

    episodes: dict[int, OpenEpisode]
    states_added: int


class CompiledAnchors(Borrower):
    """Links each new step to its episode's last, marks the anchors, and stores their recurrent states.

    `scheme` is the `SequenceScheme`. An episode's states for the anchors to come wait in a small ring of its own.
    """

    def __init__(self, recorder: AnchorState, scheme: Any, ring: CompiledRing, device: Device) -> None:
        count = ring.count
        side = ring.contents.side
        self._recorder = recorder
        self._scheme = scheme
        self._ring = ring
        self._links = side["links"]
        self._owners = side["owners"]
        self._states = side["states"].view(np.int32)
        self._stores_states = scheme.stores_states and "states" in ring.steps.extras
        self._new_states = ring.steps.extras["states"].view(np.int32) if self._stores_states else self._states
        self._most_waiting = scheme.burn_in // scheme.stride + 2
        self._waiting = device.zeros((count, self._most_waiting, scheme.state_size), np.int32)
        self._steps = device.zeros((count,), np.int64)
        self._latest = device.zeros((count,), np.int64)
        self._pushed = device.zeros((count,), np.int64)  # how many states have joined each episode's waiting ones
        self._popped = device.zeros((count,), np.int64)  # how many have left them
        self._pushes = device.zeros((count,), bool)  # whether the newest step's state joins them
        self._slots = device.zeros((count,), np.int64)  # where the one that has just left goes, or 0
        self._states_added = device.zeros((1,), np.int64)
        self._first_new = 0  # the number of the first step that was added since `borrow`

    def operations(self) -> list[Operation]:
        return [routine(self._link), *([routine(self._copy_states)] if self._stores_states else [])]

    def borrow(self) -> None:
        episodes = [self._recorder.episodes.get(stream, OpenEpisode()) for stream in range(self._ring.count)]
        waiting = np.zeros(self._waiting.shape, np.float32)
        for states, episode in zip(waiting, episodes, strict=True):
            for place, state in enumerate(episode.states):
                states[place] = state
        fill_from_host(self._waiting, waiting.view(np.int32))
        fill_from_host(self._steps, [episode.steps for episode in episodes])
        fill_from_host(self._latest, [episode.latest for episode in episodes])
        fill_from_host(self._pushed, [len(episode.states) for episode in episodes])
        fill_from_host(self._popped, 0)
        fill_from_host(self._states_added, self._recorder.states_added)
        self._first_new = self._ring.ring.added

    def hand_back(self) -> None:
        recorder = self._recorder
        ring = self._ring.ring
        fetch = self._ring.contents.fetch_side
        (states_added,) = self._states_added.tolist()
        slots = self._slot_of(np.arange(recorder.states_added, states_added)[1 - len(self._states) :])
        linked = np.array([episode.latest for episode in recorder.episodes.values()], np.int64)
        fetch("links", np.append(ring.row_of(linked), ring.rows_between(self._first_new, ring.added)))
        fetch("states", slots)
        fetch("owners", slots)
        recorder.states_added = states_added
        waiting = to_numpy(self._waiting).view(np.float32)
        columns = [array.tolist() for array in (self._steps, self._latest, self._popped, self._pushed)]
        for stream, (steps, latest, popped, pushed) in enumerate(zip(*columns, strict=True)):
            if steps:
                states = [waiting[stream, place % self._most_waiting] for place in range(popped, pushed)]
                recorder.episodes[stream] = OpenEpisode(steps, latest, states)

    def _slot_of(self, number: Any) -> Any:
        return 1 + number % max(len(self._states) - 1, 1)

    def _link(self) -> None:
        for _ in in_parallel(1):
            for env in range(self._ring.count):
                self._pushes[env] = 0
                self._slots[env] = 0
                if self._ring.steps.is_stored[env]:
                    self._link_step(env)

    def _link_step(self, env: int) -> None:
        ring = self._ring
        scheme = self._scheme
        number = ring.numbers[env]
        row = ring.row_of(number)
        if not ring.continues[env]:
            self._steps[env] = 0
            self._latest[env] = NOWHERE
            self._popped[env] = self._pushed[env]
        steps = self._steps[env]
        back = 0
        if self._latest[env] >= ring.oldest[env]:
            self._links[ring.row_of(self._latest[env]), NEXT] = row
            back = number - self._latest[env]
        is_anchor = steps % scheme.stride == 0
        if self._stores_states:
            self._pushes[env] = steps > 0 and (steps + scheme.burn_in) % scheme.stride == 0
            self._pushed[env] += self._pushes[env]
            if is_anchor and steps > scheme.burn_in and self._popped[env] < self._pushed[env]:
                self._slots[env] = self._slot_of(self._states_added[0])
                self._owners[self._slots[env]] = row
                self._states_added[0] += 1
                self._popped[env] += 1
        self._links[row, NEXT] = NOWHERE
        self._links[row, BACK] = back
        self._links[row, IS_ANCHOR] = is_anchor
        self._links[row, SLOT] = self._slots[env]
        self._steps[env] = steps + 1
        self._latest[env] = number

    def _copy_states(self) -> None:
        for env in in_blocks(self._ring.count):
            for n in in_parallel(self._scheme.state_size if self._pushes[env] else 0):
                self._waiting[env, (self._pushed[env] - 1) % self._most_waiting, n] = self._new_states[env, n]
            for n in in_parallel(self._scheme.state_size if self._slots[env] else 0):
                self._states[self._slots[env], n] = self._waiting[env, (self._popped[env] - 1) % self._most_waiting, n]
