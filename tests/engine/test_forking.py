"""A forked child works with an agent or gets a clear error, whatever another thread was doing."""

import contextlib
import os
import signal
import threading

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from argmax.engine import forking
from argmax.engine.frontend.links import global_random
from tests.toys import X, fed, small_agent

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]


def in_child(work):
    """What `work` returns in a forked child, as text, or its ArgmaxError's message. Empty if it hangs or fails."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os.write(writing, str(work()).encode())
        except ArgmaxError as error:
            os.write(writing, str(error).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with os.fdopen(reading) as answer:
        return answer.read()


@contextlib.contextmanager
def held_by_another_thread(block, seconds=None):
    has_entered = threading.Event()
    may_leave = threading.Event()

    def hold():
        with block:
            has_entered.set()
            may_leave.wait(seconds)

    thread = threading.Thread(target=hold)
    thread.start()
    has_entered.wait()
    try:
        yield
    finally:
        may_leave.set()
        thread.join()


@pytest.mark.parametrize("lock", ["device", "generator"])
def test_a_child_trains_although_a_thread_had_a_lock(lock):
    agent = small_agent(threads=2)
    block = agent.core.device if lock == "device" else global_random(np.random.PCG64(0))
    with held_by_another_thread(block, seconds=0.1):
        assert in_child(lambda: fed(agent).updates) == "6"
    assert fed(agent).updates == 6


def test_a_lock_that_never_comes_free_is_an_error_only_for_its_own_agent(monkeypatch):
    monkeypatch.setattr(forking, "LONGEST_WAIT", 0.01)
    busy = small_agent()
    idle = small_agent()
    with held_by_another_thread(busy.core.device):
        assert "'spawn'" in in_child(lambda: busy.act(X[0]))
        assert in_child(lambda: idle.act(X[0])) == str(idle.act(X[0]))


def test_a_gpus_lock_is_refused_in_a_child():
    assert "CUDA does not work" in in_child(forking.ForkSafeLock(guards_cuda=True).__enter__)


def test_a_trainer_that_was_taking_a_step_is_refused_in_a_child():
    answers = []

    class Forking(gymnasium.Wrapper):
        def step(self, action):
            answers.append(in_child(lambda: trainer.run(1)))
            return super().step(action)

    trainer = argmax.Trainer(small_agent(), Forking(gymnasium.make("CartPole-v1")), progress=False)
    trainer.run(1)
    assert "Make a new Trainer" in answers[0]
