"""The built-in trackers when their services fail or refuse, and what their environment variables change."""

import json
import shutil
import socket
from pathlib import Path

import pytest

import argmax
from argmax.training.logs import mlflow_tracker, tracking
from tests import toys
from tests.stand_in_wandb import WandbServer
from tests.toys import warnings_in

DEMOS = {"demos.path": str(Path(__file__).parent.parent / "fixtures/format-1/demos.npz"), "demos.pretrain_updates": 100}


@pytest.fixture
def server(monkeypatch):
    """A stand-in for W&B. It is also the client's proxy, so that a request for any other host ends there."""
    import wandb

    with WandbServer() as server:
        variables = {"WANDB_MODE": "online", "WANDB_BASE_URL": server.address, "WANDB_API_KEY": "0" * 40}
        variables |= {f"WANDB_{name}_DIR": str(Path(name).absolute()) for name in ("CACHE", "CONFIG", "DATA")}
        variables |= dict.fromkeys(["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"], server.address)
        variables |= dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1") | {"NETRC": str(Path("netrc").absolute())}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        wandb.teardown()
        yield server
        wandb.teardown()
        server.shutdown()
    assert not server.other_hosts


def steps_at(server):
    return [json.loads(line)["_step"] for line in server.history]


@pytest.mark.slow
def test_wandb_gets_once_what_an_outage_lost(server):
    toys.train(**DEMOS, log__trackers="wandb", steps=100)
    server.stream_status = 400  # the client gives up at once, and `finish` returns as if all were well
    argmax.resume("run", {"steps": 300}, progress=False)
    assert steps_at(server) == [100, 200]
    server.stream_status = 200
    for _ in range(2):
        argmax.resume("run", progress=False)
        assert steps_at(server) == [100, 200, 300, 400]
    requests = len(server.bodies)
    argmax.resume("run", progress=False)
    assert (len(server.bodies), len(server.runs)) == (requests, 1)


def test_a_run_ends_while_wandb_is_down_and_says_so(server, monkeypatch, caplog):
    monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "0.2")
    server.stream_status = 503
    toys.train(log__trackers="wandb")
    assert "has not taken the whole log" in warnings_in(caplog)[-1]


def test_wandb_obeys_its_variables_and_is_told_no_folder(server, monkeypatch):
    variables = {
        "NAME": "first try",
        "TAGS": "a,b",
        "RUN_ID": "chosen",
        "RUN_GROUP": "g",
        "PROJECT": "no",
        "DIR": "kept",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    toys.train(**DEMOS, log__trackers=[{"name": "wandb", "kwargs": {"project": "poles"}}], steps=100)
    run = server.runs["chosen"]
    assert [run[field] for field in ("displayName", "tags", "groupName", "project")] == [
        "first try",
        ["a", "b"],
        "g",
        "poles",
    ]
    assert Path("kept/wandb").is_dir()
    sent = b"".join(server.bodies).decode()
    assert "demos.npz" in sent
    assert not [text for text in (str(Path.cwd()), "fixtures", "site-packages") if text in sent]
    assert run.get("host") != socket.gethostname()


def test_wandb_asks_for_no_login_at_a_terminal(server, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    asked = []
    monkeypatch.setattr("wandb.sdk.lib.wbauth.authenticate._use_prompted_auth", lambda **_: asked.append(True))
    assert toys.train(log__trackers="wandb").summary["finished"]
    assert not asked
    assert "wandb login" in warnings_in(caplog)[0]


@pytest.fixture(scope="module")
def empty_store(tmp_path_factory):
    import mlflow

    path = tmp_path_factory.mktemp("mlflow") / "store.db"
    mlflow.MlflowClient(f"sqlite:///{path.as_posix()}")
    return path


@pytest.fixture
def client(empty_store, monkeypatch):
    import mlflow

    shutil.copy(empty_store, "store.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path('store.db').absolute().as_posix()}")
    monkeypatch.setattr(tracking, "SECONDS_BETWEEN_TRIES", 0)
    return mlflow.MlflowClient()


def only_run(client, experiment="argmax"):
    (run,) = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return run


def steps_of(client, name):
    return sorted(metric.step for metric in client.get_metric_history(only_run(client).info.run_id, name))


@pytest.mark.slow
def test_mlflow_has_one_run_and_each_line_once_whichever_request_fails(client, monkeypatch):
    log_batch = type(client).log_batch

    def refusing(*_, **__):
        raise ConnectionError

    def losing_each_answer(self, run_id, **entries):
        log_batch(self, run_id, **entries)
        if [metric for metric in entries.get("metrics", []) if metric.step == 200]:
            raise ConnectionError

    for stand_in in (refusing, losing_each_answer):
        monkeypatch.setattr(type(client), "log_batch", stand_in)
        toys.train(**DEMOS, log__trackers="mlflow", steps=100 if stand_in is refusing else 300)
    assert steps_of(client, "loss") == [100, 200, 300]
    assert only_run(client).data.params["demos.path"] == "demos.npz"


@pytest.mark.slow
def test_mlflow_gets_the_line_that_a_kill_cut_off(client, monkeypatch):
    log = mlflow_tracker.Mlflow.log
    with monkeypatch.context() as patch:
        patch.setattr(mlflow_tracker.Mlflow, "log", lambda self, step, values: step == 300 or log(self, step, values))
        toys.train(log__trackers="mlflow")
    toys.train(log__trackers="mlflow")
    assert steps_of(client, "loss") == [100, 200, 300]


@pytest.mark.slow
def test_mlflow_takes_every_name_and_keeps_them_apart(client):
    names = ["cost ($)", "cost (%)", "cost ___", "a//b", "a/b", "a/b/", "../a", ".", "", "x" * 300, "x" * 301]
    tracker = mlflow_tracker.Mlflow({})
    tracker.start(Path("run"), {name: number for number, name in enumerate(names)}, None)
    tracker.log(1, {name: number for number, name in enumerate(names)})
    data = only_run(client).data
    assert sorted(data.metrics.values()) == sorted(map(int, data.params.values())) == list(range(len(names)))
    assert (data.metrics["cost ___"], data.metrics["a/b"]) == (2, 4)


@pytest.mark.slow
def test_a_name_that_mlflow_refuses_blocks_nothing_else(client, monkeypatch, caplog):
    monkeypatch.setattr(mlflow_tracker, "mlflow_name", lambda name: "q$" if name == "q_max" else name)
    toys.train(log__trackers="mlflow")
    assert steps_of(client, "loss") == [100, 200, 300]
    (said,) = warnings_in(caplog)
    assert "refuses 'q$'" in said


@pytest.mark.slow
def test_mlflow_obeys_its_variables(client, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client.create_experiment("chosen"))
    monkeypatch.setenv("MLFLOW_RUN_CONTEXT", '{"team": "poles"}')
    run_id = mlflow_tracker.Mlflow({}).start(Path("run"), {}, None)
    monkeypatch.setenv("MLFLOW_RUN_ID", run_id)
    assert mlflow_tracker.Mlflow({}).start(Path("other"), {}, None) == run_id
    assert only_run(client, "chosen").data.tags["team"] == "poles"
