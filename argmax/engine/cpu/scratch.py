"""Finds the intermediate results that never leave the task that computes them.

A thread can reuse one place for such a result in all its tasks, and that place then stays in its core's cache.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from argmax.engine.cpu.schedule import Stage
from argmax.engine.plan.views import Buffer, View


def scratch_buffers(stages: Sequence[Stage], used_elsewhere: Iterable[View], threads: int) -> set[Buffer]:
    """The temporary buffers that only one series of kernel launches uses, with each task touching only its own part.

    Thread n may use part n of such a buffer for every task that it runs, so only buffers with more tasks than `threads`
    count. Existing arrays, constant tables and the buffers of the views in `used_elsewhere` are left out.
    """
    uses: dict[Buffer, list[tuple[int, View]]] = defaultdict(list)
    for number, chain in enumerate(chain for stage in stages for chain in stage):
        for launch in chain:
            for view in launch.views_and_gate:
                uses[view.buffer].append((number, view))
    found = set()
    for buffer, its_uses in uses.items():
        chains_and_strides = {(number, view.strides[0]) for number, view in its_uses}
        if buffer.is_external or np.ndim(buffer.fill) or len(chains_and_strides) > 1:
            continue
        if all(view.shape[0] > threads and _stays_in_its_part(view) for _, view in its_uses):
            found.add(buffer)
    return found - {view.buffer for view in used_elsewhere}


def _stays_in_its_part(view: View) -> bool:
    return view.span(1).stop <= view.strides[0] * view.buffer.dtype.itemsize
