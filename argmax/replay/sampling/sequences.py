"""How a batch of sequences is drawn. These functions become routines, as those of `drawing.py` do.

A batch holds the first step of every sequence, then the second of each, and so on. Its observations reach further
than its other arrays: back through the burn-in, and on by the longest window. Where the episode has no such step, the
nearest observation that it has is repeated.
"""

from typing import Any

from argmax.engine.plan.routines import in_parallel
from argmax.replay.sampling import routines as drawing
from argmax.replay.sampling.routines import OLDEST, Memory
from argmax.replay.storage.sequence_index import BACK, NEXT, SLOT


def draw(memory: Memory) -> None:
    """Fill in all of a batch but its frames and states, whose places go to `all_slots` and `state_slots`."""
    drawing.take_in_steps(memory)
    for n in in_parallel(memory.sampling.batch_size):
        anchor = drawing.choose_row(memory, n)
        _read_burn_in(memory, n, anchor)
        _read_onward(memory, n, anchor)
    if memory.prioritization:
        drawing.importance_weights(memory)


def _read_burn_in(memory: Memory, n: int, anchor: int) -> None:
    """The stored state serves only if all of the burn-in is still there. Otherwise the rest starts from zeros."""
    burn_in = memory.sequencing.burn_in
    row = anchor
    earlier = 0
    for distance in range(burn_in):
        back = memory.side.links[row, BACK]
        if back > 0 and back <= _steps_kept_before(memory, row):
            row = _row_before(memory, row, back)
            earlier += 1
        for frame in range(memory.layout.stack):
            at = (burn_in - 1 - distance) * memory.sampling.batch_size + n
            memory.all_slots[at, frame] = memory.table.observation[row, frame]
    memory.batch.earlier[n] = earlier
    slot = memory.side.links[anchor, SLOT]
    memory.state_slots[n] = slot if earlier == burn_in and memory.side.owners[slot] == anchor else 0


def _read_onward(memory: Memory, n: int, anchor: int) -> None:
    sampling = memory.sampling
    length = memory.sequencing.length
    row = anchor
    later = 0
    for step in range(length + sampling.horizons[0]):
        at = step * sampling.batch_size + n
        if step < length:
            drawing.read_step(memory, at, row)
            drawing.read_ahead(memory, at, row)
        for frame in range(memory.layout.stack):
            now = memory.table.observation[row, frame]
            memory.slots[at, frame] = now if step <= later else memory.table.next_observation[row, frame]
        if memory.side.links[row, NEXT] >= 0:
            row = memory.side.links[row, NEXT]
            later += 1
    memory.batch.later[n] = later


def _steps_kept_before(memory: Memory, row: int) -> Any:
    capacity = memory.layout.capacity
    demo_rows = memory.layout.demo_rows
    own = (max(row - demo_rows, 0) + capacity - memory.extent[OLDEST] % capacity) % capacity
    return row if row < demo_rows else own


def _row_before(memory: Memory, row: int, back: int) -> Any:
    goes_round = row >= memory.layout.demo_rows and row - back < memory.layout.demo_rows
    return row - back + memory.layout.capacity if goes_round else row - back
