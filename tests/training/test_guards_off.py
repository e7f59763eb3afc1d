"""While no one else can reach the links, an update runs beside the step loop. That changes nothing but the time."""

import gymnasium
import pytest

import argmax
from argmax import F, L, chainer
from argmax.agents.algorithms.dqn import double_q_target
from argmax.engine.cpu.runner import NativeRun
from tests.toys import assert_same, small_agent


def trainer(agent):
    return argmax.Trainer(agent, [gymnasium.make("CartPole-v1") for _ in range(4)], progress=False)


@pytest.fixture
def left_running(monkeypatch):
    """The updates that went on beside the loop. With one thread they run as late as they can."""
    programs = []
    start = NativeRun.start
    monkeypatch.setattr(NativeRun, "start", lambda program, times: start(program, times) or True)
    finish = NativeRun.finish
    monkeypatch.setattr(NativeRun, "finish", lambda program: programs.append(program) or finish(program))
    monkeypatch.setattr("argmax.engine.cpu.runner.WORK_WORTH_A_HELPER", 1)
    return programs


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("compress", [False, True])
def test_updates_beside_the_loop_change_no_bit(threads, compress, left_running):
    def state(is_private):
        replay = {"prioritized": True, "capacity": 64, "compress": compress}
        settings = {"n_step": 3, "target_sync_every": 9, "train_every": 2, "reward_scale": "auto"}
        agent = small_agent(threads=threads, replay=replay, network={"noisy": True, "normalize": True}, **settings)
        if not is_private:
            assert agent.network
        trainer(agent).run(200)
        return agent.core.get_state()

    plain = state(is_private=False)
    assert not left_running
    assert_same(plain, state(is_private=True))
    assert left_running or compress  # whose frames are unpacked in Python


def test_a_link_that_is_taken_in_the_middle_of_a_run_is_up_to_date_and_its_edits_count(left_running):
    def state(is_private):
        agent = small_agent(threads=1)
        if not is_private:
            assert agent.network

        class Editing(gymnasium.Wrapper):
            def step(self, action):
                if agent.steps == 100:
                    agent.network.output.W.array *= 0.5
                    agent.network.output.disable_update()
                return super().step(action)

        argmax.Trainer(agent, Editing(gymnasium.make("CartPole-v1")), progress=False).run(160)
        return agent.core.get_state()

    assert_same(state(is_private=False), state(is_private=True))
    assert left_running


class CustomNetwork(chainer.ChainList):
    def __init__(self):
        super().__init__(L.Linear(8), L.Linear(2))

    def forward(self, x):
        return self[1](F.relu(self[0](x)))


@pytest.mark.parametrize(
    "settings",
    [
        lambda: {"network": CustomNetwork()},
        lambda: {"target": lambda nets, batch: double_q_target(nets, batch)},
        lambda: {"losses": {"small": lambda nets, batch: nets.online(batch.observations).q[:, 0] ** 2}},
        lambda: {"hooks": {"idle": {"name": lambda nets: None, "every_updates": 5}}},
    ],
    ids=["network", "target", "loss", "hook"],
)
def test_no_update_is_left_running_where_a_users_code_can_reach_the_links(settings, left_running):
    agent = small_agent(**settings())
    trainer(agent).run(80)
    assert agent.updates
    assert not left_running
