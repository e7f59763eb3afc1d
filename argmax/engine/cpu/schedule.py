"""Orders launches for the threads: which tasks may run at once, and which should follow each other on one core."""

from collections.abc import Iterable, Sequence

from argmax.engine.cpu.launches import Launch
from argmax.engine.plan.hazards import Clash, Hazards

Chain = list[Launch]
"""Launches whose task i needs only task i of those before it. One thread runs all of them, while the data is warm."""

Stage = list[Chain]
"""Chains that do not depend on each other. A stage begins when the one before has ended."""


def stages(launches: Iterable[Launch]) -> list[Stage]:
    """Each launch joins the earliest stage that it can."""
    result: list[Stage] = []
    hazards = Hazards[tuple[int, int]]()  # a launch is known by the numbers of its stage and its chain
    for launch in launches:
        reads = [*launch.views, *filter(None, [launch.gate])]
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


def _can_follow(launch: Launch, chain: Chain, clashes: Sequence[Clash[tuple[int, int]]]) -> bool:
    """Whether the launch waits for this chain alone, and each of its tasks only for the chain's task of that number."""
    if launch.tasks != chain[0].tasks or len({clash.owner for clash in clashes}) > 1:
        return False
    for clash in clashes if launch.tasks > 1 else ():
        views = (clash.earlier, clash.later)
        steps = {view.strides[0] * view.buffer.dtype.itemsize for view in views}
        reach = max(view.span(1).stop for view in views) - min(view.span(1).start for view in views)
        if len(steps) > 1 or reach > steps.pop():
            return False
    return True
