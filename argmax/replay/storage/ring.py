"""The replay's ring buffer: it decides where each step and its frames go, and which old steps are evicted."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from argmax.engine.arrays import State
from argmax.replay.storage.layout import Layout
from argmax.warn_once import WarnOnce

NO_MASK = np.zeros(0, bool)
NEARLY_FULL = 0.9  # a ring whose frames leave room for a smaller share of its steps warns

logger = logging.getLogger(__name__)


class Step(NamedTuple):
    """One transition of one environment, with its observations in the form that a replay stores."""

    observation: np.ndarray
    action: Any  # a number, or a sequence of them if the layout's actions have a shape
    reward: float
    next_observation: np.ndarray
    terminal: bool  # nothing after it counts toward its value
    last: bool  # it ends its episode, whether terminated or truncated
    mask: np.ndarray = NO_MASK
    next_mask: np.ndarray = NO_MASK


class StreamEnd(NamedTuple):
    """The observation that an environment's newest step led to, and its frames' numbers, for the next step to share."""

    observation: bytes
    frames: list[int]
    step: int  # the number of the step that the next one follows, or -1


class Ring:
    """A ring buffer of steps, in the range `rows` of a table and with their frames at the store's indices `slots`.

    Steps and frames are numbered as they arrive, and each goes to its number modulo the length of its range. A frame is
    shared between steps only after its bytes have been compared, so what comes out is always what went in.

    Attributes:
        added: How many steps have been added.
        oldest: The number of the oldest step that is still kept.
        frames_added: How many frames have been added.
        stream_ends: Where each environment's episode under way has got to.
    """

    def __init__(
        self, layout: Layout, table: np.ndarray, rows: range, slots: range, put: Callable[[int, bytes], None]
    ) -> None:
        self.layout = layout
        self.table = table
        self.rows = rows
        self.slots = slots
        self._put = put
        self.added = 0
        self.oldest = 0
        self.frames_added = 0
        self.stream_ends: dict[int, StreamEnd] = {}
        self._frames_before = table["frames_before"]
        self._following = table["following"]
        self._bytes = table.view(np.uint8).data
        self._row_format = layout.row_format
        self._warn_once = WarnOnce(logger)

    def __len__(self) -> int:
        return self.added - self.oldest

    def add(self, stream: int, step: Step) -> bool:
        """Store a step of the environment numbered `stream`, and return whether it continues an episode there."""
        frames_before = self.frames_added
        size = self.layout.frame_bytes
        observation = step.observation.tobytes()
        after = step.next_observation.tobytes()
        latest = self.stream_ends.pop(stream, None)
        if latest and latest.observation != observation:
            latest = None
        is_near = latest and latest.frames[0] >= frames_before - self.layout.reach
        frames = latest.frames if latest and is_near else self._add_stack(observation)
        if after[:-size] == observation[size:]:
            next_frames = [*frames[1:], self._add_frame(after[-size:])]
        else:
            next_frames = self._add_stack(after)
        self._evict()

        row = self.row_of(self.added)
        back = 0
        if latest and latest.step >= self.oldest:
            self._following[self.row_of(latest.step)] = row
            back = self.added - latest.step
        first = self.slots.start
        count = len(self.slots)
        frame_slots = [first + number % count for number in frames + next_frames]
        action = step.action if self.layout.action_shape else (step.action,)
        values = (*action, step.reward, not step.terminal, -1, back, step.mask.tobytes(), step.next_mask.tobytes())
        self._row_format.pack_into(self._bytes, row * self.table.itemsize, frames_before, *frame_slots, *values)
        if not step.last:
            self.stream_ends[stream] = StreamEnd(after, next_frames, -1 if step.terminal else self.added)
        self.added += 1
        return latest is not None

    def end_episodes(self) -> None:
        """End every environment's episode, so that the next steps are not linked to those stored so far."""
        self.stream_ends.clear()

    def row_of(self, numbers: int | np.ndarray) -> int | np.ndarray:
        """The table's row for a step's number, or the rows for an array of numbers."""
        return self.rows.start + numbers % len(self.rows)

    def rows_between(self, start: int, stop: int) -> np.ndarray:
        """The table's rows for the steps numbered from `start` up to `stop`, with no row given twice."""
        return np.asarray(self.row_of(np.arange(max(start, stop - len(self.rows)), stop)))

    def links_since(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        """The links between consecutive steps of an episode, as the earlier steps' rows and the later steps' rows.

        Only links count whose steps are both still kept, and whose later step has a number of at least `start`.
        """
        numbers = np.arange(max(start, self.oldest), self.added)
        rows = np.asarray(self.row_of(numbers))
        earlier = numbers - self.table["back"][rows]
        linked = (earlier < numbers) & (earlier >= self.oldest)
        return np.asarray(self.row_of(earlier[linked])), rows[linked]

    @property
    def oldest_frame(self) -> int:
        """The number of the oldest frame that a kept step, or a step still to come, may point to."""
        before = self._frames_before[self.row_of(self.oldest)] if len(self) else self.frames_added
        return max(int(before) - self.layout.reach, 0)

    def get_state(self) -> State:
        """The counters and each environment's latest observation, for a checkpoint. Steps and frames are left out."""
        streams = {
            str(stream): {**latest._asdict(), "observation": np.frombuffer(latest.observation, np.uint8)}
            for stream, latest in self.stream_ends.items()
        }
        return {"added": self.added, "oldest": self.oldest, "frames_added": self.frames_added, "streams": streams}

    def set_state(self, state: State) -> None:
        """Restore the ring from a checkpoint, once the table's rows are back, and rebuild the links between steps.

        A row may have been saved before its successor came, and so lack its link.
        """
        self.added = state["added"]
        self.oldest = state["oldest"]
        self.frames_added = state["frames_added"]
        self.stream_ends = {
            int(stream): StreamEnd(latest["observation"].tobytes(), latest["frames"], latest["step"])
            for stream, latest in state["streams"].items()
        }
        earlier, later = self.links_since(0)
        self._following[earlier] = later

    def warn_of_shortage(self, kept: int, frames: int, steps: int) -> None:
        """Warn, once, that the frames leave room for only `kept` steps, now that `steps` have taken `frames`."""
        self._warn_once(
            "frames",
            "The replay holds only about %d steps, because they take %.2f frames each. To keep all %d, raise "
            "replay.frames_per_step to that.",
            kept,
            frames / steps,
            len(self.rows),
        )

    def _add_frame(self, frame: bytes) -> int:
        self._put(self.slots.start + self.frames_added % len(self.slots), frame)
        self.frames_added += 1
        return self.frames_added - 1

    def _add_stack(self, stack: bytes) -> list[int]:
        """Store the frames of a whole observation, and return their numbers.

        An episode's first stack is padded with copies of one frame, which are stored once.
        """
        size = self.layout.frame_bytes
        numbers: list[int] = []
        for start in range(0, len(stack), size):
            frame = stack[start : start + size]
            numbers.append(numbers[-1] if start and frame == stack[start - size : start] else self._add_frame(frame))
        return numbers

    def _evict(self) -> None:
        """Make room for a row, and drop the steps whose frames may have been overwritten."""
        self.oldest = max(self.oldest, self.added + 1 - len(self.rows))
        overwritten = self.frames_added - len(self.slots)
        while overwritten > 0 and len(self) and self.oldest_frame < overwritten:
            self.oldest += 1
            if len(self) < NEARLY_FULL * len(self.rows):
                self.warn_of_shortage(len(self), self.frames_added, self.added)
