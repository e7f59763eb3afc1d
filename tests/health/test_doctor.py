"""`argmax doctor RUN` names the cause that a log shows, and a run says the gravest one by itself."""

import json
import re
import shutil
from pathlib import Path

import pytest

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.config.loading import load_config
from argmax.config.schema import RunConfig
from argmax.config.stored import config_text
from argmax.reports.results import read_result
from argmax.settings.fields import dotted_fields
from argmax.training.health import names
from argmax.training.health.findings import Cause
from argmax.training.health.report import examine
from tests import game_toys, toys

FIXTURES = Path(__file__).parent.parent / "fixtures"
SOUND = {
    "return": [20, 60, 150, 300, 400, 450, 450, 450],
    "eval_mean_return": [30, 100, 300, 480, 490, 485, 490, 488],
    "eval_std_return": 10,
    names.RANDOM_RETURN: 22,
    names.RANDOM_MARGIN: 4,
    names.LARGEST_VALUE: 150,  # an overestimate, as is usual
    names.VALUE_SPREAD: 0.8,
    names.DORMANT_SHARE: 0.4,
    names.TOP_ACTION_SHARE: 0.55,
    names.UPDATE_SIZE: 1e-3,
    names.WEIGHT_SIZE: 0.3,
    names.WEIGHT_GROWTH: 1.5,
    names.LOWEST_REWARD: 1,
    names.HIGHEST_REWARD: 1,
}
FAILING = {"return": [22, 20, 15, 12, 11, 10, 10, 10], "eval_mean_return": 9.5, "eval_std_return": 1}
UNPAID = {"return": 0, "eval_mean_return": 0, "eval_std_return": 0, names.RANDOM_RETURN: 0, names.RANDOM_MARGIN: 0}
UNPAID |= {names.LOWEST_REWARD: 0, names.HIGHEST_REWARD: 0, names.LARGEST_VALUE: 0.01}


def made_up_run(curves, keys=None, lines=8, folder="run"):
    """A run folder of 80,000 steps, or its first `lines` lines, whose log is a sound one but for `curves`."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    config = load_config({"env": "CartPole-v1", "steps": 80_000}, keys)
    (folder / "config.yaml").write_text(config_text(config))
    rows = [
        {"step": 10_000 * (at + 1), "updates": 2500 * (at + 1)}
        | {name: x[at] if isinstance(x, list) else x for name, x in (SOUND | curves).items()}
        for at in range(lines)
    ]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    if lines == 8:
        summary = {"finished": True, "steps": 80_000, "updates": 20_000, "eval_mean_return": None}
        (folder / "summary.json").write_text(json.dumps(summary))
    return folder


FAULTS = {
    Cause.NO_UPDATES: (FAILING | {"updates": 0} | dict.fromkeys([names.UPDATE_SIZE, names.WEIGHT_SIZE]), {}),
    Cause.RATE_TOO_HIGH: (FAILING | {names.VALUE_SPREAD: 0, names.LARGEST_VALUE: 1e9}, {"optimizer.lr": 0.1}),
    Cause.DIVERGENCE: (FAILING | {names.LARGEST_VALUE: 2000, names.TOP_ACTION_SHARE: 1}, {}),
    Cause.NARROW_RANGE: (FAILING | {"above_v_max": 1, names.VALUE_SPREAD: 0}, {"agent.name": "c51"}),
    Cause.DEAD_NETWORK: (FAILING | {names.VALUE_SPREAD: 0, names.UPDATE_SIZE: 1e-9}, {}),
    Cause.RATE_TOO_LOW: (FAILING | {names.UPDATE_SIZE: 1e-6}, {"optimizer.lr": 1e-6}),
    Cause.NO_REWARD: (UNPAID | {names.VALUE_SPREAD: 0, names.UPDATE_SIZE: 1e-9}, {}),
    Cause.COLLAPSE: ({"eval_mean_return": [30, 100, 300, 480, 490, 200, 50, 40]}, {}),
    Cause.ONE_ACTION: (FAILING | {names.TOP_ACTION_SHARE: 1}, {}),
    Cause.NO_BETTER_THAN_RANDOM: ({"return": [21, 23] * 4, "eval_mean_return": [25, 18, 30, 21, 19, 26, 23, 24]}, {}),
    Cause.STILL_IMPROVING: ({"eval_mean_return": [20, 25, 30, 50, 80, 130, 210, 340]}, {}),
}


@pytest.mark.parametrize("cause", FAULTS, ids=lambda cause: cause.name.lower())
def test_a_cause_comes_before_its_symptoms_and_names_real_keys(cause):
    (examination,) = examine(made_up_run(*FAULTS[cause]))
    assert examination.gravest is cause
    keys = {key for key, _ in dotted_fields(RunConfig)}
    cures = " ".join(cure for finding in examination.findings for cure in finding.cures)
    named = set(re.findall(r"\b[a-z]+(?:\.[a-z_\d]+)+|\bsteps\b", cures))
    assert named
    assert not any(finding.cures for finding in examination.findings[1:] if finding.cause.rank >= Cause.COLLAPSE.rank)
    assert all(any(f"{key}.".startswith(f"{name}.") for key in keys) for name in named)


@pytest.mark.parametrize(
    ("curves", "keys", "lines"),
    [
        pytest.param({}, {}, 8, id="plain"),
        pytest.param(FAILING | {names.TOP_ACTION_SHARE: 1}, {}, 2, id="too early to tell"),
        pytest.param({names.LARGEST_VALUE: [10, 5000, 2000, 400, 150, 120, 100, 100]}, {}, 8, id="recovered"),
        pytest.param({names.LARGEST_VALUE: 2000}, {"agent.gamma": 0.999}, 8, id="a long horizon"),
        pytest.param({names.LARGEST_VALUE: 2000}, {"agent.bonus": "rnd"}, 8, id="a bonus"),
        pytest.param({names.LARGEST_VALUE: 1e7, names.LOWEST_REWARD: -1e6}, {}, 8, id="large rewards"),
        pytest.param({names.TOP_ACTION_SHARE: 1}, {}, 8, id="one action that beats chance"),
        pytest.param({names.UPDATE_SIZE: 3e-6}, {"optimizer.lr": 1e-6}, 8, id="gentle fine-tuning"),
        pytest.param({names.UPDATE_SIZE: 1e-8}, {}, 8, id="solved before the first measurement"),
        pytest.param({names.UPDATE_SIZE: 1e-8}, {"optimizer.name": "sgd"}, 8, id="solved early by SGD"),
        pytest.param({"above_v_max": 0.01}, {"agent.name": "c51"}, 8, id="a few clipped targets"),
        pytest.param({}, {"optimizer.lr": 0.05}, 8, id="a high rate that works"),
        pytest.param({"eval_mean_return": [30, 100, 300, 480, 490, 20, 490, 400]}, {}, 8, id="a dip"),
        pytest.param({"eval_mean_return": 40, "eval_std_return": 60, "return": 40}, {}, 8, id="a game of chance"),
        pytest.param({"return": 0, names.LOWEST_REWARD: -1}, {}, 8, id="returns that cancel"),
    ],
)
def test_a_sound_run_gets_no_keys_to_change(curves, keys, lines):
    (examination,) = examine(made_up_run(curves, keys, lines))
    assert "Nothing looks wrong." in examination.outline
    assert not re.search(r"(optimizer|agent|network|exploration|replay|eval)\.\w", str(examination))


@pytest.mark.parametrize("episodes", [1, 2, 3, 4])
def test_a_few_evaluation_episodes_that_differ_do_not_hide_a_large_gain(episodes):
    curves = {"return": 22, "eval_mean_return": 200, "eval_std_return": 180}
    (examination,) = examine(made_up_run(curves, {"eval.episodes": episodes}))
    assert examination.history.beats_random


@pytest.mark.parametrize(
    ("curves", "keys", "cause"),
    [
        ({}, {"init_from": "solved.npz"}, None),
        ({"return": 500}, {"init_from": "solved.npz", "eval.episodes": 0}, None),
        ({names.PREDICTED_VALUE: 80, names.DISCOUNTED_RETURN: 99}, {}, None),
        ({names.PREDICTED_VALUE: 20, names.DISCOUNTED_RETURN: 99}, {}, Cause.RATE_TOO_LOW),
        (FAILING, {"init_from": "solved.npz"}, Cause.RATE_TOO_LOW),
        (UNPAID, {"init_from": "solved.npz", "eval.episodes": 0}, Cause.NO_REWARD),
    ],
)
def test_weights_that_hardly_move_are_no_fault_if_they_were_good_already(curves, keys, cause):
    (examination,) = examine(made_up_run(curves | {names.UPDATE_SIZE: 1e-8}, keys | {"optimizer.lr": 1e-8}))
    assert examination.gravest is cause


def test_units_that_one_stuck_observation_leaves_dormant_are_not_blamed():
    stuck = {names.VALUE_SPREAD: None, names.DORMANT_SHARE: 0.95, names.TOP_ACTION_SHARE: 1}
    (examination,) = examine(made_up_run(FAILING | stuck))
    assert examination.gravest is Cause.ONE_ACTION
    assert "Those observations are all the same." in examination.findings[0].evidence


def test_a_log_with_no_signs_is_judged_by_what_it_has():
    lacking = {name: None for name in SOUND if name.startswith(("vitals/", "eval_random"))}
    (examination,) = examine(made_up_run(FAILING | lacking | {"q_max": 1e9, "epsilon": [0.9] + [0.1] * 7}))
    assert [finding.cause for finding in examination.findings] == [Cause.DIVERGENCE, Cause.NO_BETTER_THAN_RANDOM]
    assert "no vital signs" in examination.outline


def test_a_run_whose_numbers_overflowed_is_not_called_sound():
    with pytest.raises(ArgmaxError):
        toys.train(engine="eager", optimizer={"name": "sgd", "lr": 1e30, "max_grad_norm": None})
    (examination,) = examine(Path("run"))
    assert examination.outline.startswith("It failed at step")
    assert examination.gravest is Cause.ERROR
    assert "optimizer.lr" in examination.findings[0].cures[0]


def test_an_error_in_a_users_code_is_reported_until_the_run_goes_on():
    with pytest.raises(ZeroDivisionError):
        argmax.train(toys.SMALL, {"engine": "eager"}, "run", callbacks=lambda agent, row: 1 / 0, progress=False)
    assert "ZeroDivisionError" in str(examine(Path("run"))[0])
    argmax.resume("run", progress=False)
    assert examine(Path("run"))[0].history.failure is None


def test_a_finished_run_that_was_scored_again_is_judged_by_its_new_score_alone():
    toys.train(engine="eager", eval__every=100)
    run = argmax.resume("run", {"eval.max_steps": 3}, progress=False)
    assert examine(run.path)[0].history.curve("eval_mean_return") == {run.summary["steps"]: 3}
    assert read_result(run.path).evaluations.tolist() == [[run.summary["steps"], 3]]


def test_evaluations_from_before_they_were_turned_off_are_not_taken_for_the_latest():
    (examination,) = examine(made_up_run({}, {"eval.episodes": 0}))
    assert "Its latest training return is 437.5." in examination.outline  # the mean of the last four lines
    assert "Random play scores" not in examination.outline


def test_long_training_episodes_do_not_clear_a_policy_whose_evaluations_are_cut_short():
    curves = {"episode_length": 450, "eval_mean_return": 23}
    (examination,) = examine(made_up_run(curves, {"eval.max_steps": 50}))
    assert examination.gravest is Cause.NO_BETTER_THAN_RANDOM


def test_the_runs_of_the_releases_can_be_examined():
    assert examine(FIXTURES)


def test_the_command_prints_each_run_and_writes_one_page_in_which_a_name_stays_text(capsys):
    made_up_run({}, folder="sweep/a/seed=0")
    made_up_run(*FAULTS[Cause.DIVERGENCE], folder="sweep/b&$x$/seed=0")
    Path("sweep/a/seed=0/metrics.jsonl").write_text("")
    main(["doctor", "sweep"])
    assert capsys.readouterr().out.count("The Q-values have diverged. They reach 2e+03, where the rewards") == 1
    page = Path("sweep/doctor/index.html").read_text()
    assert page.index("b&amp;$x$") < page.index("Nothing looks wrong")
    assert page.count("<img") == 1


def test_a_folder_with_no_run_or_a_damaged_one_is_refused():
    with pytest.raises(ArgmaxError, match="there is no run in nowhere"):
        examine(Path("nowhere"))
    (made_up_run({}) / "config.yaml").write_text("[1]")
    with pytest.raises(ArgmaxError, match=r"config\.yaml"):
        examine(Path("run"))


def test_a_run_says_its_gravest_fault_once_even_across_a_resume(caplog):
    keys = {"agent.train_every": 1, "agent.target_sync_every": 1, "agent.name": "dqn", "optimizer.lr": 0.02}
    keys |= {"network.hidden": [32, 32], "replay.capacity": 2000, "log.every": 400}
    toys.train(steps=2000, **keys)
    shutil.copytree("run", "half")
    run = argmax.resume("run", {"steps": 4000}, progress=False)
    (said,) = toys.warnings_in(caplog)
    assert said.startswith("The Q-values have diverged.")
    assert max(line["q_max"] for line in run.metrics) > 1000  # no return passes 100
    assert examine(Path("half"))[0].gravest is Cause.DIVERGENCE


def test_self_play_has_a_floor_against_its_opponent_and_no_alarm_for_returns_that_cancel():
    run = game_toys.train("run", engine="eager")
    assert {line["return"] for line in run.metrics if "return" in line} == {0}
    assert -1 <= run.metrics[-1][names.RANDOM_RETURN] <= 1
    assert names.PREDICTED_VALUE not in run.metrics[-1]
    for name, keys in {"bare": {"log.vital_signs": False}, "itself": {"eval.opponent": "self"}}.items():
        unscored = game_toys.train(name, engine="eager", **keys)
        assert examine(unscored.path)[0].gravest is None
