"""The replay against a naive list, on the host and on the GPU."""

import collections
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from argmax import ArgmaxError
from argmax.engine.arrays import array_module, to_numpy
from argmax.engine.device_selection import choose_device
from argmax.engine.devices import Cpu
from argmax.engine.plan.routines import in_parallel
from argmax.engine.plan.translation import routine
from argmax.engine.random_streams import stream_numbers
from argmax.replay.placement import make_sampler, place
from argmax.replay.sampling import sum_tree
from argmax.replay.sampling.n_step import NStepWindow
from argmax.replay.sampling.sampler import Prioritization, Sampling
from argmax.replay.settings import ReplaySettings
from argmax.replay.storage import layout as layouts
from argmax.replay.storage.frames import CompressedFrames
from argmax.replay.storage.layout import Layout
from argmax.replay.storage.ring import Step
from argmax.replay.storage.storage import with_room_for

GAMMA = 0.5
PRIORITIES = Prioritization(alpha=0.5, bonus=0.01, pinned_bonus=1.01, beta=lambda update: 0.5 + update * 0.01)
events = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from(["on"] * 6 + ["terminated", "truncated", "life lost", "jump"])),
    min_size=1,
    max_size=150,
)


def play(script, stack, first=0):
    """Make a (stream, step) for each event of a script, and a dict from each step's number to its successor's.

    A step's action is its number.
    """
    random = np.random.default_rng(first)
    observations = {}
    latest = {}
    steps = []
    following = {}
    for number, (stream, event) in enumerate(script, first):
        if stream not in observations or event == "jump":  # an observation that does not follow from the last
            observations[stream] = random.integers(0, 2, (stack, 1), np.uint8) * random.integers(1, 255, 3, np.uint8)
            latest.pop(stream, None)
        if stream in latest:
            following[latest.pop(stream)] = number
        before = observations.pop(stream)
        after = np.concatenate([before[1:], random.integers(0, 255, (1, 3), np.uint8)])
        terminal = event in ("terminated", "life lost")
        last = event in ("terminated", "truncated")
        mask, next_mask = random.random((2, 3)) < 0.5
        steps.append((stream, Step(before, number, float(number % 7), after, terminal, last, mask, next_mask)))
        if not last:
            observations[stream] = after
        if not (last or terminal):
            latest[stream] = number
    return steps, following


def replay(device=None, stack=2, capacity=16, demos=(), where="auto", horizon=3, **sampling):
    layout = Layout((stack, 3), np.dtype(np.uint8), stack, 3, capacity, streams=1)
    windows = {"window": NStepWindow(horizon), "groups": (NStepWindow(1, prefix="one_step_"),)}
    sampling = Sampling(**{"batch_size": 32, "gamma": GAMMA, "seed": 0, **windows, **sampling})
    layout = with_room_for(layout, [demos]) if demos else layout
    device = device or Cpu()
    sampler = make_sampler(layout, ReplaySettings(device=where, capacity=capacity), sampling, device, [demos])
    sampler.before = device.load(sampler.feed.before)
    sampler.after = device.load(sampler.feed.after)
    return sampler


def sample(sampler):
    sampler.prepare()
    sampler.before()
    return {name: to_numpy(array) for name, array in sampler.batch.items()}


def update_priorities(sampler, errors):
    for array in sampler.feed.outputs.values():
        array[...] = array_module(array).asarray(errors)
    sampler.after()
    sampler.finish()


def check_batch(batch, steps, following, newest, horizons):
    for row, number in enumerate(batch["actions"]):
        np.testing.assert_array_equal(batch["observations"][row], steps[number].observation)
        np.testing.assert_array_equal(batch["masks"][row], steps[number].mask)
        for prefix, horizon in zip(("", "one_step_"), horizons, strict=True):
            window = [number]
            while len(window) < horizon and following.get(window[-1], np.inf) <= newest:
                window.append(following[window[-1]])
            last = steps[window[-1]]
            assert batch[prefix + "rewards"][row] == sum(GAMMA**k * steps[n].reward for k, n in enumerate(window))
            assert batch[prefix + "discounts"][row] == (0 if last.terminal else GAMMA ** len(window))
            np.testing.assert_array_equal(batch[prefix + "next_observations"][row], last.next_observation)
            np.testing.assert_array_equal(batch[prefix + "next_masks"][row], last.next_mask)


# Each combination of sizes is compiled, so there are few of them, and the scripts vary.
@pytest.mark.parametrize(
    ("stack", "capacity", "n_step", "is_prioritized"),
    [(1, 1, 2, True), (1, 9, 5, False), (2, 2, 1, False), (2, 40, 3, True), (3, 7, 4, True), (4, 23, 2, False)],
)
@settings(max_examples=20)
@given(script=events, is_tight=st.booleans())
def test_batches_equal_a_naive_list_after_wraps(script, stack, capacity, n_step, is_tight, is_prioritized):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layouts, "SMALL_STORE", 0 if is_tight else layouts.SMALL_STORE)
        sampler = replay(
            None, stack, capacity, horizon=n_step, batch_size=8, priorities=PRIORITIES if is_prioritized else None
        )
    steps, following = play(script, stack)
    for number, (stream, step) in enumerate(steps):
        sampler.storage.ring.add(stream, step)
        if not is_tight:
            assert len(sampler.storage) == min(number + 1, capacity)
        if number % 7 == 0 or number == len(steps) - 1:
            batch = sample(sampler)
            assert batch["actions"].min() > number - len(sampler.storage)
            check_batch(batch, [step for _, step in steps], following, number, (n_step, 1))


@pytest.mark.gpu
@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("where", ["gpu", "cpu"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pinned_samples": 5},
        {"priorities": PRIORITIES},
        {"priorities": PRIORITIES, "pinned_samples": 5, "batch_size": 300},
    ],
    ids=["uniform", "share", "prioritized", "both"],
)
def test_the_gpu_samples_what_the_host_samples(options, where, backwards, mock, monkeypatch):
    if mock:
        mock.backwards = backwards
    monkeypatch.setattr(layouts, "SMALL_STORE", 0)
    random = np.random.default_rng(0)
    gpu = choose_device("gpu")
    kinds = ["on"] * 6 + ["terminated", "truncated", "life lost", "jump"]
    demos = [step for _, step in play([(0, kind) for kind in random.choice(kinds, 40)], 2, first=10_000)[0]]
    samplers = [replay(device, capacity=1100, demos=demos, where=where, **options) for device in (gpu, None)]
    steps, _ = play(list(zip(random.integers(0, 3, 4000), random.choice(kinds, 4000), strict=True)), 2)
    for chunk in np.split(np.arange(4000), [0, 1, 5, 300, 1500, 1501, 1510, 3900]):
        for number in chunk:
            for sampler in samplers:
                sampler.storage.ring.add(*steps[number])
        ours, theirs = map(sample, samplers)
        np.testing.assert_allclose(ours.pop("weights"), theirs.pop("weights"), rtol=1e-5)
        np.testing.assert_equal(ours, theirs)
        errors = random.normal(0, 3, len(ours["rows"])).astype(np.float32)
        for sampler in samplers:
            update_priorities(sampler, errors)
    for name, expected in samplers[1].get_state().items():
        np.testing.assert_allclose(samplers[0].get_state()[name], expected, rtol=1e-6)


def filled(count, **options):
    sampler = replay(**options)
    for stream, step in play([(0, "on")] * count, 2)[0]:
        sampler.storage.ring.add(stream, step)
    return sampler


def frequencies(sampler, batches=400):
    counts = collections.Counter(np.concatenate([sample(sampler)["actions"] for _ in range(batches)]).tolist())
    return {number: count / counts.total() for number, count in counts.items()}


def test_uniform_samples_are_uniform():
    assert frequencies(filled(40)) == pytest.approx(dict.fromkeys(range(24, 40), 1 / 16), abs=0.01)


def test_priorities_and_weights_by_hand():
    sampler = filled(3, batch_size=3, priorities=replace(PRIORITIES, beta=lambda update: 0.5))
    assert sample(sampler)["actions"].tolist() == [0, 1, 2]  # equal priorities, and one from each third
    update_priorities(sampler, np.array([0.99, -3.99, 24.99]))
    assert frequencies(sampler, 2000) == pytest.approx({0: 1 / 8, 1: 2 / 8, 2: 5 / 8}, abs=0.02)
    batch = sample(sampler)
    chosen = np.array([1, 2, 5])[batch["actions"]]
    np.testing.assert_allclose(batch["weights"], np.sqrt(chosen.min() / chosen), rtol=1e-6)
    sampler.storage.ring.add(*play([(0, "on")], 2, first=3)[0][0])
    np.testing.assert_allclose(sampler.get_state()["priorities"][:5], [1, 2, 5, 5, 0])


def test_zero_errors_leave_weights_finite():
    sampler = filled(10, priorities=PRIORITIES)
    for errors in (np.zeros(32), np.full(32, np.nan), np.zeros(32)):
        weights = sample(sampler)["weights"]
        assert ((weights > 0) & (weights <= 1)).all()
        update_priorities(sampler, errors)


def change_and_search(tree, changes, search):
    for _ in in_parallel(1):
        for n in range(len(changes.leaves)):
            tree.leaves[changes.leaves[n]] = changes.values[n]
    sum_tree.update_parents(tree, len(changes.leaves), changed_leaf, changes)
    for n in in_parallel(len(search.masses)):
        search.found[n] = sum_tree.find(tree, search.masses[n])
        search.before[n] = sum_tree.sum_before(tree, search.found[n])


def changed_leaf(changes, n):
    return changes.leaves[n]


def test_the_root_stays_the_sum_after_a_million_updates_and_empty_leaves_are_never_found():
    tree = sum_tree.SumTree(5000, Cpu())
    random = np.random.default_rng(0)
    changes = SimpleNamespace(leaves=np.zeros(1000, int), values=np.zeros(1000))
    search = SimpleNamespace(masses=np.zeros(5003), found=np.zeros(5003, int), before=np.zeros(5003))
    run = Cpu().load([routine(change_and_search, tree, changes, search)])
    for _ in range(1000):
        changes.leaves[:] = random.integers(0, 5000, 1000)
        changes.values[:] = 10.0 ** random.uniform(-9, 6, 1000) * (random.random(1000) < 0.5)
        run()
    (total,) = tree.root
    running = tree.leaves.cumsum()
    assert total == pytest.approx(tree.leaves.sum(), rel=1e-14)
    search.masses[:] = [0, total, 2 * total, *running]
    run()
    assert tree.leaves[search.found].all()
    search.masses[:] = random.uniform(0, total, 5003)
    run()
    np.testing.assert_array_equal(search.found, np.searchsorted(running, search.masses))
    np.testing.assert_allclose(search.before, np.append(0, running)[search.found], rtol=1e-13)

    restored = sum_tree.SumTree(5000, Cpu())
    restored.set_all(tree.leaves)
    np.testing.assert_equal(restored.upwards, tree.upwards)


def test_prioritized_samples_follow_the_stream_and_the_running_sum():
    """Prioritized sampling matches a NumPy version, also when overwritten frames have evicted steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layouts, "SMALL_STORE", 0)
        sampler = replay(capacity=100, priorities=PRIORITIES, seed=5)
    ring = sampler.storage.ring
    random = np.random.default_rng(0)
    priorities = np.zeros(100)
    highest = 1.0
    for number, (stream, step) in enumerate(play([(0, "on"), (0, "terminated")] * 150, 2)[0]):
        ring.add(stream, step)
        priorities[ring.row_of(number)] = highest
        priorities[np.setdiff1d(range(100), ring.rows_between(ring.oldest, ring.added))] = 0
        if number % 10 == 9:
            batch = sample(sampler)
            batches = number // 10
            masses = (np.arange(32) + stream_numbers(5, 32 * batches, 32)) / 32 * priorities.sum()
            rows = np.searchsorted(priorities.cumsum(), masses)
            np.testing.assert_array_equal(batch["rows"], rows)
            weights = (priorities[rows].min() / priorities[rows]) ** PRIORITIES.beta(batches)
            np.testing.assert_allclose(batch["weights"], weights, rtol=1e-6)
            errors = random.normal(0, 3, 32).astype(np.float32)
            update_priorities(sampler, errors)
            new = np.sqrt(abs(errors.astype(float)) + 0.01)
            priorities[rows] = new
            highest = max(highest, *new)
    assert len(ring) < 90


@pytest.mark.parametrize("priorities", [None, PRIORITIES])
def test_demonstrations_survive_wraps_and_keep_their_share(priorities):
    steps, following = play([(0, "on")] * 9 + [(0, "truncated")], 2, first=1000)
    sampler = filled(500, demos=[step for _, step in steps], pinned_samples=8, priorities=priorities)
    batch = sample(sampler)
    assert batch["is_pinned"].tolist() == (batch["actions"] >= 1000).tolist() == [1] * 8 + [0] * 24
    by_number = {step.action: step for _, step in [*steps, *play([(0, "on")] * 500, 2)[0]]}
    check_batch(batch, by_number, following | {n: n + 1 for n in range(499)}, 2000, (3, 1))
    if priorities:
        update_priorities(sampler, np.zeros(32))
        assert sampler.get_state()["priorities"][batch["rows"]] == pytest.approx([1.01**0.5] * 8 + [0.1] * 24)


@pytest.mark.parametrize("capacity", [100_000, 1_000_000])
def test_an_atari_step_takes_at_most_7_3_kilobytes(capacity):
    layout = Layout((4, 84, 84), np.dtype(np.uint8), 4, 0, capacity, streams=8)
    assert place(layout, ReplaySettings(prioritized=True, compress=False), Cpu()).bytes / capacity <= 7300


def test_the_nature_replay_is_compressed_only_where_it_would_not_fit(monkeypatch):
    layout = Layout((4, 84, 84), np.dtype(np.uint8), 4, 0, 1_000_000, streams=1)
    for free, compressed in ((16e9, False), (6e9, True)):
        monkeypatch.setattr(Cpu, "free_memory", lambda self, free=free: free)
        way = place(layout, ReplaySettings(), Cpu())
        assert (way.compressed, way.bytes < way.room) == (compressed, True)


def test_frames_that_do_not_compress_stop_the_run_before_memory_runs_out():
    frames = CompressedFrames(100, 1000, budget=50_000)
    random = np.random.default_rng(0)
    with pytest.raises(ArgmaxError, match="compress badly"):
        frames.write(0, random.integers(0, 256, (100, 1000), np.uint8))


def test_a_stack_takes_one_new_frame():
    assert filled(100).storage.ring.frames_added in (101, 102)


def test_a_replay_that_cannot_fit_is_refused_with_the_estimate():
    with pytest.raises(ArgmaxError, match=r"needs [\d,.]+ GB of memory.*Lower replay\.capacity"):
        replay(capacity=10**13)


def test_short_episodes_that_crowd_out_steps_are_reported(monkeypatch, caplog):
    monkeypatch.setattr(layouts, "SMALL_STORE", 0)
    sampler = replay(capacity=200)
    for stream, step in play([(0, "terminated")] * 300, 2)[0]:
        sampler.storage.ring.add(stream, step)
    assert caplog.text.count("replay.frames_per_step") == 1
