"""Marks where sequences start among a replay's steps, and keeps the recurrent states that they start from.

A sequence is named by its anchor: the first step that it trains on. Every `stride`-th step of an episode is one. The
steps before the anchor are its burn-in, and the stored state is the one from before those.
"""

from dataclasses import dataclass, field

import numpy as np

from argmax.engine.arrays import State
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.ring import Ring
from argmax.replay.storage.side_tables import Shapes, SideTables

# The columns of the table `links`, which has a row for each step. Unlike `following`, they lead across a lost life.
NEXT = 0  # the row of the episode's next step, or -1
BACK = 1  # how many rows earlier the episode's previous step was added, or 0
IS_ANCHOR = 2
SLOT = 3  # an anchor's row in the table `states`. Row 0 stays zero, for those with no stored state


@dataclass(frozen=True)
class Sequencing:
    length: int  # steps that are trained on
    burn_in: int
    stride: int
    state_size: int
    stores_states: bool

    def shapes(self, layout: Layout) -> Shapes:
        """Of the side tables. `owners` has the anchor of each state, which shows whether it has been overwritten."""
        slots = 1 + (layout.capacity // self.stride + layout.streams) * self.stores_states
        return {
            "links": ((layout.rows, 4), np.int32),
            "states": ((slots, self.state_size), np.float32),
            "owners": ((slots,), np.int32),
        }


@dataclass
class _Episode:
    """One that is under way."""

    steps: int = 0
    latest: int = -1  # the number of its last step in the ring
    states: list[np.ndarray] = field(default_factory=list)  # for the anchors to come, in order


class SequenceMarker:
    """Is told of each step that a ring has just taken."""

    def __init__(self, sequencing: Sequencing, side: SideTables) -> None:
        self._sequencing = sequencing
        self._side = side
        self._episodes: dict[int, _Episode] = {}  # by stream
        self._states_added = 0

    def add(self, ring: Ring, stream: int, goes_on: bool, state: np.ndarray | None) -> None:
        """`goes_on` says that the step follows its stream's last. `state` is the actor's, from before the step."""
        settings, number = self._sequencing, ring.added - 1
        row = int(ring.row_of(number))
        if not goes_on:
            self._episodes[stream] = _Episode()
        episode, back, slot = self._episodes[stream], 0, 0
        if episode.latest >= ring.oldest:
            self._side.write("links", int(ring.row_of(episode.latest)), row, column=NEXT)
            back = number - episode.latest
        starts_a_burn_in = episode.steps and (episode.steps + settings.burn_in) % settings.stride == 0
        if starts_a_burn_in and settings.stores_states and state is not None:
            episode.states.append(state.copy())
        is_anchor = episode.steps % settings.stride == 0
        if is_anchor and episode.steps > settings.burn_in and episode.states:
            slot = self._store(episode.states.pop(0), row)
        self._side.write("links", row, (-1, back, is_anchor, slot))
        episode.steps += 1
        episode.latest = number

    def get_state(self) -> State:
        size = self._sequencing.state_size
        episodes = {
            str(stream): {**vars(episode), "states": np.array(episode.states, np.float32).reshape(-1, size)}
            for stream, episode in self._episodes.items()
        }
        return {"episodes": episodes, "states_added": self._states_added}

    def set_state(self, state: State) -> None:
        self._states_added = state["states_added"]
        self._episodes = {
            int(stream): _Episode(saved["steps"], saved["latest"], list(saved["states"]))
            for stream, saved in state["episodes"].items()
        }

    def _store(self, state: np.ndarray, anchor: int) -> int:
        slot = 1 + self._states_added % (len(self._side.arrays["states"]) - 1)
        self._states_added += 1
        self._side.write("states", slot, state)
        self._side.write("owners", slot, anchor)
        return slot
