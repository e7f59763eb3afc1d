"""Relabelled batches, against a list of episodes that is relabelled by hand."""

from typing import NamedTuple

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from argmax import ArgmaxError
from argmax.engine.devices import Cpu
from argmax.envs.base import Transitions
from argmax.envs.encoding.observations import ObservationEncoding
from argmax.envs.encoding.offsets import OffsetBox
from argmax.envs.goals import GoalFunctions
from argmax.replay.codec import codec_for
from argmax.replay.sampling.n_step import FutureSteps, NStepWindow
from argmax.replay.sampling.sampler import Prioritization, Sampling
from argmax.replay.settings import ReplaySettings
from argmax.replay.spec import ReplaySpec
from argmax.replay.storage.layout import Layout

GAMMA = 0.5
BATCH = 64
ONE = spaces.Box(-np.inf, np.inf, (1,))
TWO = spaces.Box(-np.inf, np.inf, (2,))


def sparse(achieved, desired, info):
    return (achieved[..., 0] == desired[..., 0]) - 1.0


def dense(achieved, desired, info):
    return -abs(achieved[..., 0] - desired[..., 0])


class Bench:
    """A replay with hindsight, which takes observations as (observation, achieved goal, desired goal)."""

    def __init__(self, reward=sparse, ends=None, goal=ONE, capacity=50, n_step=1, clip="none", history=1, **more):
        """`goal` is the space of both goals, or a pair of spaces. `more` has keys of the `replay` section."""
        achieved, desired = goal if isinstance(goal, tuple) else (goal, goal)
        seen = spaces.Box(0, 1e6, (history,))
        self.space = spaces.Dict(achieved_goal=achieved, desired_goal=desired, observation=seen)
        self.encoding = ObservationEncoding(self.space, history)
        self.codec = codec_for(self.encoding)
        section = ReplaySettings(capacity=capacity, **{"hindsight": {"share": 1}, **more})
        layout = Layout(self.codec.shape, self.codec.dtype, self.codec.frames, 2, capacity, streams=3)
        priorities = Prioritization(1, 0.1, 0.1, lambda updates: updates * 0 + 1) if section.prioritized else None
        groups = (NStepWindow(1, prefix="one_"), FutureSteps(2))
        sampling = Sampling(BATCH, GAMMA, 0, NStepWindow(n_step), groups, priorities=priorities)
        self.replay = ReplaySpec(layout, sampling, self.codec).make(section, clip, Cpu(1))
        self.replay.goal_task.find_functions = lambda: GoalFunctions(reward, ends)

    def encoded(self, parts):
        keys = ("observation", "achieved_goal", "desired_goal")
        return self.encoding.encode([{k: np.reshape(x, self.space[k].shape) for k, x in zip(keys, parts, strict=True)}])

    def add(self, before, reward, after, terminated=False, truncated=False, info=None, stream=0, legal=0):
        flags = np.array([[terminated], [truncated], [False]], bool)
        step = (self.encoded(before), np.array([legal]), np.array([reward], float), self.encoded(after), *flags)
        masks = np.eye(2, dtype=bool)[[legal]]
        self.replay.add(Transitions(*step, [0], masks, masks, [info or {}]), stream, 0)

    def walk(self, cells, goal, reward=sparse, terminated=False, infos=None, first=0):
        """Add an episode through these cells. Its steps' observations count up from `first`."""
        for t in range(len(cells) - 1):
            info = infos[t] if infos else {}
            paid = reward(np.float64([cells[t + 1]]), np.float64([goal]), info)
            is_last = t == len(cells) - 2
            before, after = [(first + at, cells[at], goal) for at in (t, t + 1)]
            self.add(before, paid, after, is_last and terminated, is_last, info)

    def sample(self):
        self.replay.prepare()
        return {name: array.copy() for name, array in self.replay.batch.items()}

    def outcomes(self):
        """Each (observation, goal) that is sampled, with its reward and its discount."""
        rows = [
            np.c_[b["observations"][:, [2, 1]], b["rewards"], b["discounts"]] for b in (self.sample(), self.sample())
        ]
        return {(t, goal): (reward, discount) for t, goal, reward, discount in np.vstack(rows).tolist()}


class Played(NamedTuple):
    """A step. Goals are (cell, number of the step that achieved it), and only the cell counts toward the reward."""

    number: int
    before: tuple
    after: tuple
    goal: tuple
    toll: float
    has_crashed: bool
    episode: list


def relabelled_by_hand(step, goal, horizon, ends_at_goal, clip):
    """The steps of the window under `goal`, its return, and its discount."""
    window, total = [], 0.0
    for later in step.episode[step.episode.index(step) :][:horizon]:
        has_reached = later.after[0] == goal[0]
        total += GAMMA ** len(window) * clip(has_reached * 3 - later.toll)
        window.append(later)
        if later.has_crashed or (has_reached and ends_at_goal):
            return window, total, 0.0
    return window, total, GAMMA ** len(window)


# The environment, the cell that it moves to, and what else happens.
SCRIPTS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 3), st.sampled_from("......ct")), min_size=12, max_size=70
)


@pytest.mark.parametrize(
    ("strategy", "n_step", "ends_at_goal", "has_function", "more"),
    [
        ("future", 3, True, False, {"prioritized": True}),
        ("final", 3, False, False, {"clip": "sign"}),
        ("episode", 2, True, True, {"compress": True}),
    ],
)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(script=SCRIPTS)
def test_batches_are_those_of_a_naive_version(strategy, n_step, ends_at_goal, has_function, more, script):
    """With interleaved environments, and episodes that are running, cut off, crashed, solved and partly evicted."""

    def reward(achieved, desired, info):
        return 3.0 * (achieved[:, 0] == desired[:, 0]) - np.array([one["toll"] for one in info])

    ends = (lambda achieved, desired, info: bool(achieved[0] == desired[0])) if has_function else None
    bench = Bench(reward, ends, TWO, 11, n_step, hindsight={"share": 0.7, "strategy": strategy}, **more)
    clip = np.sign if "clip" in more else float
    steps, running, episodes = [], {}, 0
    for number, (stream, cell, event) in enumerate([(0, 1, "."), (0, 0, "."), *script]):  # it first reaches a goal
        episode = running.setdefault(stream, [])
        episodes += not episode
        before, goal = (episode[-1].after, episode[-1].goal) if episode else ((9, -1), ((episodes - 1) % 4, -2))
        has_reached = cell == goal[0]
        step = Played(number, before, (cell, number), goal, number % 3 / 4, event == "c" and not has_reached, episode)
        terminated = step.has_crashed or (has_reached and ends_at_goal)
        paid = 3 * has_reached - step.toll
        outcome = (terminated, event == "t", {"toll": step.toll}, stream, number % 2)
        bench.add((0, before, goal), paid, (0, step.after, goal), *outcome)
        steps.append(step)
        episode.append(step)
        if terminated or event == "t":
            del running[stream]
        if number % 7 != 6:
            continue
        batch = bench.sample()
        kept = {step.number % 11: step for step in steps[-11:]}
        for n, row in enumerate(batch["rows"]):
            step = kept[row]
            goal = tuple(batch["observations"][n, 2:4])
            later = step.episode[step.episode.index(step) :]
            sources = {"future": later, "final": later[-1:], "episode": step.episode}[strategy]
            assert goal in [step.goal, *(source.after for source in sources if source.number > number - 11)]
            assert tuple(batch["observations"][n, :2]) == step.before
            for prefix, horizon in (("", n_step), ("one_", 1)):
                window, total, discount = relabelled_by_hand(step, goal, horizon, ends_at_goal, clip)
                assert (batch[prefix + "rewards"][n], batch[prefix + "discounts"][n]) == (total, discount)
                assert tuple(batch[prefix + "next_observations"][n, :4]) == window[-1].after + goal
                assert batch[prefix + "next_masks"][n].argmax() == window[-1].number % 2
            window = relabelled_by_hand(step, goal, 2, ends_at_goal, clip)[0]
            assert batch["future_is_real"][1, n] == (len(window) == 2)
            assert batch["future_actions"][1, n] == window[-1].number % 2
            assert tuple(batch["future_observations"][1, n, :4]) == window[-1].after + goal


@pytest.mark.parametrize(
    ("strategy", "chances"), [("future", [0, 1 / 3, 1 / 3, 1 / 3]), ("final", [0, 0, 0, 1]), ("episode", [1 / 4] * 4)]
)
def test_each_strategy_draws_its_goals_evenly_up_to_the_very_last_and_for_the_given_share(strategy, chances):
    bench = Bench(capacity=4, hindsight={"share": 0.6, "strategy": strategy})
    bench.walk([0, 10, 20, 1, 2, 3, 4], goal=5)  # the steps to 10 and 20 are evicted
    seen = np.vstack([bench.sample()["observations"] for _ in range(150)])
    goals = seen[seen[:, 0] == 1, 1].astype(int)
    assert np.bincount(goals)[1:] / len(goals) == pytest.approx([*np.multiply(chances, 0.6), 0.4], abs=0.03)


def test_priorities_are_set_for_the_stored_step_and_do_not_decide_which_samples_are_relabelled():
    bench = Bench(prioritized=True, hindsight={"share": 0.5})
    bench.walk([0, 1, 2], goal=5)
    bench.replay.feed.outputs["errors"][:] = np.where(bench.sample()["rows"], 0.9, 2.9)
    bench.replay.finish()
    batches = [bench.sample() for _ in range(20)]
    rows, weights, seen = (np.concatenate([b[name] for b in batches]) for name in ("rows", "weights", "observations"))
    assert rows.mean() == pytest.approx(1 / 4, abs=0.01)
    assert weights == pytest.approx(np.where(rows, 1, 1 / 3))
    assert [np.mean(seen[rows == row, 1] == 5) for row in (0, 1)] == pytest.approx([0.5, 0.5], abs=0.07)


def test_an_episode_of_one_step_is_relabelled_and_the_two_goals_keep_their_order():
    def beyond(achieved, desired, info):
        return (achieved[..., 0] >= desired[..., 0]) - 1.0

    bench = Bench(beyond, hindsight={"share": 0.8, "strategy": "episode"})
    bench.walk([0, 1], 5, beyond, terminated=True)
    assert bench.outcomes() == {(0, 5): (-1, 0), (0, 1): (0, 0)}
    bench.walk([0, 2, 3], 5, beyond, first=10)
    assert [bench.outcomes()[key][0] for key in ((10, 3), (11, 2))] == [-1, 0]


def test_a_step_that_ended_at_its_old_goal_bootstraps_under_a_new_one_and_a_crash_never_does():
    bench = Bench(hindsight={"share": 1, "strategy": "episode"})
    bench.walk([0, 1, 2], goal=2, terminated=True)
    bench.walk([0, 3, 4], goal=9, terminated=True, first=10)
    assert bench.outcomes() == {
        **{(0, 1): (0, 0), (0, 2): (-1, GAMMA), (1, 1): (-1, GAMMA), (1, 2): (0, 0)},
        **{(10, 3): (0, 0), (10, 4): (-1, GAMMA), (11, 3): (-1, 0), (11, 4): (0, 0)},
    }


def test_a_sparse_goal_is_taken_to_end_the_episode_until_one_is_seen_not_to():
    bench = Bench()
    bench.walk([0, 1], goal=9)
    assert bench.outcomes()[0, 1] == (0, 0)
    bench.walk([0, 2], goal=2, first=10)
    assert bench.outcomes()[0, 1] == (0, GAMMA)


def test_where_goals_end_nothing_an_episode_that_terminates_at_its_goal_does_so_under_any_other():
    bench = Bench(hindsight={"share": 1, "strategy": "episode"})
    bench.walk([0, 2, 1, 2], goal=2, terminated=True)
    assert [bench.outcomes()[key] for key in ((1, 1), (2, 1))] == [(0, GAMMA), (-1, 0)]


@pytest.mark.parametrize("tells", [False, True])
def test_under_a_dense_reward_a_goal_ends_the_episode_from_as_far_as_real_goals_have(tells):
    bench = Bench(dense)
    bench.walk([0, 1, 4, 4.25, 4.5], 9, dense)
    assert bench.outcomes()[3, 4.5] == (0, GAMMA)
    infos = [{"is_success": flag} for flag in (False, True)] if tells else None
    bench.walk([0, 8.5, 8.75], 9, dense, terminated=True, infos=infos, first=10)
    assert [bench.outcomes()[1, goal] for goal in (4, 4.25, 4.5)] == [(0, 0), (-0.25, 0), (-0.5, GAMMA)]


def test_a_crash_that_came_before_any_nearer_step_is_not_taken_for_a_success_for_good():
    bench = Bench(dense, hindsight={"share": 1, "strategy": "episode"})
    bench.walk([0, 1, 3], 9, dense, terminated=True)
    bench.walk([0, 8], 9, dense, first=10)
    assert [bench.outcomes()[key][1] for key in ((0, 3), (1, 1))] == [GAMMA, 0]


def not_written(achieved, desired, info):
    raise NotImplementedError


@pytest.mark.parametrize("ends", [not_written, lambda achieved, desired, info: False])
def test_a_compute_terminated_that_the_real_steps_belie_is_left_aside(ends):
    bench = Bench(ends=ends)
    bench.walk([0, 1, 2], goal=2, terminated=True)
    assert bench.outcomes()[0, 1] == (0, 0)


def test_a_batched_compute_terminated_decides_even_where_the_rewards_do_not_show_an_end():
    calls = []

    def strays(achieved, desired, info):
        calls.append(achieved.ndim)
        return abs(achieved - desired)[..., 0] > 3

    bench = Bench(ends=strays)
    bench.walk([5, 2, 6], goal=4)
    assert bench.outcomes() == {(0, 2): (0, GAMMA), (0, 6): (-1, 0), (1, 6): (0, GAMMA)}
    assert set(calls) == {2}


def test_the_cost_of_a_crash_is_kept_though_compute_reward_does_not_know_it():
    bench = Bench()
    bench.add((0, 0, 9), -6, (1, 1, 9), terminated=True)
    assert bench.outcomes() == {(0, 1): (-5, 0)}


@pytest.mark.parametrize(("reward", "cell", "terminated"), [(-0.1, 1, False), (10, 9, True), (-3, 9, True)])
def test_a_reward_that_compute_reward_does_not_give_is_refused(reward, cell, terminated):
    with pytest.raises(ArgmaxError, match=f"the reward is {reward}, but compute_reward gives"):
        Bench().add((0, 0, 9), reward, (1, cell, 9), terminated)


def test_a_goal_may_move_once_it_is_reached_and_float32_may_round_across_its_edge():
    def near(achieved, desired, info):
        return (abs(achieved - desired)[..., 0] <= 0.1) - 1.0

    bench = Bench(near, goal=spaces.Box(-9, 9, (1,), np.float64))
    assert near(np.float64(np.float32([0.2])), np.float64(np.float32([0.1])), {}) == -1
    bench.add((0, 0, 0.1), 0, (1, 0.2, 0.1))
    bench.add((1, 0.2, 0.1), 0, (2, 0.1, 5))
    assert len(bench.replay) == 2


@pytest.mark.parametrize(
    "read",
    [
        lambda info: info["push"][:, 1],
        lambda info: info.get("push")[:, 1] + info.get("absent", 0),
        lambda info: np.array([dict(one)["push"][1] for one in info]),
        lambda info: np.array([info[n].get("push", [0, 0])[1] for n in range(info.shape[0])]),
    ],
)
def test_each_steps_own_info_is_given_as_a_column_or_one_by_one_though_the_environment_reuses_its_array(read):
    bench = Bench(lambda achieved, desired, info: sparse(achieved, desired, info) - read(info))
    push = np.zeros(2)
    for t in range(2):
        push[1] = (t + 1) / 4
        bench.add((t, t, 9), -1 - push[1], (t + 1, t + 1, 9), info={"push": push, "is_success": False, "text": "a"})
    assert bench.outcomes() == {(0, 1): (-0.25, 0), (0, 2): (-1.25, GAMMA), (1, 2): (-0.5, 0)}


def test_an_entry_of_info_that_nothing_reads_is_not_kept():
    bench = Bench()
    bench.add((0, 0, 9), -1, (1, 1, 9), info={"camera": np.zeros(999)})
    assert bench.replay.goal_task.get_state()["infos"]["keys"] == []


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda achieved, desired, info: np.zeros(3), "one value for each pair of goals"),
        (lambda achieved, desired, info: info["is_success"] - 1.0, "holds only for the goal that the step had"),
        (lambda achieved, desired, info: (info["text"] == "b") - 1.0, r"keeps info\['text'\]"),
        (lambda achieved, desired, info: info["absent"], "KeyError.*as info="),
        (lambda achieved, desired, info: np.where(achieved == desired, np.nan, -1), "not a finite number"),
    ],
)
def test_a_compute_reward_that_cannot_serve_is_refused(reward, message):
    with pytest.raises(ArgmaxError, match=message):
        Bench(reward).add((0, 0, 9), -1, (1, 1, 9), info={"is_success": False, "text": "a"})


def test_rewards_that_only_relabelled_steps_get_count_toward_the_rewards_size():
    bench = Bench(lambda achieved, desired, info: 500 * (sparse(achieved, desired, info) + 1))
    bench.add((0, 0, 9), 0, (1, 1, 9))
    assert bench.replay.reward_size == 500


FAR = spaces.Box(0, 2**40, (2,), np.int64)


@pytest.mark.parametrize(
    ("goal", "history", "achieved", "desired", "as_passed"),
    [
        (spaces.MultiBinary(3), 1, [1, 0, 1], [0, 0, 1], [1, 0, 1]),
        (spaces.Discrete(4, start=3), 1, 5, 3, [5]),
        (spaces.MultiDiscrete([3, 4], start=[1, 0]), 1, [2, 3], [1, 1], [2, 3]),
        (spaces.Box(0, 255, (1, 2, 2), np.uint8), 1, [[[1, 2], [3, 255]]], [0] * 4, [[[1, 2], [3, 255]]]),
        ((OffsetBox(FAR, [2**33, 0]), OffsetBox(FAR, [2**33 + 50, 7])), 1, [2**33 + 1, 2], [2**33, 0], [2**33 + 1, 2]),
        (spaces.Box(0, 255, (2, 2), np.uint8), 2, [[1, 2], [3, 4]], [0] * 4, [3, 4]),
        (spaces.MultiDiscrete([4, 4]), 2, [1, 2], [0, 0], [2]),
    ],
)
def test_goals_of_any_space_reach_compute_reward_in_their_own_form(goal, history, achieved, desired, as_passed):
    passed = []

    def same(achieved, desired, info):
        passed.append(achieved[0])
        return (achieved == desired).reshape(len(achieved), -1).all(axis=1) - 1.0

    bench = Bench(same, goal=goal, history=history)
    bench.add(([0] * history, desired, desired), -1, ([1] * history, achieved, desired))
    batch = bench.sample()
    assert (passed[-1].tolist(), passed[-1].dtype) == (as_passed, bench.space["achieved_goal"].dtype)
    expected = bench.codec.pack(bench.encoded(([1] * history, achieved, [as_passed] * history)))
    assert (batch["next_observations"] == expected).all()
    assert not batch["rewards"].any()
