"""A GPU's memory: temporaries that share it, and the count of it that needs no card."""

import json
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

from argmax import ArgmaxError, F, L, Trainer, chainer
from argmax.agents.checks.gpu_memory import gpu_needs
from argmax.cli.diagnosis import agent_with_random_steps
from argmax.engine.cuda.planning import lowering, memory
from argmax.engine.device_selection import choose_device
from argmax.engine.frontend.shapes_only import forward_shapes_only
from argmax.engine.frontend.trace import trace
from argmax.engine.plan.operations import Map, PythonCall
from argmax.engine.plan.views import View
from tests.toys import assert_same, small_agent, weights_of

SIZE = 300  # elements: more than one block, so that launches are not joined into one


@pytest.fixture
def share_all(monkeypatch):
    monkeypatch.setattr(memory, "SMALLEST_SHARED", 0)
    monkeypatch.setattr(memory, "SMALLEST_SHARING_PLAN", 0)


def chain(state, temporaries, part=slice(None)):
    """Operations that write a part of each temporary in turn, and add all of it to `state`."""
    pairs = [(Map.of((view[part], state[part])), Map.of((state, state + view))) for view in temporaries]
    return [operation for pair in pairs for operation in pair]


def blocks_of(operations, views):
    plan = lowering.lower_for_gpu(operations)
    return [plan.placed(view).buffer for view in views]


@pytest.fixture
def state():
    return View.of(np.zeros(SIZE, np.float32))


def test_temporaries_share_a_block_only_if_their_lifetimes_do_not_overlap(share_all, state):
    long, first, second = views = [View.new((SIZE,)) for _ in range(3)]
    operations = [Map.of((long, state)), *chain(state, [first, second]), Map.of((state, state + long))]
    of_long, of_first, of_second = blocks_of(operations, views)
    assert of_first is of_second is not of_long
    assert lowering.lower_for_gpu(operations).bytes == 2 * 4 * SIZE


def test_a_padded_buffer_follows_only_those_with_the_same_border(share_all, state):
    zeros, more_zeros, shifted, whole = (View.new((SIZE,)) for _ in range(4))
    ones = View.new((SIZE,), fill=1.0)
    operations = chain(state, [zeros, ones, more_zeros], slice(1, None))
    operations += chain(state, [shifted], slice(None, -1)) + chain(state, [whole])
    blocks = blocks_of(operations, [zeros, more_zeros, ones, shifted, whole])
    assert blocks[0] is blocks[1]
    assert len(set(blocks)) == 4


def test_what_outlives_a_call_keeps_its_own_memory(share_all, state):
    carried, handed_on, given_to_python, partly_carried = views = [View.new((SIZE,)) for _ in range(4)]
    operations = [
        Map.of((carried, carried + 1)),
        Map.of((handed_on, state)),
        Map.of((given_to_python, state)),
        PythonCall(print, (given_to_python,), ()),
        *chain(state, [partly_carried], slice(1, None)),
        Map.of((partly_carried[:1], state[:1])),
    ]
    assert blocks_of(operations, views) == [view.buffer for view in views]


def test_the_forms_of_one_plan_use_the_same_blocks_and_other_plans_do_not(share_all, state):
    ours, theirs = (View.new((SIZE,)) for _ in range(2))
    (block,) = blocks_of(chain(state, [ours]), [ours])
    assert blocks_of([Map.of((state, 1)), *chain(state, [ours])], [ours]) == [block]
    assert blocks_of(chain(state, [theirs]), [theirs]) != [block]
    with pytest.raises(ValueError, match="another plan reuses"):
        lowering.lower_for_gpu([Map.of((state, ours))])


@pytest.mark.gpu
def test_a_branch_waits_for_the_one_whose_block_it_takes(share_all):
    device = choose_device("gpu")
    early, late = device.zeros((SIZE,)), device.zeros((SIZE,))
    ours, theirs = View.of(early), View.of(late)
    first, second = View.new((SIZE,)), View.new((SIZE,))
    fork = Map.of((first, 7), (theirs, 1))
    operations = [fork, Map.of((ours, first)), Map.of((theirs, theirs + 1)), *chain(theirs, [second])]
    assert len(set(blocks_of(operations, [first, second]))) == 1
    device.capture(device.load(operations))()  # the mock runs the later branch as early as the graph allows
    assert (set(early.tolist()), set(late.tolist())) == ({7}, {4})


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((2, 9, 9), {"name": "btr", "network": {"torso": "impala", "width": 1, "pool": None, "hidden": [8]}}),
        ((3,), {"name": "r2d2", "sequence_length": 3, "burn_in": 1, "network": {"hidden": [8], "memory_size": 8}}),
    ],
    ids=["btr", "r2d2"],
)
def test_shared_and_poisoned_memory_changes_no_bit(shape, settings, monkeypatch):
    plans = []

    def lower(*arguments):
        plans.append(lowering.lower_for_gpu(*arguments))
        return plans[-1]

    def learn():
        """The weights after two updates, with NaN before each in all memory that holds nothing between calls."""
        plans.clear()
        agent = agent_with_random_steps(shape, 20, batch_size=2, device="gpu", engine="compiled", **settings)
        for _ in range(2):
            agent.core.learner.update()
            views = (view for plan in plans for command in plan.commands for view in command.writes)
            for pool in {id(view.buffer.pool): view.buffer.pool or {} for view in views}.values():
                for block in pool.get(np.dtype(np.float32), ()):
                    block.array.fill(np.nan)
        return weights_of(agent), max(plan.bytes for plan in plans)

    monkeypatch.setattr("argmax.engine.cuda.backend.lower_for_gpu", lower)
    apart, bytes_apart = learn()
    monkeypatch.setattr(memory, "SMALLEST_SHARED", 0)
    monkeypatch.setattr(memory, "SMALLEST_SHARING_PLAN", 0)
    shared, bytes_shared = learn()
    assert_same(shared, apart)
    assert all(np.isfinite(values).all() for values in shared.values())
    assert bytes_shared < 0.8 * bytes_apart


@pytest.mark.gpu
def test_temporaries_are_filled_on_the_card(mock):
    device = choose_device("gpu")
    result = device.zeros((SIZE,))
    before = mock and mock.uploaded_bytes
    device.load([Map.of((View.of(result), View.new((SIZE,)) + View.new((SIZE,), fill=3.0)))])()
    assert set(result.tolist()) == {3}
    assert not mock or mock.uploaded_bytes == before


@pytest.mark.gpu
def test_the_replay_gets_what_the_update_leaves_and_an_update_that_cannot_fit_is_refused(monkeypatch):
    settings = {"device": "gpu", "network": {"hidden": [256]}, "replay": {"capacity": 100_000, "device": "gpu"}}
    monkeypatch.setattr("argmax.engine.cuda.device.Gpu.free_memory", lambda self: 12e6)
    small_agent(batch_size=8, **settings)
    with pytest.raises(ArgmaxError, match=r"a replay of 100,000 steps needs .* set replay\.device to cpu"):
        small_agent(batch_size=1024, **settings)
    with pytest.raises(ArgmaxError, match=r"4,096 steps needs about .* 12\.0 MB is free\. Lower agent\.batch_size"):
        small_agent(batch_size=4096, **settings)


def test_a_trace_of_shapes_has_the_shapes_of_a_real_one():
    x = chainer.Variable(np.ones((2, 3, 11, 14), np.uint8))
    filters = np.ones((5, 3, 3, 2), np.float32)

    def function():
        h = F.cast(x, np.float32) * 2
        h = F.convolution_2d(h, filters, stride=(2, 1), pad=(1, 0), dilate=(1, 2))
        covered, cut = (F.max_pooling_2d(F.relu(h), 3, 2, cover_all=cover) for cover in (True, False))
        return {"covered": covered, "sum": F.linear(cut + cut, np.ones((7, cut[0].size), np.float32))}

    real, planned = (
        [(node.name, node.outputs[0].shape, node.outputs[0].dtype) for node in traced.nodes]
        for traced in (trace(function), trace(function, forward=forward_shapes_only))
    )
    assert planned == real


PLAN_WITHOUT_CUPY = """
import functools, json, sys
sys.modules["cupy"] = None
import numpy as np
from argmax.agents.builder import AgentBuilder, with_resolved_network
from argmax.agents.checks.gpu_memory import gpu_needs
from argmax.config.loading import load_config
from argmax.engine.cuda.planning import footprint, memory
from argmax.engine.cuda.planning.commands import CudnnAlgorithm
from argmax.plugs.resolver import PlugResolver
from gymnasium.spaces import Box, Discrete

def checked_bound(operations, most_bytes=footprint.most_bytes):
    # A mixture of our kernels and cuDNN's, with workspaces of many sizes, must fit in the bound.
    random = np.random.default_rng(0)
    sizes = [2**power for power in range(10, 26)]
    choices = [*[None] * 10, *(CudnnAlgorithm(1, size) for size in sizes)]
    choose = functools.cache(lambda problem: choices[random.integers(len(choices))])
    plans = [footprint.lower_for_gpu(operations, one) for one in (None, choose)]
    mixed = sum(buffer.bytes for buffer in {buffer for plan in plans for buffer in plan.buffers()})
    for buffer in memory.temporaries(view for op in operations for view in (*op.reads(), *op.writes())):
        buffer.pool = None
        buffer.is_in_a_block = False
    bound = most_bytes(operations)
    assert plans[0].bytes < mixed <= bound, (mixed, bound)
    return bound

footprint.most_bytes = checked_bound

def planned(name):
    frames = Box(0, 255, (4, 84, 84), "uint8")
    config = with_resolved_network(load_config(name, ["device=cpu", "threads=1"]), frames)
    builder = AgentBuilder(frames, Discrete(6), config, PlugResolver())
    needs = gpu_needs(builder, builder.replay_spec())
    return (needs.networks + needs.update) / 2**30

print(json.dumps([planned("btr.yaml"), planned("bbf.yaml")]))
"""


@pytest.mark.slow
def test_btr_is_planned_in_8_gib_and_bbf_in_4_with_no_cupy():
    btr, bbf = json.loads(subprocess.check_output([sys.executable, "-c", PLAN_WITHOUT_CUPY], text=True))
    first_maps = 256 * 32 * 84 * 84 * 4 / 2**30  # the result of BTR's first convolution, in one pass
    assert 3 * first_maps < btr <= 8
    assert first_maps < bbf <= 4


@pytest.mark.parametrize("name", ["dqn", "rainbow"])
def test_counting_the_memory_changes_nothing_that_an_agent_learns(name):
    def learned(counts):
        torso = chainer.Sequential(L.Linear(None, 2), F.dropout) if name == "dqn" else None  # not yet initialized
        agent = small_agent(name=name, device="cpu", engine="eager", **({"network": torso} if torso else {}))
        if counts:
            builder = agent.core.builder
            assert gpu_needs(builder, builder.replay_spec()).update > 0
        Trainer(agent, gymnasium.make("CartPole-v1"), progress=False).run(50)
        assert agent.updates
        return weights_of(agent)

    assert_same(learned(counts=True), learned(counts=False))
