"""Orders launches for the threads: which tasks may run at once, and which should follow each other on one core."""

from collections.abc import Iterable, Sequence

from argmax.engine.cpu.launches import CpuLaunch
from argmax.engine.plan.hazards import Hazard, Hazards

Chain = list[CpuLaunch]
"""A sequence of launches in which task i of each needs only task i of the earlier ones.

One thread runs task i of them all, while the data is in its cache.
"""

Stage = list[Chain]
"""Chains that do not depend on each other. A stage begins when the one before has ended."""


def schedule_launches(launches: Iterable[CpuLaunch]) -> list[Stage]:
    """Group launches into stages of independent chains. Each joins the earliest stage that its dependencies allow.

    A chain is a series of launches whose tasks of one number run in turn on one thread. A stage begins when the one
    before it has ended.
    """
    result: list[Stage] = []
    hazards = Hazards[tuple[int, int]]()  # a launch is known by the numbers of its stage and its chain
    for launch in launches:
        reads = launch.views_and_gate
        clashes = hazards.clashes(reads, launch.written)
        stage, chain = max((clash.owner for clash in clashes), default=(-1, 0))
        latest = [clash for clash in clashes if clash.owner[0] == stage]
        if not (latest and _can_follow(launch, result[stage][chain], latest)):
            stage += 1
            if stage == len(result):
                result.append([])
            chain = len(result[stage])
            result[stage].append([])
        result[stage][chain].append(launch)
        hazards.add((stage, chain), reads, launch.written)
    return result


def _can_follow(launch: CpuLaunch, chain: Chain, clashes: Sequence[Hazard[tuple[int, int]]]) -> bool:
    """Whether a kernel launch can join the end of a series of them, `chain`, so that one thread runs task i of all.

    It must have as many tasks as the chain, depend on no other chain of the stage (the chains that run side by side),
    and its task i must need only the chain's task i. `clashes` are its data hazards with the launches of the chain's
    stage, each owned by the (stage, chain) numbers of the earlier launch.
    """
    if launch.tasks != chain[0].tasks or len({clash.owner for clash in clashes}) > 1:
        return False
    if launch.tasks <= 1:
        return True
    for clash in clashes:
        views = (clash.earlier, clash.later)
        steps = {view.strides[0] * view.buffer.dtype.itemsize for view in views}
        reach = max(view.span(1).stop for view in views) - min(view.span(1).start for view in views)
        if len(steps) > 1 or reach > steps.pop():
            return False
    return True
