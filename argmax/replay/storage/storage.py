"""A replay's contents: steps that are never evicted, such as demonstrations, and a ring buffer of the agent's own."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from argmax.replay.storage.episodes import Episodes
from argmax.replay.storage.frames import FrameStore
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.ring import Ring, Step
from argmax.replay.storage.side_tables import Extras, Recorder, SideTables

PinnedSteps = Iterable[Iterable[Step]]
"""The steps that a replay starts with and never evicts, such as demonstrations, a few episodes at a time."""
NO_EXTRAS: Extras = {}


class Storage:
    """A replay's table of steps, its frames, and the extra arrays (side tables) that algorithms keep beside them.

    The tables are on the host, even if a GPU has a copy.

    Attributes:
        ring: The ring buffer of the agent's steps, which lies after the pinned steps (the demonstrations, which are
            never evicted).
    """

    def __init__(
        self,
        layout: Layout,
        frames: FrameStore,
        side: SideTables,
        recorders: Sequence[Recorder] = (),
        pinned: PinnedSteps = (),
    ) -> None:
        self.layout = layout
        self.frames = frames
        self.table = np.zeros(layout.rows, layout.row)
        self.side = side
        self.recorders = recorders
        pinned_ring = Ring(layout, self.table, range(layout.pinned_rows), range(layout.pinned_frames), frames.put)
        for piece in pinned:
            if isinstance(piece, Episodes) and layout.stack == 1 and not recorders:
                self._add_at_once(piece, pinned_ring)
            else:
                for step in piece:
                    self._add_to(pinned_ring, 0, step, NO_EXTRAS)
        agent_rows = range(layout.pinned_rows, layout.rows)
        agent_slots = range(layout.pinned_frames, layout.frames)
        self.ring = Ring(layout, self.table, agent_rows, agent_slots, frames.put)

    def __len__(self) -> int:
        return self.layout.pinned_rows + len(self.ring)

    def add(self, stream: int, step: Step, extras: Extras = NO_EXTRAS) -> None:
        """Store one step that the agent took in the environment numbered `stream`.

        `extras` are further values of the step, by name, which the recorders may keep in the arrays beside the table.
        """
        self._add_to(self.ring, stream, step, extras)

    def _add_to(self, ring: Ring, stream: int, step: Step, extras: Extras) -> None:
        continues_episode = ring.add(stream, step)
        for recorder in self.recorders:
            recorder.record(ring, stream, continues_episode, extras)

    def _add_at_once(self, episodes: Episodes, ring: Ring) -> None:
        """Add whole episodes in bulk, as `Ring.add` would step by step. Each observation must be one frame."""
        numbers = ring.added + np.arange(len(episodes))
        indices = episodes.observation_indices
        rows = self.table[ring.added : ring.added + len(episodes)]
        frames = ring.frames_added + indices
        is_linked = ~(episodes.last | episodes.terminal)
        rows["frames_before"] = frames + ~episodes.first
        rows["observation"] = frames[:, None]
        rows["next_observation"] = frames[:, None] + 1
        rows["action"] = episodes.actions
        rows["reward"] = episodes.rewards
        rows["continues"] = ~episodes.terminal
        rows["following"] = np.where(is_linked, numbers + 1, -1)
        rows["back"] = np.append(False, is_linked[:-1])
        rows["mask"] = episodes.masks[indices]
        rows["next_mask"] = episodes.masks[indices + 1]
        observations = episodes.observations
        self.frames.write(ring.frames_added, observations.reshape(len(observations), -1).view(np.uint8))
        ring.added += len(episodes)
        ring.frames_added += len(observations)


def with_room_for(layout: Layout, pinned: PinnedSteps) -> Layout:
    """A copy of `layout` with as many pinned rows and frames as the `pinned` steps need.

    Pinned steps, such as demonstrations, are never evicted. This iterates over them, and counts their frames by adding
    them to a ring that stores none.
    """
    ring = Ring(layout, np.zeros(1, layout.row), range(1), range(2**31), lambda slot, frame: None)
    for piece in pinned:
        if isinstance(piece, Episodes) and layout.stack == 1:
            ring.added += len(piece)
            ring.frames_added += len(piece.observations)
        else:
            for step in piece:
                ring.add(0, step)
    return replace(layout, pinned_rows=ring.added, pinned_frames=ring.frames_added)
