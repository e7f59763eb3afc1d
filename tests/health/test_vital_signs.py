"""The vital signs are right or absent, and a run learns and resumes as it would without them."""

import os
import random
import signal

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import argmax
from argmax import F, L, chainer
from argmax.agents.settings.presets import PRESETS
from argmax.engine.arrays import to_numpy
from argmax.envs.wrappers.randomness import streams_for_making
from argmax.storage.metrics_file import read_rows
from argmax.training.health import names, vital_signs
from argmax.training.health.network_signs import NetworkProbe
from argmax.training.health.report import examine
from argmax.training.health.update_size import update_signs
from tests import toys
from tests.toys import X, assert_same, fed, small_agent, weights_of
from tests.training.test_resume import state_of

OF_THE_VALUE = {names.PREDICTED_VALUE, names.DISCOUNTED_RETURN}
OF_THE_CHOICES = {names.DORMANT_SHARE, names.TOP_ACTION_SHARE, names.VALUE_SPREAD}
ALL = {value for name, value in vars(names).items() if name.isupper()}


@pytest.fixture
def often(monkeypatch):
    """Measures at every line of the log."""
    monkeypatch.setattr(vital_signs, "FEWEST_STEPS_BETWEEN", 1)
    monkeypatch.setattr(vital_signs, "FEWEST_LINES_BETWEEN", 1)


def without_times(rows, also=()):
    return [{k: v for k, v in row.items() if k not in {"seconds", "steps_per_second", *also}} for row in rows]


class Restless(chainer.Chain):
    """A user's network that counts its calls, and draws from both global generators."""

    def __init__(self):
        super().__init__()
        self.calls = 0
        with self.init_scope():
            self.first = L.Linear(4, 8)
            self.last = L.Linear(8, 2)

    def forward(self, x):
        self.calls += 1
        random.random()
        return self.last(F.relu(self.first(x))) * (1 + self.calls % 7 / 10) + np.random.rand()  # noqa: NPY002


@pytest.mark.parametrize(
    "keys",
    [
        {"steps": 2100, "log.every": 700, "eval.every": 700, "agent.train_every": 20},  # by the native step
        {"env.id": toys.MASKED, "network.noisy": True, "replay.prioritized": True},
        {"network": {"torso": Restless, "whole": True, "hidden": None}},
    ],
    ids=["native", "noisy", "restless"],
)
def test_the_signs_change_no_weight_no_random_stream_and_no_score(keys, often, device):
    if device == "gpu" and "network" in keys:
        pytest.skip("its NumPy noise is for the CPU")
    keys = {"eval.every": 100, "eval.episodes": 2, "device": device} | keys
    runs = []
    next_draws = []
    for is_on in (False, True):
        with streams_for_making(0):  # seeds the global generators
            runs.append(toys.train("watched" if is_on else "plain", log__vital_signs=is_on, **keys))
            next_draws.append((random.random(), np.random.rand()))  # noqa: NPY002
    plain, watched = runs
    assert next_draws[0] == next_draws[1]
    assert_same(state_of("watched"), state_of("plain"))
    assert_same(weights_of(watched.path / "best.npz"), weights_of(plain.path / "best.npz"))
    assert without_times(watched.metrics, ALL) == without_times(plain.metrics)
    assert ALL - {names.RANDOM_MARGIN} <= watched.metrics[-1].keys()


def test_a_stopped_run_logs_the_same_signs_as_a_whole_one(monkeypatch):
    """It stops once between two measurements, and once at one."""
    monkeypatch.setattr(vital_signs, "FEWEST_STEPS_BETWEEN", 1)
    keys = {"log.every": 20, "eval.every": 100, "env.id": toys.MASKED}
    whole = toys.train("whole", **keys)

    def stop(agent, line):
        if agent.steps in (140, 200):
            os.kill(os.getpid(), signal.SIGINT)

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            argmax.train(toys.SMALL, keys, "pieces", callbacks=stop, progress=False)
    assert without_times(toys.train("pieces", **keys).metrics) == without_times(whole.metrics)
    assert names.ACTION_CHANGES in whole.metrics[-1]


@pytest.mark.parametrize("name", ["adam", "radam", "sgd", "rmsprop_graves"])
def test_the_updates_size_is_how_far_the_weights_that_learn_did_move(name):
    agent = small_agent(optimizer={"name": name, "lr": 0.01, "lr_end": 0.001, "decay_steps": 100}, engine="eager")
    agent.network.hidden[0].linear.b.update_rule.enabled = False
    learner = fed(agent, 80).core.learner

    def learning():
        return np.concatenate([x.ravel() for path, x in weights_of(agent).items() if path != "hidden/0/linear/b"])

    before = learning()
    learner.update()
    after = learning()
    signs = update_signs(agent.core.networks.optimizer, agent.updates, first_size=0.5)
    assert signs[names.UPDATE_SIZE] == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(after), rel=1e-3)
    assert signs[names.WEIGHT_GROWTH] == pytest.approx(np.sqrt(np.mean(after**2)) / 0.5)


def test_dormant_units_and_changes_of_action_are_counted(device):
    agent = fed(small_agent(learning_starts=10**6, device=device), 60)
    network = agent.network
    xp = network.xp
    hidden = network.hidden[0].linear
    hidden.W.array[...] = 0
    hidden.W.array[0, 0] = 1  # so the first unit is 10 + x₀
    hidden.b.array[...] = xp.asarray([10] * 12 + [0.1, -1, -1, -1])  # 0.1 is under 2.5% of the layer's mean
    network.output.W.array[...] = 0
    network.output.W.array[1, 0] = 1
    network.output.b.array[...] = xp.asarray([0, -10])  # so action 1 is greedy where x₀ > 0
    probe = NetworkProbe(agent.core, None)
    first = probe.measure(agent.core.learner.replay, remembers=True)
    network.output.b.array[1] = -11  # and now where x₀ > 1
    second = probe.measure(agent.core.learner.replay, remembers=True)
    x = X[:60, 0]
    assert first[names.DORMANT_SHARE] == 4 / 16
    assert first[names.LARGEST_VALUE] == pytest.approx(x.max(), rel=1e-5)
    assert names.ACTION_CHANGES not in first
    assert second[names.ACTION_CHANGES] == pytest.approx(np.mean((x > 0) & (x < 1)))
    assert second[names.TOP_ACTION_SHARE] == pytest.approx(np.mean(x < 1))
    assert to_numpy(hidden.b.array)[12] == np.float32(0.1)


def test_an_ensembles_priors_do_not_hide_that_its_units_are_dormant():
    agent = fed(small_agent(learning_starts=10**6, network={"head": "ensemble", "hidden": [8]}), 60)
    agent.network.hidden[0].linear.b.array[...] = -1000
    signs = NetworkProbe(agent.core, None).measure(agent.core.learner.replay, remembers=True)
    assert signs[names.DORMANT_SHARE] == 1


def test_the_dormant_share_is_of_the_present_observations_alone():
    agent = fed(small_agent(learning_starts=10**6), 60)
    hidden = agent.network.hidden[0].linear
    hidden.W.array[...] = 1
    hidden.b.array[...] = -100  # which only the earlier observations overcome
    earlier = {"observations": X[:60] + 100, "masks": None, "actions": np.zeros(60, int)}
    signs = NetworkProbe(agent.core, earlier).measure(agent.core.learner.replay, remembers=True)
    assert signs[names.DORMANT_SHARE] == 1


@pytest.mark.parametrize("steps", [128, 125])  # at either, some even stride through 32 rows is 4
def test_the_sample_does_not_fall_in_step_with_episodes_of_one_length(steps):
    agent = small_agent(learning_starts=10**6)
    for step in range(steps):
        agent.observe(np.full(4, step % 4, np.float32), 0, 0.0, np.full(4, step % 4 + 1, np.float32), step % 4 == 3)
    replay = agent.core.learner.replay
    assert set(replay.observations_of(replay.spaced_steps(32, pinned=False))[:, 0]) == {0, 1, 2, 3}


class ThreeSteps(gymnasium.Env):
    """Pays 2, 4 and 8 whatever the action, and shows the time. `ending` is how its backup stops."""

    observation_space = spaces.Box(0, 3, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, ending):
        self.ending = ending

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        is_over = self.time == 3
        is_cut = self.ending == "truncated"
        info = {"life_lost": self.ending == "life" and self.time == 2}
        return np.full(1, self.time, np.float32), 2.0**self.time, is_over and not is_cut, is_over and is_cut, info


@pytest.mark.parametrize(
    ("ending", "keys", "followed"),
    [
        ("terminated", {"agent.reward_scale": "auto", "agent.value_rescale": True, "agent.n_step": 2}, 2 + 2 + 2),
        ("terminated", {"agent.reward_clip": "sign", "agent.reward_scale": 0.1}, 1 + 0.5 + 0.25),
        ("life", {}, 2 + 2),
        ("truncated", {}, 2 + 2 + 2),
    ],
)
def test_the_predicted_value_stands_beside_the_return_in_the_same_units(ending, keys, followed):
    keys = {"env.id": ThreeSteps, "env.kwargs.ending": ending, "agent.gamma": 0.5, "engine": "eager"} | keys
    run = toys.train(steps=60, **keys)
    first, last = run.agent.q_values([[0.0], [3.0]]).max(axis=1)
    line = run.metrics[-1]
    assert line[names.DISCOUNTED_RETURN] == followed
    assert line[names.PREDICTED_VALUE] == pytest.approx(first - 0.5**3 * last * (ending == "truncated"), rel=1e-4)
    assert line[names.RANDOM_RETURN] == 14
    assert (line[names.LOWEST_REWARD], line[names.HIGHEST_REWARD]) == ((1, 1) if followed < 2 else (2, 8))


class Coin(gymnasium.Env):
    """Pays the action, in one step. The action 2 is illegal."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.Discrete(3)
    steps = 0  # of all its instances

    def reset(self, *, seed=None, options=None):
        return 0, {"action_mask": np.array([True, True, False])}

    def step(self, action):
        assert action < 2
        Coin.steps += 1
        return 0, float(action), True, False, {"action_mask": np.array([True, True, False])}


def test_random_play_takes_legal_actions_for_a_small_share_of_the_steps_and_only_once(monkeypatch):
    monkeypatch.setattr(Coin, "steps", 0)
    keys = {"env.id": Coin, "agent.learning_starts": 10**6, "eval.every": 900, "steps": 1800, "log.every": 900}
    toys.train("plain", log__vital_signs=False, **keys)
    without = Coin.steps
    first, second = toys.train(**keys).metrics
    assert Coin.steps - 2 * without == 90  # a twentieth
    assert first[names.RANDOM_RETURN] == second[names.RANDOM_RETURN] == pytest.approx(0.5, abs=0.15)
    assert first[names.RANDOM_MARGIN] == pytest.approx(1.99 * 0.5 / 89**0.5, rel=0.05)


def test_a_perfect_policy_beats_a_floor_of_a_few_episodes_that_differ():
    """The 95% interval of three tosses such as 1, 1 and 0 reaches from -0.8 to 2.1."""
    run = toys.train(env__id=Coin, steps=60, optimizer__lr=0.05, eval__episodes=5, seed=0)
    last = run.metrics[-1]
    assert last["eval_mean_return"] == 1
    assert last[names.RANDOM_RETURN] == pytest.approx(2 / 3)
    (examination,) = examine(run.path)
    assert examination.history.beats_random


def test_the_floor_is_measured_again_when_a_resume_changes_what_a_score_means():
    keys = {"env.id": ThreeSteps, "env.kwargs.ending": "terminated", "steps": 20}
    assert toys.train(**keys).metrics[-1][names.RANDOM_RETURN] == 14
    assert toys.train(eval__max_steps=2, **keys).metrics[-1][names.RANDOM_RETURN] == 6


def test_a_run_that_plays_no_evaluations_takes_no_step_beyond_its_own(monkeypatch):
    monkeypatch.setattr(Coin, "steps", 0)
    run = toys.train(env={"id": Coin(), "num_envs": 1}, eval__episodes=0, steps=30)
    assert Coin.steps == 30
    assert names.RANDOM_RETURN not in run.metrics[-1]


def test_a_return_no_better_than_random_plays_is_not_announced_as_the_best(capsys):
    keys = {"env.id": ThreeSteps, "env.kwargs.ending": "terminated", "steps": 20, "eval.every": 10}
    argmax.train(toys.SMALL, keys, "run")
    said = capsys.readouterr().err
    assert "no better than random play's 14" in said
    assert "the best so far" not in said


def test_a_run_with_no_environment_has_signs_by_its_updates():
    demos = {"path": toys.masked_demonstrations(), "pretrain_updates": 20}
    keys = {"agent.name": "cql", "agent.batch_size": 8, "network.hidden": [8], "steps": 0, "eval.fqe_updates": 0}
    run = argmax.train({"demos": demos}, keys, "run", progress=False)
    line = read_rows(run.path / "pretraining.jsonl")[-1]
    assert {name for name in ALL if name.startswith("vitals/")} - line.keys() == {names.ACTION_CHANGES}


KINDS = {name: {"agent": {"name": name, **toys.SMALL_SIZES.get(name, {})}} for name in PRESETS} | {
    "bonus": {"agent.bonus": "rnd"},
    "factored": {"env.id": "Pendulum-v1", "network.actions": "factored", "eval.max_steps": 20},
    "hindsight": {"env.id": "tests.goal_toys:Corridor", "replay.hindsight": {"share": 0.5}},
    "packed": {"env.id": "tests.toys:shop", "replay.compress": True},
}
ABSENT = {"munchausen": OF_THE_VALUE, "bonus": OF_THE_VALUE, "bc": {*OF_THE_VALUE, names.LARGEST_VALUE}}
ABSENT |= {"btr": OF_THE_VALUE, "drqn": OF_THE_CHOICES, "r2d2": OF_THE_CHOICES}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_run_has_just_the_signs_that_hold_for_it(kind):
    keys = {"env.id": toys.MASKED, "steps": 44, "engine": "eager"} | KINDS[kind]
    if kind in toys.NEED_DEMONSTRATIONS:
        keys["demos"] = {"path": toys.masked_demonstrations(), "pretrain_updates": 2}
    line = toys.train(**keys).metrics[-1]
    assert ALL - {names.ACTION_CHANGES, names.RANDOM_MARGIN} - line.keys() == ABSENT.get(kind, set())


@pytest.mark.parametrize(
    ("keys", "callback"), [({"eval.stop_at": 0}, None), ({}, lambda agent, row: "eval_mean_return" in row)]
)
def test_a_run_that_ends_early_has_signs_in_its_last_line(keys, callback):
    keys = keys | {"engine": "eager", "steps": 1000, "eval.every": 100}
    run = argmax.train(toys.SMALL, keys, "run", callbacks=callback, progress=False)
    assert [row["step"] for row in read_rows(run.path / "metrics.jsonl") if names.WEIGHT_SIZE in row] == [100]
