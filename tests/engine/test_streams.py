"""Work that runs side by side in a graph."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from argmax.cli.diagnosis import agent_with_random_steps
from argmax.engine.device_selection import choose_device
from argmax.engine.plan.operations import Map
from argmax.engine.plan.views import View
from tests.toys import assert_same, weights_of

pytestmark = pytest.mark.gpu
RANGES = st.lists(st.tuples(st.integers(0, 30), st.integers(1, 4)).map(lambda at: range(at[0], sum(at))), max_size=2)


@given(st.lists(st.tuples(RANGES, RANGES), max_size=25), st.integers(1, 5))
def test_commands_that_conflict_keep_their_order(commands, stream_count):
    from argmax.engine.cuda.streams import assign_streams

    memory = View.new((40,))
    views = [[[memory[part.start : part.stop] for part in parts] for parts in command] for command in commands]
    assignments = assign_streams(views, stream_count)
    before = []
    for number, assignment in enumerate(assignments):
        direct = [*assignment.waits_for, *(n for n in range(number) if assignments[n].stream == assignment.stream)]
        before.append(set(direct).union(*(before[n] for n in direct)))
    reads = [set().union(*command[0]) for command in commands]
    writes = [set().union(*command[1]) for command in commands]
    for first, second in itertools.combinations(range(len(commands)), 2):
        if writes[first] & (reads[second] | writes[second]) or reads[first] & writes[second]:
            assert first in before[second]


@pytest.mark.parametrize("part", [slice(7, None), slice(7, None, 2)])
def test_two_views_of_one_array_are_known_to_overlap(part):
    device = choose_device("gpu")
    shared = device.zeros((9,))
    source = device.zeros((8,))
    result = device.zeros((9,))[part]
    write = Map.of((View.of(shared[:8])[::-1], View.of(source)))
    read = Map.of((View.of(result), View.of(shared[part])))
    graph = device.capture(device.load([write, read]))
    source.fill(5)
    graph()
    assert result[0] == 5


@pytest.mark.parametrize("name", ["double_dqn", "rainbow", "munchausen"])
def test_streams_and_joined_kernels_change_no_bit(name, monkeypatch):
    def weights():
        agent = agent_with_random_steps((4, 36, 36), 20, name=name, batch_size=4, device="gpu", engine="compiled")
        for _ in range(3):
            agent.core.learner.update()
        return weights_of(agent)

    side_by_side = weights()
    monkeypatch.setattr("argmax.engine.cuda.streams.STREAM_COUNT", 1)
    monkeypatch.setattr("argmax.engine.cuda.planning.lowering.join_launches", list)
    assert_same(side_by_side, weights())
    assert all(np.isfinite(values).all() for values in side_by_side.values())
