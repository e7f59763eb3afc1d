"""Lets a plan's large temporaries share blocks of memory, where their lifetimes do not overlap.

Streams are assigned afterwards, from the views of the blocks. So a command that takes over a block waits for all that
used it before, whichever streams they ran on.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace

from argmax.engine.cuda.planning.commands import CudnnCall, GpuCommand
from argmax.engine.plan.operations import PythonCall
from argmax.engine.plan.views import Buffer, View

# Sharing makes commands wait for each other, which costs time while each is too small to fill a card.
SMALLEST_SHARED = 2**20  # bytes in a buffer
SMALLEST_SHARING_PLAN = 2**28  # bytes in all of a plan's buffers that could share


def share_blocks(commands: Sequence[GpuCommand], joined: Sequence[GpuCommand]) -> Callable[[View], View]:
    """Give blocks to a plan's temporaries, and return the function that moves a view into its buffer's block.

    `commands` are the plan's commands in their first order, and `joined` are the same as they will be issued. Plans
    that have a temporary in common, such as an update with and without its sampling, use the same blocks.
    """
    kinds = _kinds(commands)
    if sum(buffer.bytes for buffer in kinds) < SMALLEST_SHARING_PLAN:
        return lambda view: view
    buffers = temporaries(view for command in commands for view in (*command.reads, *command.writes))
    pool = next((buffer.pool for buffer in buffers if buffer.pool is not None), {})
    for buffer in buffers:
        buffer.pool = pool
    lifetimes = _lifetimes(joined)
    busy: dict[Buffer, int] = defaultdict(int)  # for each block, the union of its buffers' lifetimes
    blocks: dict[Buffer, Buffer] = {}
    for buffer in sorted(kinds, key=lambda buffer: -buffer.size):
        candidates = pool.setdefault(kinds[buffer], [])
        lifetime = lifetimes[buffer]
        block = next((one for one in candidates if one.size >= buffer.size and not busy[one] & lifetime), None)
        if block is None:
            block = Buffer(buffer.size, buffer.dtype, fill=buffer.fill)
            candidates.append(block)
        busy[block] |= lifetime
        blocks[buffer] = block
        buffer.is_in_a_block = True
    return lambda view: replace(view, buffer=blocks[view.buffer]) if view.buffer in blocks else view


def temporaries(views: Iterable[View]) -> list[Buffer]:
    """The distinct buffers behind some views, without those that stand for existing arrays."""
    return list(dict.fromkeys(view.buffer for view in views if not view.buffer.is_external))


def _kinds(commands: Sequence[GpuCommand]) -> dict[Buffer, Hashable]:
    """For each temporary that may lie in a block, a key that is equal for those that may lie in the same one.

    A buffer that is wholly written before it is read may follow any other such. One that is written only in part relies
    on its fill, as a padded image does. It may follow only those with the same fill that write the very same elements.

    The rest keep memory of their own: what is read before it is written, or is never read, carries a value from one
    call or plan to another, and Python code may hold on to an array that it is given.
    """
    early: dict[Buffer, set[View]] = defaultdict(set)  # the views that are written before the buffer's first read
    late: dict[Buffer, set[View]] = defaultdict(set)
    read: dict[Buffer, None] = {}
    held: set[Buffer] = set()
    for command in commands:
        read.update(dict.fromkeys(temporaries(command.reads)))
        for view in command.writes:
            (late if view.buffer in read else early)[view.buffer].add(view)
        if isinstance(command.work, CudnnCall):  # it reads its workspace only after writing it
            read[command.work.workspace.buffer] = None
        if isinstance(command.work, PythonCall):
            held.update(temporaries([*command.reads, *command.writes]))
    kinds: dict[Buffer, Hashable] = {}
    for buffer in read:
        if buffer.is_in_a_block and not early[buffer]:
            raise ValueError("a plan reads a temporary whose memory another plan reuses. Pass it in an existing array")
        is_table = not isinstance(buffer.fill, float | int)
        if buffer.bytes < SMALLEST_SHARED or buffer.array is not None or buffer in held or is_table:
            continue
        if _cover(early[buffer], buffer):
            kinds[buffer] = buffer.dtype
        elif early[buffer] and late[buffer] <= early[buffer]:
            written = frozenset((view.offset, view.layout) for view in early[buffer])
            kinds[buffer] = (buffer.dtype, buffer.size, repr(buffer.fill), written)
    return kinds


def _cover(views: Iterable[View], buffer: Buffer) -> bool:
    """Whether those of the views that have no gaps take in every element of the buffer between them."""
    covered = 0
    for view in sorted(views, key=lambda view: view.offset):
        run = 1
        for size, stride in sorted(view.layout, key=lambda axis: axis[1]):
            if stride:  # the target of a sum is broadcast along the summed axes
                run = run * size if stride == run else 0
        if view.size and view.offset <= covered:
            covered = max(covered, view.offset + run)
    return covered >= buffer.size


def _lifetimes(commands: Sequence[GpuCommand]) -> dict[Buffer, int]:
    """Each temporary's lifetime, as a mask with a bit for each command from its first use to its last, inclusive."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for number, command in enumerate(commands):
        for buffer in temporaries([*command.reads, *command.writes]):
            first.setdefault(buffer, number)
            last[buffer] = number
    return {buffer: (2 << last[buffer]) - (1 << start) for buffer, start in first.items()}
