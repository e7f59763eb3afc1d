"""How a batch is drawn and its priorities are set. These functions become routines, on the CPU and on a GPU alike."""

from dataclasses import dataclass
from typing import Any

from argmax.engine.arrays import Array
from argmax.engine.plan.routines import in_parallel, single
from argmax.replay.sampling import sum_tree
from argmax.replay.sampling.sampler import BatchArrays, Sampling
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.sequence_index import IS_ANCHOR

OLDEST, ADDED = 0, 1  # the places in an extent
INFINITY = float("inf")
NO_SPLIT = -1


@dataclass(frozen=True)
class Memory:
    """All that the routines work on. The arrays are on one device."""

    layout: Layout
    sampling: Sampling
    table: Any  # has an array for each field of `Layout.row`
    batch: BatchArrays
    extent: Array  # the number of the agent's oldest step, and how many steps it has added
    uniform: Array  # a random number for each sample
    slots: Array  # of the frames of each sample's observation
    next_slots: Array
    future_slots: Array
    all_slots: Array  # those of a burn-in, and then `slots`
    state_slots: Array  # of the state that each sequence starts from
    side: Any  # has each of the side tables
    sequencing: Any  # a `Sequencing`, or None
    draws: Array  # so far, this one included
    gamma: Array  # where it moves
    fixed_demos: int  # the first samples, which are demonstrations; or NO_SPLIT, to let all steps compete

    prioritization: Any  # a `Prioritization`, or None
    tree: Any  # a `SumTree`, or None
    tree_extent: Array  # the extent that the tree knows
    highest: Array  # of the priorities so far
    beta: Array
    lowest: Array  # priority in each group of the batch
    errors: Array
    priorities: Array  # of the batch's steps


def draw(memory: Memory) -> None:
    """Fill in all of a batch but its frames, whose places go to `slots`, `next_slots` and `future_slots`."""
    if memory.tree:
        take_in_steps(memory)
    for n in in_parallel(memory.sampling.batch_size):
        if memory.sampling.rollout:
            row = memory.side.course[int(memory.draws[0] - 1) % memory.side.course.shape[0], n]
        else:
            row = choose_row(memory, n)
        read_step(memory, n, row)
        read_ahead(memory, n, row)
    if memory.tree:
        importance_weights(memory)


def take_in_steps(memory: Memory) -> None:
    """Give each new step the highest priority so far, and each step that has been pushed out none."""
    changes = _dropped_steps(memory) + memory.extent[ADDED] - _first_new_step(memory)
    for n in in_parallel(changes):
        memory.tree.leaves[_changed_row(memory, n)] = 0.0 if n < _dropped_steps(memory) else _first_priority(memory, n)
    sum_tree.update_parents(memory.tree, changes, _changed_row, memory)
    for n in in_parallel(2):
        memory.tree_extent[n] = memory.extent[n]


def prioritize(memory: Memory) -> None:
    """Proportional prioritization (Schaul et al., 2016). Of two samples of one step, the later counts."""
    settings = memory.prioritization
    for n in in_parallel(memory.sampling.batch_size):
        error = abs(memory.errors[n])
        bonus = settings.demo_bonus if memory.batch.rows[n] < memory.layout.demo_rows else settings.bonus
        memory.priorities[n] = ((error if error < INFINITY else 0.0) + bonus) ** settings.alpha
    for _ in in_parallel(1):
        for n in range(memory.sampling.batch_size):
            memory.tree.leaves[memory.batch.rows[n]] = memory.priorities[n]
            memory.highest[0] = max(memory.highest[0], memory.priorities[n])
    sum_tree.update_parents(memory.tree, memory.sampling.batch_size, _drawn_row, memory)


def choose_row(memory: Memory, n: int) -> Any:
    """The demonstrations come first in the total. With priorities, each sample has its own equal slice of it."""
    demo_rows = memory.layout.demo_rows
    demos = sum_tree.sum_before(memory.tree, memory.layout.demo_rows) if memory.tree else float(demo_rows)
    total = memory.tree.root[0] if memory.tree else float(demo_rows + memory.extent[ADDED] - memory.extent[OLDEST])
    split = _split(memory)
    start = 0 if n < split else max(split, 0)
    stop = split if n < split else memory.sampling.batch_size
    low = demos if split >= 0 and n >= split else 0.0
    high = demos if n < split else total
    if memory.tree:
        row = sum_tree.find(memory.tree, low + (n - start + memory.uniform[n]) / (stop - start) * (high - low))
    else:
        place = int(low) + int(memory.uniform[n] * (high - low))
        row = place if place < demo_rows else _row_of(memory, memory.extent[OLDEST] + max(place - demo_rows, 0))
    return row


def _split(memory: Memory) -> Any:
    """How many samples are from the demonstrations alone, and the rest from the agent's steps; or NO_SPLIT."""
    return memory.fixed_demos if memory.extent[ADDED] > memory.extent[OLDEST] else NO_SPLIT


def read_step(memory: Memory, n: int, row: int) -> None:
    memory.batch.rows[n] = row
    memory.batch.actions[n] = memory.table.action[row]
    memory.batch.is_demo[n] = row < memory.layout.demo_rows
    for frame in range(memory.layout.stack):
        memory.slots[n, frame] = memory.table.observation[row, frame]
    if memory.layout.mask_size:
        for action in range(memory.layout.mask_size):
            memory.batch.masks[n, action] = memory.table.mask[row, action]


def read_ahead(memory: Memory, n: int, row: int) -> None:
    """Read what follows the batch's step `n`: a window of each length, and the future steps one by one."""
    sampling = memory.sampling
    for window in enumerate(sampling.horizons):
        horizon = window[1] if window[0] else _first_horizon(memory)
        n_step_return(memory, window[0] * sampling.steps + n, row, horizon)
    if sampling.future_steps:
        read_future(memory, n, row)


def _first_horizon(memory: Memory) -> Any:
    return int(memory.batch.horizon[0]) if memory.sampling.moving_horizon else memory.sampling.horizons[0]


def read_future(memory: Memory, n: int, row: int) -> None:
    """They stop where a window would. The last real one is then repeated."""
    is_real = 1
    for ahead in range(memory.sampling.future_steps):
        at = ahead * memory.sampling.steps + n
        memory.batch.future_actions[at] = memory.table.action[row]
        memory.batch.future_is_real[at] = is_real
        for frame in range(memory.layout.stack):
            memory.future_slots[at, frame] = memory.table.next_observation[row, frame]
        is_real = memory.table.following[row] >= 0
        row = memory.table.following[row] if is_real else row


def n_step_return(memory: Memory, at: int, row: int, horizon: int) -> None:
    """A window stops early at a terminal, at an episode's end, and at the newest step of its stream."""
    table = memory.table
    gamma = single(memory.gamma[0] if memory.sampling.moving_gamma else memory.sampling.gamma)
    reward = table.reward[row]
    discount = gamma * table.continues[row]
    for _ in range(horizon - 1):
        if table.following[row] >= 0:
            row = table.following[row]
            reward = single(reward + single(discount * table.reward[row]))
            discount = single(discount * gamma * table.continues[row])
    memory.batch.rewards[at] = reward
    memory.batch.discounts[at] = discount
    for frame in range(memory.layout.stack):
        memory.next_slots[at, frame] = table.next_observation[row, frame]
    if memory.layout.mask_size:
        for action in range(memory.layout.mask_size):
            memory.batch.next_masks[at, action] = table.next_mask[row, action]


def importance_weights(memory: Memory) -> None:
    """Importance weights are relative to the largest in their group: the fixed demonstrations, or the rest."""
    split = _split(memory)
    for group in in_parallel(2):
        lowest = INFINITY
        for n in range(memory.sampling.batch_size):
            if (n < split) == group:
                lowest = min(lowest, memory.tree.leaves[memory.batch.rows[n]])
        memory.lowest[group] = lowest
    for n in in_parallel(memory.sampling.batch_size):
        share = memory.lowest[int(n < split)] / memory.tree.leaves[memory.batch.rows[n]]
        memory.batch.weights[n] = share ** memory.beta[0]


def _first_priority(memory: Memory, n: int) -> Any:
    """Of sequences, only the anchors can be drawn."""
    priority = memory.highest[0]
    if memory.sequencing:
        priority = priority * memory.side.links[_changed_row(memory, n), IS_ANCHOR]
    return priority


def _first_new_step(memory: Memory) -> Any:
    return max(memory.tree_extent[ADDED], memory.extent[OLDEST])


def _dropped_steps(memory: Memory) -> Any:
    """How many have been pushed out with no new step taking their rows. They come just before the oldest."""
    return memory.extent[OLDEST] - max(memory.tree_extent[OLDEST], memory.extent[ADDED] - memory.layout.capacity)


def _changed_row(memory: Memory, n: int) -> int:
    """Those of the dropped steps come first, and then those of the new ones."""
    dropped = _dropped_steps(memory)
    return _row_of(memory, (memory.extent[OLDEST] if n < dropped else _first_new_step(memory)) + n - dropped)


def _drawn_row(memory: Memory, n: int) -> Any:
    return memory.batch.rows[n]


def _row_of(memory: Memory, step: int) -> int:
    return memory.layout.demo_rows + step % memory.layout.capacity
