"""`Ring.add` for one step of each of several environments, as routines that a device compiles."""

from typing import Any

import numpy as np

from argmax.engine.arrays import Array, as_words, fill_from_host, to_numpy
from argmax.engine.borrowing import Borrower
from argmax.engine.devices import Device
from argmax.engine.plan.operations import Operation
from argmax.engine.plan.routines import in_blocks, in_parallel
from argmax.engine.plan.translation import routine
from argmax.replay.storage.device_arrays import ADDED, OLDEST, DeviceStorage, NewSteps, copy_mask
from argmax.replay.storage.ring import NEARLY_FULL, Ring, StreamEnd

# The columns of `CompiledRing._is_same`
CONTINUES = 0  # the observation is the one that the environment's last step led to
SHIFTS = 1  # the next observation is this one, moved on by one frame
REPEATS = 2  # from here on, for each frame of the two observations: it is the same as the frame before it
NOWHERE = -1


class CompiledRing(Borrower):
    """Adds steps to a ring just as `Ring.add` does, with the ring's state in arrays from `borrow` to `hand_back`.

    Only the numbering goes through the environments in turn. Frames are compared and copied in parallel.

    Attributes:
        numbers: The number that each environment's newest step got.
        oldest: The number of the oldest step that was kept, just after each environment's was added.
        continues: Whether each environment's newest step continues an episode.
    """

    def __init__(self, ring: Ring, contents: DeviceStorage, steps: NewSteps, device: Device) -> None:
        layout = ring.layout
        count = len(steps.is_stored)
        self.ring = ring
        self.contents = contents
        self.steps = steps
        self.count = count
        self.numbers = device.zeros((count,), np.int64)
        self.oldest = device.zeros((count,), np.int64)
        self.continues = device.zeros((count,), bool)
        self._stack = layout.stack
        self._frames = as_words(contents.frames, layout.frames)
        self._before = as_words(steps.observations, count, layout.stack)
        self._after = as_words(steps.next_observations, count, layout.stack)
        self._words = self._frames.shape[1]
        self._frames_added = device.zeros((1,), np.int64)
        self._shortage = device.zeros((3,), np.int64)  # the arguments of `Ring.warn_of_shortage`, once it is due
        self._is_same = device.zeros((count, REPEATS + 2 * layout.stack), bool)
        self._frame_numbers = device.zeros((count, 2 * layout.stack), np.int64)  # of a step's two observations
        self._is_new = device.zeros((count, 2 * layout.stack), bool)  # whether each of those is yet to be stored
        # Each environment's `StreamEnd`, if it has one
        self._has_latest = device.zeros((count,), bool)
        self._latest = device.zeros(self._after.shape, self._after.dtype)
        self._latest_frames = device.zeros((count, layout.stack), np.int64)
        self._latest_step = device.zeros((count,), np.int64)

    @staticmethod
    def has_room(ring: Ring, count: int) -> bool:
        """Whether a step of each of `count` environments is sure to go to rows and frames of its own."""
        return count <= len(ring.rows) and 2 * ring.layout.stack * count <= len(ring.slots)

    def operations(self) -> list[Operation]:
        return [routine(self._compare), routine(self._number), routine(self._write)]

    def borrow(self) -> None:
        known = self.ring.stream_ends
        blank = StreamEnd(bytes(self._latest.nbytes // self.count), [0] * self._stack, NOWHERE)
        ends = [known.get(stream, blank) for stream in range(self.count)]
        observations = np.frombuffer(b"".join([end.observation for end in ends]), self._latest.dtype)
        fill_from_host(self._has_latest, [end is not blank for end in ends])
        fill_from_host(self._latest, observations.reshape(self._latest.shape))
        fill_from_host(self._latest_frames, [end.frames for end in ends])
        fill_from_host(self._latest_step, [end.step for end in ends])
        fill_from_host(self._frames_added, self.ring.frames_added)

    def catch_up(self) -> None:
        ring = self.ring
        ring.oldest, ring.added = self.contents.extent.tolist()
        (ring.frames_added,) = self._frames_added.tolist()
        self.contents.fetch_steps()

    def hand_back(self) -> None:
        known = self.ring.stream_ends
        observations = to_numpy(self._latest)
        columns = [array.tolist() for array in (self._has_latest, self._latest_frames, self._latest_step)]
        for stream, (has_latest, frames, step) in enumerate(zip(*columns, strict=True)):
            if has_latest:
                known[stream] = StreamEnd(observations[stream].tobytes(), frames, step)
            else:
                known.pop(stream, None)
        if any(shortage := self._shortage.tolist()):
            self.ring.warn_of_shortage(*shortage)

    def row_of(self, number: int) -> int:
        """The table's row for a step's number, within a routine."""
        return self.ring.rows.start + number % len(self.ring.rows)

    def _compare(self) -> None:
        for env in in_blocks(self.count):
            for column in in_parallel(self._is_same.shape[1]):
                self._is_same[env, column] = 1
            for word in in_parallel(self._words):
                for frame in range(self._stack):
                    if self._before[env, frame, word] != self._latest[env, frame, word]:
                        self._is_same[env, CONTINUES] = 0
                for frame in range(self._stack - 1):
                    if self._after[env, frame, word] != self._before[env, frame + 1, word]:
                        self._is_same[env, SHIFTS] = 0
            if self._stack > 1:
                # Repeats matter only in a stack that is stored whole.
                most_frames = self._frames_added[0] + 2 * self._stack * self.count
                self._find_repeats(env, self._before, 0, not self._shares_latest(env, most_frames))
                self._find_repeats(env, self._after, self._stack, not self._is_same[env, SHIFTS])

    def _find_repeats(self, env: int, stacks: Array, first: int, is_needed: bool) -> None:
        for word in in_parallel(self._words if is_needed else 0):
            for frame in range(self._stack - 1):
                if stacks[env, frame + 1, word] != stacks[env, frame, word]:
                    self._is_same[env, REPEATS + first + frame + 1] = 0

    def _shares_latest(self, env: int, frames_before: int) -> Any:
        """Whether a step's observation can point to the frames that its environment's last step stored."""
        is_near = self._latest_frames[env, 0] >= frames_before - self.ring.layout.reach
        return self._has_latest[env] and self._is_same[env, CONTINUES] and is_near

    def _number(self) -> None:
        for _ in in_parallel(1):
            for env in range(self.count):
                if self.steps.is_stored[env]:
                    frames_before = self._frames_added[0]
                    self._number_frames(env)
                    self._evict()
                    self._number_step(env, frames_before)

    def _number_frames(self, env: int) -> None:
        for place in range(2 * self._stack):
            self._is_new[env, place] = 0
        if self._shares_latest(env, self._frames_added[0]):
            for frame in range(self._stack):
                self._frame_numbers[env, frame] = self._latest_frames[env, frame]
        else:
            self._add_stack(env, 0)
        if self._is_same[env, SHIFTS]:
            for frame in range(self._stack - 1):
                self._frame_numbers[env, self._stack + frame] = self._frame_numbers[env, frame + 1]
            self._add_frame(env, 2 * self._stack - 1)
        else:
            self._add_stack(env, self._stack)

    def _add_stack(self, env: int, first: int) -> None:
        self._add_frame(env, first)
        for frame in range(self._stack - 1):
            place = first + frame + 1
            if self._is_same[env, REPEATS + place]:
                self._frame_numbers[env, place] = self._frame_numbers[env, place - 1]
            else:
                self._add_frame(env, place)

    def _add_frame(self, env: int, place: int) -> None:
        self._frame_numbers[env, place] = self._frames_added[0]
        self._is_new[env, place] = 1
        self._frames_added[0] += 1

    def _evict(self) -> None:
        extent = self.contents.extent
        added = extent[ADDED]
        oldest = max(extent[OLDEST], added + 1 - len(self.ring.rows))
        overwritten = self._frames_added[0] - len(self.ring.slots)
        if overwritten > 0:
            row = self.row_of(oldest)
            while oldest < added and self.contents.table.frames_before[row] - self.ring.layout.reach < overwritten:
                oldest += 1
                row = self.row_of(oldest)
                if added - oldest < NEARLY_FULL * len(self.ring.rows) and not self._shortage[2]:
                    self._shortage[0] = added - oldest
                    self._shortage[1] = self._frames_added[0]
                    self._shortage[2] = added
        extent[OLDEST] = oldest

    def _number_step(self, env: int, frames_before: int) -> None:
        steps = self.steps
        table = self.contents.table
        extent = self.contents.extent
        number = extent[ADDED]
        row = self.row_of(number)
        continues = self._has_latest[env] and self._is_same[env, CONTINUES]
        back = 0
        if continues and self._latest_step[env] >= extent[OLDEST]:
            table.following[self.row_of(self._latest_step[env])] = row
            back = number - self._latest_step[env]
        table.frames_before[row] = frames_before
        table.following[row] = NOWHERE
        table.back[row] = back
        self._has_latest[env] = not (steps.terminated[env] or steps.truncated[env])
        self._latest_step[env] = NOWHERE if steps.terminated[env] or steps.life_lost[env] else number
        self.numbers[env] = number
        self.oldest[env] = extent[OLDEST]
        self.continues[env] = continues
        extent[ADDED] = number + 1

    def _write(self) -> None:
        for env in in_blocks(self.count):
            is_stored = self.steps.is_stored[env]
            for _ in in_parallel(is_stored):
                self._write_row(env, self.row_of(self.numbers[env]))
            for frame in self._each_frame():
                self._copy_if_new(env, self._before, frame, frame)
                self._copy_if_new(env, self._after, frame, self._stack + frame)
                for word in in_parallel(self._words if is_stored else 0):
                    self._latest[env, frame, word] = self._after[env, frame, word]

    def _each_frame(self) -> range:
        """The frames of a stack, for a loop that is unrolled, and so may hold parallel ones."""
        return range(self._stack)

    def _copy_if_new(self, env: int, stacks: Array, frame: int, place: int) -> None:
        slot = self._slot_of(env, place)
        for word in in_parallel(self._words if self.steps.is_stored[env] and self._is_new[env, place] else 0):
            self._frames[slot, word] = stacks[env, frame, word]

    def _slot_of(self, env: int, place: int) -> int:
        return int(self.ring.slots.start + self._frame_numbers[env, place] % len(self.ring.slots))

    def _write_row(self, env: int, row: int) -> None:
        steps = self.steps
        table = self.contents.table
        for frame in range(self._stack):
            table.observation[row, frame] = self._slot_of(env, frame)
            table.next_observation[row, frame] = self._slot_of(env, self._stack + frame)
            self._latest_frames[env, frame] = self._frame_numbers[env, self._stack + frame]
        if self.ring.layout.action_shape:
            for number in range(self.ring.layout.action_shape[0]):
                table.action[row, number] = steps.actions[env, number]
        else:
            table.action[row] = steps.actions[env]
        table.reward[row] = steps.rewards[env]
        table.continues[row] = not (steps.terminated[env] or steps.life_lost[env])
        if self.ring.layout.mask_size:
            copy_mask(steps.masks, env, table.mask, row)
            copy_mask(steps.next_masks, env, table.next_mask, row)
