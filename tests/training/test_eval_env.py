"""Evaluating in another environment than the one that trains."""

import functools
import json

import gymnasium
import pytest

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from tests import toys
from tests.toys import warnings_in

COUNTER = {"id": "tests.toys:Counter", "kwargs": {"length": 2}}  # an episode of n steps pays 1 + 2 + ... + n


def test_evaluations_and_their_best_policy_follow_eval_env_and_training_does_not(caplog):
    run = toys.train(env=COUNTER, eval__env={"kwargs": {"length": 4}}, steps=100)
    assert (run.metrics[0]["return"], run.summary["best_mean_return"]) == (3, 10)
    assert argmax.evaluate(run, 1, trust=True).returns == [10]
    assert argmax.record(run.agent, 1).returns.tolist() == [3]
    run = argmax.resume(run, {"steps": 110, "eval.env.kwargs.length": 3}, trust=True, progress=False)
    assert (run.summary["best_mean_return"], run.summary["best_step"]) == (6, 110)
    assert not warnings_in(caplog)


def test_the_commands_overrides_win_and_need_no_trust_for_the_code_that_they_name(capsys):
    toys.train(eval__env={"kwargs": {"max_episode_steps": 3}}, steps=0)
    for overrides, length in (([], 3), (["env.kwargs.max_episode_steps=5"], 5)):
        main(["evaluate", "run", *overrides, "--json", "--episodes", "1"])
        assert json.loads(capsys.readouterr().out)["lengths"] == [length]
    toys.train("plain", steps=0)
    main(["evaluate", "plain", "env.id=tests.toys:Faulty", "env.kwargs.fault=null"])
    with pytest.raises(SystemExit):
        main(["evaluate", "plain", "optimizer.lr=1"])
    assert "should set a key of the environment" in capsys.readouterr().err


def test_code_in_a_files_eval_env_needs_trust():
    toys.train(eval__env="tests.toys:unseeded", steps=0)
    with pytest.raises(ArgmaxError, match=r"names code to run, tests.toys:unseeded"):
        argmax.evaluate("run")
    with pytest.raises(ArgmaxError, match="names code to run"):
        argmax.resume("run", {"steps": 5})


def test_eval_env_may_be_an_object():
    short = functools.partial(gymnasium.make, "CartPole-v1", max_episode_steps=2)
    run = toys.train(eval__env=short, steps=0)
    assert run.summary["eval_mean_return"] == argmax.evaluate(run.agent, 1).mean_return == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": "Acrobot-v1"}, "eval.env: the observation space"),
        ({"kwargs": {"absent": 1}}, "eval.env: .*absent"),
        ({"kwarg": {}}, "unknown key 'eval.env.kwarg'"),
    ],
)
def test_a_mistake_shows_before_anything_is_written(changes, message, tmp_path):
    with pytest.raises(ArgmaxError, match=message):
        toys.train(eval__env=changes)
    assert not list(tmp_path.iterdir())
