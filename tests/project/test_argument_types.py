"""Wherever the interface takes a path, a file, a number, a sequence or a function, it takes what Python users pass."""

import dataclasses
import functools
import io
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import argmax
from argmax import ArgmaxError, Demonstrations
from argmax.cli import main
from tests import toys
from tests.toys import X, small_agent

RECEIVED = []


def taking(**arguments):
    RECEIVED.append(arguments)
    return gymnasium.make("CartPole-v1")


def test_arguments_come_back_from_a_policy_as_they_were():
    kwargs = {
        "shape": (2, [3, (4,)]),
        "prices": np.float32([[1.5, np.inf]]),
        "by_number": {1: "a"},
        "by_ticker": {"BRK.B": float("nan")},
        "dtype": np.uint8,
        "file": Path("a/b.csv"),
        "rate": np.float64(0.5),
    }
    toys.train(env={"id": "tests.project.test_argument_types:taking", "kwargs": kwargs}, steps=0)
    for use in (
        lambda: argmax.load("run", trust=True).make_env(),
        lambda: argmax.resume("run", {"steps": 1}, trust=True),
    ):
        RECEIVED.clear()
        use()
        assert repr(RECEIVED[0]) == repr(kwargs | {"rate": 0.5})


@dataclasses.dataclass
class Market:
    fee: float


def test_any_object_is_an_argument_and_is_asked_for_by_its_key():
    def train(table, **more):
        return toys.train(env={"id": taking, "kwargs": {"table": table, "market": market}}, **more)

    table, market = pd.DataFrame({"day": ["Mon", "Tue"], "price": [1.0, 2.0]}), Market(0.1)
    train(table, steps=10)
    assert RECEIVED[-1]["table"] is table
    assert RECEIVED[-1]["market"] is market
    assert train(table.copy(), steps=20).summary["steps"] == 20
    with pytest.raises(ArgmaxError, match=r"other settings: env\.kwargs\.table"):
        train(table.assign(price=3.0), steps=30)
    with pytest.raises(ArgmaxError, match=r"env\.kwargs\.table was a Python object \(DataFrame.*Pass it again"):
        argmax.evaluate("run", trust=True)
    assert argmax.evaluate(argmax.load("run", env=lambda: taking(table=table)), 1).lengths[0] > 5


def test_no_environment_can_change_anothers_arguments():
    def make(queue):
        assert queue.pop() == 2
        return gymnasium.make("CartPole-v1")

    assert toys.train(env={"id": make, "kwargs": {"queue": [1, 2]}}, steps=0).agent.config.env.kwargs == {
        "queue": [1, 2]
    }


@pytest.mark.parametrize(
    ("wrappers", "shape"),
    [
        ([{"name": "ReshapeObservation", "kwargs": {"shape": [2, 2]}}], (2, 2)),
        (({"name": gymnasium.wrappers.ReshapeObservation, "kwargs": {"shape": (4, 1)}},), (4, 1)),
        (gymnasium.wrappers.TimeAwareObservation, (5,)),
        ([functools.partial(gymnasium.wrappers.FrameStackObservation, stack_size=3)], (3, 4)),
        ([lambda env: gymnasium.wrappers.FrameStackObservation(env, 2)], (2, 4)),
    ],
)
def test_wrappers_are_names_classes_or_functions(wrappers, shape):
    assert toys.train(env__wrappers=wrappers, steps=10).agent.make_env().observation_space.shape == shape


def test_numpy_numbers_and_other_sequences_are_settings():
    agent = small_agent(n_step=np.int64(3), gamma=np.array(0.5), double=np.False_, network={"hidden": np.array([3, 4])})
    assert (agent.config.agent.n_step, agent.config.agent.gamma, agent.config.network.hidden) == (3, 0.5, [3, 4])
    assert argmax.Trainer(agent, "CartPole-v1", progress=False).run(np.float32(4))["step"] == 4
    assert len(argmax.evaluate(agent, np.int64(2), np.uint8(1), env={"id": "CartPole-v1"}).returns) == 2
    np.testing.assert_array_equal(agent.q_values(iter(X)), agent.q_values(pd.DataFrame(X)))
    assert agent.act(pd.Series([1, 2.0, True, 0], dtype=object)) == agent.act([1, 2, 1, 0])


def test_a_tilde_is_the_home_folder_everywhere(monkeypatch, tmp_path):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    run = toys.train("~/run", steps=0)
    run.agent.save("~/policy.npz")
    argmax.record(run, 1, "~/recorded.npz").save(b"~/more/demos.npz")
    argmax.export("~/policy.npz", "~/weights.npz")
    toys.train("~/next", steps=0, init_from="~/policy.npz", demos={"path": "~/more/demos.npz", "pretrain_updates": 1})
    main(["evaluate", "~/run", "--all", "--episodes=1", "--csv=~/scores.csv"])
    assert list(Path().iterdir()) == [Path("home")]
    assert len(list(home.glob("[!.]*"))) == 7


def test_policies_and_demonstrations_go_to_open_files():
    agent = small_agent()
    agent.save(file := io.BytesIO())
    np.testing.assert_array_equal(argmax.load(file).q_values(X), agent.q_values(X))
    recorded = argmax.record(agent, 1, file := io.BytesIO(), env="CartPole-v1")
    np.testing.assert_array_equal(Demonstrations.load(file).observations, recorded.observations)


@pytest.mark.parametrize(("given", "calls"), [(lambda f: f, 1), (lambda f: None, 0), (lambda f: iter([f, f]), 2)])
def test_callbacks_are_one_several_or_none(given, calls):
    lines = []
    trainer = argmax.Trainer(small_agent(), "CartPole-v1", callbacks=given(lambda agent, line: lines.append(line)))
    for _ in range(2):
        trainer.run(3)
    assert len(lines) == 2 * calls


PAIR = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(3)])
BYTES = spaces.Box(0, 255, (2,), np.uint8)


def test_a_tuple_of_observations_is_not_taken_for_their_parts():
    agent, observations = small_agent(PAIR), [(0, 1), (2, 0), (1, 1)]
    np.testing.assert_array_equal(agent.q_values(tuple(observations)), agent.q_values(observations))


def diverged():
    agent = small_agent()
    agent.network.output.b.array[0] = np.nan
    return agent


def demonstrations(**changes):
    return Demonstrations(
        **{"observations": X[:2], "actions": [0, 1], "rewards": [0, 1], "terminated": [0, 1]} | changes
    )


MISTAKES = {
    "NaN": (lambda: small_agent().act([np.nan, 0, 0, 0]), "has nan in it"),
    "NaN in a batch": (lambda: small_agent().q_values([X[0], X[1] * np.inf]), "inf in it, in row 1"),
    "NaN in evaluation": (lambda: argmax.evaluate(small_agent(), env=toys.Faulty("observation", 3)), "has nan in it"),
    "NaN as a score": (lambda: argmax.evaluate(small_agent(), env=toys.Faulty("reward", 3)), "a reward is nan"),
    "NaN as a value": (lambda: diverged().act(X[0]), "not a finite number"),
    "256": (lambda: small_agent(BYTES).act([256, 0]), "0 to 255.*One is 256"),
    "-1": (lambda: small_agent(spaces.Dict(a=BYTES, b=BYTES)).act({"a": [0, 0], "b": [-1, 0]}), "One is -1"),
    "2 for a bit": (lambda: small_agent(spaces.MultiBinary(2)).act([2, 0]), "0 to 1"),
    "one for a batch": (lambda: small_agent().q_values(X[0]), r"pass \[observation\]"),
    "two pairs": (lambda: small_agent(PAIR).q_values(((0, 1), (2, 0))), "Pass a list"),
    "a missing key": (lambda: small_agent(spaces.Dict(a=BYTES)).act({"b": [0, 0]}), "dictionary with 'a'"),
    "logits for a mask": (lambda: small_agent().act(X[0], mask=[-0.3, -1.2]), "1 for each legal"),
    "other actions for a mask": (lambda: small_agent().act(X[0], mask=[7]), "one entry for each"),
    "a mask for explore": (lambda: small_agent().act(X[0], [True, False]), "explore should be"),
    "info for truncated": (lambda: small_agent().observe(X[0], 0, 1, X[1], False, {"a": 1}), "truncated should be"),
    "text for a reward": (lambda: small_agent().observe(X[0], 0, "1", X[1], False), "reward should be a number"),
    "ragged demonstrations": (lambda: demonstrations(observations=[[1, 2], [3]]), "'observations' should be an array"),
    "a chance of ending": (lambda: demonstrations(terminated=[0.5, 1]), "not a fraction"),
    "a callback's arguments": (lambda: argmax.train(toys.SMALL, callbacks=lambda line: 0), r"f\(agent, metrics\)"),
    "text for a callback": (lambda: argmax.Trainer(small_agent(), "CartPole-v1", callbacks="log"), "callbacks"),
    "swapped": (lambda: argmax.Trainer(toys.Counter(), small_agent()), "an agent and then an environment"),
    "no path": (lambda: small_agent().save(None), "name of a file"),
    "a text file": (lambda: argmax.load(io.StringIO()), "opened for text"),
    "no config": (lambda: argmax.train(None), "name a config"),
    "pairs for overrides": (lambda: argmax.train(toys.SMALL, [("seed", 1)]), "overrides should be"),
    "an id for a factory": (lambda: argmax.load("pretrained:cartpole", env="CartPole-v1"), "a function that makes"),
}


@pytest.mark.parametrize(("call", "cause"), MISTAKES.values(), ids=MISTAKES)
def test_what_could_only_be_misread_is_refused_at_the_call(call, cause):
    with pytest.raises(ArgmaxError, match=cause):
        call()
    assert not list(Path().iterdir())
