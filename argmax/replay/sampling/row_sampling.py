"""The functions that sample a batch and set its priorities: plain Python loops, compiled for a CPU or a GPU."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from argmax.engine.arrays import Array
from argmax.engine.plan.routines import in_parallel, single
from argmax.replay.sampling import sum_tree
from argmax.replay.storage.device_arrays import ADDED, OLDEST
from argmax.replay.storage.layout import Layout

INFINITY = float("inf")
NO_SPLIT = -1  # no part of the batch is reserved for pinned steps


@dataclass(frozen=True)
class Workspace:
    """All that the compiled sampling functions read and write. The arrays are on one device.

    Attributes:
        sampling: The `Sampling` that says what a batch is.
        table: The replay's table of steps, with an array for each field of `Layout.row`.
        side: The extra arrays that algorithms store beside the steps, by name.
        batch: The batch's columns, by name.
        slots: For each column of observations, the indices in the frame store of the frames to fetch for it.
        extent: The number of the agent's oldest step, and how many steps it has added.
        batches: How many batches have been sampled, this one included.
        uniform: A random number for each sample.
        gamma: The discount, where it follows a schedule.
        tree: A `SumTree` of the priorities, or None if every step is as likely as any other.
        tree_extent: The extent when the tree was last brought up to date.
        highest: The highest priority so far.
        beta: The exponent of the importance weights.
        lowest: The lowest priority among the batch's demonstrations, if they have a fixed share of it, and among its
            other samples.
        extremes: (2, lanes). A batch's lowest or highest priority is found in two stages: first within each lane (an
            interleaved share) of its samples, into this array, and then over the lanes.
        errors: Each sample's error, which the update writes.
        priorities: The samples' new priorities.
    """

    layout: Layout
    sampling: Any  # its class imports this module
    table: SimpleNamespace
    side: SimpleNamespace
    batch: SimpleNamespace
    slots: SimpleNamespace
    extent: Array
    batches: Array
    uniform: Array
    gamma: Array
    tree: Any  # a routine cannot assert that it is not None
    tree_extent: Array
    highest: Array
    beta: Array
    lowest: Array
    extremes: Array
    errors: Array
    priorities: Array


def sample_batch(work: Workspace) -> None:
    """Pick a batch's samples, uniformly or by priority, and have the scheme fill in all of it but the frames."""
    if work.tree:
        sync_tree(work)
    for n in in_parallel(work.sampling.batch_size):
        work.sampling.scheme.read_sample(work, n, sample_row(work, n), work.sampling.batch_size)
    if work.sampling.priorities:
        importance_weights(work)


def sample_row(work: Workspace, n: int) -> Any:
    """Pick the stored step for sample `n` of the batch, uniformly or by priority, and give its row in the table.

    Prioritized sampling is stratified: each sample has its own equal slice of the priorities' sum. The pinned rows (the
    demonstrations, which are never evicted) come first in that sum, so that a fixed share of the batch can be sampled
    from them alone. A later sample then never has an earlier row.
    """
    pinned_rows = work.layout.pinned_rows
    pinned = sum_tree.sum_before(work.tree, work.layout.pinned_rows) if work.tree else float(pinned_rows)
    total = work.tree.root[0] if work.tree else float(pinned_rows + work.extent[ADDED] - work.extent[OLDEST])
    split = _pinned_split(work)
    start = 0 if n < split else max(split, 0)
    stop = split if n < split else work.sampling.batch_size
    low = pinned if split >= 0 and n >= split else 0.0
    high = pinned if n < split else total
    if work.tree:
        row = sum_tree.find(work.tree, low + (n - start + work.uniform[n]) / (stop - start) * (high - low))
    else:
        place = int(low) + int(work.uniform[n] * (high - low))
        row = place if place < pinned_rows else _row_of(work, work.extent[OLDEST] + max(place - pinned_rows, 0))
    return row


def read_step(work: Workspace, n: int, row: int) -> None:
    """Fill step `n` of the batch from the stored step in the table's `row`: all its arrays but the observation."""
    work.batch.rows[n] = row
    work.batch.is_pinned[n] = row < work.layout.pinned_rows
    if work.layout.action_shape:
        for number in range(work.layout.action_shape[0]):
            work.batch.actions[n, number] = work.table.action[row, number]
    else:
        work.batch.actions[n] = work.table.action[row]
    if work.layout.mask_size:
        for action in range(work.layout.mask_size):
            work.batch.masks[n, action] = work.table.mask[row, action]
    for group in work.sampling.all_groups:
        group.read(work, n, row)


def read_observation(work: Workspace, n: int, row: int) -> None:
    """Note which stored frames make up the observation in the table's `row`, to fetch as the batch's number `n`."""
    for frame in range(work.layout.stack):
        work.slots.observations[n, frame] = work.table.observation[row, frame]


def n_step_return(work: Workspace, rewards: Array, discounts: Array, n: int, row: int, horizon: int) -> int:
    """Sum the discounted rewards of up to `horizon` steps from `row` on, and give the row of the last of those steps.

    The sum goes to `rewards[n]`, and the discount of what follows to `discounts[n]`. It stops early at a terminal, at
    an episode's end, and at the newest step of its environment.
    """
    table = work.table
    gamma = single(work.gamma[0] if work.sampling.gamma_schedule else work.sampling.gamma)
    reward = table.reward[row]
    discount = gamma * table.continues[row]
    for _ in range(horizon - 1):
        if table.following[row] >= 0:
            row = table.following[row]
            reward = single(reward + single(discount * table.reward[row]))
            discount = single(discount * gamma * table.continues[row])
    rewards[n] = reward
    discounts[n] = discount
    return row


def importance_weights(work: Workspace) -> None:
    """Compute each sample's importance weight, `(lowest priority in the batch / its priority) ** beta`.

    So the largest weight is 1. If pinned steps (the demonstrations) have a fixed share of the batch, they and the other
    samples are normalized separately.
    """
    split = _pinned_split(work)
    lanes = work.extremes.shape[1]
    for lane in in_parallel(lanes):
        work.extremes[0, lane] = INFINITY
        work.extremes[1, lane] = INFINITY
        for turn in range(_samples_in_lane(work, lane)):
            sample = lane + turn * lanes
            own = int(sample < split)
            work.extremes[own, lane] = min(work.extremes[own, lane], work.tree.leaves[work.batch.rows[sample]])
    for group in in_parallel(2):
        lowest = INFINITY
        for lane in range(lanes):
            lowest = min(lowest, work.extremes[group, lane])
        work.lowest[group] = lowest
    for n in in_parallel(work.sampling.batch_size):
        share = work.lowest[int(n < split)] / work.tree.leaves[work.batch.rows[n]]
        work.batch.weights[n] = share ** work.beta[0]


def update_priorities(work: Workspace) -> None:
    """Set the sampled steps' priorities from their errors (Schaul et al., 2016).

    If a step was sampled twice, the later sample counts. `sample_row` gives rows in order, so the two are neighbours.
    """
    settings = work.sampling.priorities
    last = work.sampling.batch_size - 1
    lanes = work.extremes.shape[1]
    for n in in_parallel(work.sampling.batch_size):
        error = abs(work.errors[n])
        bonus = settings.pinned_bonus if work.batch.rows[n] < work.layout.pinned_rows else settings.bonus
        work.priorities[n] = ((error if error < INFINITY else 0.0) + bonus) ** settings.alpha
        if n == last or work.batch.rows[min(n + 1, last)] != work.batch.rows[n]:
            work.tree.leaves[work.batch.rows[n]] = work.priorities[n]
    for lane in in_parallel(lanes):
        highest = 0.0
        for turn in range(_samples_in_lane(work, lane)):
            highest = max(highest, work.priorities[lane + turn * lanes])
        work.extremes[0, lane] = highest
    for _ in in_parallel(1):
        for lane in range(lanes):
            work.highest[0] = max(work.highest[0], work.extremes[0, lane])
    sum_tree.update_parents(work.tree, work.sampling.batch_size, _sampled_row, work)


def sync_tree(work: Workspace) -> None:
    """Bring the sum tree up to date: a new step gets the highest priority so far, and an evicted step gets 0."""
    changes = _evicted_steps(work) + work.extent[ADDED] - _first_new_step(work)
    for n in in_parallel(changes):
        work.tree.leaves[_changed_row(work, n)] = 0.0 if n < _evicted_steps(work) else _first_priority(work, n)
    sum_tree.update_parents(work.tree, changes, _changed_row, work)
    for n in in_parallel(2):
        work.tree_extent[n] = work.extent[n]


def _pinned_split(work: Workspace) -> Any:
    """How many samples at the start of the batch come from the demonstrations alone.

    It is `NO_SPLIT` if all stored steps share one pool. The rest of a split batch comes from the agent's steps alone,
    so there is no split until there are some.
    """
    wanted = NO_SPLIT if work.sampling.shares_one_pool else work.sampling.pinned_samples
    return wanted if work.extent[ADDED] > work.extent[OLDEST] else NO_SPLIT


def _samples_in_lane(work: Workspace, lane: int) -> Any:
    """How many of the batch's samples fall to worker number `lane`, when they are dealt out to the workers in turn."""
    return (work.sampling.batch_size - 1 - lane) // work.extremes.shape[1] + 1


def _first_priority(work: Workspace, n: int) -> Any:
    scheme = work.sampling.scheme
    priority = work.highest[0]
    if scheme.samples_some_rows:
        priority = priority * scheme.can_sample(work.side, _changed_row(work, n))
    return priority


def _first_new_step(work: Workspace) -> Any:
    return max(work.tree_extent[ADDED], work.extent[OLDEST])


def _evicted_steps(work: Workspace) -> Any:
    """How many steps were evicted since the sum tree's last update, with no new step taking their places.

    Their numbers come just before the oldest kept step's.
    """
    return work.extent[OLDEST] - max(work.tree_extent[OLDEST], work.extent[ADDED] - work.layout.capacity)


def _changed_row(work: Workspace, n: int) -> int:
    """The table's row of the `n`-th step whose priority `sync_tree` sets: the evicted ones, and then the new ones."""
    evicted = _evicted_steps(work)
    return _row_of(work, (work.extent[OLDEST] if n < evicted else _first_new_step(work)) + n - evicted)


def _sampled_row(work: Workspace, n: int) -> Any:
    return work.batch.rows[n]


def _row_of(work: Workspace, step: int) -> int:
    return work.layout.pinned_rows + step % work.layout.capacity
