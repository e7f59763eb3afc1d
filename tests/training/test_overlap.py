"""An update runs beside the step loop unless a user's code could tell. That changes nothing but the time."""

import functools
import operator
import types

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import F, L, chainer
from argmax.agents.algorithms.dqn import double_q_target
from argmax.engine.cpu.runner import NativeRun
from argmax.engine.guards.overlap import Overlap
from argmax.engine.guards.user_code import leads_to_user_code
from tests.toys import assert_same, small_agent, weights_of


def trainer(agent):
    return argmax.Trainer(agent, [gymnasium.make("CartPole-v1") for _ in range(4)], progress=False)


class Calling(gymnasium.Wrapper):
    """CartPole, which calls a function before each step."""

    def __init__(self, function=lambda: None):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.function = function

    def step(self, action):
        self.function()
        return super().step(action)


@pytest.fixture
def left_running(monkeypatch):
    """The updates that went on beside the loop. With one thread they run as late as they can."""
    programs = []
    start = NativeRun.start
    monkeypatch.setattr(NativeRun, "start", lambda program, times: start(program, times) or True)
    finish = NativeRun.finish
    monkeypatch.setattr(NativeRun, "finish", lambda program: programs.append(program) or finish(program))
    monkeypatch.setattr("argmax.engine.cpu.runner.WORK_WORTH_A_HELPER", 1)
    monkeypatch.setattr("argmax.engine.guards.overlap.USES_WORTH_A_SEARCH", 1)
    monkeypatch.setattr("argmax.engine.guards.comparison.CALLS_BEFORE_NATIVE", 4)
    return programs


@pytest.fixture(params=["plain", "native"])
def either_loop(request, monkeypatch):
    if request.param == "native":
        monkeypatch.setattr("argmax.training.driver.step_loop.STEPS_WORTH_COMPILING", 0)
        monkeypatch.setattr(NativeRun, "call_helpers", lambda program, times: True)


def without_overlap(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Overlap, "_decide", lambda overlap: None)
        return function()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("compress", [False, True])
def test_updates_beside_the_loop_change_no_bit(threads, compress, left_running):
    def state():
        replay = {"prioritized": True, "capacity": 64, "compress": compress}
        settings = {"n_step": 3, "target_sync_every": 9, "train_every": 2, "reward_scale": "auto"}
        agent = small_agent(threads=threads, replay=replay, network={"noisy": True, "normalize": True}, **settings)
        trainer(agent).run(200)
        return agent.core.get_state()

    plain = without_overlap(state)
    assert not left_running
    assert_same(plain, state())
    assert left_running or compress  # whose frames are unpacked in Python


def test_a_link_that_is_taken_in_the_middle_of_a_run_is_up_to_date_and_its_edits_count(left_running):
    def state():
        agent = small_agent(threads=1)

        def edit():
            if agent.steps == 100:
                agent.network.output.W.array *= 0.5
                agent.network.output.disable_update()

        argmax.Trainer(agent, Calling(edit), progress=False).run(160)
        return agent.core.get_state()

    assert_same(without_overlap(state), state())
    assert left_running


class CustomNetwork(chainer.ChainList):
    def __init__(self):
        super().__init__(L.Linear(8), L.Linear(2))

    def forward(self, x):
        return self[1](F.relu(self[0](x)))


class PredictReward(chainer.ChainList):
    def __init__(self):
        super().__init__(L.Linear(1))

    def forward(self, nets, batch):
        return (self[0](nets.online(batch.observations).q)[:, 0] - batch.rewards) ** 2


def scaled_by(scale):
    return {"target": lambda nets, batch: double_q_target(nets, batch) * chainer.as_variable(scale())}


SCALE = np.ones(1, np.float32)
VARIABLE = chainer.Variable(np.ones(1, np.float32), requires_grad=False)
LONG_LIST = [np.ones(1, np.float32)] * 1001
HOLDS_NOTHING = {
    "target": lambda: {"target": lambda nets, batch: double_q_target(nets, batch)},
    "loss": lambda: {"losses": {"small": lambda nets, batch: nets.online(batch.observations).q[:, 0] ** 2}},
    "augmentation": lambda: {"augment": lambda nets, x: x + nets.normal(x.shape)},
}
HOLDS_MEMORY = {
    "network": lambda: {"network": CustomNetwork()},
    "network of Chainer's": lambda: {"network": chainer.Sequential(L.Linear(2))},
    "loss with weights": lambda: {"losses": {"reward": PredictReward}},
    "layer of nets": lambda: {"losses": {"small": lambda nets, batch: batch.rewards + F.sum(nets.online.output.W)}},
    "array": lambda: scaled_by(lambda: SCALE),
    "variable": lambda: scaled_by(lambda: VARIABLE),
    "array in a long list": lambda: scaled_by(lambda: LONG_LIST[0]),
}


@pytest.mark.parametrize("name", [*HOLDS_NOTHING, *HOLDS_MEMORY])
def test_an_update_runs_beside_a_users_environment_only_if_no_plug_holds_its_memory(name, left_running):
    agent = small_agent(engine="compiled", **(HOLDS_NOTHING | HOLDS_MEMORY)[name]())
    argmax.Trainer(agent, Calling(), progress=False).run(60)
    assert agent.updates > 2
    assert bool(left_running) == (name in HOLDS_NOTHING)
    trainer(agent).run(40)
    assert left_running  # a library's environments never touch it


class Greedy:
    def choose(self, q, masks, step, rng):
        return q.argmax(axis=1)


@pytest.mark.parametrize(
    "settings",
    [{"hooks": {"idle": {"name": lambda nets: None, "every_updates": 5}}}, {"exploration": {"name": Greedy}}],
    ids=["hook", "explorer"],
)
def test_no_update_is_left_running_where_a_plug_with_the_links_runs_between_updates(settings, left_running):
    agent = small_agent(**settings)
    assert agent.network
    trainer(agent).run(80)
    assert agent.updates
    assert not left_running


@pytest.mark.usefixtures("either_loop")
def test_code_that_a_callback_gives_to_a_librarys_environment_reads_finished_weights(left_running):
    def weights_seen():
        agent = small_agent(threads=1, train_every=1)
        weights = agent.network.output.W.array
        env = gymnasium.make("CartPole-v1")
        step = env.step
        seen = []

        def callback(agent, metrics):
            seen.append(weights.copy())
            if agent.steps == 60:
                env.step = lambda action: seen.append(weights.copy()) or step(action)

        argmax.Trainer(agent, env, callbacks=callback, log_every=20, progress=False).run(80)
        return np.array(seen)

    np.testing.assert_array_equal(without_overlap(weights_seen), weights_seen())
    assert left_running


def test_a_users_code_is_found_wherever_an_environment_keeps_it(monkeypatch):
    def cartpole():
        return gymnasium.make("CartPole-v1")

    assert not leads_to_user_code([cartpole(), gymnasium.make_vec("CartPole-v1", 2)])
    assert leads_to_user_code([gymnasium.wrappers.TimeLimit(Calling(), 5)])
    assert leads_to_user_code([gymnasium.wrappers.TransformReward(cartpole(), lambda reward: reward)])
    kind = type(cartpole().unwrapped)
    monkeypatch.setattr(kind, "step", functools.wraps(kind.step)(lambda env, action: None))
    assert leads_to_user_code([cartpole()])


DISCOUNT = 1.0


@pytest.mark.parametrize("what", ["global", "cell", "attribute", "list entry", "array number"])
@pytest.mark.usefixtures("either_loop")
def test_what_an_environment_changes_counts_from_the_same_update_as_in_eager_chainer(what, left_running, monkeypatch):
    def weights(engine):
        monkeypatch.setitem(globals(), "DISCOUNT", 1.0)
        cell = 1.0
        settings = types.SimpleNamespace(factor=1.0)
        items = [1.0]
        numbers = np.ones(2)

        def target(nets, batch):
            return double_q_target(nets, batch) * (DISCOUNT * cell * settings.factor * items[0])

        def target_with_array(nets, batch):
            return double_q_target(nets, batch) * float(numbers[1])

        def change():
            nonlocal cell
            if agent.steps == 55:
                cell = -9.0 if what == "cell" else cell
                holders = {"global": (globals(), "DISCOUNT"), "attribute": (vars(settings), "factor")}
                holders |= {"list entry": (items, 0), "array number": (numbers, 1), "cell": ({}, 0)}
                operator.setitem(*holders[what], -9.0)

        plug = target_with_array if what == "array number" else target
        agent = small_agent(engine=engine, target=plug, train_every=1, optimizer={"name": "sgd", "lr": 0.01})
        argmax.Trainer(agent, Calling(change), progress=False).run(58)
        return weights_of(agent)

    assert_same(weights("eager"), weights("compiled"), atol=1e-5)
