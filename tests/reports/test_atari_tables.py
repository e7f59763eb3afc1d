"""The report's tables for Atari-100k and Atari-5, and the sweeps that they go with."""

import itertools
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

from argmax import ArgmaxError
from argmax.config.loading import load_config
from argmax.config.stored import config_text
from argmax.envs.registry import atari_game
from argmax.experiments.sweeps.sweep_file import read_sweep
from argmax.reports.atari_tables import ATARI_5, atari_100k_scores
from argmax.reports.grouping import group
from argmax.reports.results import as_human_normalized, find_results, human_normalized, published_scores
from scripts import drq_table
from tests.reports.test_report import report

TIME_LIMIT = {"name": "TimeLimit", "kwargs": {"max_episode_steps": 200}}


def write_run(game, score, steps=100_000, **settings):
    folder = Path("runs", str(len(list(Path().glob("runs/*")))))
    folder.mkdir(parents=True)
    config = load_config("drq.yaml", {"env.id": f"ALE/{game}-v5", "steps": steps, **settings})
    (folder / "config.yaml").write_text(config_text(config))
    (folder / "metrics.jsonl").write_text(json.dumps({"step": steps, "return": score}) + "\n")
    (folder / "summary.json").write_text(json.dumps({"finished": True, "steps": steps, "eval_mean_return": score}))


@pytest.mark.parametrize(
    ("agent", "median", "mean"),
    [
        ("DrQ(eps)", 0.313, 0.465),
        ("SPR", 0.396, 0.616),
        ("BBF (2 updates)", 0.755, 2.175),
        ("BBF (8 updates)", 0.880, 2.238),
    ],
)
def test_the_shipped_scores_give_the_published_aggregates(agent, median, mean):
    scores = [as_human_normalized(game, row[agent]) for game, row in published_scores("atari_100k.csv").items()]
    assert (np.median(scores), np.mean(scores)) == pytest.approx((median, mean), abs=0.003)


def test_the_sweeps_have_the_games_of_their_protocols():
    for name, games in (("atari100k", published_scores("atari_100k.csv")), ("atari5", ATARI_5)):
        jobs, _ = read_sweep(f"sweeps/{name}.yaml", Path("out"))
        assert {atari_game(job.config["env"]["id"]) for job in jobs} == set(games)


def test_only_runs_of_the_protocol_stand_beside_the_published_scores(caplog):
    for seed, score in enumerate((0.1, 12.1)):  # random play, and the human tester
        write_run("Boxing", score, seed=seed)
    write_run("Pong", 14.6)
    write_run("Pong", 21, steps=200_000)
    write_run("Boxing", 99, steps=200_000)
    write_run("Phoenix", 5)  # which is not among the 26
    write_run("Alien", 5, **{"env.atari.protocol": "sticky", "agent.name": "der"})
    write_run("Alien", 5, init_from="pretrained:pong")
    boxing, pong, median, mean = (list(row.values()) for row in report("atari100k"))
    assert [boxing[0], float(boxing[1]), float(boxing[-1])] == ["boxing", 6.1, 86.3]
    assert [pong[0], float(pong[1]), len(pong)] == ["pong", 14.6, 7]
    assert (median[0], float(median[1])) == ("human-normalized median of 2 games", pytest.approx(0.75))
    assert float(mean[-1]) == pytest.approx((86.2 / 12 + 37.1 / 35.3) / 2)
    assert not Path("report/atari5.csv").exists()
    assert not Path("report/atari100k_intervals.csv").exists()  # two games are too few
    assert "because of its env.atari.sticky_actions" in caplog.text
    assert "because of its init_from" in caplog.text


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"steps": 400}, "length, which is 400 steps and not 100,000"),
        ({"eval.max_steps": 300}, "eval.max_steps, which cuts a game off at 300 and not 27,000"),
        ({"env.atari.max_frames": 900}, "env.atari.max_frames, which cuts a game off at 900 and not 108,000"),
        ({"eval.env": {"atari": {"max_frames": 900}}}, "eval.env.atari.max_frames, which cuts a game off at 900"),
        ({"env.wrappers": [TIME_LIMIT]}, "env.wrappers, since TimeLimit may change the game's returns"),
        ({"eval.env": {"wrappers": [TIME_LIMIT]}}, "eval.env.wrappers, since TimeLimit"),
        ({"eval.env": {"id": "ALE/Alien-v5"}}, "eval.env.id"),
    ],
)
def test_a_shortened_run_or_game_is_left_out_with_the_reason(settings, reason, caplog):
    write_run("Boxing", 5, **settings)
    assert atari_100k_scores(group(find_results([Path("runs")]))) == {}
    assert f"because of its {reason}" in caplog.text


def test_a_wrapper_that_leaves_the_returns_alone_keeps_a_run_in():
    write_run("Boxing", 5, **{"env.wrappers": ["NormalizeReward"]})
    assert atari_100k_scores(group(find_results([Path("runs")]))) == {"drq": {"boxing": 5}}


def test_a_score_from_another_game_is_not_taken_for_the_training_games():
    write_run("Pong", 575, **{"eval.env": {"id": "ALE/Qbert-v5"}})
    write_run("Qbert", -20, **{"eval.env": {"id": "ALE/Pong-v5"}})
    write_run("Boxing", 5, **{"eval.env": {"id": "BoxingNoFrameskip-v4"}})
    groups = group(find_results([Path("runs")]))
    assert list(groups) == ["boxing", "pong, scored on qbert", "qbert, scored on pong"]
    assert atari_100k_scores(groups) == {"drq": {"boxing": 5}}
    assert human_normalized(groups) == {}


@pytest.mark.parametrize(
    ("settings", "key"),
    [({"eval.env": {"atari": {"sticky_actions": 0.25}}}, "sticky_actions"), ({"eval.max_steps": 50}, "eval.max_steps")],
)
def test_games_that_were_scored_in_different_ways_are_not_pooled(settings, key):
    write_run("Alien", 500)
    write_run("Qbert", 500, **settings)
    with pytest.raises(ArgmaxError, match=f"in evaluation, .*{key} is"):
        report()


def test_a_run_from_before_a_key_existed_counts_as_having_its_default():
    write_run("Alien", 500, **{"env.atari.life_loss_clears_stack": False})
    config = Path("runs/0/config.yaml")
    config.write_text(
        re.sub(r" *(life_loss_clears_stack|fire_each_life|max_in_colour): false\n", "", config.read_text())
    )
    assert "max_in_colour" not in config.read_text()
    write_run("Alien", 500, seed=1, **{"env.atari.life_loss_clears_stack": False})
    write_run("Qbert", 500, **{"env.atari.life_loss_clears_stack": False})
    assert {(row["games"], row["runs"]) for row in report("aggregates")} == {("2", "3")}


def test_the_aggregates_name_what_they_leave_out_and_lengths_that_differ(caplog):
    write_run("Alien", 500)
    write_run("Qbert", 500, steps=200_000)
    write_run("Pooyan", 500)
    assert {row["games"] for row in report("aggregates")} == {"2"}
    assert "pool runs of 100000 to 200000 steps" in caplog.text
    assert "No human score is known for pooyan" in caplog.text


def test_the_percentile_table_takes_only_single_runs_of_the_protocol():
    write_run("Boxing", 8.5)  # the published runs' median
    write_run("Pong", 21, steps=700_000)
    report("atari100k")
    ours, _ = drq_table.read_report(Path("report"))
    assert ours == {"boxing": 8.5}
    assert drq_table.by_game(ours, {"boxing": 9}, {"boxing": "cpu"}).rows == [["Boxing", 8.5, 9, 50, "cpu"]]
    write_run("Boxing", 3, seed=1)
    report("atari100k")
    with pytest.raises(SystemExit, match="several runs"):
        drq_table.read_report(Path("report"))


def test_a_long_run_of_another_agent_is_left_out_quietly(caplog):
    write_run("Boxing", 5, steps=500_000, **{"agent.name": "double_dqn"})
    assert atari_100k_scores(group(find_results([Path("runs")]))) == {}
    assert not caplog.text


def test_one_seed_a_game_has_intervals_over_the_games_and_differences_are_paired():
    games = {"Boxing": "boxing", "Hero": "hero", "Pong": "pong", "Qbert": "qbert", "Seaquest": "seaquest"}
    ours = []
    for name, game in games.items():  # a tenth of the tester's lead above the published score, on every game
        known = published_scores("atari_scores.csv")[game]
        score = published_scores("atari_100k.csv")[game]["DrQ(eps)"] + 0.1 * (known["human"] - known["random"])
        write_run(name, score)
        ours.append(as_human_normalized(game, score))
    rows = {row.pop("group"): list(map(float, row.values())) for row in report("atari100k_intervals")}
    assert rows["drq minus published DrQ(eps)"] == pytest.approx([5, *[0.1] * 6])
    every_resample = np.array(list(itertools.product(ours, repeat=5)))
    expected = [5]
    for average in (np.median, np.mean):
        expected += [average(ours), *np.percentile(average(every_resample, axis=1), [2.5, 97.5])]
    assert rows["drq"] == pytest.approx(expected, abs=0.02)
    assert len(rows) == 1 + 2 * 5


def test_the_atari_5_estimate():
    percents = {"BattleZone": 9, "DoubleDunk": -50, "NameThisGame": 99, "Phoenix": 999, "Qbert": 99}
    for game, percent in percents.items():
        known = published_scores("atari_scores.csv")[atari_game(f"ALE/{game}-v5")]
        write_run(game, known["random"] + percent / 100 * (known["human"] - known["random"]), steps=900)
    ((_, runs, estimate, low, _),) = (row.values() for row in report("atari5"))
    assert (runs, low) == ("5", "")
    assert math.log10(float(estimate) + 1) == pytest.approx(0.3820 + 2 * 0.3108 + 3 * 0.1241 + 2 * 0.0805)
    assert not Path("report/atari100k.csv").exists()


def test_a_missing_game_is_named_and_one_seed_has_no_interval(caplog):
    for game in ("BattleZone", "DoubleDunk", "NameThisGame", "Phoenix"):
        write_run(game, 10, steps=900)
    assert {(row["low"], row["high"]) for row in report("aggregates")} == {("", "")}
    assert "no Atari-5 estimate: it has no finished run on qbert." in caplog.text
