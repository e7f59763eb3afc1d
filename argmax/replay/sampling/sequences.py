"""Samples sequences of steps for a recurrent network, with burn-in and stored states (Kapturowski et al., 2019).

A sequence is named by its *anchor*: the first step that it trains on. Every `stride`-th step of an episode is one. The
steps before the anchor are its burn-in, and the stored state is the one from before those.

A batch holds the first step of every sequence, then the second of each, and so on. Its observations reach further
than its other columns: back through the burn-in, and on by the longest n-step window. Where the episode has no such
step, the nearest observation that it has is repeated.
"""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from argmax.engine.arrays import State
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Device
from argmax.replay.sampling import row_sampling
from argmax.replay.sampling.columns import Column, SamplingScheme
from argmax.replay.sampling.compiled_anchors import BACK, IS_ANCHOR, NEXT, SLOT, CompiledAnchors, OpenEpisode
from argmax.replay.sampling.row_sampling import Workspace
from argmax.replay.storage.compiled_ring import CompiledRing
from argmax.replay.storage.device_arrays import OLDEST
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.ring import Ring
from argmax.replay.storage.side_tables import Extras, Recorder, Shapes, SideTables


@dataclass(frozen=True)
class SequenceScheme(SamplingScheme):
    """A sampling scheme in which each sample is a sequence of consecutive steps of one episode.

    A sequence is sampled by its anchor, the first step that it trains on. Only anchors have a priority.

    Attributes:
        length: The steps of a sequence that are trained on.
        burn_in: The steps before the anchor, which only bring the recurrent state up to date.
        look_ahead: The observations after the trained steps, for the n-step returns to bootstrap from.
        stride: The steps from one anchor to the next.
        state_size: How many numbers there are in the network's recurrent state.
        stores_states: Whether a sequence starts from the state that the actor had there, and not from zeros.
    """

    length: int
    burn_in: int
    look_ahead: int
    stride: int
    state_size: int
    stores_states: bool

    samples_some_rows = True

    @property
    def steps_in_sample(self) -> int:
        return self.length

    def side_tables(self, layout: Layout) -> Shapes:
        stored_states = layout.capacity // self.stride + layout.streams if self.stores_states else 0
        slots = 1 + stored_states
        return {
            "links": ((layout.rows, 4), np.int32),
            "states": ((slots, self.state_size), np.float32),
            "owners": ((slots,), np.int32),  # the anchor of each state, which shows whether it has been overwritten
        }

    def recorders(self, side: SideTables) -> list[Recorder]:
        return [AnchorRecorder(self, side)]

    def columns(self, layout: Layout, steps: int) -> dict[str, Column]:
        count = steps // self.length
        return {
            "observations": Column((count * (self.burn_in + self.length + self.look_ahead),), kind="observations"),
            "state_slots": Column((count,), np.int32, limit=1),
            "states": Column((count, self.state_size), side_table="states", rows_from="state_slots"),
            "earlier": Column((count,), np.int32, limit=self.burn_in + 1),  # real steps in the burn-in
            "later": Column((count,), np.int32, limit=self.length + self.look_ahead),  # real steps after the anchor
        }

    def can_sample(self, side: SimpleNamespace, row: Any) -> Any:
        return side.links[row, IS_ANCHOR]

    def read_sample(self, work: Workspace, n: int, row: int, count: int) -> None:
        self._read_burn_in(work, n, row, count)
        self._read_onward(work, n, row, count)

    def _read_burn_in(self, work: Workspace, n: int, anchor: int, count: int) -> None:
        """Read the burn-in of sequence `n` of `count`: the earlier observations that warm up the recurrent state.

        It walks back from `anchor`, the table's row of the first step that the sequence trains on. It also picks the
        recurrent state that was stored at the burn-in's start, but only if all of the burn-in is still in the replay.
        """
        row = anchor
        earlier = 0
        for distance in range(self.burn_in):
            back = work.side.links[row, BACK]
            if back > 0 and back <= _steps_kept_before(work, row):
                row = _row_before(work, row, back)
                earlier += 1
            row_sampling.read_observation(work, (self.burn_in - 1 - distance) * count + n, row)
        work.batch.earlier[n] = earlier
        slot = work.side.links[anchor, SLOT]
        work.batch.state_slots[n] = slot if earlier == self.burn_in and work.side.owners[slot] == anchor else 0

    def _read_onward(self, work: Workspace, n: int, anchor: int, count: int) -> None:
        """Read the steps that sequence `n` of `count` trains on, and the observations after them.

        `anchor` is the table's row of the first of those steps.
        """
        row = anchor
        later = 0
        for step in range(self.length + self.look_ahead):
            if step < self.length:
                row_sampling.read_step(work, step * count + n, row)
            at = (self.burn_in + step) * count + n
            for frame in range(work.layout.stack):
                now = work.table.observation[row, frame]
                work.slots.observations[at, frame] = now if step <= later else work.table.next_observation[row, frame]
            if work.side.links[row, NEXT] >= 0:
                row = work.side.links[row, NEXT]
                later += 1
        work.batch.later[n] = later


def _steps_kept_before(work: Workspace, row: int) -> Any:
    """How many steps that are older than the one in the table's `row` are still stored.

    Demonstrations and the agent's own steps are counted apart.
    """
    capacity = work.layout.capacity
    pinned_rows = work.layout.pinned_rows
    in_ring = (max(row - pinned_rows, 0) + capacity - work.extent[OLDEST] % capacity) % capacity
    return row if row < pinned_rows else in_ring


def _row_before(work: Workspace, row: int, back: int) -> Any:
    """The table's row of the step that was added `back` steps before the one in `row`, wrapping round the ring."""
    wraps = row >= work.layout.pinned_rows and row - back < work.layout.pinned_rows
    return row - back + work.layout.capacity if wraps else row - back


class AnchorRecorder(Recorder):
    """Notes what sampling sequences needs, as each step is stored.

    That is the links between an episode's steps, which steps are anchors (those at which a sequence may start
    training), and the recurrent state from before each anchor's burn-in.
    """

    def __init__(self, scheme: SequenceScheme, side: SideTables) -> None:
        self._scheme = scheme
        self._side = side
        self.episodes: dict[int, OpenEpisode] = {}  # by stream
        self.states_added = 0

    def record(self, ring: Ring, stream: int, continues_episode: bool, extras: Extras) -> None:
        scheme = self._scheme
        number = ring.added - 1
        row = int(ring.row_of(number))
        if not continues_episode:
            self.episodes[stream] = OpenEpisode()
        episode = self.episodes[stream]
        back = 0
        slot = 0
        if episode.latest >= ring.oldest:
            self._side.write("links", int(ring.row_of(episode.latest)), row, column=NEXT)
            back = number - episode.latest
        starts_a_burn_in = episode.steps and (episode.steps + scheme.burn_in) % scheme.stride == 0
        if starts_a_burn_in and scheme.stores_states and "states" in extras:
            episode.states.append(extras["states"].copy())
        is_anchor = episode.steps % scheme.stride == 0
        if is_anchor and episode.steps > scheme.burn_in and episode.states:
            slot = self._store(episode.states.pop(0), row)
        self._side.write("links", row, (-1, back, is_anchor, slot))
        episode.steps += 1
        episode.latest = number

    def compiled(self, ring: CompiledRing, device: Device) -> Borrower | None:
        has_a_slot_for_each = ring.count < len(self._side.arrays["states"]) or not self._scheme.stores_states
        return CompiledAnchors(self, self._scheme, ring, device) if has_a_slot_for_each else None

    def get_state(self) -> State:
        size = self._scheme.state_size
        episodes = {
            str(stream): {**vars(episode), "states": np.array(episode.states, np.float32).reshape(-1, size)}
            for stream, episode in self.episodes.items()
        }
        return {"sequences": {"episodes": episodes, "states_added": self.states_added}}

    def set_state(self, state: State) -> None:
        self.states_added = state["sequences"]["states_added"]
        self.episodes = {
            int(stream): OpenEpisode(saved["steps"], saved["latest"], list(saved["states"]))
            for stream, saved in state["sequences"]["episodes"].items()
        }

    def _store(self, state: np.ndarray, anchor: int) -> int:
        slot = 1 + self.states_added % (len(self._side.arrays["states"]) - 1)
        self.states_added += 1
        self._side.write("states", slot, state)
        self._side.write("owners", slot, anchor)
        return slot
