"""Orders launches for the threads: which tasks may run at once, and which should follow each other on one core."""

import itertools
from collections.abc import Iterable, Iterator

from argmax.engine.cpu.launches import Launch
from argmax.engine.plan.views import View

Chain = list[Launch]
"""Launches whose task i needs only task i of those before it. One thread runs all of them, while the data is warm."""

Stage = list[Chain]
"""Chains that do not depend on each other. A stage begins when the one before has ended."""


def stages(launches: Iterable[Launch]) -> list[Stage]:
    """Each launch joins the earliest stage that it can."""
    result: list[Stage] = []
    for launch in launches:
        blocked = [[chain for chain in stage if _depends(launch, chain)] for stage in result]
        last = max((number for number, chains in enumerate(blocked) if chains), default=-1)
        if last >= 0 and len(blocked[last]) == 1 and _can_follow(launch, blocked[last][0]):
            blocked[last][0].append(launch)
        elif last + 1 < len(result):
            result[last + 1].append([launch])
        else:
            result.append([[launch]])
    return result


def _clashes(launch: Launch, chain: Chain) -> Iterator[tuple[View, View]]:
    """Pairs of views of one buffer, at least one of which is written."""
    for earlier in chain:
        used = [*launch.views, *filter(None, [launch.gate])]
        pairs = [*itertools.product(used, earlier.written), *itertools.product(launch.written, earlier.views)]
        yield from ((a, b) for a, b in pairs if a.buffer is b.buffer and _overlap(_span(a, 0), _span(b, 0)))


def _depends(launch: Launch, chain: Chain) -> bool:
    return any(_clashes(launch, chain))


def _can_follow(launch: Launch, chain: Chain) -> bool:
    if launch.tasks != chain[0].tasks:
        return False
    for a, b in _clashes(launch, chain) if launch.tasks > 1 else ():
        (a_low, a_high), (b_low, b_high) = _span(a, 1), _span(b, 1)
        if a.strides[0] != b.strides[0] or max(a_high, b_high) - min(a_low, b_low) >= a.strides[0]:
            return False
    return True


def _span(view: View, first_axis: int) -> tuple[int, int]:
    """The lowest and the highest element that the axes from `first_axis` on reach."""
    reaches = [(size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True)][first_axis:]
    return view.offset + sum(min(r, 0) for r in reaches), view.offset + sum(max(r, 0) for r in reaches)


def _overlap(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return a[0] <= b[1] and b[0] <= a[1]
