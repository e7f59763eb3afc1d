"""Joins a plan's kernels into fewer launches. At batch 32 most kernels take less time than starting them does.

Small kernels that follow each other become one, in which a single block does each in turn. Equal kernels that could
run side by side, as those of the three forward passes can, become one with a row of blocks for each.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from argmax.engine.cuda.kernels import CudaKernel, CudaLaunch
from argmax.engine.cuda.planning.commands import GpuCommand
from argmax.engine.plan.hazards import Hazards

MOST_KERNELS = 16  # in one launch: each reduction has shared memory of its own, and a block may have 48 kB
MOST_ARGUMENTS = 256  # in one launch: CUDA allows 4 kB of arguments


def join_launches(commands: Sequence[GpuCommand]) -> list[GpuCommand]:
    """Join kernel launches, to give fewer commands with the same results. No chain of dependencies gets longer."""
    groups: dict[tuple[int, object], list[GpuCommand]] = defaultdict(list)
    for number, (command, depth) in enumerate(zip(commands, _depths(commands), strict=True)):
        groups[depth, _join_key(command) or number].append(command)
    in_order = [groups[key] for key in sorted(groups, key=lambda key: key[0])]
    return [_join(part) for group in in_order for part in _split_to_limits(group)]


def _depths(commands: Sequence[GpuCommand]) -> list[int]:
    """For each command, the length of the longest chain of launches that must end before it can start.

    A kernel of one block is taken to share a launch with the kernels of one block that it depends on.
    """
    depths: list[int] = []
    hazards = Hazards[int]()
    for number, command in enumerate(commands):
        earlier = {clash.owner for clash in hazards.clashes(command.reads, command.writes)}
        depth = 0
        for other in earlier:
            can_share_launch = _is_small(command) and _is_small(commands[other])
            depth = max(depth, depths[other] if can_share_launch else depths[other] + 1)
        depths.append(depth)
        hazards.add(number, command.reads, command.writes)
    return depths


def _join_key(command: GpuCommand) -> object:
    """A key that is equal for kernel launches which may be joined into one. None for a call to a library or Python.

    All launches of a single block share one key. Others share a key if their source and grid are equal. To be joined,
    launches must also be at the same depth in the graph of dependencies.
    """
    if not isinstance(command.work, CudaLaunch):
        return None
    return "small" if command.work.is_one_block else (command.work.source(""), command.work.grid)


def _is_small(command: GpuCommand) -> bool:
    return isinstance(command.work, CudaLaunch) and command.work.is_one_block


def _kernels(commands: Sequence[GpuCommand]) -> list[CudaKernel]:
    return [kernel for command in commands if isinstance(command.work, CudaLaunch) for kernel in command.work.kernels]


def _split_to_limits(group: list[GpuCommand]) -> Iterator[list[GpuCommand]]:
    part: list[GpuCommand] = []
    for command in group:
        arguments = sum(len(kernel.arguments) for kernel in _kernels([*part, command]))
        if part and (len(part) == MOST_KERNELS or arguments > MOST_ARGUMENTS):
            yield part
            part = []
        part.append(command)
    yield part


def _join(commands: list[GpuCommand]) -> GpuCommand:
    if len(commands) == 1:
        return commands[0]
    reads = [view for command in commands for view in command.reads]
    writes = [view for command in commands for view in command.writes]
    return GpuCommand(CudaLaunch(_kernels(commands)), reads, writes)
