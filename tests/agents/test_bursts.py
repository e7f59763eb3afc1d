"""Several updates in one call give what one update at a time gives."""

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

import argmax
from argmax.agents.algorithms.dqn import double_q_target
from argmax.agents.settings.schedule import UpdateSchedule
from argmax.engine.devices import Cpu
from argmax.engine.engine import CompiledFunction
from tests.toys import assert_same, small_agent

BURSTS = {"train_every": 3, "updates_per_train": 5, "target_sync_every": 7, "learning_starts": 20}


def trained(agent, steps=60):
    argmax.Trainer(agent, [gymnasium.make("CartPole-v1") for _ in range(8)], progress=False).run(steps)
    return agent.core.get_state()


@pytest.fixture
def sizes(monkeypatch):
    """How many calls each `repeat` stood for."""
    found, repeat = [], CompiledFunction.repeat
    monkeypatch.setattr(CompiledFunction, "repeat", lambda step, most: found.append(repeat(step, most)) or found[-1])
    return found


@pytest.mark.parametrize("compress", [False, True])
def test_updates_in_one_call_change_no_bit_and_hooks_come_on_time(compress, sizes, monkeypatch):
    def run(threads):
        calls = []

        def halve(nets):
            calls.append(nets.updates)
            nets.online.output.W.array *= 0.5

        settings = {"hooks": {"halve": {"name": halve, "every_updates": 17}}, "network": {"noisy": True}, **BURSTS}
        replay = {"prioritized": True, "compress": compress}
        return trained(small_agent(threads=threads, n_step=3, replay=replay, **settings)), calls

    monkeypatch.setattr("argmax.engine.cpu.runner.WORK_WORTH_A_HELPER", 1)
    together, calls = run(threads=3)
    assert max(sizes) == 10
    assert calls == [17, 34, 51, 68]
    monkeypatch.setattr(Cpu, "max_repeats", 1)
    assert_same(together, run(threads=1)[0])


def test_code_that_reads_the_count_of_updates_sees_each_one():
    def run(engine):
        def target(nets, batch):
            return double_q_target(nets, batch) + (agent.updates if agent else 0)

        agent = None  # the target is tried once while the agent is being made
        agent = small_agent(engine=engine, target=target, **BURSTS)
        return trained(agent, 24)["engine"]["online"]

    assert_same(run("auto"), run("eager"), rtol=1e-4, atol=1e-6)


@given(st.integers(1, 5), st.integers(1, 5), st.integers(1, 4), st.integers(0, 30), st.integers(0, 30))
def test_the_timetable_counts_as_a_loop_over_the_steps_does(start, every, burst, done, more):
    timetable = UpdateSchedule(start * every, every, burst, sync_every=start, pretrain_updates=0)
    due = [step for step in range(done + 1, 100) if step >= start * every and step % every == 0]
    assert timetable.updates_between(done, done + more) == burst * sum(step <= done + more for step in due)
    assert timetable.next_update(done) == due[0]
    assert timetable.next_sync(done) == next(filter(timetable.syncs_at, range(done + 1, 100)))
