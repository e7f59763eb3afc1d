"""Orders launches for the threads: which tasks may run at once, and which should follow each other on one core."""

from collections.abc import Iterable, Sequence

from argmax.engine.cpu.halves import can_halve, halves
from argmax.engine.cpu.launches import CpuLaunch
from argmax.engine.plan.hazards import Hazard, Hazards

Chain = list[CpuLaunch]
"""A sequence of launches in which task i of each needs only task i of the earlier ones.

One thread runs task i of them all, while the data is in its cache.
"""

Stage = list[Chain]
"""Chains that do not depend on each other. A stage begins when the one before has ended."""


_Place = tuple[int, int]
"""The numbers of a launch's stage and of its chain in that stage."""

# Work is counted in elements of a map, of which some 5,000 take a microsecond.
PLANS_TO_HALVE = range(150_000, 4_000_000)  # a smaller plan gets no helper thread, and a larger one has enough tasks
WORK_WORTH_HALVING = 3000  # in one launch
BARRIER_WORK = 5000  # about as long as it takes the threads to meet between two stages
LEAST_SAVING = 0.25  # the share of one thread's time that halving must save, since it moves data between the cores


def schedule_launches(launches: Iterable[CpuLaunch]) -> list[Stage]:
    """Group launches into stages of independent chains. Each joins the earliest stage that its dependencies allow.

    A chain is a series of launches whose tasks of one number run in turn on one thread. A stage begins when the one
    before it has ended.

    A small network's update is a long series of launches with one task each, which one thread would run alone. Where
    it saves enough time, they are cut in halves, and each half of the batch goes through them in a chain of
    its own.
    """
    launches = list(launches)
    work = sum(launch.work for launch in launches)
    wanted = LEAST_SAVING * work
    if work in PLANS_TO_HALVE and sum(launch.work for launch in launches if can_halve(launch)) / 2 > wanted:
        halved = _HalvedSchedule(launches).stages
        if work - _duration(halved) > wanted:
            return halved
    return _Schedule(launches).stages


def _duration(stages: Sequence[Stage]) -> int:
    """An estimate of a schedule's time, as work, if each task has a thread to itself."""
    longest_tasks = (
        max(sum(launch.work for launch in chain) // max(chain[0].tasks, 1) for chain in stage) for stage in stages
    )
    return sum(longest_tasks) + BARRIER_WORK * len(stages)


class _Schedule:
    """Puts each launch at the end of the chain that it depends on, or else in a new chain of the next stage."""

    def __init__(self, launches: Iterable[CpuLaunch]) -> None:
        self.stages: list[Stage] = []
        self._hazards = Hazards[_Place]()
        for launch in launches:
            self._add(launch)

    def _add(self, launch: CpuLaunch) -> None:
        latest = self._latest_clashes(launch)
        stage, chain = latest[0].owner if latest else (-1, 0)
        if latest and _can_follow(launch, self.stages[stage][chain], latest):
            self._put(launch, (stage, chain))
        else:
            self._put(launch, self._new_chain(stage + 1))

    def _latest_clashes(self, launch: CpuLaunch) -> list[Hazard[_Place]]:
        """The launch's data hazards with the launches of the last stage that it has any with."""
        clashes = self._hazards.clashes(launch.views_and_gate, launch.written)
        stage = max((clash.owner[0] for clash in clashes), default=-1)
        return [clash for clash in clashes if clash.owner[0] == stage]

    def _new_chain(self, stage: int) -> _Place:
        if stage == len(self.stages):
            self.stages.append([])
        self.stages[stage].append([])
        return stage, len(self.stages[stage]) - 1

    def _put(self, launch: CpuLaunch, place: _Place) -> None:
        stage, chain = place
        self.stages[stage][chain].append(launch)
        self._hazards.add(place, launch.views_and_gate, launch.written)


class _HalvedSchedule(_Schedule):
    """Keeps the launches of one task in two chains of each stage: its sides, 0 and 1. Each half goes to its own side.

    A small launch is cut only if it can then follow other halves, where it would otherwise wait for both.
    """

    def __init__(self, launches: Iterable[CpuLaunch]) -> None:
        self._sides: dict[tuple[int, int], _Place] = {}  # by stage and side
        super().__init__(launches)

    def _add(self, launch: CpuLaunch) -> None:
        if launch.tasks != 1:
            super()._add(launch)
            return
        parts = halves(launch) if can_halve(launch) else ()
        stage = max(
            (self._earliest_stage(self._latest_clashes(part), side) for side, part in enumerate(parts)), default=0
        )
        if not parts or launch.work < WORK_WORTH_HALVING:
            latest = self._latest_clashes(launch)
            stage_if_whole, side = min((self._earliest_stage(latest, side), side) for side in (0, 1))
            if not parts or stage_if_whole <= stage:
                self._put(launch, self._side(stage_if_whole, side))
                return
        for side, part in enumerate(parts):
            self._put(part, self._side(stage, side))

    def _earliest_stage(self, latest: Sequence[Hazard[_Place]], side: int) -> int:
        """The first stage in which a launch can go on this side, given what `_latest_clashes` gave for it."""
        if not latest:
            return 0
        stage, _ = latest[0].owner
        return stage if {clash.owner for clash in latest} == {self._sides.get((stage, side))} else stage + 1

    def _side(self, stage: int, side: int) -> _Place:
        if (stage, side) not in self._sides:
            self._sides[stage, side] = self._new_chain(stage)
        return self._sides[stage, side]


def _can_follow(launch: CpuLaunch, chain: Chain, clashes: Sequence[Hazard[_Place]]) -> bool:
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
