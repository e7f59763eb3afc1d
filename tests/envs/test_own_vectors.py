"""Vector environments that users make: their autoreset modes, their workers, and EnvPool's pools."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from gymnasium import make_vec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.vector import NormalizeReward, RecordEpisodeStatistics, TransformObservation, TransformReward

import argmax
from argmax import ArgmaxError
from argmax.envs.making import adopt
from argmax.envs.wrappers.layers import layers_of
from tests.toys import COUNTER_STEPS, Counter, small_agent, stored


class Terminating(Counter):
    """A counter whose episodes all terminate."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated or truncated, False, info


class StaysOver(Counter):
    """A counter that repeats its episode's last step until it is reset."""

    def step(self, action):
        self.state[1] = min(self.state[1], self.length - 1)
        return super().step(action)


class Handwritten(VectorEnv):
    """Counters with episodes of 3 and 4 steps, which reset as `does` says, whatever it `declares`."""

    single_observation_space = Counter.observation_space
    single_action_space = Counter.action_space
    observation_space = batch_space(Counter.observation_space, 2)
    num_envs = 2

    def __init__(self, does, declares=None, key=None, kind=Counter, obeys_reset_mask=True):
        self.metadata = {"autoreset_mode": declares} if declares else {}
        self.does = does
        self.key = key
        self.obeys_reset_mask = obeys_reset_mask
        self.counters = [kind(3), kind(4)]
        self.is_over = np.zeros(2, bool)

    def reset(self, *, seed=None, options=None):
        for row in np.flatnonzero(options["reset_mask"]) if options and self.obeys_reset_mask else range(2):
            self.counters[row].reset(seed=seed)
            self.is_over[row] = False
        return np.array([counter.state for counter in self.counters]), {}

    def step(self, actions):
        *columns, infos = zip(*map(self.step_row, range(2)), strict=True)
        return *map(np.array, columns), list(infos)

    def step_row(self, row):
        counter = self.counters[row]
        if self.does == "NextStep" and self.is_over[row]:
            self.is_over[row] = False
            return counter.reset()[0], 0.0, False, False, {}
        observation, reward, terminated, truncated, info = counter.step(0)
        self.is_over[row] = terminated or truncated
        if self.is_over[row] and self.key:
            info = {self.key: observation.copy()}
        if self.is_over[row] and self.does == "SameStep":
            counter.reset()
        return observation, reward, terminated, truncated, info


def first_rows_steps(vector):
    """The first environment's first 12 steps, in the form of `COUNTER_STEPS`."""
    envs = adopt(vector)
    envs.reset({0: 0, 1: 1})
    steps = []
    for _ in range(20):
        envs.send(np.zeros(2, int))
        step = envs.receive()
        if 0 in step.streams:
            steps.append((*step.observations[0], step.rewards[0], not step.terminated[0], *step.next_observations[0]))
    return steps[:12]


@pytest.mark.parametrize("key", ["final_obs", "final_observation", "terminal_observation"])
@pytest.mark.parametrize("declares", [None, "SameStep", "NextStep", "Disabled"])
def test_a_last_observation_in_the_info_shows_a_reset_within_the_step(declares, key):
    assert first_rows_steps(Handwritten("SameStep", declares, key)) == COUNTER_STEPS


class PaysForResets(Handwritten):
    def step_row(self, row):
        observation, reward, *rest = super().step_row(row)
        return observation, reward or -1.0, *rest


def test_a_next_step_environment_is_not_mistaken_for_another_kind():
    assert first_rows_steps(Handwritten("NextStep")) == COUNTER_STEPS
    assert first_rows_steps(PaysForResets("NextStep", "NextStep")) == COUNTER_STEPS
    assert first_rows_steps(Handwritten("NextStep", "NextStep", "final_obs")) == COUNTER_STEPS
    shifted = first_rows_steps(TransformReward(Handwritten("NextStep", "NextStep"), lambda rewards: rewards + 1))
    assert shifted == [(*step[:2], step[2] + 1, *step[3:]) for step in COUNTER_STEPS]


@pytest.mark.parametrize("declares", [None, "NextStep"])
def test_an_environment_that_never_resets_by_itself_is_reset(declares):
    assert first_rows_steps(Handwritten("Disabled", declares, kind=StaysOver)) == COUNTER_STEPS


@pytest.mark.parametrize(("does", "declares"), [("SameStep", "SameStep"), ("SameStep", None), ("Disabled", None)])
def test_episodes_that_terminate_need_no_last_observation(does, declares):
    steps = first_rows_steps(Handwritten(does, declares, kind=Terminating))
    assert [step[1:4] for step in steps] == [(0, 1, True), (1, 2, True), (2, 3, False)] * 4


class Truncating(Counter):
    """A counter whose episodes are all truncated."""

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, False, terminated or truncated, info


@pytest.mark.filterwarnings("ignore:.*autoreset_mode")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Handwritten("SameStep", "SameStep"), "without the episode's last observation"),
        (lambda: Handwritten("SameStep", kind=Truncating), "unclear where a truncated episode ended"),
        (lambda: Handwritten("Disabled", kind=StaysOver, obeys_reset_mask=False), "does not reset single"),
        (lambda: TransformObservation(Handwritten("SameStep", key="final_obs"), np.sqrt), "misses each episode's last"),
    ],
)
def test_what_cannot_be_known_is_refused_with_the_cure(make, cause):
    with pytest.raises(ArgmaxError, match=f"{cause}.*autoreset_mode"):
        first_rows_steps(make())


class MaskInInfo(Truncating):
    """Allows only action 1 at an episode's end, and only action 0 before. It reuses its mask and its info."""

    def __init__(self):
        super().__init__()
        self.mask = np.zeros(2, bool)
        self.info = {"action_mask": self.mask}

    def reset(self, *, seed=None, options=None):
        self.mask[:] = True, False
        self.info["time"] = 0
        return super().reset(seed=seed)[0], self.info

    def step(self, action):
        *result, _ = super().step(action)
        self.mask[:] = not result[3], result[3]
        self.info["time"] += 1
        return *result, self.info


class MaskByMethod(MaskInInfo):
    def __init__(self):
        super().__init__()
        self.info = {}

    def action_masks(self):
        return self.mask


@pytest.mark.parametrize("kind", [MaskInInfo, MaskByMethod])
def test_a_reset_in_a_users_worker_does_not_write_over_the_last_step(kind):
    with adopt(AsyncVectorEnv([kind], autoreset_mode="SameStep")) as envs:
        envs.reset({0: 0})
        for _ in range(3):
            envs.send(np.zeros(1, int))
            step = envs.receive()
        assert step.next_observations.tolist() == [[0, 3]]
        assert step.next_masks.tolist() == [[False, True]]
        assert step.infos[0]["time"] == 3
        assert envs.masks.tolist() == [[True, False]]


def test_a_users_workers_can_still_be_terminated():
    vector = AsyncVectorEnv([Counter])
    assert stored(vector, 12) == COUNTER_STEPS
    vector.close(terminate=True)
    assert not vector.processes[0].is_alive()


SIGNALLED = """
import os, signal, sys
import argmax, gymnasium

class Signalling(gymnasium.vector.VectorWrapper):
    steps = 0

    def step(self, actions):
        self.steps += 1
        if self.steps == 20:
            os.killpg(0, int(sys.argv[1]))
        return super().step(actions)

def make():
    return Signalling(gymnasium.make_vec("CartPole-v1", 2, "async"))

signal.signal(signal.SIGINT, signal.default_int_handler)
never_closed = make()
argmax.Trainer(argmax.agents.DQN(never_closed.single_observation_space, never_closed.single_action_space), never_closed)
try:
    argmax.train({"env": {"id": make}, "steps": 500, "eval": {"episodes": 0}}, out=sys.argv[2])
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM])
def test_a_signal_to_the_process_group_saves_a_run_in_a_users_workers_and_leaves_none(number, tmp_path):
    command = [sys.executable, "-c", SIGNALLED, str(int(number)), str(tmp_path / "run")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        errors = process.communicate(timeout=60)[1]
    assert "Traceback" not in errors
    assert process.returncode == 128 + number
    assert (tmp_path / "run" / "state" / "manifest.json").exists()
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def own_pool():
    return pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=2, max_episode_steps=5)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_a_trainer_takes_a_pool_that_the_user_made():
    pool = own_pool()
    trainer = argmax.Trainer(small_agent(pool.observation_space, learning_starts=10**6), pool, progress=False)
    trainer.run(40)
    assert {episode.length for episode in trainer.episodes} == {5}
    assert list(argmax.evaluate(trainer.agent, 3, env=pool).lengths) == [5] * 3


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("wrap", [lambda pool: pool, VectorWrapper])
def test_the_seed_reaches_a_pool_that_the_user_made(wrap):
    def starts(seed):
        with adopt(lambda: wrap(own_pool())) as envs:
            envs.reset({0: seed, 1: seed + 1})
            return envs.observations.tolist()

    assert starts(0) == starts(0) != starts(10)


@pytest.mark.filterwarnings("ignore:.*precision lowered")
@pytest.mark.parametrize("wrap", [lambda pool: pool, NormalizeReward])
@pytest.mark.parametrize("count", [1, 4])
def test_a_terminal_state_on_the_time_limit_of_a_users_pool_is_terminal(wrap, count):
    pool = pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=count, max_episode_steps=9)
    envs = adopt(wrap(pool))
    ends = set()
    for seed in (0, 10):  # the limit must not move again with each seed
        envs.reset({row: seed + row for row in range(count)})
        lengths = np.zeros(count, int)
        for step in steps_of(envs, 100):
            for row in step.streams:
                assert lengths[row] or np.abs(step.observations[row]).max() <= 0.05
                assert step.terminated[row] == (abs(step.next_observations[row, 2]) > np.radians(12))
                lengths[row] += 1
                if step.terminated[row] or step.truncated[row]:
                    ends.add((lengths[row], step.terminated[row]))
                    lengths[row] = 0
    assert ends == {(8, True), (9, True), (9, False)}


@pytest.mark.filterwarnings("ignore:.*precision lowered")
def test_a_pool_that_steps_only_some_environments_is_refused():
    with pytest.raises(ArgmaxError, match="without batch_size"):
        adopt(pytest.importorskip("envpool").make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))


def steps_of(envs, count):
    """Some steps of environments that have been reset, all with action 0."""
    for _ in range(count):
        envs.send(np.zeros(envs.count, int))
        yield envs.receive()


def first_steps(vector, count):
    envs = adopt(vector)
    envs.reset(dict(enumerate(range(envs.count))))
    return list(steps_of(envs, count))


class Changing(VectorWrapper):
    """Puts a step's observations through `change`, and the last ones too if it `changes_last`."""

    def __init__(self, env, change, changes_last=False):
        super().__init__(env)
        self.change = change
        self.changes_last = changes_last

    def step(self, actions):
        batch, *outcome, info = self.env.step(actions)
        for row in np.flatnonzero(info.get("_final_obs", ())) if self.changes_last else ():
            info["final_obs"][row] = self.change(info["final_obs"][row])
        return self.change(batch), *outcome, info


def same_step(kind=Truncating):
    return SyncVectorEnv([kind], autoreset_mode="SameStep")


def halve_in_place(batch):
    batch /= 2
    return batch


@pytest.mark.filterwarnings("ignore:.*autoreset_mode")
@pytest.mark.parametrize(
    "make",
    [
        lambda: Changing(same_step(), np.sqrt),
        lambda: Changing(same_step(), halve_in_place),
        lambda: Changing(Changing(same_step(), np.sqrt), np.sqrt, changes_last=True),
        lambda: Changing(Handwritten("SameStep", key="final_obs", kind=Truncating), np.sqrt),
    ],
)
def test_a_wrapper_that_misses_the_last_observation_is_refused_for_training_only(make):
    with pytest.raises(ArgmaxError, match=r"Changing changes observations.*final_obs"):
        first_steps(make(), 3)
    assert argmax.evaluate(small_agent(Counter.observation_space), 1, env=make()).lengths == [3]
    with pytest.raises(ArgmaxError, match="Changing changes observations"):
        argmax.record(small_agent(Counter.observation_space), episodes=1, env=make())


@pytest.mark.parametrize(
    ("change", "changes_last", "last"),
    [
        (np.square, True, 9),
        (halve_in_place, True, 1.5),
        (lambda batch: np.where(batch == 1, 2, batch), True, 3),
        (np.float64, False, 3),
    ],
)
def test_a_wrapper_that_leaves_the_last_observation_right_is_taken(change, changes_last, last):
    vector = Changing(same_step(), change, changes_last)
    assert first_steps(vector, 3)[-1].next_observations[0, 1] == last
    assert "step" not in vars(vector)


class Masking(Handwritten):
    """Forbids action 1 by `way`, and gives a truncated episode's last mask if it has one."""

    def __init__(self, way, last_mask=None, kind=Truncating):
        super().__init__("SameStep", "SameStep", "final_obs", kind)
        self.way = way
        self.last_mask = last_mask
        if way == "method":
            self.action_masks = lambda: np.array([[True, False]] * 2)

    def step_row(self, row):
        *outcome, info = super().step_row(row)
        if self.is_over[row] and self.last_mask:
            info = {**info, "final_info": {"action_mask": self.last_mask}}
        has_mask = self.way == "info" or (self.way == "sometimes" and outcome[0][1] == 1)
        return *outcome, {**info, "action_mask": [True, False]} if has_mask else info


@pytest.mark.parametrize("way", ["info", "method"])
def test_a_truncation_needs_its_last_mask(way):
    with pytest.raises(ArgmaxError, match=r"without the action mask.*final_info"):
        first_steps(Masking(way), 3)
    assert first_steps(Masking(way, [False, True]), 3)[-1].next_masks[0].tolist() == [False, True]
    assert first_steps(Masking(way, kind=Terminating), 3)[-1].terminated[0]


def test_a_mask_that_is_often_left_out_allows_every_action_at_the_end_too():
    assert first_steps(Masking("sometimes"), 3)[-1].next_masks[0].all()


class Reporting(Counter):
    def __init__(self, info):
        super().__init__()
        self.report = info

    def step(self, action):
        return *super().step(action)[:4], dict(self.report)


@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_no_info_is_cast_to_the_type_of_the_first_environments(kind):
    infos = [
        {"size": 1, "cost": 0, "won": False, "deep": {"cost": 1}, "action_mask": np.array([True, True])},
        {"size": 2, "cost": 0.5, "won": 3, "deep": {"cost": 1.5}, "action_mask": np.array([0, -np.inf])},
    ]
    vector = kind([lambda info=info: Reporting(info) for info in infos])
    (step,) = first_steps(vector, 1)
    vector.close()
    assert [(info["cost"], info["won"], info["deep"]["cost"]) for info in step.infos] == [(0, 0, 1), (0.5, 3, 1.5)]
    assert [info["size"] for info in step.infos] == [1, 2]
    assert step.next_masks.tolist() == [[True, True], [True, False]]


def test_a_reset_of_one_environment_leaves_the_wrappers_totals_of_the_others():
    def totals(mode):
        counters = SyncVectorEnv([lambda: Truncating(2), lambda: Truncating(5)], autoreset_mode=mode)
        vector = NormalizeReward(RecordEpisodeStatistics(counters))
        first_steps(vector, 10)
        return vector.return_rms.var, list(next(filter(is_statistics, layers_of(vector))).length_queue)

    def is_statistics(layer):
        return isinstance(layer, RecordEpisodeStatistics)

    assert totals("Disabled") == totals("SameStep")
    assert totals("Disabled")[1] == [2, 2, 5, 2, 2, 2, 5]


@pytest.mark.parametrize(
    "make", [lambda: SyncVectorEnv([Counter]), lambda: AsyncVectorEnv([Counter]), lambda: make_vec("CartPole-v1")]
)
def test_a_users_own_reset_of_a_vector_environment_is_noticed(make):
    with adopt(make()) as envs:
        envs.reset({0: 0})
        list(steps_of(envs, 2))
        position = envs.position()
        assert envs.position() == position
        envs.vector.reset()
        assert envs.position() != position


@pytest.mark.parametrize(
    "give",
    [lambda envs: envs, lambda envs: lambda: envs, lambda envs: SyncVectorEnv([lambda env=env: env for env in envs])],
)
def test_a_users_environments_get_the_episodes_in_turn(give):
    envs = give([Truncating(1), Truncating(6), Truncating(2)])
    assert argmax.evaluate(small_agent(Counter.observation_space), 8, env=envs).lengths == [1, 6, 2, 1, 6, 2, 1, 6]
