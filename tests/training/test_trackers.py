"""Experiment trackers, and the callbacks that a config names."""

import json
import shutil
import signal
import sys
import threading
from pathlib import Path

import pytest

import argmax
from argmax import ArgmaxError
from argmax.cli import main
from argmax.config.yaml_reader import to_yaml
from argmax.training.logs import mlflow_tracker, tracking
from tests import toys
from tests.toys import warnings_in

HERE = "tests.training.test_trackers"
DEMOS = {"demos.path": str(Path(__file__).parent.parent / "fixtures/format-1/demos.npz"), "demos.pretrain_updates": 200}


class RecordingTracker:
    """A tracker that writes down each call."""

    def __init__(self, fails_at=()):
        self.fails_at = list(fails_at)

    def start(self, folder, config, run_id):
        self.note("start", run_id)
        return run_id or "first"

    def log(self, step, values):
        self.note("log", step, values)

    def finish(self, status):
        self.note("finish", status)

    def note(self, *call):
        for name in set(call[:2]).intersection(self.fails_at):
            self.fails_at.remove(name)
            raise ConnectionError("no answer")
        with Path("calls.jsonl").open("a") as file:
            print(json.dumps(call), file=file)


def calls(kind):
    return [call[1:] for call in map(json.loads, Path("calls.jsonl").read_text().splitlines()) if call[0] == kind]


def stop_at(agent, metrics, step):
    return metrics["step"] >= step


def crash_at(agent, metrics, step):
    if metrics["step"] == step:
        raise RuntimeError("as if it were killed")


def crash_and_resume(**settings):
    """Train a run that crashes two lines after a checkpoint, and resume it, which takes those steps again."""
    settings |= {"steps": 600, "checkpoint.every": 200, "eval.every": 200, "log.every": 50}
    with pytest.raises(RuntimeError, match="killed"):
        argmax.train(toys.SMALL, settings, "run", callbacks=lambda *line: crash_at(*line, 350), progress=False)
    return argmax.train(toys.SMALL, settings, "run", progress=False)


def test_a_resume_goes_on_with_the_tracked_run_and_sends_each_line_once():
    run = crash_and_resume(**{"log.trackers": f"{HERE}:RecordingTracker"})
    assert calls("start") == [[None], ["first"]]
    assert calls("finish") == [["failed"], ["finished"]]
    assert [step for step, _ in calls("log")] == [*range(50, 601, 50)]
    for (_, values), line in zip(calls("log"), run.metrics, strict=True):
        assert values.keys() == line.keys() - {"step"}
        assert all(values[name] == line[name] for name in values if "second" not in name)


def test_a_line_whose_evaluation_was_interrupted_is_sent_whole_by_the_resume(monkeypatch):
    settings = {"log__trackers": [f"{HERE}:RecordingTracker"], "eval__every": 100}
    with monkeypatch.context() as patch:
        patch.setattr(
            "argmax.training.evaluation.evaluator.Evaluator.evaluate", lambda *_: signal.raise_signal(signal.SIGINT)
        )
        with pytest.raises(KeyboardInterrupt):
            toys.train(**settings)
    toys.train(**settings)
    assert calls("finish") == [["stopped"], ["finished"]]
    assert [step for step, values in calls("log") if {"loss", "eval_mean_return"} <= values.keys()] == [100, 200, 300]


def test_a_tracker_that_is_added_later_gets_the_whole_log_with_pretraining_by_updates():
    toys.train(**DEMOS, steps=100)
    argmax.resume("run", {"steps": 200, "log.trackers": RecordingTracker}, progress=False)
    found = [(step, "pretraining/loss" in values, "loss" in values) for step, values in calls("log")]
    assert found == [(100, True, False), (200, True, False), (100, False, True), (200, False, True)]


@pytest.mark.parametrize("fails_at", ["start", 200, "finish"])
def test_a_failure_ends_no_training_and_loses_no_line(fails_at, caplog):
    run = toys.train(log__trackers=[{"name": f"{HERE}:RecordingTracker", "kwargs": {"fails_at": [fails_at]}}])
    assert run.summary["finished"]
    assert [step for step, _ in calls("log")] == [100, 200, 300]
    (said,) = warnings_in(caplog)
    assert "ConnectionError: no answer" in said


def test_a_finished_run_sends_what_an_outage_held_up_and_then_nothing(caplog):
    toys.train(log__trackers=[{"name": f"{HERE}:RecordingTracker", "kwargs": {"fails_at": [200, 200]}}])
    assert "Resuming the run sends" in warnings_in(caplog)[-1]
    for _ in range(2):
        toys.train(log__trackers=RecordingTracker)
    assert [step for step, _ in calls("log")] == [100, 200, 300]
    assert calls("start") == [[None], ["first"]]


@pytest.mark.slow
def test_a_new_mlflow_store_appears_whole_or_not_at_all(monkeypatch):
    def cut_short(address):
        Path(address.removeprefix("sqlite:///")).write_bytes(b"half a store")
        raise KeyboardInterrupt

    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///store.db")
    monkeypatch.setattr("mlflow.MlflowClient", cut_short)
    with pytest.raises(KeyboardInterrupt):
        mlflow_tracker.Mlflow({}).start(Path("run"), {}, None)
    assert not Path("store.db").exists()


def test_a_tracker_that_hangs_holds_up_neither_training_nor_the_others(monkeypatch, caplog):
    class Silent(RecordingTracker):
        def start(self, folder, config, run_id):
            released.wait()
            raise TimeoutError

    released = threading.Event()
    monkeypatch.setattr(tracking, "SECONDS_TO_FINISH", 2)
    assert toys.train(log__trackers=[Silent, RecordingTracker]).summary["finished"]
    assert "does not answer" in warnings_in(caplog)[0]
    assert len(calls("log")) == 3
    released.set()


@pytest.mark.slow
def test_mlflow_has_one_run_with_each_step_once(monkeypatch):
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('store.db').absolute().as_posix()}")
    settings = {"log.trackers": [{"name": "mlflow", "kwargs": {"experiment": "poles"}}]}
    run = crash_and_resume(**settings)
    client = mlflow.MlflowClient()
    experiment = client.get_experiment_by_name("poles").experiment_id
    (tracked,) = client.search_runs([experiment])
    assert (tracked.info.status, tracked.info.run_name) == ("FINISHED", "run")
    assert tracked.data.params["agent.batch_size"] == "8"
    losses = [(metric.step, metric.value) for metric in client.get_metric_history(tracked.info.run_id, "loss")]
    assert sorted(losses) == [(line["step"], line["loss"]) for line in run.metrics]
    client.delete_run(tracked.info.run_id)
    argmax.resume("run", {"steps": 650}, progress=False)
    (tracked,) = client.search_runs([experiment])
    assert len(client.get_metric_history(tracked.info.run_id, "loss")) == 13


def wandb_records(path):
    """Yield the records in an offline W&B file.

    The file has 7 bytes, and then blocks of 32 KiB in which each part of a record follows a header of 7.
    """
    from wandb.proto.wandb_internal_pb2 import Record

    data = path.read_bytes()
    at = 7
    parts = b""
    while at + 7 <= len(data):
        size = int.from_bytes(data[at + 4 : at + 6], "little")
        kind = data[at + 6]
        parts = parts + data[at + 7 : at + 7 + size]
        at = at + 7 + size
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):  # whole, or the last part
            yield Record.FromString(parts)
            parts = b""


def test_wandb_has_one_run_with_each_step_once(monkeypatch, caplog):
    import wandb

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(Path(name).absolute()))
    try:
        run = crash_and_resume(**{"log.trackers": [{"name": "wandb", "kwargs": {"project": "poles"}}]}, **DEMOS)
    finally:
        wandb.teardown()
    assert not warnings_in(caplog)
    records = [record for path in sorted(Path("run/wandb").glob("offline-*/*.wandb")) for record in wandb_records(path)]
    (identity,) = {(record.run.run_id, record.run.project) for record in records if record.HasField("run")}
    assert identity[1] == "poles"
    assert not [record for record in records if record.HasField("stats")]  # they hold the machine's name
    lines = [
        {"/".join(item.nested_key) or item.key: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    assert [line["_step"] for line in lines] == [*range(50, 801, 50)]
    assert [line["pretraining/updates"] for line in lines[:4]] == [50, 100, 150, 200]
    assert [(line["step"], line["loss"]) for line in lines[4:]] == [(x["step"], x["loss"]) for x in run.metrics[1:]]


def test_a_configs_callback_ends_the_run_for_good_and_needs_trust_to_resume(caplog):
    config = toys.SMALL | {"callbacks": [{"name": f"{HERE}:stop_at", "kwargs": {"step": 200}}]}
    Path("early.yaml").write_text(to_yaml(config))
    for _ in range(2):
        main(["train", "--config", "early.yaml", "--out", "run"])
        assert json.loads(Path("run/summary.json").read_text())["steps"] == 200
    assert "is finished" in warnings_in(caplog)[0]
    argmax.evaluate("run", 1)  # a policy has no use for them
    shutil.copytree("run", "copy")
    assert argmax.resume("run", {"callbacks": None}, progress=False).summary["steps"] == 300
    Path("copy/summary.json").unlink()
    with pytest.raises(ArgmaxError, match="--trust"):
        argmax.resume("copy")


def test_a_configs_callback_that_raises_is_named_with_the_step():
    with pytest.raises(ArgmaxError, match=r"callback .*crash_at failed at step 200: RuntimeError"):
        toys.train(callbacks={"name": crash_at, "kwargs": {"step": 200}})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"log.trackers": ["wanb"]}, "Did you mean 'wandb'"),
        ({"log.trackers": "wandb,mlflow"}, "should be a list"),
        ({"log.trackers": ["mlflow", "mlflow"]}, "each tracker once"),
        ({"log.trackers": [{"name": "wandb", "kwargs": {"projct": "a"}}]}, "Did you mean 'project'"),
        ({"log.trackers": [f"{HERE}:stop_at"]}, "should be a class with start\\(.*log\\(.*finish\\("),
        ({"log.trackers": ["wandb"]}, r"pip install 'argmax-rl\[wandb\]'"),
        ({"callbacks": ["early_stop"]}, "my_module:Name"),
        ({"callbacks": [f"{HERE}:stop_at"]}, r"callable as f\(agent, metrics\)"),
    ],
)
def test_mistakes_are_found_before_the_run_starts(settings, cause, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(ArgmaxError, match=cause):
        toys.train(**settings)
    assert not Path("run").exists()
