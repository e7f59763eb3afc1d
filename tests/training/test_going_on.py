"""A run that goes on past its end keeps learning, and what it reports is of the run as it now is."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import argmax
from argmax import ArgmaxError
from argmax.agents.algorithms.bbf import ResetSchedule
from argmax.config.loading import load_config
from argmax.storage.policy_file import read_policy
from tests import toys
from tests.toys import assert_same, small_agent, weights_of

TO_ZERO = {"optimizer.lr": 0.01, "optimizer.lr_end": 0, "log.every": 20, "eval.episodes": 0}


def crash_at(step):
    def crash(agent, metrics):
        if metrics["step"] == step:
            raise KeyError(step)

    return crash


def test_a_rate_that_fell_to_zero_is_then_that_of_a_run_twice_as_long():
    toys.train(steps=100, **TO_ZERO)
    rates = {row["step"]: row.get("lr") for row in argmax.resume("run", {"steps": 300}, progress=False).metrics}
    assert [rates[step] for step in (80, 100, 120, 200, 300)] == pytest.approx([0.002, 0, 0.004, 0, 0.0025])


def test_both_engines_learn_alike_past_the_end_in_a_manual_loop():
    optimizer = {"name": "sgd", "lr": 0.1, "lr_end": 0, "decay_steps": 44}
    ends = []
    for engine in ("compiled", "eager"):
        agent = toys.fed(small_agent(optimizer=optimizer, engine=engine), 44)
        before = weights_of(agent)
        ends.append(weights_of(toys.fed(agent, 60)))
        assert abs(ends[-1]["output/b"] - before["output/b"]).max() > 1e-3
    assert_same(*ends, atol=1e-5)


def test_a_run_that_was_to_take_no_steps_gets_its_schedule_with_its_steps():
    toys.train(steps=0, **TO_ZERO)
    assert toys.train(steps=80, **TO_ZERO).metrics[2]["lr"] == pytest.approx(0.0025)  # at step 60


def test_an_extension_with_resets_that_crashes_ends_as_its_config_says():
    keys = {**TO_ZERO, "agent.resets": {"every_updates": 5}, "agent.anneal": {"gamma": 0.5, "updates": 4}}
    toys.train(steps=100, checkpoint__every=60, **keys)
    with pytest.raises(KeyError):
        argmax.resume("run", {"steps": 200}, callbacks=crash_at(160), progress=False)
    resumed = toys.train(steps=200, **keys)
    rerun = argmax.train("run/config.yaml", out="rerun", progress=False)
    assert resumed.metrics[-1]["resets"] == 6  # after 5 and 10 of 16 updates, and after 20, 25, 30 and 35 of 41
    assert_same(weights_of(resumed.agent), weights_of(rerun.agent))


def test_annealing_starts_again_only_at_the_resets_that_happen():
    resets = {"every_updates": 10, "until": 25, "extended_to": [55]}
    agent = {"learning_starts": 1, "train_every": 1, "resets": resets, "anneal": {"n_step": 8, "updates": 3}}
    schedule = ResetSchedule(load_config({"env": "CartPole-v1", "agent": agent}))
    assert [updates for updates in range(70) if schedule.n_step(updates) == 8] == [0, 10, 30, 40]


def test_resets_that_were_to_end_early_stay_ended():
    first = load_config(toys.SMALL, {"agent.resets.until": 100})
    assert not load_config(toys.SMALL, {"agent.resets.until": 100, "steps": 900}, None, first).agent.resets.extended_to


def test_a_finished_run_is_scored_again_in_a_new_way_and_has_its_agent_whole(caplog):
    first = toys.train(steps=60)
    summary = argmax.resume("run", {"eval.max_steps": 3}, progress=False).summary
    assert (summary["eval_mean_return"], summary["best_mean_return"], summary["steps"]) == (3, 3, 60)
    assert argmax.resume("run", {"eval.episodes": 4}, progress=False).metrics[-1]["eval_distinct_episodes"] == 4
    again = argmax.resume("run", {"checkpoint.every": 7}, progress=False).agent
    assert "checkpoint.every goes unused" in caplog.text
    assert (again.steps, again.updates) == (60, 6)
    assert_same(again.core.get_state()["engine"], first.agent.core.get_state()["engine"])


def test_a_key_at_its_default_is_not_called_new_when_a_finished_run_is_repeated(caplog):
    toys.train(steps=10, **{"checkpoint.every": 7})
    toys.train(steps=10)
    assert "there is nothing to do. " in caplog.text


def test_with_evaluations_turned_off_no_earlier_score_or_best_policy_stands_for_the_run():
    earlier = weights_of(toys.train(steps=60).agent)
    summary = toys.train(steps=100, eval__episodes=0).summary
    assert (summary["eval_mean_return"], summary["best_mean_return"]) == (None, None)
    assert_same(weights_of(Path("run/best.npz")), weights_of(Path("run/last.npz")))
    assert_same(read_policy(Path("run/policies/best-60.npz")).weights, earlier)


def test_the_best_policy_is_never_from_steps_that_a_crash_undid():
    keys = {"eval.every": 100, "checkpoint.every": 60, "log.every": 20, "eval.max_steps": 1}
    with pytest.raises(KeyError):
        argmax.train(toys.SMALL, keys, "run", callbacks=crash_at(100), progress=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("argmax.training.evaluation.judges.EpisodeJudge.final", lambda *_: False)
        assert argmax.resume("run", {"steps": 80}, progress=False).summary["best_step"] == 80


def test_trainer_takes_the_interval_and_the_info_keys():
    class Priced(gymnasium.Wrapper):
        def step(self, action):
            return *super().step(action)[:4], {"price": np.float32(3)}

    rows = []
    env = Priced(gymnasium.make("CartPole-v1"))
    options = {"log_every": 10, "info_keys": "price", "progress": False}
    argmax.Trainer(small_agent(), env, callbacks=lambda _, row: rows.append(row), **options).run(20)
    assert [(row["step"], row["info/price"]) for row in rows] == [(10, 3), (20, 3)]
    with pytest.raises(ArgmaxError, match=r"log is a setting of a run.*log_every"):
        small_agent(log={"every": 10})


def test_with_fitted_q_evaluation_turned_off_the_best_policy_is_the_last():
    np.savez("log.npz", observations=toys.X, actions=np.arange(64) % 2, rewards=toys.X[:, 0], terminated=[0, 1] * 32)
    keys = {"demos.path": "log.npz", "network.hidden": [8], "demos.pretrain_updates": 2, "eval.fqe_updates": 2}
    argmax.train("offline.yaml", keys, "run", progress=False)
    argmax.resume("run", {"demos.pretrain_updates": 6, "eval.fqe_updates": 0}, progress=False)
    assert_same(weights_of(Path("run/best.npz")), weights_of(Path("run/last.npz")))
