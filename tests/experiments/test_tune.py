import csv
import json
import math
import sys
import time
from pathlib import Path

import psutil
import pytest

from argmax import ArgmaxError
from argmax.cli import main
from argmax.config.loading import load_config
from argmax.config.yaml_reader import to_yaml
from argmax.experiments.tuning import tuner
from argmax.experiments.tuning.adviser import OptunaAdviser
from argmax.experiments.tuning.trials import Trial, ranked, read_trials
from argmax.experiments.tuning.tuning_file import Range, read_tuning
from argmax.storage.metrics_file import LogFollower
from tests import toys
from tests.toys import assert_same, warnings_in, weights_of

SPACE = {
    "optimizer.lr": {"low": 1e-6, "high": 1, "log": True},
    "agent.n_step": [1, 3, 5],
    "network.hidden": [[8], [8, 8]],
}


def write_tuning(**keys):
    Path("base.yaml").write_text(to_yaml(toys.SMALL))
    Path("tune.yaml").write_text(to_yaml({"base": "base.yaml", "space": SPACE, "fresh_seeds": 2, **keys}))


def trials_in(folder="out"):
    return [Trial(**trial) for trial in json.loads(Path(folder, "trials.json").read_text())["trials"]]


def true_score(config):
    return 100 - 10 * abs(math.log10(config["optimizer"]["lr"]) + 2) + config["seed"]


class MadeUpRuns:
    """A fake `JobPool` whose runs log one more of four evaluations at each `wait`, rising to `true_score`.

    After `polls` calls of `wait`, the next acts as Ctrl-C.
    """

    size = 2

    def __init__(self, polls=math.inf):
        self.polls = polls
        self.progress = {}
        self.stopped = []
        self.submitted = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def submit(self, job):
        job.folder.mkdir(parents=True, exist_ok=True)
        job.config.setdefault("optimizer", {"lr": 1e-6})
        (job.folder / "config.yaml").write_text(to_yaml(job.config))
        self.progress[job.name] = job, 0
        self.submitted.append(job.name)

    def stop(self, job):
        self.stopped.append(job.name)

    def wait(self):
        self.polls -= 1
        if self.polls < 0:
            raise KeyboardInterrupt
        ended = []
        for job, done in self.progress.values():
            if job.name in self.stopped or job.config["optimizer"]["lr"] > 0.2:
                ended.append((job, "it diverged"))
                continue
            done += 1
            self.progress[job.name] = job, done
            lines = [{"step": 75 * n, "eval_mean_return": true_score(job.config) - 4 + n} for n in range(1, done + 1)]
            (job.folder / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
            if done == 4:
                (job.folder / "summary.json").write_text(json.dumps({"finished": True, "steps": 300, **lines[-1]}))
                ended.append((job, None))
        for job, _ in ended:
            del self.progress[job.name]
        return ended


@pytest.fixture
def tune_with(monkeypatch):
    def tune_with(pool, *arguments, draws=False):
        with monkeypatch.context() as patch:
            patch.setattr(tuner, "open_pool", lambda *_: pool)
            if not draws:
                patch.setattr(tuner, "write_page", lambda *_: tuner.ReportTable(["none"], []))
            main(["tune", "tune.yaml", "--out", "out", *arguments])
        return pool

    return tune_with


@pytest.mark.slow
def test_the_search_finds_the_peak_prunes_the_laggards_and_outlives_failures(tune_with, capsys):
    write_tuning(trials=30, seeds=[3, 5])
    pool = tune_with(MadeUpRuns(), draws=True)
    trials = trials_in()
    by_status = {status: [x for x in trials if x.status == status] for status in ("finished", "pruned", "failed")}
    assert sum(map(len, by_status.values())) == 30
    assert by_status["failed"] == [trial for trial in trials if trial.values["optimizer.lr"] > 0.2] != []
    assert len(by_status["pruned"]) >= len(pool.stopped) > 3
    assert not [trial for trial in by_status["pruned"] if f"trial-{trial.number:03}/seed=5" in pool.submitted]
    truth = {x.number: true_score({"optimizer": {"lr": x.values["optimizer.lr"]}, "seed": 4}) for x in trials}
    assert [x.score for x in by_status["finished"]] == pytest.approx([truth[x.number] for x in by_status["finished"]])
    winner = ranked(trials)[0]
    assert truth[winner.number] == max(truth.values()) > 102.5
    assert load_config("out/best.yaml") == load_config("base.yaml", winner.values)
    fresh = list(csv.DictReader(Path("out/fresh.csv").read_text().splitlines()))
    assert [float(row["mean return"]) for row in fresh] == pytest.approx([winner.score + 2.5, 66.5])  # seeds 6 and 7
    assert Path("out/index.html").read_text().count('src="data:image/png') == 4
    importance = OptunaAdviser(read_tuning("tune.yaml").space).importance(trials)
    assert importance["optimizer.lr"] > 0.5
    assert sum(importance.values()) == pytest.approx(1)
    assert "best.yaml" in capsys.readouterr().out


def test_a_resume_goes_on_with_the_trials_under_way_and_refuses_another_search(tune_with, capsys):
    write_tuning(trials=6, prune=False)
    with pytest.raises(SystemExit, match="130"):
        tune_with(MadeUpRuns(polls=14))
    before = trials_in()
    running = [trial for trial in before if trial.status in ("running", "failed")]
    pool = tune_with(MadeUpRuns(), "--trials", "12")
    assert pool.submitted[: len(running)] == [f"trial-{trial.number:03}/seed={len(trial.scores)}" for trial in running]
    after = trials_in()
    assert [trial.values for trial in after[: len(before)]] == [trial.values for trial in before]
    assert len({str(trial.values) for trial in after if trial.status in ("finished", "failed")}) == 12
    Path("base.yaml").write_text(to_yaml(toys.SMALL | {"steps": 400}))
    with pytest.raises(SystemExit, match="2"):
        tune_with(MadeUpRuns())
    assert "another base.steps" in capsys.readouterr().err
    assert trials_in() == after


def test_a_tuning_of_format_1_opens_whole_and_can_go_on():
    folder = Path(__file__).parent.parent / "fixtures/tuning-format-1"
    tuning = read_tuning(str(folder / "tune.yaml"))
    trials = read_trials(folder / "trials.json", tuning)
    assert [(trial.number, trial.score) for trial in ranked(trials)[:2]] == [(4, 500), (0, pytest.approx(400.95))]
    assert [trial.status for trial in trials].count("pruned") == 10
    assert OptunaAdviser(tuning.space).next_point(trials).keys() == tuning.space.keys()


def test_no_point_is_tried_twice(tune_with, caplog):
    write_tuning(space={"optimizer.lr": [1e-3, 1e-2], "agent.n_step": {"low": 1, "high": 2}})
    tune_with(MadeUpRuns())
    assert sorted(tuple(x.values.values()) for x in trials_in()) == [(1e-3, 1), (1e-3, 2), (1e-2, 1), (1e-2, 2)]
    assert warnings_in(caplog) == ["The space has only 4 points, and all have been tried."]


def test_if_every_trial_fails_there_is_no_winner(tune_with, capsys):
    write_tuning(space={"optimizer.lr": [0.5, 1]})
    with pytest.raises(SystemExit, match="1"):
        tune_with(MadeUpRuns())
    assert "no trial finished. The first failed with: it diverged" in capsys.readouterr().err
    assert not Path("out/best.yaml").exists()


def test_a_trial_that_failed_is_tried_again_by_the_next_command(tune_with, caplog):
    write_tuning(space={"optimizer.lr": [1e-3, 1e-2]})
    full_disk = MadeUpRuns()
    full_disk.stopped = ["trial-001/seed=1"]
    tune_with(full_disk)
    assert "1 of the 2 trials failed" in warnings_in(caplog)[-1]
    assert tune_with(MadeUpRuns()).submitted[0] == "trial-001/seed=1"
    assert [(trial.status, trial.error) for trial in trials_in()] == [("finished", None)] * 2


def test_of_equal_scores_the_one_that_learned_sooner_wins():
    slow, quick = (Trial(number=0, values={}, status="finished", scores=[9], curve={50: x, 100: 9}) for x in (1, 5))
    assert ranked([slow, quick]) == [quick, slow]


def test_a_range_is_of_whole_numbers_only_if_its_key_is():
    space = {"agent": {"gamma": {"low": 0, "high": 1}, "batch_size": {"low": "8", "high": 1e2, "log": True}}}
    space |= {"env.kwargs.slip": {"low": 0, "high": 1.0}, "env.kwargs.size": {"low": 2, "high": 9}}
    write_tuning(space=space)
    assert read_tuning("tune.yaml").space == {
        "agent.gamma": Range(0, 1, log=False, is_whole=False),
        "agent.batch_size": Range(8, 100, log=True, is_whole=True),
        "env.kwargs.slip": Range(0, 1, log=False, is_whole=False),
        "env.kwargs.size": Range(2, 9, log=False, is_whole=True),
    }


@pytest.mark.parametrize("shipped", ["cartpole.yaml", "vectors.yaml", "papers/rainbow.yaml"])
def test_the_base_needs_none_of_the_users_files(shipped):
    write_tuning(base={"extends": "mine.yaml", "agent.gamma": 0.9})
    Path("mine.yaml").write_text(f"extends: {shipped}\nenv: Acrobot-v1\nsteps: 5000")
    expected = load_config("mine.yaml", {"agent.gamma": 0.9})
    base = read_tuning("tune.yaml").base
    Path("mine.yaml").unlink()
    assert load_config(base) == expected


def test_a_key_that_changes_nothing_or_a_value_that_must_fail_gets_a_warning(caplog):
    write_tuning(space={"replay.alpha": [0.3, 0.6], "agent.gamma": [0.9, 2]})
    read_tuning("tune.yaml")
    fails, idle = warnings_in(caplog)
    assert "agent.gamma" in fails
    assert idle == "Tuning replay.alpha is of no use, because replay.prioritized is off."
    caplog.clear()
    write_tuning(space={"replay.alpha": [0.3, 0.4], "replay.prioritized": [True, False]})
    read_tuning("tune.yaml")
    assert not warnings_in(caplog)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"space": {"agent.gama": [1]}}, "Did you mean 'gamma'"),
        ({"space": {"agent.gamma": 0.9}}, "should be a list of values, or a range"),
        ({"space": {"agent.gamma": {"low": 1, "high": 0}}}, "low must be below high"),
        ({"space": {"agent.gamma": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"space": {"agent.gamma": {"low": 0, "hihg": 1}}}, "Did you mean 'high'"),
        ({"space": {"agent.n_step": [1, 1]}}, "twice"),
        ({"space": {"seed": [1, 2]}}, "under `seeds`"),
        ({"seeds": [1, 1]}, "none twice"),
        ({"trails": 3}, "Did you mean 'trials'"),
        ({"base": {"extends": "base.yaml", "eval.episodes": 0}}, "last evaluation"),
        ({"base": {"demos": "log.npz"}, "space": {"agent.gamma": [0.5, 0.9]}}, "would not compare"),
    ],
)
def test_mistakes(keys, cause, capsys):
    write_tuning(**keys)
    with pytest.raises(SystemExit, match="2"):
        main(["tune", "tune.yaml", "--out", "out"])
    assert cause in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("where", [[], ["--ray", "local"]], ids=["processes", "ray"])
def test_real_runs(where):
    """Without Ray, the command is first killed in the middle of a run."""
    space = {"env.id": ["CartPole-v1", "No/Such-v0"]}
    write_tuning(base={"extends": "base.yaml", "steps": 3000}, space=space, seeds=1, fresh_seeds=1)
    arguments = ["tune", "tune.yaml", "--out", "out", *where]
    if not where:
        killed = psutil.Popen([sys.executable, "-m", "argmax", *arguments])
        while not list(Path().glob("out/trials/*/*/metrics.jsonl")):
            assert killed.poll() is None
            time.sleep(0.01)
        killed.kill()
        killed.wait()
    main(arguments)
    (winner,) = (trial for trial in trials_in() if trial.status == "finished")
    (failed,) = (trial for trial in trials_in() if trial.status == "failed")
    assert "no environment is registered" in failed.error
    main(["train", "--config", "out/best.yaml", "--out", "again"])
    folder = Path(f"out/trials/trial-{winner.number:03}/seed=0")
    assert_same(weights_of(Path("again/last.npz")), weights_of(folder / "last.npz"))
    assert winner.score == json.loads(Path("again/summary.json").read_text())["eval_mean_return"]
    assert not (folder / "state").exists()


def test_trials_that_train_in_other_environments_are_scored_in_the_bases():
    point = {"env.kwargs.sutton_barto_reward": True, "env.kwargs.max_episode_steps": 5, "env.num_envs": 3}
    write_tuning(space={key: [value] for key, value in point.items()})
    config = load_config(read_tuning("tune.yaml").config(point))
    assert config.env.kwargs == {"sutton_barto_reward": True, "max_episode_steps": 5}
    assert config.evaluation_env.kwargs == {"sutton_barto_reward": False, "max_episode_steps": 500}


def test_a_key_that_changes_the_observations_is_tuned_only_if_it_changes_no_return():
    keys = {"base": {"env": "FrozenLake-v1"}, "space": {"env.kwargs.map_name": ["4x4", "8x8"]}}
    write_tuning(**keys)
    with pytest.raises(ArgmaxError, match="same_returns"):
        read_tuning("tune.yaml")
    write_tuning(**keys, same_returns=["env.kwargs.map_name"])
    assert load_config(read_tuning("tune.yaml").config({"env.kwargs.map_name": "8x8"})).eval.env is None


def test_a_tuning_that_scored_each_trial_in_its_own_environment_goes_on_so(tune_with, caplog):
    keys = {"base": {"env": "FrozenLake-v1", "steps": 300}, "space": {"env.kwargs.map_name": ["4x4", "8x8"]}}
    write_tuning(**keys, seeds=1)
    first = {"number": 0, "values": {"env.kwargs.map_name": "4x4"}, "status": "finished", "scores": [1.0]}
    search = {**keys, "base": {"env": {"id": "FrozenLake-v1"}, "steps": 300}, "seeds": [0]}  # all that 0.2.0 stored
    stored = {"kind": "tuning", "format": 1, "search": search, "trials": [{**first, "curve": {"100": 1.0}}]}
    Path("out").mkdir()
    Path("out/trials.json").write_text(json.dumps(stored))
    for _ in range(2):
        caplog.clear()
        tune_with(MadeUpRuns(), "--trials", "2")
        assert caplog.text.count("scored in its own environment") == 1
    assert [trial.score for trial in trials_in()] == [1, 60]
    assert load_config("out/trials/trial-001/seed=0/config.yaml").evaluation_env.kwargs == {"map_name": "8x8"}


def test_a_growing_log_is_read_from_its_last_line_on():
    path = Path("metrics.jsonl")
    follower = LogFollower(path)
    path.write_text('{"step": 1}\n{"step": 2}\n{"st')
    assert follower.read_on() == [{"step": 1}, {"step": 2}]
    path.write_text('{"step": 1}\n{"step": 2, "score": 5}\n{"step": 3}\n')
    assert follower.read_on() == [{"step": 2, "score": 5}, {"step": 3}]
    path.write_text('{"step": 1}\n')
    assert follower.read_on() == [{"step": 1}]
