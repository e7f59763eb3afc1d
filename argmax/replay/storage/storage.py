"""A replay's contents: demonstrations, which stay, and the agent's own steps, which go round."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from argmax.replay.storage.episodes import Episodes
from argmax.replay.storage.frames import FrameStore
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.ring import Ring, Step
from argmax.replay.storage.sequence_index import SequenceMarker, Sequencing
from argmax.replay.storage.side_tables import Shapes, SideTables

Pieces = Iterable[Iterable[Step]]
"""Demonstrations, some episodes at a time."""


class Storage:
    """The table is always on the host, even where a GPU has a copy."""

    def __init__(
        self,
        layout: Layout,
        frames: FrameStore,
        demonstrations: Pieces = (),
        side: Shapes | None = None,
        sequencing: Sequencing | None = None,
    ) -> None:
        self.layout, self.frames = layout, frames
        self.table = np.zeros(layout.rows, layout.row)
        self.side = SideTables(side or {})
        self.sequences = sequencing and SequenceMarker(sequencing, self.side)
        demo_ring = Ring(layout, self.table, range(layout.demo_rows), range(layout.demo_frames), frames.put)
        for piece in demonstrations:
            if isinstance(piece, Episodes) and layout.stack == 1 and not sequencing:
                self._add_at_once(piece, demo_ring)
            else:
                for step in piece:
                    self._add_to(demo_ring, 0, step, None)
        own_rows, own_slots = range(layout.demo_rows, layout.rows), range(layout.demo_frames, layout.frames)
        self.own = Ring(layout, self.table, own_rows, own_slots, frames.put)

    def __len__(self) -> int:
        return self.layout.demo_rows + len(self.own)

    def add(self, stream: int, step: Step, state: np.ndarray | None = None) -> None:
        """Store one of the agent's own steps. `state` is a recurrent network's, from before the step."""
        self._add_to(self.own, stream, step, state)

    def _add_to(self, ring: Ring, stream: int, step: Step, state: np.ndarray | None) -> None:
        goes_on = ring.add(stream, step)
        if self.sequences:
            self.sequences.add(ring, stream, goes_on, state)
        elif state is not None:  # of a rollout, which keeps every step's
            self.side.write("states", int(ring.row_of(ring.added - 1)), state)

    def _add_at_once(self, episodes: Episodes, ring: Ring) -> None:
        """What `Ring.add` would do with each step. It is this simple where each observation is one frame."""
        numbers, places = ring.added + np.arange(len(episodes)), episodes.places
        rows, frames = self.table[ring.added : ring.added + len(episodes)], ring.frames_added + places
        goes_on = ~(episodes.last | episodes.terminal)
        rows["frames_before"] = frames + ~episodes.first
        rows["observation"], rows["next_observation"] = frames[:, None], frames[:, None] + 1
        rows["action"], rows["reward"], rows["continues"] = episodes.actions, episodes.rewards, ~episodes.terminal
        rows["following"], rows["back"] = np.where(goes_on, numbers + 1, -1), np.append(False, goes_on[:-1])
        rows["mask"], rows["next_mask"] = episodes.masks[places], episodes.masks[places + 1]
        observations = episodes.observations
        self.frames.write(ring.frames_added, observations.reshape(len(observations), -1).view(np.uint8))
        ring.added += len(episodes)
        ring.frames_added += len(observations)


def with_room_for(layout: Layout, demonstrations: Pieces) -> Layout:
    """Finds out how many frames the demonstrations take by adding them to a ring that keeps none."""
    ring = Ring(layout, np.zeros(1, layout.row), range(1), range(2**31), lambda slot, frame: None)
    for piece in demonstrations:
        if isinstance(piece, Episodes) and layout.stack == 1:
            ring.added += len(piece)
            ring.frames_added += len(piece.observations)
        else:
            for step in piece:
                ring.add(0, step)
    return replace(layout, demo_rows=ring.added, demo_frames=ring.frames_added)
