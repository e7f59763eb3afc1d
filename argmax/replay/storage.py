"""A replay's contents: demonstrations, which stay, and the agent's own steps, which go round."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from argmax.replay.frames import FrameStore
from argmax.replay.layout import Layout
from argmax.replay.ring import Ring, Step


class Storage:
    """The table is always on the host, even where a GPU has a copy."""

    def __init__(self, layout: Layout, frames: FrameStore, demonstrations: Iterable[Step] = ()) -> None:
        self.layout, self.frames = layout, frames
        self.table = np.zeros(layout.rows, layout.row)
        demo_ring = Ring(layout, self.table, range(layout.demo_rows), range(layout.demo_frames), frames.put)
        for step in demonstrations:
            demo_ring.add(0, step)
        own_rows, own_slots = range(layout.demo_rows, layout.rows), range(layout.demo_frames, layout.frames)
        self.own = Ring(layout, self.table, own_rows, own_slots, frames.put)

    def __len__(self) -> int:
        return self.layout.demo_rows + len(self.own)


def with_room_for(layout: Layout, demonstrations: Iterable[Step]) -> Layout:
    """Finds out how many frames the demonstrations take by adding them to a ring that keeps none."""
    ring = Ring(layout, np.zeros(1, layout.row), range(1), range(2**31), lambda slot, frame: None)
    for step in demonstrations:
        ring.add(0, step)
    return replace(layout, demo_rows=ring.added, demo_frames=ring.frames_added)
